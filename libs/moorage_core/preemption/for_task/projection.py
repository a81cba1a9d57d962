"""The cluster as it will be once the stopping tasks, and the victims chosen so far, have stopped.

Victims are chosen against this projection, so that none is stopped for capacity which is about to
become free anyway.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import STOPPING, Instant, after
from moorage_core.model.queue import NO_LIMIT, NOTHING, Amounts, charge_of, exceeded, lineage
from moorage_core.model.service import Service
from moorage_core.model.task import STOP_GRACE, Task
from moorage_core.model.task_owner import TaskOwner
from moorage_core.preemption.eviction import MAX_DRAIN_SECONDS
from moorage_core.preemption.victim_order import SpreadCounts, is_serving
from moorage_core.quota.headroom import Charges
from moorage_core.routing import draining
from moorage_core.scheduler.fleet import Fleet

Shortfall = list[int]
"""How much a preemptor lacks: one flat list, in which all are 0 once it fits.

It has [cpu, memory, eni, gpu, host ports] for the instance, and then [cpu, memory, eni, gpu, tasks]
for each queue that has a max.
"""


class Projection:
    """For the waiting tasks of one service, which all have the same demand and queue."""

    def __init__(self, fleet: Fleet, service: Service, now: Instant) -> None:
        self.cluster = cluster = fleet.cluster
        self.service = service
        self.victims: dict[str, Task] = {}
        """Those chosen so far, by id, in their STOPPING versions."""
        self.task_counts = fleet.count(
            task for task in cluster.tasks_of(service.group) if task.live and not task.gang
        )
        """How many of the service's tasks each instance has, or is nominated for."""
        self._now = now
        self._demand, self._queue = service.spec.target.demand, service.spec.target.queue
        self._limited_queues = [
            name for name in lineage(self._queue) if cluster.queues[name].max != NO_LIMIT
        ]
        self._spreads: dict[str, SpreadCounts] = {}
        self._leaving = [
            task
            for task in cluster.tasks.values()
            if task.state is STOPPING and _will_free_capacity(cluster, task, service, now)
        ]
        self.fleet = fleet.draft()
        self.fleet.vacate(self._leaving)

    def add_preemption(self, row: int, victims: Sequence[Task]) -> None:
        """`victims` are in their STOPPING versions. A preemptor takes capacity on `row`."""
        for task in victims:
            if is_serving(self.cluster.tasks[task.id]):
                spread = self.serving_tasks(self.cluster.owner_of(task))
                spread.counts[spread.value_of(task)] -= 1
            self.victims[task.id] = task
        self._leaving += victims
        self.fleet.vacate(victims)
        self.fleet.take([row], self._demand, self._queue)
        self.task_counts[row] += 1

    def with_their_gangs(self, victims: Sequence[Task]) -> list[Task]:
        """The victims, and the other placed members of any gang that they are in."""
        found = {task.id: task for task in victims}
        for group, gang in dict.fromkeys((t.group, t.gang.id) for t in victims if t.gang):
            for task in self.cluster.tasks_of(group):
                if task.gang and task.gang.id == gang and task.live and task.instance:
                    found[task.id] = task
        return list(found.values())

    def capacity_free_by(self, instance: str) -> Instant:
        """The last stop deadline of the tasks whose capacity or quota a preemptor there needs."""
        widest_limit = self._limited_queues[0] if self._limited_queues else None
        deadlines = (
            task.stopped_by
            for task in self._leaving
            if task.instance == instance or widest_limit in lineage(task.queue)
        )
        return max(deadlines, default=after(self._now, STOP_GRACE))

    def hasten(self, instance: str, may_preempt: Callable[[Task], bool]) -> list[Task]:
        """Cuts short the deactivations that a preemptor there waits for, as if it had caused them.

        Returns the new versions. A task that it could not have preempted keeps its whole delay.
        """
        hastened, full = [], self._queues_at_their_max()
        for index, task in enumerate(self._leaving):
            awaited = task.instance == instance or full.intersection(lineage(task.queue))
            if not (task.deactivating and awaited and may_preempt(task)):
                continue
            if sooner := draining.hastened(task, self._now, MAX_DRAIN_SECONDS):
                self._leaving[index] = sooner
                hastened.append(sooner)
        return hastened

    def _queues_at_their_max(self) -> set[str]:
        """Those in which a preemptor does not fit until stopping tasks have stopped."""
        cluster, charge = self.cluster, charge_of(self._demand)
        return {
            name
            for name in self._limited_queues
            if exceeded(
                tuple(map(operator.add, cluster.usage_of(name).used, charge)),
                cluster.queues[name].max,
            )
        }

    def serving_tasks(self, owner: TaskOwner) -> SpreadCounts:
        """The serving tasks that a possible victim's group still has."""
        if owner.group not in self._spreads:
            serving = filter(is_serving, self.cluster.tasks_of(owner.group))
            self._spreads[owner.group] = SpreadCounts(self.cluster, owner, serving)
        return self._spreads[owner.group]

    def usage(self, queue: str) -> list[int]:
        """What counts against the queue's max, including quota kept for nominated tasks."""
        return self.fleet.headroom.used(queue, nominated=False)

    def lasting_usage(self, queue: str) -> list[int]:
        """What counts towards the queue's guarantee. No stopping task does, even an overdue one."""
        pairs = zip(self.fleet.headroom.used(queue), self._other_stopping[queue], strict=True)
        return [used - stopping for used, stopping in pairs]

    @cached_property
    def _other_stopping(self) -> Charges:
        """The quota of the stopping tasks that the projection has not removed."""
        charges, removed = Charges(), {task.id for task in self._leaving}
        for task in self.cluster.tasks.values():
            if task.state is STOPPING and task.id not in removed:
                charges.add(task.queue, charge_of(task.demand))
        return charges

    def capacity_shortfall(self, row: int, stopped: Sequence[Task]) -> Shortfall:
        """What a preemptor would lack on one instance, if these tasks stopped too."""
        fleet, demand = self.fleet, self._demand
        here = [task for task in stopped if fleet.row[task.instance] == row]
        free, taken_ports = fleet.free[:, row], set(fleet.ports[row])
        if not self.service.spec.daemon:  # A daemon may use the capacity that is kept for it.
            free = free - fleet.kept[:, row]
            taken_ports.update(fleet.kept_ports.get(row, ()))
        taken_ports.difference_update(port for task in here for port in task.demand.ports)
        figures = zip(demand.amounts, free.tolist(), total_charge(here), strict=False)
        short = [max(wanted - left - freed, 0) if wanted else 0 for wanted, left, freed in figures]
        return [*short, len(taken_ports.intersection(demand.ports))]

    def quota_shortfall(self, stopped: Sequence[Task]) -> Shortfall:
        """What a preemptor would lack under each queue's max, if these tasks stopped too."""
        short, charge = [], charge_of(self._demand)
        for name in self._limited_queues:
            freed = total_charge(task for task in stopped if name in lineage(task.queue))
            figures = zip(
                charge, self.usage(name), freed, self.cluster.queues[name].max, strict=True
            )
            short += [
                max(used - less + wanted - limit, 0) if wanted else 0
                for wanted, used, less, limit in figures
            ]
        return short


def _will_free_capacity(cluster: Cluster, stopping: Task, service: Service, now: Instant) -> bool:
    """Whether `service` can count on the capacity of a stopping task."""
    if stopping.deadline <= now:
        return False  # It is overdue, and may never stop.
    if stopping.reserved_for_replacement:
        return False
    # The capacity of a daemon's outdated task goes to that daemon's next task.
    owner = cluster.owner_of(stopping)
    outdated = owner.spec.daemon and stopping.template_hash != owner.spec.target.template_hash
    return not outdated or owner.group == service.group


def lacking_resources(shortfall: Shortfall) -> set[int]:
    """As indexes into `RESOURCES`."""
    return {index % len(NOTHING) for index, amount in enumerate(shortfall) if amount}


def total_charge(tasks: Iterable[Task]) -> Amounts:
    charges = (charge_of(task.demand) for task in tasks)
    return tuple(map(sum, zip(NOTHING, *charges, strict=True)))
