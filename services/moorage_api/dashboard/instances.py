"""Instances, and the zones that they are in."""

import heapq
from collections.abc import Collection, Sequence

from moorage_api.dashboard.query import Query
from moorage_core.ecs import Json, listings
from moorage_core.explain import of_drain
from moorage_core.model.cluster import Cluster
from moorage_core.model.instance import INSTANCE_TYPE, LIMITS, Instance
from moorage_core.model.resources import KINDS
from moorage_core.model.task_visibility import Hosts, why_tasks_unknown

FULLEST_SHOWN = 4
ZONES_SHOWN = 12


def present(cluster: Cluster, hosts: Hosts) -> list[Instance]:
    return [each for each in hosts.values() if listings.is_listed(cluster, each)]


def condition(instance: Instance) -> str:
    if not instance.connected:
        return "left" if instance.leaving else "disconnected"
    if instance.draining:
        return "deregistered" if instance.deregistered else "draining"
    if instance.leaving:
        return "leaving"
    if instance.impairment:
        return "impaired"
    return "open" if instance.open else "quarantined"


def row(cluster: Cluster, instance: Instance) -> Json:
    return {
        "id": instance.id,
        "hostname": instance.hostname,
        "zone": instance.zone,
        "type": instance.attributes.get(INSTANCE_TYPE, ""),
        "simulated": instance.simulated,
        "unenforced": instance.attributes.get(LIMITS) == "unenforced",
        "condition": condition(instance),
        "faults": instance.faults_in_words,
        "tasksUnknown": why_tasks_unknown(instance),
        "tasks": listings.count_tasks_on(cluster, instance),
        "reservations": cluster.remaining_resources[instance.id].reservations,
        "resources": _resources(cluster, [instance]),
    }


def details(cluster: Cluster, instance: Instance) -> Json:
    return row(cluster, instance) | {
        "attributes": sorted(instance.attributes.items()),
        "agentVersion": instance.agent_version,
        "registeredAt": instance.registered_at,
        "leaseEnds": instance.lease_ends,
        "quarantinedUntil": instance.quarantined_until,
        "registered": instance.registered,
        "draining": instance.draining,
        "drainBlockers": list(of_drain.blockers(cluster, [instance.id]).items())
        if instance.draining
        else [],
        "ports": cluster.remaining_resources[instance.id].ports,
    }


def counts(instances: Collection[Instance]) -> Json:
    return {
        "instances": len(instances),
        "simulated": sum(each.simulated for each in instances),
        "closed": sum(not each.open for each in instances),
    }


def totals(cluster: Cluster, instances: Collection[Instance]) -> Json:
    """The sum of their rows, so it includes closed instances."""
    return counts(instances) | {"resources": _resources(cluster, instances)}


def zones(cluster: Cluster, instances: Sequence[Instance]) -> Json:
    """The first zones by name, each with its closed and its fullest instances."""
    by_zone = _by_zone(instances)

    def shown(members: list[Instance]) -> list[Json]:
        first = heapq.nsmallest(
            FULLEST_SHOWN,
            members,
            key=lambda each: (each.open, _sort_key(cluster, each, "fullest")),
        )
        return [row(cluster, each) for each in first]

    rows = [
        {"zone": zone, **totals(cluster, members), "first": shown(members)}
        for zone, members in list(by_zone.items())[:ZONES_SHOWN]
    ]
    return {"rows": rows, "total": len(by_zone)}


def listing(cluster: Cluster, hosts: Hosts, query: Query) -> Json:
    by_zone = _by_zone(everywhere := present(cluster, hosts))
    in_zone = everywhere if query.zone is None else by_zone.get(query.zone, [])
    found = query.matching(in_zone, _search_text, lambda each: [each.id])
    return {
        "zones": [(zone, len(members)) for zone, members in by_zone.items()],
        "totals": totals(cluster, found),
        "instances": query.paged(
            found,
            lambda each: _sort_key(cluster, each, query.sort),
            lambda each: row(cluster, each),
        ),
    }


def _by_zone(instances: Sequence[Instance]) -> dict[str, list[Instance]]:
    by_zone: dict[str, list[Instance]] = {}
    for each in instances:
        by_zone.setdefault(each.zone, []).append(each)
    return dict(sorted(by_zone.items()))


def _search_text(instance: Instance) -> str:
    attributes = (f"{name}={value}" for name, value in instance.attributes.items())
    kind = "simulated" if instance.simulated else "real"
    return " ".join(
        (instance.hostname, condition(instance), kind, *instance.faults_in_words, *attributes)
    )


def _sort_key(cluster: Cluster, instance: Instance, order: str) -> str:
    """Fullness is the reserved share of its fullest resource."""
    if order == "name":
        return f"{instance.zone} {instance.hostname} {instance.id}"
    pairs = zip(
        cluster.remaining_resources[instance.id].amounts, instance.capacity.amounts, strict=True
    )
    fullness = max([1 - free / size for free, size in pairs if size], default=0)
    rank = 1000 - fullness if order == "fullest" else fullness
    return f"{rank:011.6f} {instance.hostname} {instance.id}"


def _resources(cluster: Cluster, instances: Collection[Instance]) -> Json:
    """For each resource: how much is reserved, and of how much."""
    sizes = [each.capacity.amounts for each in instances]
    free = [cluster.remaining_resources[each.id].amounts for each in instances]
    whole = [sum(each[at] for each in sizes) for at in range(len(KINDS))]
    return {
        name: (whole[at] - sum(each[at] for each in free), whole[at])
        for at, name in enumerate(KINDS)
    }
