"""ARNs, ids and times as ECS writes them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from moorage_core.model.lifecycle import Instant

REGION = "us-east-1"
ACCOUNT = "000000000000"
_ARN = f"arn:aws:ecs:{REGION}:{ACCOUNT}"
WARNING = "moorage.warning"

Json = dict[str, Any]


def cluster_arn(cluster: str) -> str:
    return f"{_ARN}:cluster/{cluster}"


def capacity_provider_arn(name: str) -> str:
    return f"{_ARN}:capacity-provider/{name}"


def task_arn(cluster: str, task: str) -> str:
    return f"{_ARN}:task/{cluster}/{task}"


def container_arn(of_task: str, container: str) -> str:
    """`of_task` is its task's ARN."""
    return f"{of_task.replace(':task/', ':container/')}/{container}"


def service_arn(cluster: str, service: str) -> str:
    return f"{_ARN}:service/{cluster}/{service}"


def instance_arn(cluster: str, instance: str) -> str:
    return f"{_ARN}:container-instance/{cluster}/{instance}"


def deployment_arn(kind: str, cluster: str, service: str, deployment: str) -> str:
    """`kind` is service-deployment or service-revision. Terraform looks for the number in it."""
    return f"{_ARN}:{kind}/{cluster}/{service}/{deployment.removeprefix('ecs-svc/')}"


def definition_arn(definition: str) -> str:
    return f"{_ARN}:task-definition/{definition}"


def as_uuid(digits: str) -> str:
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


@lru_cache(maxsize=4096)
def timestamp(instant: Instant) -> str:
    seconds, millis = divmod(instant, 1000)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{millis:03}Z"


def as_attributes(warnings: Iterable[str]) -> list[Json]:
    """ECS's replies have no field for warnings, and its clients drop any field that ECS lacks."""
    return [{"name": WARNING, "value": warning} for warning in warnings]


def warnings_in(attributes: Iterable[Json]) -> list[str]:
    return [each["value"] for each in attributes if each["name"] == WARNING]
