"""Moorage.Audit: reads the ledger and asks the agents, and has the core compare the two."""

import asyncio
from collections.abc import Sequence

from moorage_api.backend import Backend
from moorage_api.extensions.logs import gateway_of
from moorage_api.extensions.requests import Request, existing_cluster, read, refuse_if_empty
from moorage_core.ecs import Json
from moorage_core.errors import MoorageError
from moorage_core.model.agent_protocol import Census
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import STOPPED
from moorage_core.recovery.audit import Mismatch, audit_agents, audit_ledger
from moorage_ledger import ClusterLedger
from moorage_ledger.cluster import Reservations

_REREAD_PAUSES = (0.1, 0.3, 0.6, 1.0)


class _Audit(Request, frozen=True, kw_only=True):
    cluster: str | None = None
    """With none, every cluster is checked."""


async def audit(backend: Backend, request: Json) -> Json:
    asked = read(request, _Audit)
    await refuse_if_empty(backend)
    names = [asked.cluster] if asked.cluster else await backend.ledger.clusters()
    return {"items": [await _audit(backend, await existing_cluster(backend, n)) for n in names]}


async def _audit(backend: Backend, ledger: ClusterLedger) -> Json:
    """It reads Redis, and not this service's cache, since Redis is what is being checked."""
    cluster, reservations = await _read_at_one_instant(ledger, [])
    mismatches = await backend.reading_threads.run(
        backend.caller, lambda: audit_ledger(cluster, reservations)
    )
    census: dict[str, Census] = {}
    connected = [each for each in cluster.instances.values() if each.connected]
    if connected:
        try:
            census, persistent = await _ask_agents(backend, ledger, cluster, reservations)
            mismatches += persistent
        except MoorageError as error:
            mismatches.append(Mismatch("", f"the agents could not be asked: {error}"))
    # Only the operator can tell whether these are wrong: a router may have the missing routes.
    warnings = [Mismatch(each.id, route) for each in connected for route in each.missing_routes]
    return {
        "cluster": cluster.name,
        "instances": len(cluster.instances),
        "tasks": sum(task.state is not STOPPED for task in cluster.tasks.values()),
        "reservations": sum(map(len, reservations.values())),
        "agents": len(census),
        "assignments": sum(each.assignments for each in census.values()),
        "misfits": sum(each.misfits for each in census.values()),
        "mismatches": [each._asdict() for each in mismatches],
        "warnings": [each._asdict() for each in warnings],
    }


async def _read_at_one_instant(
    ledger: ClusterLedger, instances: Sequence[str]
) -> tuple[Cluster, Reservations]:
    """Reservations are asked for by instance, and one may join between two reads."""
    while True:
        snapshot, reservations = await ledger.snapshot_with_reservations(instances)
        if all(instance.id in reservations for instance in snapshot.instances):
            return Cluster(snapshot), reservations
        instances = [instance.id for instance in snapshot.instances]


async def _ask_agents(
    backend: Backend, ledger: ClusterLedger, cluster: Cluster, reservations: Reservations
) -> tuple[dict[str, Census], list[Mismatch]]:
    """The agents' answers, and the mismatches that persist over several reads.

    A task that starts or stops between the ledger's read and the answers briefly looks like one.
    """
    gateway = gateway_of(backend)
    census = await gateway.census(ledger.name)
    candidates = _compare(cluster, reservations, census)
    for pause in _REREAD_PAUSES:
        if not candidates:
            break
        await asyncio.sleep(pause)
        cluster, reservations = await _read_at_one_instant(ledger, list(cluster.instances))
        census = await gateway.census(ledger.name)
        candidates &= _compare(cluster, reservations, census)
    return census, sorted(candidates)


def _compare(
    cluster: Cluster, reservations: Reservations, census: dict[str, Census]
) -> set[Mismatch]:
    inventories = {instance: each.inventory for instance, each in census.items()}
    return set(audit_agents(cluster, reservations, inventories))
