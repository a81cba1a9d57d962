"""Moorage.Explain: finds the task, service or schedule that a name means, and explains it."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from moorage_api.backend import Backend
from moorage_api.extensions.requests import Request, clusters_in_use, existing_cluster, read
from moorage_api.extensions.schedules import find_schedule
from moorage_api.long_requests import snapshot_of
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, did_you_mean
from moorage_core.explain import Explanation, Situation, explain_service, explain_task
from moorage_core.explain.of_schedule import explain_schedule
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.record_kinds import kind_of
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.task import Task
from moorage_core.model.team_records import to_decide_on
from moorage_ledger import ClusterLedger, queries

_ID_PREFIX = re.compile("[0-9a-f]{1,32}")
_ARN = re.compile(r"arn:[^:]*:ecs:[^:]*:[^:]*:(task|service)/([^/]+)/([^/]+)")
_CANDIDATES = 5
_WAIT_FOR_CACHE_SECONDS = 0.5


class Question(Request, frozen=True, kw_only=True):
    name: str
    cluster: str | None = None
    jaeger_url: str = ""
    """Where the caller reaches Jaeger, for the links to traces."""


async def explain(backend: Backend, request: Json) -> Json:
    """If the name is both a service's and the start of a task's id, the service wins."""
    asked = read(request, Question)
    kind, cluster, name = None, asked.cluster, asked.name.strip()
    if arn := _ARN.fullmatch(name):
        kind, cluster, name = arn.groups()
    if cluster:
        ledgers = [await existing_cluster(backend, cluster)]
    else:
        ledgers = list(map(backend.cluster_ledger, await clusters_in_use(backend)))
    found = await _find_service(ledgers, name) if kind != "task" else None
    may_be_a_schedule = not (kind or (found and found[1].state is ServiceState.ACTIVE))
    if may_be_a_schedule and (scheduled := await find_schedule(ledgers, name)):
        ledger, schedule = scheduled
        return await _answer(backend, ledger, asked, partial(explain_schedule, schedule))
    if found:
        ledger, service = found
        history = await ledger.history.read(service, "events")
        stopped = () if service.status.steady else await queries.recently_stopped(ledger)

        def of_service(situation: Situation) -> Explanation:
            current = situation.cluster.services.get(name, service)
            own = current if situation.caller.owns(current.spec.target.queue) else service
            return explain_service(own, situation, history, stopped)

        return await _answer(backend, ledger, asked, of_service)
    if kind != "service" and (found_task := await _find_task(ledgers, name)):
        ledger, task = found_task
        return await _answer(backend, ledger, asked, partial(_of_task, task))
    services = [
        service.name
        for each in ledgers
        for service in (await each.all_records([kind_of(Service)])).services
        if backend.caller.owns(service.spec.target.queue)
    ]
    hint = did_you_mean(name, services) or ". Stopped tasks are forgotten after a while."
    if "deployment" in (await queries.read_control_plane_health(ledgers[0])).down:
        hint += " The deployment service is not running, so no new service is created."
    where = f" in cluster {cluster}" if cluster else ""
    raise Invalid(f"There is no task or service {name[:100]!r}{where}{hint}")


def _of_task(task: Task, situation: Situation) -> Explanation:
    return explain_task(situation.cluster.tasks.get(task.id, task), situation)


async def _answer(
    backend: Backend,
    ledger: ClusterLedger,
    asked: Question,
    explain_in: Callable[[Situation], Explanation],
) -> Json:
    """Other teams' tasks take capacity too, so they are counted. None is named."""
    control_plane = await queries.read_control_plane_health(ledger)
    snapshot = await _snapshot(backend, ledger)
    cluster = await backend.reading_threads.run(
        backend.caller, lambda: Cluster(to_decide_on(backend.caller, snapshot))
    )
    definitions = await queries.definitions_to_explain(ledger, cluster)

    def work() -> Json:
        situation = Situation(
            cluster,
            snapshot.at,
            control_plane,
            asked.jaeger_url,
            definitions=definitions,
            caller=backend.caller,
        )
        return explain_in(situation).as_json()

    return await backend.reading_threads.run(backend.caller, work)


async def _snapshot(backend: Backend, ledger: ClusterLedger) -> Commit:
    """From Redis if the cache is behind, as it is while the relay or Kafka is down."""
    try:
        async with asyncio.timeout(_WAIT_FOR_CACHE_SECONDS):
            return snapshot_of(await backend.whole_cluster(ledger.name), backend.now())
    except TimeoutError:
        return await backend.ledger.cluster(ledger.name).snapshot()


async def _find_service(
    ledgers: list[ClusterLedger], name: str
) -> tuple[ClusterLedger, Service] | None:
    """A deleted service counts only if no other has its name."""
    if not name.isprintable():
        return None
    found = [
        (each, service) for each in ledgers for service in (await each.services([name])).values()
    ]
    candidates = [each for each in found if each[1].state is not ServiceState.INACTIVE] or found
    if len(candidates) > 1:
        names = ", ".join(ledger.name for ledger, _ in candidates)
        raise Invalid(f"Several clusters have a service {name}: {names}. Name the cluster.")
    return candidates[0] if candidates else None


async def _find_task(ledgers: list[ClusterLedger], name: str) -> tuple[ClusterLedger, Task] | None:
    if not _ID_PREFIX.fullmatch(prefix := name.lower()):
        return None
    found = [
        (each, task) for each in ledgers for task in await queries.tasks_beginning(each, prefix)
    ]
    if len(found) > 1:
        some = ", ".join(sorted(task.id[: len(prefix) + 8] for _, task in found)[:_CANDIDATES])
        raise Invalid(f"{len(found)} tasks begin with {name}, such as {some}. Give more of the id.")
    return found[0] if found else None
