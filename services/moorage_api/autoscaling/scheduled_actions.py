"""The operations on scheduled actions, which set a scalable target's limits at given times."""

from msgspec.structs import replace

from moorage_api.autoscaling import requests
from moorage_api.autoscaling.requests import Resource
from moorage_api.backend import Backend
from moorage_core.autoscaling.scheduled_limits import armed
from moorage_core.ecs import Json
from moorage_core.ecs.arns import timestamp
from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import MAX_SCHEDULED_ACTIONS, Autoscaling, ScheduledAction
from moorage_core.model.lifecycle import Instant
from moorage_core.model.schedule_expression import read_expression
from moorage_core.model.service import Service
from moorage_core.spec.autoscaling import check_limits

_LIMITS = "ScalableTargetAction"
_LATEST_SECONDS = 7_000_000_000


async def put_scheduled_action(backend: Backend, request: Json) -> Json:
    resource, name = Resource.named_by(request), requests.printable(request, "ScheduledActionName")

    def with_action(service: Service | None) -> Autoscaling:
        known, now = requests.target_of(resource, service), backend.now()
        new = ScheduledAction(name=name, expression="", created_at=now)
        before = next((each for each in known.actions if each.name == name), new)
        action = _updated(before, request)
        action = before if action == before else armed(action, now)
        limit = MAX_SCHEDULED_ACTIONS
        actions = requests.with_item(known.actions, action, limit, "scheduled actions")
        return replace(known, actions=actions, stated="")

    await requests.change_target(backend, resource, with_action)
    return {}


async def delete_scheduled_action(backend: Backend, request: Json) -> Json:
    resource, name = Resource.named_by(request), request["ScheduledActionName"]

    def without_action(service: Service | None) -> Autoscaling:
        known = requests.target_of(resource, service)
        actions = requests.without_item(known.actions, name, "scheduled action")
        return replace(known, actions=actions, stated="")

    await requests.change_target(backend, resource, without_action, may_add_tasks=False)
    return {}


async def describe_scheduled_actions(backend: Backend, request: Json) -> Json:
    names = request.get("ScheduledActionNames")
    found = {
        f"{resource.id} {each.name}": {
            **resource.fields,
            "ScheduledActionName": each.name,
            "ScheduledActionARN": resource.arn_of("scheduledAction", each.name),
            "Schedule": each.expression,
            "Timezone": each.timezone or None,
            "StartTime": timestamp(each.start_at) if each.start_at else None,
            "EndTime": timestamp(each.end_at) if each.end_at else None,
            _LIMITS: {"MinCapacity": each.min, "MaxCapacity": each.max},
            "CreationTime": timestamp(each.created_at),
        }
        for resource, scaling in await requests.registered(backend, request)
        for each in scaling.actions
        if not names or each.name in names
    }
    return requests.page(request, "ScheduledActions", found)


def _updated(before: ScheduledAction, request: Json) -> ScheduledAction:
    """As on AWS, what is left out stays as it is, except for the start and the end."""
    limits = request.get(_LIMITS, {"MinCapacity": before.min, "MaxCapacity": before.max})
    action = replace(
        before,
        expression=request.get("Schedule", before.expression),
        timezone=request.get("Timezone", before.timezone),
        min=limits.get("MinCapacity"),
        max=limits.get("MaxCapacity"),
        start_at=_instant(request, "StartTime"),
        end_at=_instant(request, "EndTime"),
    )
    read_expression(action.expression, action.timezone, "Schedule", "Timezone")
    if action.min is None and action.max is None:
        raise Invalid(f"{_LIMITS}: needs MinCapacity, MaxCapacity or both")
    check_limits(action.min, action.max, f"{_LIMITS}.MinCapacity", "MaxCapacity")
    if 0 < action.end_at <= action.start_at:
        raise Invalid("EndTime: must be after StartTime")
    return action


def _instant(request: Json, field: str) -> Instant:
    if not 0 <= (seconds := request.get(field, 0)) <= _LATEST_SECONDS:
        raise Invalid(f"{field}: must be a time from 1970 to 2190")
    return round(float(seconds) * 1000)
