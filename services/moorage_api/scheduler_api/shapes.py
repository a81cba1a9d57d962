"""Between the Scheduler API's shapes and Moorage's: a deployment event, and a `Schedule`."""

import json
import re

from msgspec.structs import replace

from moorage_api import shapes
from moorage_api.operations.run_task import MAX_OVERRIDES, check_fields, check_group
from moorage_api.request_checks import refuse_unsupported
from moorage_api.tag_lists import read_tags
from moorage_core import ecs
from moorage_core.admission.schedules import stated_by
from moorage_core.ecs import Json
from moorage_core.ecs.arns import ACCOUNT, REGION
from moorage_core.errors import Invalid
from moorage_core.model.caller import Caller
from moorage_core.model.lifecycle import Instant
from moorage_core.model.schedule import Schedule
from moorage_core.model.schedule_expression import read_expression
from moorage_core.spec.decoding import check_plain
from moorage_core.spec.deployment_event import DeploymentEvent, parse_event
from moorage_core.spec.schedule import TIME_LIMIT_TAG

DEFAULT_GROUP = "default"
_END_OF_2199 = 7_258_118_400
_ECS = "Target.EcsParameters"
_SCHEDULE_TAGS = {
    TIME_LIMIT_TAG: "timeLimit",
    "moorage:overlap": "overlap",
    "moorage:retries": "retries",
}
_DEFAULT_RETRY_POLICY = {"MaximumEventAgeInSeconds": 86_400, "MaximumRetryAttempts": 185}
_OF_ANY_TARGET = "Arn", "RoleArn", "DeadLetterConfig", "RetryPolicy", "Input", "EcsParameters"
_WITHOUT_EFFECT = (
    *("LaunchType", "NetworkConfiguration", "PlatformVersion", "CapacityProviderStrategy"),
    *("EnableECSManagedTags", "PropagateTags", "ReferenceId"),
)


def record_name(request: Json) -> str:
    for field in "Name", "GroupName":
        if not re.fullmatch(r"[\w.-]+", request.get(field, DEFAULT_GROUP), re.ASCII):
            raise Invalid(f"{field}: may have only letters, digits, dots, hyphens and underscores")
    group: str = request.get("GroupName", DEFAULT_GROUP)
    return f"{group}/{request['Name']}".removeprefix(f"{DEFAULT_GROUP}/")


def group_and_name(schedule: Schedule) -> tuple[str, str]:
    group, _, name = schedule.name.rpartition("/")
    return group or DEFAULT_GROUP, name


def schedule_arn(schedule: Schedule) -> str:
    return f"arn:aws:scheduler:{REGION}:{ACCOUNT}:schedule/{'/'.join(group_and_name(schedule))}"


def read_schedule(request: Json, caller: Caller) -> tuple[DeploymentEvent, Schedule]:
    """From CreateSchedule or UpdateSchedule. Raises `Invalid`."""
    target = request["Target"]
    cluster = re.fullmatch(r"arn:[\w-]+:ecs:[^:]*:[^:]*:cluster/(.+)", target["Arn"])
    if not cluster or "EcsParameters" not in target:
        raise Invalid("Target: must have the Arn of an ECS cluster, and EcsParameters")
    refuse_unsupported(target, *(each for each in target if each not in _OF_ANY_TARGET))
    window = request["FlexibleTimeWindow"]
    if (window["Mode"] == "FLEXIBLE") != ("MaximumWindowInMinutes" in window):
        raise Invalid("FlexibleTimeWindow.MaximumWindowInMinutes: goes with the Mode FLEXIBLE")
    event = _as_event(request, cluster[1])
    parameters, stated = target["EcsParameters"], stated_by(event)
    if group := parameters.get("Group", ""):
        check_group(caller, group, str(event.task_definition).partition(":")[0])
    start, end = (_instant(request, field) for field in ("StartDate", "EndDate"))
    if start and end and end <= start:
        raise Invalid("EndDate: must be after StartDate")
    if request["ScheduleExpression"].strip().lower().startswith("at"):
        start = end = None  # AWS ignores them too.
    overrides = _read_input(target.get("Input", "{}"))
    unused = [f"{_ECS}.{each}" for each in _WITHOUT_EFFECT if parameters.get(each)]
    unused += ["Target.DeadLetterConfig"] if target.get("DeadLetterConfig") else []
    unused += ["KmsKeyArn"] if request.get("KmsKeyArn") else []
    return event, replace(
        stated,
        name=record_name(request),
        timing=replace(stated.timing, start_date=start, end_date=end),
        delete_when_done=request.get("ActionAfterCompletion") == "DELETE",
        overrides=json.dumps(overrides) if overrides else "",
        group=group,
        warnings=(
            *(f"{each}: is stored, and has no effect" for each in unused),
            *check_fields({"overrides": overrides}),
        ),
        api_request=json.dumps(request, sort_keys=True),
    )


