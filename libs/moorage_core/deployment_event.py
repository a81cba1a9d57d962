"""The deployment event: ECS's CreateService request, applied as create-or-update."""

import hashlib
import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field

from moorage_core.cluster import DEFAULT_CLUSTER
from moorage_core.decoding import check_plain
from moorage_core.errors import Invalid
from moorage_core.fields import Document, Name, Number, Text, did_you_mean, either_case, validate
from moorage_core.task_definition import TaskDefinition

DEFAULT_QUEUE = "root.default"
MAX_DESIRED_COUNT = 100_000

STORED_FIELDS = frozenset(
    {
        "availabilityZoneRebalancing",
        "capacityProviderStrategy",
        "clientToken",
        "deploymentController",
        "enableECSManagedTags",
        "enableExecuteCommand",
        "healthCheckGracePeriodSeconds",
        "launchType",
        "loadBalancers",
        "monitoring",
        "networkConfiguration",
        "platformVersion",
        "propagateTags",
        "role",
        "serviceConnectConfiguration",
        "serviceRegistries",
        "tags",
        "volumeConfigurations",
        "vpcLatticeConfigurations",
    }
)
"""The rest of CreateService: kept with the service, and not acted on."""

PLACEMENT_RULES = ("placementConstraints", "placementStrategy", "affinities", "spread")

_REFERENCE = re.compile(
    r"(?:arn:[^/]*:task-definition/)?([\w-]{1,255}(?::[1-9]\d{0,8})?)", re.ASCII
)
_CLUSTER_ARN = re.compile(r"^arn:[^/]*:cluster/")


class DeploymentConfiguration(Document):
    minimum_healthy_percent: Annotated[Number, Field(ge=0, le=100)] = 100
    maximum_percent: Annotated[Number, Field(ge=100, le=10_000)] = 200


class DeploymentEvent(Document):
    id: Annotated[Text, Field(min_length=1, max_length=255)] | None = None
    action: Annotated[Literal["apply", "delete"], either_case("lower")] = "apply"
    cluster: Name = DEFAULT_CLUSTER
    service_name: Name
    desired_count: Annotated[Number, Field(ge=0, le=MAX_DESIRED_COUNT)] | None = None
    queue: Annotated[Text, Field(max_length=255)] = DEFAULT_QUEUE
    priority: Annotated[Number, Field(ge=-(10**9), le=10**9)] = 0
    task_definition: TaskDefinition | str | None = None
    scheduling_strategy: Annotated[Literal["REPLICA"], either_case("upper")] = "REPLICA"
    deployment_configuration: DeploymentConfiguration = DeploymentConfiguration()

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.action == "delete":
            return ()
        unread = [path[:200] for path in self.unread_fields()][:50]
        return tuple(f"{path}: is stored, but not acted on" for path in unread)

    @property
    def stored(self) -> str:
        extra = dict(self.model_extra or {})
        if more := self.deployment_configuration.model_extra:
            extra["deploymentConfiguration"] = more
        return json.dumps(_essence(extra), sort_keys=True)


def parse_event(data: dict[str, Any]) -> DeploymentEvent:
    """Raises `Invalid`, naming the field. What depends on the ledger is checked when applied."""
    check_plain(data)
    _check_field_names(data)
    data = dict(data)
    if isinstance(data.get("cluster"), str):
        data["cluster"] = _CLUSTER_ARN.sub("", data["cluster"])
    definition = _read_definition(data.pop("taskDefinition", None))
    event = validate(DeploymentEvent, data | {"taskDefinition": definition})
    if event.action == "apply" and definition is None:
        raise Invalid(
            "taskDefinition: is required, since an event states the whole service; "
            'give it inline or as "family:revision"'
        )
    for path in event.unread_fields():
        if path.rpartition(".")[2] in PLACEMENT_RULES:
            raise Invalid(f"{path}: placement rules are not supported")
    return event


def _check_field_names(data: dict[str, Any]) -> None:
    declared = (field.alias or name for name, field in DeploymentEvent.model_fields.items())
    known = {*declared, *STORED_FIELDS, *PLACEMENT_RULES}
    if "containerDefinitions" in data:
        raise Invalid(
            "containerDefinitions: this is a task definition; "
            "put it under taskDefinition, beside a serviceName"
        )
    for key in data:
        if key not in known:
            raise Invalid(f"{key[:100]}: is not a known field{did_you_mean(key, known)}")


def _read_definition(value: object) -> TaskDefinition | str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        return validate(TaskDefinition, value, "taskDefinition")
    if match := _REFERENCE.fullmatch(value):
        return match[1]
    raise Invalid('taskDefinition: must be a task definition, "family" or "family:revision"')


def digest(document: Document, *, without: frozenset[str] = frozenset()) -> str:
    """Equal for documents that say the same, however they were spelled."""
    content = _essence(document.model_dump(mode="json", exclude=set(without)))
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def _essence(value: Any) -> Any:
    """Without the nulls and empty lists that tools add, and with variables in order of name."""
    if isinstance(value, list):
        return [_essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _essence(item) for key, item in value.items() if item not in (None, [], "")}
    if "essential" in fields and isinstance(fields.get("environment"), list):
        fields["environment"].sort(
            key=lambda each: str(isinstance(each, dict) and each.get("name"))
        )
    return fields
