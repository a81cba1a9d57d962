"""`restore --go-back`: ordinary changes that return a cluster to the specs in a backup."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage_core.admission.patch import as_event
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import Autoscaling
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import Instant
from moorage_core.model.queue import NO_LIMIT, NOTHING, Tree, lineage
from moorage_core.model.record_kinds import GENERIC_KINDS, Records, RecordVersion
from moorage_core.model.routes import Routing
from moorage_core.model.service import Revision, Service, ServiceState
from moorage_core.quota import grace_periods


@dataclass(frozen=True, kw_only=True)
class ClusterInBackup:
    """One cluster as a backup has it. With no arguments, one that did not exist then."""

    records: Records = field(default_factory=Records)
    settings: Json = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def services(self) -> tuple[Service, ...]:
        return self.records.services

    @property
    def tree(self) -> Tree:
        return self.records.trees[0] if self.records.trees else Tree()


def service_events(
    cluster: Cluster,
    earlier: ClusterInBackup,
    revisions_then: Mapping[str, Revision],
    revisions_now: Mapping[str, Revision],
) -> list[Json]:
    """An event for each service that differs. Deletions come first, since they free capacity."""
    then = {each.name: each for each in earlier.services if each.state is ServiceState.ACTIVE}
    now = {
        name: each for name, each in cluster.services.items() if each.state is ServiceState.ACTIVE
    }
    # A service cannot change between DAEMON and REPLICA, except by being deleted.
    deleted = [
        name for name in now if name not in then or then[name].spec.daemon != now[name].spec.daemon
    ]
    events: list[Json] = [{"action": "delete", "serviceName": name} for name in sorted(deleted)]
    for name, service in sorted(then.items()):
        wanted = _without_failed_release(service)
        revision = revisions_then.get(wanted.spec.target.definition)
        if revision is None:
            raise Invalid(f"The backup lacks {wanted.spec.target.definition}, which {name} ran")
        known = revisions_now.get(revision.name)
        # If its number is unknown here, or has other content, it is registered as a new revision.
        same = known is not None and known.digest == revision.digest
        if name in now and not now[name].status.hold:
            current = _comparable(now[name], revisions_now, with_number=same)
            if current in (
                _comparable(each, revisions_then, with_number=same) for each in (service, wanted)
            ):
                continue
        definition = revision.name if same else json.loads(revision.text)
        events.append(
            _as_event_with_count(wanted) | {"serviceName": name, "taskDefinition": definition}
        )
    return [event | {"cluster": cluster.name} for event in events]


def unrouted_services(earlier: ClusterInBackup) -> set[str]:
    wanted = map(_without_failed_release, earlier.services)
    return {each.name for each in wanted if each.spec.target.routing == Routing()}


def _without_failed_release(service: Service) -> Service:
    if service.deployment.failure and service.status.last_good:
        return service.with_spec(
            target=service.status.last_good, extra_fields=service.status.last_extra_fields
        )
    return service


def _as_event_with_count(service: Service) -> Json:
    return as_event(service) | (
        {} if service.spec.daemon else {"desiredCount": service.spec.desired}
    )


def _comparable(service: Service, revisions: Mapping[str, Revision], *, with_number: bool) -> Json:
    revision = revisions.get(service.spec.target.definition)
    content = revision.digest if revision else None
    number = service.spec.target.definition if with_number else None
    event = as_event(service) if service.autoscaling else _as_event_with_count(service)
    return event | {"taskDefinition": (content, number)}


def quota_change(cluster: Cluster, earlier: ClusterInBackup, now: Instant) -> Change:
    """Applies the backup's quotas. A newer queue that is in use stays, without its guarantee."""
    stated = {
        each.name: each.amend(enforced=NO_LIMIT, reductions=(), overdue_since=None)
        for each in earlier.tree.queues
    }
    for name in {name for used in _queues_in_use(cluster) for name in lineage(used)}:
        if name not in stated and (newer := cluster.queues.get(name)):
            stated[name] = newer.amend(
                guaranteed=NOTHING, enforced=NO_LIMIT, reductions=(), overdue_since=None
            )
    return grace_periods.replace_tree(
        cluster, [stated[name] for name in sorted(stated, key=lineage)], now
    )


def _queues_in_use(cluster: Cluster) -> Iterator[str]:
    for service in cluster.services.values():
        if service.state is not ServiceState.INACTIVE:
            yield from (
                each.queue for each in (service.spec.target, service.status.last_good) if each
            )
    yield from (task.queue for task in cluster.tasks.values())
    yield from (name for name in cluster.queues if any(cluster.usage_of(name).used))


def instances_as_they_were(
    cluster: Cluster, earlier: ClusterInBackup, now: Instant
) -> list[Instance]:
    """The next version of each whose drain or attributes differ. What its agent reports is kept."""
    changed = []
    for then in earlier.records.instances:
        stored = cluster.instances.get(then.id)
        if stored is None or not (stored.registered or stored.connected):
            continue
        instance = stored
        if instance.draining != then.draining:
            instance = instance.drained(then.draining, now)
        if differing := dict(instance.put_attributes.items() ^ then.put_attributes.items()):
            kept = {k: v for k, v in instance.attributes.items() if k not in differing}
            put_back = {k: v for k, v in then.attributes.items() if k in differing}
            instance = instance.amend(
                attributes=kept | put_back, put_attributes=then.put_attributes
            )
        if instance != stored:
            changed.append(instance.amend(version=stored.version + 1))
    return changed


def generic_changes(cluster: Cluster, earlier: ClusterInBackup) -> Iterator[Change]:
    """One change for each record of a generic kind that differs from the backup's."""
    for kind in GENERIC_KINDS:
        if kind.observed:
            continue
        now = cluster.records(kind.type)
        then = {kind.name_of(record): record for record in earlier.records.of(kind.type)}
        for name in sorted(now.keys() - then.keys()):
            yield Change(delete=[RecordVersion.of(now[name])])
        for name in sorted(then):
            if (record := kind.to_replace(now.get(name), then[name])) is not None:
                yield Change(records=[record])


def autoscaling_changes(cluster: Cluster, earlier: ClusterInBackup) -> Iterator[Change]:
    """One change for each service whose autoscaling differs from the backup's."""
    for then in earlier.services:
        service, wanted = cluster.services.get(then.name), then.autoscaling
        if not (service and service.state is then.state is ServiceState.ACTIVE):
            continue
        if _as_set_by_users(service.autoscaling) != _as_set_by_users(wanted):
            wanted = wanted and replace(wanted, new_limits="a restore")
            yield Change(service=service.amend(version=service.version + 1, autoscaling=wanted))


def _as_set_by_users(scaling: Autoscaling | None) -> Autoscaling | None:
    """Scheduled actions change the limits, so those are compared only if there are none."""
    if scaling and scaling.actions:
        return replace(scaling.settings, min=0, max=0)
    return scaling and scaling.settings


def is_empty(cluster: Cluster) -> bool:
    """Whether DeleteCluster would accept it."""
    services = any(each.state is not ServiceState.INACTIVE for each in cluster.services.values())
    instances = any(each.registered for each in cluster.instances.values())
    return not (services or instances or cluster.tasks)
