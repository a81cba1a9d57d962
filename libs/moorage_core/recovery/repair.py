"""The changes that roll one cluster forward to what was published. They are safe to repeat.

Every task gets a version above any that was lost. Every instance is marked as disconnected, so
that its agent must connect again and report what it runs.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, ReservationUpdate
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import (
    ASSIGNED,
    LIFECYCLE,
    STARTING,
    STOPPED,
    WAITING,
    Instant,
    after,
)
from moorage_core.model.queue import NO_LIMIT, Queue, Tree, lineage
from moorage_core.model.record_kinds import GENERIC_KINDS, TREE_NAME, RecordVersion, kind_of
from moorage_core.model.schedule import Schedule, ScheduleStatus
from moorage_core.model.service import Hold, NextRelease, Service, ServiceState
from moorage_core.model.task import UNKNOWN_GROUP, Task
from moorage_core.recovery.published import Published
from moorage_core.schedules.firing import after_a_gap

LOST = "the ledger was recovered without the record of this task or of its definition"


@dataclass(frozen=True, slots=True, kw_only=True)
class Repair:
    """What a repair is decided on. Each method gives the ledger's records, overlaid with the
    published ones."""

    cluster: Cluster
    """As the ledger has it."""
    reservations: Mapping[str, Collection[str]]
    """The attempt ids that the ledger has reserved for, by instance."""
    published: Published
    generation: int
    now: Instant
    lease: float
    """How many seconds an agent has to connect again."""
    gap: bool = False
    """Whether the commit log may lack some of this cluster's commits before its last one."""
    lost_definitions: Collection[str] = ()

    def services(self) -> dict[str, Service]:
        removed = self.published.services.removed()
        merged = self.cluster.services | self.published.services.present()
        return {name: service for name, service in merged.items() if name not in removed}

    def instances(self) -> dict[str, Instance]:
        removed = self.published.instances.removed()
        merged = self.cluster.instances | self.published.instances.present()
        return {name: instance for name, instance in merged.items() if name not in removed}

    def tasks(self) -> dict[str, Task]:
        return self.cluster.tasks | self.published.tasks.present()


def writes(repair: Repair) -> Iterator[Change]:
    """The first of two passes. Each kind of record comes after those that it refers to."""
    cluster, published = repair.cluster, repair.published
    services, lease_ends = repair.services(), after(repair.now, repair.lease)
    instances = {
        name: _disconnected(cluster.instances.get(name), latest, lease_ends)
        for name, latest in repair.instances().items()
    }
    if change := published.existence.get(cluster.name):
        yield Change(account=[change])
    yield from _generic_records(repair)
    yield from _tree(repair, keeping=cluster.queues)
    yield from _releases(repair, instances)
    yield from (Change(instance=instance) for instance in instances.values())
    for latest_service in services.values():
        stored = cluster.services.get(latest_service.name)
        if (service := _recovered_service(latest_service, repair)) != stored:
            yield Change(service=service.amend(version=(stored.version if stored else 0) + 1))
    yield from _tasks(repair, services, instances)
    for receipt in published.receipts.present().values():
        yield Change(receipts=[receipt])


def removals(repair: Repair) -> Iterator[Change]:
    """The second pass, on a new snapshot: deletes what the lost commits had deleted.

    After a gap, it also keeps schedules from repeating a firing of that time.
    """
    cluster, published = repair.cluster, repair.published
    for kind in kind_of(Service), kind_of(Instance), *GENERIC_KINDS:
        stored = cluster.records(kind.type)
        for name in sorted(published.records(kind.type).removed() & stored.keys()):
            yield Change(delete=[RecordVersion.of(stored[name])])
    yield from _tree(repair, keeping={})
    for name, schedule in cluster.records(Schedule).items() if repair.gap else ():
        if change := after_a_gap(schedule, cluster.records(ScheduleStatus).get(name), repair.now):
            yield change


def stop_late_tasks(tasks: Collection[Task], generation: int, now: Instant) -> Iterator[Change]:
    """For tasks of lost commits that reached Kafka only after the repair."""
    for task in tasks:
        stopped = msgspec.structs.replace(task.as_lost(now, LOST), reserved_for_replacement="")
        yield _retire_as_lost(stopped, generation)


