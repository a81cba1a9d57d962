"""Lists a cluster's tasks in pages, for `moorage tasks` and for the snapshots of streams.

The tasks that the cluster's cache has come first, by id. The stopped ones follow, if they are
wanted. A task that stops meanwhile may be in both parts, and then the later entry is the newer.
"""

import heapq
import re
from collections.abc import Iterable
from typing import Annotated

import msgspec

from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.extensions.requests import (
    InCluster,
    Request,
    cluster_to_list,
    clusters_in_use,
    existing_cluster,
    read,
)
from moorage_api.extensions.table_rows import task_row
from moorage_core import ecs
from moorage_core.ecs import Json, eventbridge
from moorage_core.errors import Invalid
from moorage_core.model.lifecycle import STOPPED, Fault, State
from moorage_core.model.task import Task
from moorage_core.spec.task_definition import TaskDefinition, parse_definition
from moorage_ledger import ClusterLedger, Stored, queries
from moorage_ledger.task_archive import ID_PREFIX

ROWS_PER_PAGE = 5000
SHAPES_PER_PAGE = 1000
"""A shape takes several times as long to make as a row."""
_TOKEN = re.compile(r"(?P<cluster>[\w-]+)/(?P<at>[0-9]{0,16}):(?P<id>[\w-]*)", re.ASCII)
"""The last task that was listed. Among the stopped ones, `at` is when it stopped."""


class TaskList(InCluster, frozen=True, kw_only=True):
    service: str | None = None
    include_stopped: bool = False
    table: bool = False
    next_token: str | None = None


class TaskSnapshot(Request, frozen=True, kw_only=True):
    cluster: str | None = None
    service: str | None = None
    states: frozenset[State] = frozenset()
    faults: frozenset[Fault] = frozenset()
    next_token: str | None = None


class TaskNames(InCluster, frozen=True, kw_only=True):
    tasks: Annotated[list[str], msgspec.Meta(max_length=100)]


async def get_task_list(backend: Backend, request: Json) -> Json:
    """Each item has the task's row or its shape, and what to sort it by."""
    asked = read(request, TaskList)
    ledger = await cluster_to_list(backend, asked.cluster)
    size = ROWS_PER_PAGE if asked.table else SHAPES_PER_PAGE
    token = asked.next_token or _first_token(asked.cluster)
    found, token_after = await _page(
        backend, ledger, asked.service, asked.include_stopped, token, size
    )
    instances = await ledger.instances({each.record.instance for each in found})
    hosts, now = await queries.read_hosts(ledger, instances), backend.now()
    definitions = {} if asked.table else await _definitions(ledger, found)

    def item(stored: Stored[Task]) -> Json:
        task = stored.record
        entry: Json = {"id": task.id, "service": task.service, "createdAt": task.created_at}
        if asked.table:
            return entry | {"shown": task_row(task, hosts, now)}
        definition, updated = definitions[task.definition], stored.updated_at
        return entry | {
            "shown": ecs.describe_task_now(ledger.name, task, definition, updated, hosts)
        }

    items = await backend.reading_threads.run(backend.caller, lambda: list(map(item, found)))
    return {"items": items, "nextToken": token_after}


async def get_task_snapshot(backend: Backend, request: Json) -> Json:
    """Each task's version, and its event if its state matches.

    The version lets a subscriber drop the older changes of a task that no longer matches. A cluster
    that does not exist yet has no tasks, as in the stream.
    """
    asked = read(request, TaskSnapshot)
    names = [asked.cluster] if asked.cluster else sorted(await clusters_in_use(backend))
    name = _read_token(asked.next_token)["cluster"] if asked.next_token else names[0]
    found: list[Stored[Task]] = []
    token, definitions = None, {}
    if await backend.ledger.has_cluster(name):
        ledger, stopped = (
            backend.cluster_ledger(name),
            STOPPED in asked.states or bool(asked.faults),
        )
        start = asked.next_token or _first_token(name)
        found, token = await _page(backend, ledger, asked.service, stopped, start, SHAPES_PER_PAGE)
        definitions = await _definitions(ledger, found)

    def item(stored: Stored[Task]) -> Json:
        task = stored.record
        entry: Json = {"id": task.id, "version": stored.version, "createdAt": task.created_at}
        if (asked.states and task.state not in asked.states) or (
            asked.faults and task.fault not in asked.faults
        ):
            return entry
        definition = definitions[task.definition]
        return entry | {"event": eventbridge.task_event(name, task, definition, stored.updated_at)}

    items = await backend.reading_threads.run(backend.caller, lambda: list(map(item, found)))
    token = token or next((_first_token(each) for each in names if each > name), None)
    return {"items": items, "nextToken": token}


async def find_tasks(backend: Backend, request: Json) -> Json:
    """The whole id of each task, from its ARN or the start of its id."""
    asked, ids = read(request, TaskNames), []
    ledger = await existing_cluster(backend, asked.cluster)
    for name in asked.tasks:
        found = []
        if ID_PREFIX.fullmatch(prefix := name.rpartition("/")[2]):
            candidates = [prefix] if len(prefix) == 32 else await queries.task_ids(ledger, prefix)
            found = await ledger.tasks(list(candidates))
        if len(found) != 1:
            raise Invalid(f"{name[:200]} names {len(found) or 'no'} tasks of cluster {ledger.name}")
        ids.append(found[0].record.id)
    return {"items": ids}


def _first_token(cluster: str) -> str:
    return f"{cluster}/:"


def _read_token(token: str) -> re.Match[str]:
    if not (parts := _TOKEN.fullmatch(token)):
        raise invalid("nextToken: is not one that this operation gave")
    return parts


async def _page(
    backend: Backend,
    ledger: ClusterLedger,
    service: str | None,
    stopped: bool,
    token: str,
    size: int,
) -> tuple[list[Stored[Task]], str | None]:
    """With the next page's token. Only the ledger has the time at which each was written."""
    name, position = ledger.name, _read_token(token)
    if position["at"]:
        stops = await ledger.stopped_after((int(position["at"]), position["id"]), size)
        ids = [task_id for _, task_id in stops]
        following = "{}/{}:{}".format(name, *stops[-1]) if len(stops) == size else None
    else:
        tasks, after = (await backend.cluster(name)).tasks, position["id"]
        later: Iterable[str] = (each for each in tasks if each > after)
        if service is not None:
            later = (each for each in later if tasks[each].service == service)
        ids = heapq.nsmallest(size, later)
        following = f"{name}/0:" if stopped else None
        if len(ids) == size:
            following = f"{name}/:{ids[-1]}"
    found = [
        each
        for each in await ledger.tasks(ids)
        if service in (None, each.record.service) and (stopped or each.record.state is not STOPPED)
    ]
    return found, following


async def _definitions(
    ledger: ClusterLedger, tasks: Iterable[Stored[Task]]
) -> dict[str, TaskDefinition]:
    revisions = await ledger.revisions_to_describe(each.record.definition for each in tasks)
    return {name: parse_definition(each.text) for name, each in revisions.items()}
