"""What is recorded of a request, and the public shape of that record."""

from collections.abc import Iterator
from itertools import islice

from moorage_core.ecs.arns import ACCOUNT, REGION, Json, timestamp
from moorage_core.ecs.eventbridge import envelope
from moorage_core.model.request_record import RequestRecord, RequestResult

CHANGE_REQUESTED = "Moorage Change Requested"
REQUEST_REFUSED = "Moorage Request Refused"

MAX_TEXT, MAX_ITEMS = 300, 10

_NAMING_FIELDS = (
    *("cluster", "clusterName", "service", "serviceName", "task", "tasks", "target", "family"),
    *("taskDefinition", "taskDefinitions", "containerInstance", "containerInstances"),
    *("resourceArn", "serviceDeploymentArn", "name", "names", "id", "accessKeyId", "queue"),
    *("instances", "instance", "volume", "queues", "action", "status", "desiredCount", "count"),
    *("undo", "readOnly"),
    *("Name", "Names", "Id", "SecretId", "ResourceId", "ResourceARN", "ResourceArns"),
    *("LoadBalancerArn", "TargetGroupArn", "ListenerArn", "RuleArn"),
)
"""No other field is recorded, since people write passwords in variables, commands and tags."""
_OWN_ARNS = (
    *("taskArn", "serviceArn", "containerInstanceArn", "taskDefinitionArn", "clusterArn"),
    *("RuleArn", "ListenerArn", "TargetGroupArn", "LoadBalancerArn", "ARN", "Arn"),
    *("ScheduleArn", "accessKeyId"),
)
"""The first of these that an object has is its own."""


def names_in(request: Json) -> dict[str, str]:
    """The request may not have been checked, so a field may hold anything."""
    found = {}
    for field in _NAMING_FIELDS:
        stated = request.get(field)
        items = stated[:MAX_ITEMS] if isinstance(stated, list) else [stated]
        if texts := [printable(str(each)) for each in items if type(each) in (str, int, bool)]:
            found[field] = ",".join(texts)[: 3 * MAX_TEXT]
    return found


def arns_in(reply: Json) -> tuple[str, ...]:
    return tuple(islice(_arns(reply), MAX_ITEMS))


def _arns(reply: Json) -> Iterator[str]:
    for value in reply, *reply.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from [each[name] for name in _OWN_ARNS if each.get(name)][:1]


def printable(text: str, limit: int = MAX_TEXT) -> str:
    text = text[:limit]
    return text if text.isprintable() else ascii(text)[1:-1][:limit]


def describe_request(record: RequestRecord) -> Json:
    return {
        "at": timestamp(record.at),
        "by": record.by or None,
        "queues": list(record.queues),
        "via": record.via.value,
        "operation": record.operation,
        "request": record.request,
        "resources": list(record.resources),
        "result": record.result.value,
        "error": record.error or None,
        "reason": record.reason or None,
        "count": record.count,
    }


def request_event(record: RequestRecord, dedup_key: object) -> Json:
    kind = REQUEST_REFUSED if record.result is RequestResult.REFUSED else CHANGE_REQUESTED
    about = record.resources[0] if record.resources else f"arn:aws:ecs:{REGION}:{ACCOUNT}:account"
    return envelope(kind, about, dedup_key, record.at, describe_request(record))