def _generic_records(repair: Repair) -> Iterator[Change]:
    for kind in GENERIC_KINDS:
        stored = repair.cluster.records(kind.type)
        for name, latest in repair.published.records(kind.type).present().items():
            if (record := kind.to_replace(stored.get(name), latest)) is not None:
                yield Change(records=[record])


def _tree(repair: Repair, keeping: dict[str, Queue]) -> Iterator[Change]:
    """Writes the published quota tree, plus the queues in `keeping` that it lacks."""
    cluster = repair.cluster
    latest = repair.published.trees.get(TREE_NAME) or cluster.tree
    if TREE_NAME in repair.published.trees.removed():
        latest = Tree()
    queues = keeping | {queue.name: queue for queue in latest.queues}
    if repair.gap:
        queues = _with_no_limit_enforced(queues, repair)
    ordered = tuple(queues[name] for name in sorted(queues))
    if ordered != cluster.tree.queues:
        tree = Tree(
            version=cluster.tree.version + 1,
            spec_generation=cluster.tree.spec_generation + 1,
            queues=ordered,
        )
        removed = [cluster.usage[name] for name in sorted(cluster.queues.keys() - queues.keys())]
        yield Change(tree=tree, remove_queues=removed)


def _with_no_limit_enforced(queues: dict[str, Queue], repair: Repair) -> dict[str, Queue]:
    """A limit may have been raised in the gap, or a queue created. So none may stop a task until
    the quota file is applied again."""
    services = [
        each for each in repair.services().values() if each.state is not ServiceState.INACTIVE
    ]
    targets = [target for each in services for target in each.targets]
    used = {each.queue for each in targets} | {t.queue for t in repair.tasks().values() if t.live}
    missing = {name: Queue(name=name) for queue in used for name in lineage(queue)}
    return {
        name: queue.amend(enforced=NO_LIMIT, reductions=(), overdue_since=None)
        for name, queue in (missing | queues).items()
    }


def _disconnected(stored: Instance | None, latest: Instance, lease_ends: Instant) -> Instance:
    may_have_tasks = any(each and (each.connected or each.lease_ends) for each in (stored, latest))
    return latest.amend(
        version=(stored.version if stored else 0) + 1,
        gateway="",
        gateway_url="",
        lease_ends=lease_ends if may_have_tasks else 0,
    )


def _with_doubt(release: NextRelease, repair: Repair) -> NextRelease:
    """Unless its task is known to have started, it may have run, and ended, in lost commits."""
    task = repair.tasks().get(release.task)
    unknown = task is None or task.state in (WAITING, ASSIGNED) or repair.gap
    return msgspec.structs.replace(release, in_doubt=release.in_doubt or unknown)


def _recovered_service(service: Service, repair: Repair) -> Service:
    if service.next_release:
        service = service.amend(next_release=_with_doubt(service.next_release, repair))
    if repair.gap and not repair.published.services.get(service.name):
        service = service.with_status(pending=())  # They may have been answered in the gap.
    if service.status.last_good and service.status.last_good.definition in repair.lost_definitions:
        service = service.with_status(last_good=None)
    if service.state is not ServiceState.ACTIVE:
        return service
    if service.spec.target.definition in repair.lost_definitions:
        return service.with_status(hold=Hold(repair.now, definition_lost=True))
    return (
        service.with_status(hold=service.status.hold or Hold(repair.now)) if repair.gap else service
    )


def _releases(repair: Repair, instances: Mapping[str, Instance]) -> Iterator[Change]:
    """Releases the reservations of tasks that the lost commits had ended or moved.

    A task that was declared lost with its instance may still be running. So its reservation stays,
    unless its agent has connected since. Only the stored instance can show that, so these changes
    come before it is overwritten: the repair may be cut off and repeated.
    """
    placed = {
        (task.instance, task.attempt_id)
        for task in repair.tasks().values()
        if _holds_capacity(task)
        and not (task.state is ASSIGNED and _from_before_a_gap(task, repair))
    }
    for name in sorted(repair.reservations.keys() & instances.keys()):
        ended = {
            attempt_id
            for attempt_id in repair.reservations[name]
            if (name, attempt_id) not in placed
        }
        stored, latest = repair.cluster.instances[name], instances[name]
        # An instance that has expired and joined again counts its connections from the start.
        reconnected = (latest.registered_at, latest.epoch) != (stored.registered_at, stored.epoch)
        if not (stored.connected or reconnected):
            ended &= {
                task.attempt_id for task in repair.cluster.tasks_on(name) if _holds_capacity(task)
            }
        if ended:
            yield Change(reservations=ReservationUpdate(stored, release=sorted(ended)))