def _as_event(request: Json, cluster: str) -> DeploymentEvent:
    expression, zone = request["ScheduleExpression"], request.get("ScheduleExpressionTimezone", "")
    read_expression(expression, zone, "ScheduleExpression", "ScheduleExpressionTimezone")
    target, parameters = request["Target"], request["Target"]["EcsParameters"]
    tags = _read_tags(parameters.get("Tags", []))
    policy = _DEFAULT_RETRY_POLICY | target.get("RetryPolicy", {})
    schedule = {
        "expression": expression,
        "timezone": zone,
        "enabled": request.get("State") != "DISABLED",
        "overlap": "allow",
        "startWithin": policy["MaximumEventAgeInSeconds"],
    } | {field: tags.pop(tag) for tag, field in _SCHEDULE_TAGS.items() if tag in tags}
    return parse_event(
        {
            "cluster": cluster,
            "serviceName": request["Name"].replace(".", "-"),
            "schedule": schedule,
            "taskDefinition": parameters["TaskDefinitionArn"],
            "desiredCount": parameters.get("TaskCount", 1),
            "placementConstraints": parameters.get("PlacementConstraints"),
            "placementStrategy": parameters.get("PlacementStrategy"),
            "enableExecuteCommand": parameters.get("EnableExecuteCommand"),
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
        }
    )


def _read_tags(stated: list[dict[str, str]]) -> dict[str, str]:
    """Each item is {"key": ..., "value": ...}, as Terraform sends, or has the tags themselves."""
    pairs: list[Json] = []
    for item in stated:
        lowered = {name.lower(): value for name, value in item.items()}
        if "key" in lowered and lowered.keys() <= {"key", "value"}:
            pairs.append(lowered)
        else:
            pairs += ({"key": key, "value": value} for key, value in item.items())
    return read_tags(pairs)


def _read_input(text: str) -> Json:
    """It has RunTask's `overrides`."""
    if len(text) > MAX_OVERRIDES:
        raise Invalid(f"Target.Input: must be at most {MAX_OVERRIDES} characters")
    if "<aws.scheduler." in text:
        raise Invalid("Target.Input: Moorage fills in no <aws.scheduler...> attribute")
    try:
        request = {"taskDefinition": "any", "overrides": json.loads(text)}
    except (ValueError, RecursionError):
        raise Invalid("Target.Input: must be JSON, with RunTask's overrides") from None
    check_plain(request)
    overrides: Json = shapes.read_request("RunTask", request).get("overrides", {})
    return overrides


def _instant(request: Json, field: str) -> Instant | None:
    if field not in request:
        return None
    if not 0 < request[field] < _END_OF_2199:
        raise Invalid(f"{field}: must be in the years 1970 to 2199")
    return int(request[field] * 1000)


def describe(cluster: str, schedule: Schedule) -> Json:
    """GetSchedule's reply: what was sent, with AWS's defaults."""
    stated = json.loads(schedule.api_request) if schedule.api_request else _as_request(schedule)
    stated.pop("ClientToken", None)
    group, name = group_and_name(schedule)
    target = {"Arn": ecs.cluster_arn(cluster)} | stated["Target"]
    target["RetryPolicy"] = _DEFAULT_RETRY_POLICY | target.get("RetryPolicy", {})
    target["EcsParameters"].setdefault("TaskCount", schedule.count)
    return {
        "ActionAfterCompletion": "NONE",
        **stated,
        "Arn": schedule_arn(schedule),
        "Name": name,
        "GroupName": group,
        "ScheduleExpression": schedule.timing.expression,
        "ScheduleExpressionTimezone": schedule.timing.timezone or "UTC",
        "State": "ENABLED" if schedule.timing.enabled else "DISABLED",
        "CreationDate": schedule.created_at / 1000,
        "LastModificationDate": schedule.modified_at / 1000,
        "Target": target,
    }


def _as_request(schedule: Schedule) -> Json:
    """For one that an event made. With its tags, an update from this reply keeps its rules."""
    fields = json.loads(schedule.task_fields)
    tags = {each["key"]: each.get("value", "") for each in fields.get("tags", ())}
    tags |= {"moorage:overlap": schedule.overlap.value, "moorage:retries": str(schedule.retries)}
    tags |= {f"moorage:{n}": json.dumps(fields[n]) for n in ("priority", "gang") if n in fields}
    if schedule.time_limit:
        tags[TIME_LIMIT_TAG] = f"{schedule.time_limit}ms"
    parameters = {
        "TaskDefinitionArn": ecs.definition_arn(schedule.definition),
        "EnableExecuteCommand": fields.get("enableExecuteCommand", False),
        "PlacementConstraints": fields.get("placementConstraints", []),
        "PlacementStrategy": fields.get("placementStrategy", []),
        "Tags": [{"key": key, "value": value} for key, value in tags.items()],
    }
    return {
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "Target": {
            "RoleArn": f"arn:aws:iam::{ACCOUNT}:role/moorage",
            "RetryPolicy": {"MaximumEventAgeInSeconds": schedule.start_within // 1000},
            "EcsParameters": parameters,
        },
    }
