"""DescribeScalingActivities, from each service's history and its latest events."""

import uuid
from collections.abc import Iterator, Sequence

from moorage_api.autoscaling import requests
from moorage_api.autoscaling.requests import Resource
from moorage_api.backend import Backend
from moorage_core.ecs import Json
from moorage_core.ecs.arns import timestamp
from moorage_core.model.autoscaling import NOT_SCALED
from moorage_core.model.events import ServiceAction
from moorage_core.model.history import SpecChange
from moorage_core.model.lifecycle import Instant

_Events = Sequence[tuple[Instant, ServiceAction]]


async def describe_scaling_activities(backend: Backend, request: Json) -> Json:
    """With no ResourceId, only those of the services that are still autoscaled."""
    found: dict[str, Json] = {}
    for resource, service in await requests.services(backend, request):
        if not (service.autoscaling or "ResourceId" in request):
            continue
        history = backend.cluster_ledger(resource.cluster).history
        recent = await history.read(service, "events")
        events = [(at, each) for at, each in recent if isinstance(each, ServiceAction)]
        activities = list(_scalings(await history.adjustments(service), events))
        if request.get("IncludeNotScaledActivities"):
            activities += _not_scaled(events)
        for index, (at, activity) in enumerate(activities):
            found[f"{at:015} {resource.id} {999 - index}"] = _described(resource, at, activity)
    return requests.page(request, "ScalingActivities", found, descending=True)


def _scalings(
    adjustments: Sequence[tuple[Instant, SpecChange]], events: _Events
) -> Iterator[tuple[Instant, Json]]:
    """Both are newest first. A scaling has succeeded once the service is steady at its count."""
    steady = [at for at, each in events if each.name == "SERVICE_STEADY_STATE"]
    next_change: Instant | None = None
    for at, change in adjustments:
        if all(each.field != "desiredCount" for each in change.fields):
            continue
        if not events or at < events[-1][0]:
            return  # How it ended is no longer known.
        ends = [each for each in steady if at < each <= (next_change or each)]
        status = "Successful" if ends else "Overridden" if next_change else "InProgress"
        end = min(ends, default=next_change)
        if change.cause:
            activity = {
                "Description": f"Setting desired count to {change.desired}.",
                "Cause": change.cause,
                "StatusCode": status,
                "EndTime": timestamp(end) if end else None,
            }
            yield at, activity
        next_change = at


def _not_scaled(events: _Events) -> Iterator[tuple[Instant, Json]]:
    for at, event in events:
        if event.name == NOT_SCALED:
            said = {"Description": "Not scaling further.", "Cause": event.reason}
            yield at, said | {"StatusCode": "Failed", "EndTime": timestamp(at)}


def _described(resource: Resource, at: Instant, activity: Json) -> Json:
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{resource.id} {at} {activity['Cause']}")
    return {**resource.fields, **activity, "ActivityId": str(identity), "StartTime": timestamp(at)}
