"""Moorage.GetScheduleList, and finding a schedule by its name for `explain` and `logs`."""

from collections.abc import Iterable

from moorage_api.backend import Backend
from moorage_api.extensions.requests import InCluster, cluster_to_list, read
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, did_you_mean
from moorage_core.model.schedule import Schedule
from moorage_core.schedules.report import describe_schedule
from moorage_ledger import ClusterLedger

RUNS_IN_A_LIST = 5


class _Listing(InCluster, frozen=True, kw_only=True):
    name: str | None = None
    """Only this one, with all the runs that it keeps."""


async def get_schedule_list(backend: Backend, request: Json) -> Json:
    asked = read(request, _Listing)
    await cluster_to_list(backend, asked.cluster)
    cluster = await backend.cluster(asked.cluster)
    schedules = cluster.records(Schedule)
    if asked.name is None:
        in_order = (schedules[name] for name in sorted(schedules))
        return {"items": [describe_schedule(each, cluster, RUNS_IN_A_LIST) for each in in_order]}
    if asked.name not in schedules:
        hint = did_you_mean(asked.name, schedules)
        raise Invalid(f"There is no schedule {asked.name[:100]!r} in cluster {cluster.name}{hint}")
    return {"items": [describe_schedule(schedules[asked.name], cluster)]}


async def find_schedule(
    ledgers: Iterable[ClusterLedger], name: str
) -> tuple[ClusterLedger, Schedule] | None:
    if not name.isprintable():
        return None
    found = [
        (ledger, schedule)
        for ledger in ledgers
        for schedule in (await ledger.records(Schedule, [name])).values()
    ]
    if len(found) > 1:
        names = ", ".join(ledger.name for ledger, _ in found)
        raise Invalid(f"Several clusters have a schedule {name}: {names}. Name the cluster.")
    return found[0] if found else None
