"""Tasks' output and their use of resources, which their agents are asked for by the gateway."""

import asyncio

import msgspec

from moorage_api.backend import Backend
from moorage_api.extensions import requests
from moorage_api.extensions.schedules import find_schedule
from moorage_api.extensions.task_lookup import find_service, find_task, ledgers_to_search
from moorage_controller.gateway_client import GatewayClient
from moorage_core.ecs import Json
from moorage_core.ecs.service_stats import describe_stats
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.model.lifecycle import STOPPED, Instant, after
from moorage_core.model.log_requests import (
    MAX_RUNNING,
    MAX_STOPPED,
    GetLogs,
    GetServiceStats,
    GetTaskStats,
    ListLogSources,
    LogRead,
    LogSource,
    LogSources,
    Outputs,
    TaskOutput,
)
from moorage_core.model.service import ServiceState
from moorage_core.model.task import Task, group_of
from moorage_core.schedules.report import runs_of
from moorage_ledger import ClusterLedger, queries

LAST_STOPPED = 5
"""How many of a service's stopped tasks are listed, unless a time is given."""
READ_SECONDS = 10
"""One silent agent must not use up the time of the whole request."""


def gateway_of(backend: Backend) -> GatewayClient:
    if not (backend.endpoints.gateway_url and backend.endpoints.operator_token):
        raise Unavailable("The api service needs MOORAGE_GATEWAY_URL and MOORAGE_OPERATOR_TOKEN.")
    return GatewayClient.of(backend.endpoints)


async def list_log_sources(backend: Backend, request: Json) -> Json:
    """If a name is both a service's and the start of a task's id, the service wins."""
    asked, now = requests.read(request, ListLogSources), backend.now()
    if sum(map(bool, (asked.name, asked.task, asked.service))) != 1:
        raise Invalid("name, task, service: exactly one is required")
    if not asked.task and (of_schedule := await _sources_of_schedule(backend, asked)):
        return _json(of_schedule)
    if asked.service and asked.cluster:
        found: tuple[str, str] | None = asked.cluster, asked.service
    else:
        found = await find_service(backend, asked.service or asked.name, asked.cluster)
    if found is None:
        if asked.service:
            raise Invalid(f"There is no service {asked.service}.")
        name = asked.task or asked.name
        cluster, task = await find_task(backend, name, asked.cluster, "task or service")
        return _json(LogSources(cluster, "", [_source(task)], 0, now))
    cluster, service = found
    view = await backend.view({"cluster": cluster})
    own = view.cluster.tasks_of(group_of(service))
    placed = (each for each in own if each.instance and each.state is not STOPPED)
    running = sorted(placed, key=lambda each: (each.created_at, each.id))
    # These second, so that a task which stops meanwhile is in at least one of the two.
    stopped = await _stopped(backend, view.ledger, service, asked.stopped_since)
    tasks = {each.id: each for each in running[-MAX_RUNNING:] + stopped[-MAX_STOPPED:]}
    omitted = len(running[:-MAX_RUNNING]) + len(stopped[:-MAX_STOPPED])
    return _json(LogSources(cluster, service, list(map(_source, tasks.values())), omitted, now))


async def _sources_of_schedule(backend: Backend, asked: ListLogSources) -> LogSources | None:
    """Its latest run's tasks and any that still run, or all that have run since a given time."""
    name, now, since = asked.service or asked.name, backend.now(), asked.stopped_since
    if not (found := await find_schedule(await ledgers_to_search(backend, asked.cluster), name)):
        return None
    ledger, schedule = found
    cluster = await backend.cluster(ledger.name)
    if name in cluster.services and cluster.services[name].state is ServiceState.ACTIVE:
        return None
    runs = [run for run in runs_of(schedule, cluster) if run.tasks]
    if since is None:
        runs = [run for run in runs if run.is_active or run is runs[-1]]
    else:
        runs = [run for run in runs if (run.ended_at or now) >= since]
    ids = [each for run in runs for each in run.tasks]
    tasks = [await queries.task(ledger, each) for each in ids[-MAX_STOPPED:]]
    sources = [_source(task) for task in tasks if task and task.instance]
    return LogSources(ledger.name, name, sources, len(ids[:-MAX_STOPPED]), now)


async def _stopped(
    backend: Backend, ledger: ClusterLedger, service: str, since: Instant | None
) -> list[Task]:
    """The service's tasks that were placed and have stopped, oldest first."""

    def own(task: Task) -> bool:
        return task.service == service and bool(task.instance)

    if since is None:
        tasks = list(filter(own, await queries.recently_stopped(ledger)))
        needs_archive = len(tasks) < LAST_STOPPED
    else:
        pages = queries.stopped_since(ledger, since)
        tasks = [each async for page in pages for each in page if own(each)]
        needs_archive = since <= after(backend.now(), -backend.settings.stopped_retention)
    archived = await ledger.archive.of_service(service) if needs_archive else []
    by_id = {each.id: each for each in archived if each.since >= (since or 0)}
    by_id |= {each.id: each for each in tasks}
    ordered = sorted(by_id.values(), key=lambda each: each.since)
    return ordered[-LAST_STOPPED:] if since is None else ordered


def _source(task: Task) -> LogSource:
    containers = tuple(each.name for each in task.containers)
    return LogSource(task.id, task.state, task.instance, containers)


async def get_logs(backend: Backend, request: Json) -> Json:
    """A task that cannot be read has its own error, and the others are still answered."""
    asked, gateway = requests.read(request, GetLogs), gateway_of(backend)

    ledger = backend.cluster_ledger(asked.cluster)

    async def output(read: LogRead) -> TaskOutput:
        # The gateway trusts this service, and would answer for any team's task.
        if backend.caller.is_bound and not await queries.task(ledger, read.task):
            return TaskOutput(error="There is no such task, or it stopped too long ago")
        try:
            async with asyncio.timeout(READ_SECONDS):
                logs = await gateway.output(
                    asked.cluster, read.task, asked.container, asked.lines, read.after, read.since
                )
        except TimeoutError:
            return TaskOutput(error="The agent gateway does not answer", unavailable=True)
        except MoorageError as error:
            return TaskOutput(error=str(error), unavailable=isinstance(error, Unavailable))
        return TaskOutput(logs.output, logs.ends, logs.times)

    return _json(Outputs(await asyncio.gather(*map(output, asked.reads))))


async def get_task_stats(backend: Backend, request: Json) -> Json:
    asked = requests.read(request, GetTaskStats)
    cluster, task = await find_task(backend, asked.task, asked.cluster, "task or service")
    if task.state is STOPPED:
        raise Invalid(f"Task {task.id[:8]} has stopped, so it uses nothing.")
    try:
        return _json(await gateway_of(backend).usage(cluster, task.id))
    except Unavailable:
        raise
    except MoorageError as error:
        raise Invalid(str(error)) from None


async def get_service_stats(backend: Backend, request: Json) -> Json:
    asked = requests.read(request, GetServiceStats)
    if found := await find_service(backend, asked.service, asked.cluster):
        cluster, name = found
        view = await backend.view({"cluster": cluster})
        if service := view.cluster.services.get(name):
            usage = await view.ledger.service_usage.read([name])
            return describe_stats(service, view.cluster, usage.get(name))
    if asked.missing_ok:
        return {}
    raise Invalid(f"There is no service {asked.service[:255]}.")


def _json(reply: msgspec.Struct) -> Json:
    return dict(msgspec.to_builtins(reply))
