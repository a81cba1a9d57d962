"""The fields that ECS's API has in a task or a service, beyond those that events need."""

import json

from moorage_core.ecs.arns import ACCOUNT, Json, as_uuid, definition_arn, timestamp
from moorage_core.model.lifecycle import STOPPED
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.spec.task_definition import Container, TaskDefinition

_OF_A_DEPLOYMENT = (
    "capacityProviderStrategy",
    "networkConfiguration",
    "platformVersion",
    "serviceConnectConfiguration",
    "volumeConfigurations",
    "vpcLatticeConfigurations",
)


def deployment_fields(extra_fields: str) -> Json:
    """Those of a service's stored fields that ECS also gives in its deployments and revisions."""
    stored = json.loads(extra_fields)
    fields = {name: stored[name] for name in _OF_A_DEPLOYMENT if name in stored}
    if "capacityProviderStrategy" not in fields:  # A strategy takes the place of a launch type.
        fields["launchType"] = stored.get("launchType", "EC2")
    return fields


def whole_service(shape: Json, service: Service) -> Json:
    """`shape` is from `describe_service`."""
    stored = {service.deployment.id: service.spec.extra_fields}
    if release := service.next_release:
        stored[release.deployment] = release.spec.extra_fields
    last_good = service.status.last_good

    def fields_of(deployment: Json) -> Json:
        """Of the earlier deployments, only the last that completed still has its fields."""
        if deployment["id"] in stored:
            return deployment_fields(stored[deployment["id"]])
        if last_good and deployment["taskDefinition"] == definition_arn(last_good.definition):
            return deployment_fields(service.status.last_extra_fields)
        return {}

    whole = {name: value for name, value in shape.items() if name != "launchType"}
    whole |= deployment_fields(service.spec.extra_fields)
    whole["deployments"] = [each | fields_of(each) for each in shape["deployments"]]
    if isinstance(role := shape.get("role"), str):
        is_arn = role.startswith("arn:")
        whole["roleArn"] = role if is_arn else f"arn:aws:iam::{ACCOUNT}:role/{role.lstrip('/')}"
    return whole


def whole_task(shape: Json, task: Task, definition: TaskDefinition) -> Json:
    """`shape` is from `describe_task_now`."""
    stated = {each.get("name"): each for each in shape["overrides"]["containerOverrides"]}
    containers = definition.container_definitions
    overrides = [stated.get(each.name, {"name": each.name}) for each in containers]
    whole: Json = {"attributes": [], **shape}
    whole["overrides"] = shape["overrides"] | {"containerOverrides": overrides}
    whole["containers"] = [
        _whole_container(described, task, container, override)
        for described, container, override in zip(
            shape["containers"], containers, overrides, strict=True
        )
    ]
    if task.started_at:
        whole.setdefault("connectivity", "CONNECTED")
        whole["connectivityAt"] = timestamp(task.starting_at or task.started_at)
        if task.state is STOPPED:
            whole["executionStoppedAt"] = shape["stoppedAt"]
    return whole


def _whole_container(shape: Json, task: Task, container: Container, override: Json) -> Json:
    whole: Json = {"networkBindings": [], **shape}
    amounts = {
        "cpu": container.cpu,
        "memory": container.memory,
        "memoryReservation": container.memory_reservation,
    }
    for name, amount in amounts.items():
        if amount := override.get(name) or amount:
            whole[name] = str(amount)
    attachment = {"attachmentId": as_uuid(task.id)}
    whole["networkInterfaces"] = [each | attachment for each in shape["networkInterfaces"]]
    if task.exec_enabled:
        whole["managedAgents"] = [
            {"name": "ExecuteCommandAgent", "lastStatus": shape["lastStatus"]}
        ]
    return whole