def _tasks(
    repair: Repair, services: Collection[str], instances: Mapping[str, Instance]
) -> Iterator[Change]:
    """Writes each task. One that is placed also gets its reservation and its charge back."""
    for latest in repair.tasks().values():
        stored = repair.cluster.tasks.get(latest.id)
        if stored and stored.version > repair.generation:
            continue  # An earlier attempt at this repair has written it.
        if _holds_capacity(latest) and latest.instance not in instances and not stored:
            continue  # Its instance joined in a gap. Its agent will report it.
        task = _in_generation(
            _recovered_task(latest, repair, services, instances), repair.generation
        )
        if _from_before_a_gap(task, repair):
            task = _unconfirmed(task, repair.now)
        change = Change(tasks=[task])
        if _holds_capacity(task):
            adopt = {task.attempt_id: task.demand}
            change.reservations = ReservationUpdate(instances[task.instance], adopt=adopt)
            change.charge = [task]
        retired = task.id in repair.published.retired or not task.awaits_its_service
        # It may be running after all, and the gateway adopts only a task that has been retired.
        unstarted = task.reason == LOST and bool(task.service) and not task.one_run
        retired = retired or task.unconfirmed or unstarted
        if task.state is STOPPED and retired:
            change.retire.append(task.id)
        lost = change.retire and task.reason == LOST
        yield _retire_as_lost(task, repair.generation) if lost else change


def _recovered_task(
    task: Task, repair: Repair, services: Collection[str], instances: Collection[str]
) -> Task:
    """All but the last two rules are for a task whose instance, service or definition was lost."""
    replace = msgspec.structs.replace
    if any(
        nominated_instance and nominated_instance not in instances
        for nominated_instance in (task.nominated_instance, task.reserved_for_replacement)
    ):
        task = replace(
            task, nominated_instance="", reserved_for_replacement="", held_until=0, replaces=""
        )
    if task.service and task.service not in services and task.id not in repair.published.retired:
        task = replace(task, group=UNKNOWN_GROUP, reserved_for_replacement="")
    unstartable = task.definition in repair.lost_definitions or task.group == UNKNOWN_GROUP
    if task.state in (WAITING, ASSIGNED) and (unstartable or task.one_run):
        return task.as_lost(repair.now, LOST)
    if _holds_capacity(task) and task.instance not in instances:
        return task.as_lost(repair.now, LOST)
    if task.schedule and task.state is ASSIGNED:
        task = replace(task, may_have_run=True)
    if task.state in (ASSIGNED, STARTING):  # It may be running by now, so wait for its agent.
        return replace(task, deadline=max(task.deadline, after(repair.now, repair.lease)))
    return task


def _from_before_a_gap(task: Task, repair: Repair) -> bool:
    return repair.gap and not repair.published.tasks.get(task.id)


def _unconfirmed(task: Task, now: Instant) -> Task:
    """A task that had yet to start may have run during the gap, and must not run again."""
    if task.state in (WAITING, ASSIGNED):
        task = msgspec.structs.replace(task.as_lost(now, LOST), version=task.version)
    return msgspec.structs.replace(task, unconfirmed=True)


def _holds_capacity(task: Task) -> bool:
    return LIFECYCLE[task.state].holds_capacity


def _in_generation(task: Task, generation: int) -> Task:
    return msgspec.structs.replace(task, version=generation + 1)


def _retire_as_lost(task: Task, generation: int) -> Change:
    """Its agent may yet report that it runs, and that record must have a higher version."""
    return Change(tasks=[msgspec.structs.replace(task, version=generation)], retire=[task.id])
