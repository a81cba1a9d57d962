"""Moorage's records in ECS's shapes. Events and commands both use these, so they cannot differ."""

import json
from collections.abc import Collection

from moorage_core.ecs.arns import (
    Json,
    as_attributes,
    as_uuid,
    cluster_arn,
    container_arn,
    definition_arn,
    instance_arn,
    service_arn,
    task_arn,
    timestamp,
)
from moorage_core.model import task_visibility
from moorage_core.model.backlog import count_uncreated
from moorage_core.model.instance import Instance, RemainingResources
from moorage_core.model.lifecycle import (
    RUNNING,
    STOPPED,
    WAITING,
    Health,
    Instant,
)
from moorage_core.model.queue import RESOURCES, UNLIMITED, Amounts, Queue, Usage, exceeded
from moorage_core.model.resources import KINDS, Resources
from moorage_core.model.service import Breaker, NextRelease, Service, ServiceState
from moorage_core.model.task import Binding, ContainerStatus, Task
from moorage_core.model.task_visibility import Concern, Hosts
from moorage_core.spec.task_definition import Container, TaskDefinition


def describe_task(cluster: str, task: Task, definition: TaskDefinition, updated: Instant) -> Json:
    """The task as its agent last reported it. Events use this form."""
    arn = task_arn(cluster, task.id)
    reported = {status.name: status for status in task.containers}
    shape: Json = {
        "taskArn": arn,
        "clusterArn": cluster_arn(cluster),
        "taskDefinitionArn": definition_arn(task.definition),
        "group": task.group,
        "startedBy": task.deployment,
        "launchType": "EC2",
        "enableExecuteCommand": task.exec_enabled,
        "cpu": str(task.demand.cpu),
        "memory": str(task.demand.memory),
        "lastStatus": task.last_status,
        "desiredStatus": "RUNNING" if task.live else "STOPPED",
        "healthStatus": task.health.value,
        "attachments": [_attachment(task)] if task.demand.eni else [],
        "containers": [
            _container(arn, task, container, reported.get(container.name))
            for container in definition.container_definitions
        ],
        "overrides": {"containerOverrides": [], **json.loads(task.overrides)}
        if task.overrides
        else {"containerOverrides": []},
        "createdAt": timestamp(task.created_at),
        "updatedAt": timestamp(updated),
        "version": task.version,
        "moorage": _task_extras(task),
    }
    if address := task.address or task.host_address:
        shape["moorage"] |= {"address": address, "ports": _ports(task, definition)}
    if task.warnings:
        shape["attributes"] = as_attributes(task.warnings)
    if task.instance:
        shape["containerInstanceArn"] = instance_arn(cluster, task.instance)
        shape["availabilityZone"] = task.zone
    if task.started_at:
        shape["startedAt"] = timestamp(task.started_at)
    if not task.live:
        shape["stoppingAt"] = timestamp(task.stopping_at)
        shape["stoppedReason"] = task.reason
    if task.stop_code:
        shape["stopCode"] = task.stop_code.value
    if task.state is STOPPED:
        shape["stoppedAt"] = timestamp(task.since)
    return shape


def describe_task_now(
    cluster: str, task: Task, definition: TaskDefinition, updated: Instant, hosts: Hosts
) -> Json:
    """As the API has it. It is marked as unknown if its instance cannot be reached."""
    shape = describe_task(cluster, task, definition, updated)
    for attachment in shape["attachments"]:  # ECS's events and its API differ in this.
        attachment["type"] = "ElasticNetworkInterface"
    reason = task_visibility.why_unknown(task, hosts)
    return as_unknown(shape, reason) if reason else shape


def as_unknown(task: Json, reason: str) -> Json:
    """ECS has no status for an unknown state, so `lastStatus` stays what was last reported."""
    health = {"healthStatus": Health.UNKNOWN.value}
    return {
        **task,
        **health,
        "connectivity": "DISCONNECTED",
        "containers": [container | health for container in task["containers"]],
        "moorage": task["moorage"] | {"unknown": reason},
    }


