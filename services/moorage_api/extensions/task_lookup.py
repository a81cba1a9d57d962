"""Finds the task or the service that a user's text means, in one cluster or in any."""

import re

from moorage_api.backend import Backend
from moorage_core.errors import Invalid, did_you_mean
from moorage_core.model.service import ServiceState
from moorage_core.model.task import Task
from moorage_ledger import ClusterLedger, queries
from moorage_ledger.activity import Activity

_TASK = re.compile(r"(?:arn:[^/]*:task/(?:(?P<cluster>[^/]+)/)?)?(?P<id>[0-9a-fA-F]{1,32})")
_SERVICE = re.compile(r"(?:arn:[^/]*:service/(?:(?P<cluster>[^/]+)/)?)?(?P<name>[\w-]+)", re.ASCII)


async def find_task(
    backend: Backend, reference: str, cluster: str | None, noun: str = "task"
) -> tuple[str, Task]:
    """By its id, the start of that, or its ARN: its cluster's name, and the task."""
    found: list[tuple[str, Task]] = []
    if match := _TASK.fullmatch(reference.strip()):
        for ledger in await ledgers_to_search(backend, match["cluster"] or cluster):
            tasks = await queries.tasks_beginning(ledger, match["id"].lower())
            found += ((ledger.name, task) for task in tasks)
    if not found:
        why = ", or it stopped too long ago" if match else ""
        raise Invalid(f"There is no {noun} {reference[:100]}{why}.")
    if len(found) > 1:
        some = ", ".join(task.id for _, task in found[:3])
        raise Invalid(f"The ids of {len(found)} tasks begin with {reference}, such as {some}.")
    return found[0]


async def find_service(
    backend: Backend, reference: str, cluster: str | None
) -> tuple[str, str] | None:
    """By its name or ARN: its cluster's name, and its own.

    A deleted service counts only if no other has its name, and for as long as it has an archived
    task.
    """
    if not (match := _SERVICE.fullmatch(reference.strip())):
        return None
    name, ledgers = match["name"], await ledgers_to_search(backend, match["cluster"] or cluster)
    stored = {each.name: s for each in ledgers for s in (await each.services([name])).values()}
    clusters = (
        [each for each in stored if stored[each].state is not ServiceState.INACTIVE]
        or list(stored)
        or [each.name for each in ledgers if await each.archive.of_service(name)]
    )
    if len(clusters) > 1:
        names = ", ".join(clusters)
        raise Invalid(f"Several clusters have a service {name}: {names}. Name the cluster.")
    return (clusters[0], name) if clusters else None


async def ledgers_to_search(backend: Backend, cluster: str | None) -> list[ClusterLedger]:
    if cluster:
        if not await backend.ledger.has_cluster(cluster):
            hint = did_you_mean(cluster, await backend.ledger.clusters())
            raise Invalid(f"There is no cluster named {cluster[:255]}{hint}")
        return [backend.cluster_ledger(cluster)]
    return [backend.cluster_ledger(name) for name in await Activity(backend.ledger).occupied()]
