"""Moorage.GetDeploymentProgress: how far some deployment events have got, in words."""

from moorage_api.backend import Backend
from moorage_api.extensions.requests import InCluster, Request, read
from moorage_core.ecs import Json
from moorage_core.ecs.summaries import describe_countdown, describe_next_release, describe_progress
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import Instant
from moorage_core.model.task_visibility import Hosts
from moorage_core.rollout.planned_waits import planned_until
from moorage_core.rollout.stage_words import describe_stage
from moorage_ledger import queries


class Event(InCluster, frozen=True, kw_only=True):
    service: str
    position: str
    record_timestamp: int


class Events(Request, frozen=True, kw_only=True):
    events: list[Event]


async def get_deployment_progress(backend: Backend, request: Json) -> Json:
    """An item for each event. It is null if the event is yet to be admitted, or is answered."""
    events = read(request, Events).events
    found: dict[Event, Json | None] = dict.fromkeys(events)
    for name in {each.cluster for each in events}:
        if await backend.ledger.has_cluster(name):
            cluster = await backend.cluster(name)
            hosts = await queries.read_hosts(backend.ledger.cluster(name), cluster.instances)
            own = [each for each in found if each.cluster == name]
            found |= {each: _progress(each, cluster, hosts, backend.now()) for each in own}
    return {"items": [found[each] for each in events]}


def _progress(event: Event, cluster: Cluster, hosts: Hosts, now: Instant) -> Json | None:
    service, own = cluster.services.get(event.service), (event.position, event.record_timestamp)
    unanswered = service.unanswered if service else ()
    request = next((each for each in unanswered if (each.position, each.timestamp) == own), None)
    if not (service and request):
        return None
    planned = {"plannedSeconds": max(planned_until(service, request, cluster) - now, 0) / 1000}
    if (release := service.next_release) and request in release.pending:
        waits = None if release.blocker else describe_next_release(release)
        return {"progress": waits, "blocker": release.blocker, **planned}
    progress = describe_progress(service, cluster.tasks_of(service.group), hosts)
    if service.deployment.is_rolling_back:
        progress = f"rolling back to {service.spec.target.definition}: {progress}"
    if countdown := describe_countdown(service, now):
        progress += f"; {countdown}"
    elif (staged := service.deployment.staged) and staged.bake_ends > now:
        progress += f"; {describe_stage(service, now)}"
    return {"progress": progress, "blocker": service.status.blocker, **planned}