def _task_extras(task: Task) -> Json:
    deadline = step.sigterm_at if (step := task.deactivating) else task.deadline
    extras: Json = {
        "state": task.state.value,
        "reason": task.reason,
        "deadline": timestamp(deadline) if deadline else None,
        "owner": task.owner or None,
        "queue": task.queue,
        "attempt": task.attempt,
        "simulated": task.simulated,
    }
    if task.target_checks:
        extras["targetHealth"] = task.target_health.value
    if task.target_failure:
        extras["targetFailure"] = task.target_failure
    if task.blocker:
        extras["blocker"] = task.blocker
    if task.fault:
        extras["fault"] = task.fault.value
    return extras


def _ports(task: Task, definition: TaskDefinition) -> list[Json]:
    """Where each container port is reached, at the task's address."""
    bindings = [binding for each in task.containers for binding in each.bindings]
    if task.address:
        bindings = [
            Binding(mapping.container_port, mapping.container_port, mapping.protocol)
            for each in definition.container_definitions
            for mapping in each.port_mappings
        ]
    return [
        {
            "containerPort": each.container_port,
            "hostPort": each.host_port,
            "protocol": each.protocol,
        }
        for each in bindings
    ]


def _attachment(task: Task) -> Json:
    status = "DELETED" if task.state is STOPPED else "ATTACHED" if task.address else "PRECREATED"
    details = [{"name": "privateIPv4Address", "value": task.address}] if task.address else []
    return {"id": as_uuid(task.id), "type": "eni", "status": status, "details": details}


def _container(arn: str, task: Task, container: Container, status: ContainerStatus | None) -> Json:
    last_status = status.status if status else "PENDING"
    shape: Json = {
        "containerArn": container_arn(arn, container.name),
        "taskArn": arn,
        "name": container.name,
        "image": container.image,
        "cpu": str(container.cpu),
        "lastStatus": "STOPPED" if task.state is STOPPED else last_status,
        "healthStatus": (status.health if status else Health.UNKNOWN).value,
        "networkInterfaces": [{"privateIpv4Address": task.address}] if task.address else [],
    }
    if status is None:
        return shape
    shape["networkBindings"] = [
        {
            "bindIP": "0.0.0.0",
            "containerPort": binding.container_port,
            "hostPort": binding.host_port,
            "protocol": binding.protocol,
        }
        for binding in status.bindings
    ]
    if status.exit_code is not None:
        shape["exitCode"] = status.exit_code
    if status.reason:
        shape["reason"] = status.reason
    elif status.restart_count:  # ECS's shape has no field for the count.
        shape["reason"] = f"Restarted {status.how_often_restarted} by its restartPolicy"
    if status.runtime_id:
        shape["runtimeId"] = status.runtime_id
    if status.image_digest:
        shape["imageDigest"] = status.image_digest
    if status.gpu_ids:
        shape["gpuIds"] = list(status.gpu_ids)
    return shape


def describe_instance(
    cluster: str,
    instance: Instance,
    remaining: RemainingResources,
    tasks: Collection[Task] | None = None,
) -> Json:
    """An event has no counts of tasks, so `tasks` may be left out."""
    shape: Json = {
        "containerInstanceArn": instance_arn(cluster, instance.id),
        "clusterArn": cluster_arn(cluster),
        "ec2InstanceId": instance.hostname,
        "status": instance.status,
        "agentConnected": instance.connected,
        "healthStatus": _instance_health(instance),
        "attributes": [{"name": name, "value": text} for name, text in instance.attributes.items()],
        "registeredResources": _resources(instance.capacity, instance.reserved_ports),
        "remainingResources": _resources(remaining, remaining.ports),
        "versionInfo": {"agentVersion": instance.agent_version},
        "registeredAt": timestamp(instance.registered_at),
        "version": remaining.version,
        "moorage": {
            "simulated": instance.simulated,
            "address": instance.address or None,
            "open": instance.open,
            "tasksUnknown": task_visibility.why_tasks_unknown(instance),
            "leaseEnds": timestamp(instance.lease_ends) if instance.lease_ends else None,
            "quarantinedUntil": (
                timestamp(instance.quarantined_until) if instance.quarantined_until else None
            ),
        },
    }
    if reason := _status_reason(instance):
        shape["statusReason"] = reason
    if tasks is not None:
        running = sum(task.state is RUNNING for task in tasks)
        shape |= {"runningTasksCount": running, "pendingTasksCount": _count_pending(tasks)}
    return shape


def _status_reason(instance: Instance) -> str:
    reasons = [] if instance.connected else ["its agent is disconnected"]
    return "; ".join(reasons + instance.faults_in_words)


def _instance_health(instance: Instance) -> Json:
    agent: Json = {"type": "AGENT_CONNECTIVITY", "status": "OK"}
    runtime: Json = {"type": "CONTAINER_RUNTIME", "status": "OK"}
    overall = "OK"
    if not instance.connected:
        agent |= {"status": "IMPAIRED", "statusReason": "its agent is disconnected"}
        runtime["status"] = "INSUFFICIENT_DATA"
        overall = "IMPAIRED"
    elif faults := instance.faults_in_words:
        runtime |= {"status": "IMPAIRED", "statusReason": "; ".join(faults)}
        overall = "IMPAIRED"
    return {"overallStatus": overall, "details": [agent, runtime]}


def _resources(amounts: Resources, ports: Collection[str]) -> list[Json]:
    """As on ECS, the listed ports are those in use, even under `remainingResources`."""
    shapes: list[Json] = [
        {"name": name.upper(), "type": "INTEGER", "integerValue": max(amount, 0)}
        for name, amount in zip(KINDS, amounts.amounts, strict=True)
    ]
    for name, suffix in (("PORTS", "/tcp"), ("PORTS_UDP", "/udp")):
        taken = [port.removesuffix(suffix) for port in ports if port.endswith(suffix)]
        shapes.append({"name": name, "type": "STRINGSET", "stringSetValue": taken})
    return shapes


def _count_pending(tasks: Collection[Task]) -> int:
    return sum(task.live and task.state is not RUNNING for task in tasks)


def describe_service(cluster: str, service: Service, tasks: Collection[Task], hosts: Hosts) -> Json:
    """`runningCount` leaves out tasks whose state is unknown, so that ECS's waiters wait."""
    stored = json.loads(service.spec.extra_fields)
    concerns = task_visibility.count_concerns(tasks, hosts)
    active = service.state is ServiceState.ACTIVE
    return {
        **stored,
        "serviceArn": service_arn(cluster, service.name),
        "serviceName": service.name,
        "clusterArn": cluster_arn(cluster),
        "status": service.state.value,
        "schedulingStrategy": "DAEMON" if service.spec.daemon else "REPLICA",
        "availabilityZoneRebalancing": "ENABLED" if service.spec.rebalances else "DISABLED",
        "taskDefinition": definition_arn(service.spec.target.definition),
        "desiredCount": service.spec.desired,
        "runningCount": task_visibility.count_running(tasks, hosts),
        "pendingCount": _count_pending(tasks),
        "deploymentConfiguration": {
            **stored.get("deploymentConfiguration", {}),
            "minimumHealthyPercent": service.spec.minimum_healthy_percent,
            "maximumPercent": service.spec.maximum_percent,
            "deploymentCircuitBreaker": _breaker(service.spec.breaker),
        },
        "deployments": _deployments(service, tasks, hosts) if active else [],
        "createdAt": timestamp(service.created_at),
        "moorage": {
            "queue": service.spec.target.queue,
            "priority": service.spec.target.priority,
            **({"gang": True} if service.spec.gang else {}),
            "waitingCount": sum(task.state is WAITING for task in tasks)
            + count_uncreated(service, tasks),
            "unknownCount": concerns[Concern.UNKNOWN],
            "unhealthyCount": concerns[Concern.UNHEALTHY],
            "steady": task_visibility.is_steady(service, tasks, hosts),
            "blocker": service.status.blocker or None,
            "provesItselfAt": timestamp(service.deployment.proof_ends)
            if service.deployment.proof_ends
            else None,
        },
    }


def _breaker(breaker: Breaker | None) -> Json:
    if breaker is None:
        return {"enable": False, "rollback": False}
    return {
        "enable": True,
        "rollback": breaker.rollback,
        "resetOnHealthyTask": breaker.reset_on_healthy_task,
        "thresholdConfiguration": {
            "type": breaker.threshold_type,
            "value": breaker.threshold_value,
        },
    }


def _rollout(service: Service) -> Json:
    if service.deployment.failure:
        return {"rolloutState": "FAILED", "rolloutStateReason": service.deployment.failure}
    state = "IN_PROGRESS" if service.deployment.in_progress else "COMPLETED"
    reason = f"ECS deployment {service.deployment.id} {state.lower().replace('_', ' ')}."
    if service.deployment.proof_ends:
        reason += f" Its first tasks must stay up until {timestamp(service.deployment.proof_ends)}."
    return {"rolloutState": state, "rolloutStateReason": reason}


def _deployments(service: Service, tasks: Collection[Task], hosts: Hosts) -> list[Json]:
    """The current deployment, then each earlier one that still has tasks."""
    members: dict[str, list[Task]] = {service.deployment.id: []}
    for task in tasks:
        if task.state is not STOPPED:
            members.setdefault(task.deployment, []).append(task)
    shapes = []
    for deployment, own in members.items():
        running, pending = task_visibility.count_running(own, hosts), _count_pending(own)
        shape: Json = {"id": deployment, "runningCount": running, "pendingCount": pending}
        if deployment == service.deployment.id:
            shape |= {
                "status": "PRIMARY",
                "taskDefinition": definition_arn(service.spec.target.definition),
                "desiredCount": service.spec.desired,
                "failedTasks": service.deployment.failed_tasks,
                **_rollout(service),
                "createdAt": timestamp(service.deployment.created_at),
                "updatedAt": timestamp(
                    max(service.deployment.created_at, service.status.steady_at)
                ),
            }
        else:
            shape |= {
                "status": "ACTIVE",
                "taskDefinition": definition_arn(own[0].definition),
                "desiredCount": sum(task.live for task in own),
                "createdAt": timestamp(min(task.created_at for task in own)),
                "updatedAt": timestamp(service.deployment.created_at),
            }
        shapes.append(shape)
    if (release := service.next_release) and release.deployment != service.deployment.id:
        shapes = [_next_deployment(release), *(each | {"status": "ACTIVE"} for each in shapes)]
    return shapes


def _next_deployment(release: NextRelease) -> Json:
    """It is listed from the start, so that ECS's waiters wait for it."""
    return {
        "id": release.deployment,
        "status": "PRIMARY",
        "taskDefinition": definition_arn(release.spec.target.definition),
        "desiredCount": release.spec.desired,
        **dict.fromkeys(("runningCount", "pendingCount", "failedTasks"), 0),
        "rolloutState": "IN_PROGRESS",
        "rolloutStateReason": release.blocker or "It waits for its beforeRelease to end.",
        **dict.fromkeys(("createdAt", "updatedAt"), timestamp(release.created_at)),
    }


def describe_queue(queue: Queue, usage: Usage) -> Json:
    """A shape of Moorage's own. It lists only the deadlines at which a task would have to stop."""

    def named(amounts: Amounts, unless: int = -1) -> dict[str, int]:
        pairs = zip(RESOURCES, amounts, strict=True)
        return {name: amount for name, amount in pairs if amount != unless}

    live = usage.live
    return {
        "queue": queue.name,
        "max": named(queue.max, unless=UNLIMITED),
        "guaranteed": named(queue.guaranteed, unless=0),
        "maxPriority": queue.max_priority,
        "grants": list(queue.grants),
        "used": named(usage.used),
        "stopping": named(usage.stopping),
        "delaySeconds": None if queue.delay is None else queue.delay / 1000,
        "deadlines": [
            {"at": timestamp(deadline), "max": named(reduction.limit, unless=UNLIMITED)}
            for reduction in queue.reductions
            if (deadline := queue.deadline(reduction)) and exceeded(live, reduction.limit)
        ],
        "overdue": queue.delay is not None and bool(exceeded(live, queue.enforced)),
    }
