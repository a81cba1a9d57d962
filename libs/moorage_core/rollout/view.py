"""A service as the reconciler's phases see it: as the actions so far would leave it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import Fault, Instant
from moorage_core.model.queue import charge_of
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.strategy import Stage
from moorage_core.model.task import Task
from moorage_core.rollout.context import Context, Policy
from moorage_core.rollout.task_sets import TaskSets, classify
from moorage_core.scheduler.feasibility import Fit, Need
from moorage_core.scheduler.fleet import Fleet, Ints


@dataclass(slots=True)
class Results:
    """The sum of the actions so far."""

    change: Change = field(default_factory=Change)
    stall: str = ""
    warning: str = ""
    postponed: bool = False
    wake_at: list[Instant] = field(default_factory=list)
    wake_on_capacity: bool = False
    protected: set[str] = field(default_factory=set)
    """The tasks that would have stopped, but for their scale-in protection."""


class ServiceView:
    """Phases only read it. It changes as `apply` carries out their actions."""

    def __init__(self, service: Service, context: Context) -> None:
        self.service, self.context, self.now = service, context, context.now
        self.instances = context.cluster.instances
        self.results = Results()
        records = context.cluster.tasks_of(service.group)
        policy = context.policy.for_service(service)
        self.tasks = classify(service, records, context, policy)
        self.policy = _with_batch_size(policy, service, self.tasks, records)
        _take_batch_of_stopped(self.tasks, service, self.policy.tasks_per_step)

    # The cluster

    @cached_property
    def fleet(self) -> Fleet:
        return self.context.fleet()

    @property
    def need(self) -> Need:
        return Need.of(self.service)

    def fit(self, *, nominated: bool = False) -> Fit:
        """Where a new task of the service could go."""
        return Fit(self.fleet, self.need, nominated=nominated)

    def is_on_draining(self, task: Task) -> bool:
        return bool(task.instance) and self.instances[task.instance].draining

    def daemon_is_due(self) -> bool:
        """An instance that awaits a daemon's task looks full, but may soon have capacity."""
        return bool(self.fleet.daemon_due.any())

    def reserved_by_instance(self) -> Ints:
        """How many replacements, yet to be created, have capacity reserved on each instance."""
        counts = self.fleet.count(())
        for task in (*self.tasks.stopping, *self.tasks.reserving.values()):
            if task.reserved_for_replacement:
                counts[self.fleet.row[task.reserved_for_replacement]] += 1
        return counts

    # How many tasks it should have

    def surplus(self) -> int:
        tasks = self.tasks
        return len(tasks.current) - len(tasks.moves_under_way()) - self.service.spec.desired

    def missing(self) -> int:
        # A failed task is replaced only once it has stopped, and its failure has set the backoff.
        failed = sum(
            task.fault is Fault.USER and task.template_hash == self.tasks.template_hash
            for task in self.tasks.stopping
        )
        return -self.surplus() - failed

    # How many it may start

    @property
    def may_launch(self) -> bool:
        """Not after its deployment has failed, nor during a backoff or a pause before it begins."""
        service, staged = self.service, self.service.deployment.staged
        if staged and staged.stage is Stage.PRE_SCALE_UP:
            return False
        return not service.deployment.failure and self.now >= service.status.backoff.retry_at

    @property
    def left_under_ceiling(self) -> int:
        """While a staged release keeps the old tasks, the bounds are of each revision alone."""
        tasks = self.tasks
        left = self.service.spec.ceiling - len(tasks.current) - len(tasks.being_replaced)
        if self.service.deployment.keeps_old_tasks:
            return left - sum(t.template_hash == tasks.template_hash for t in tasks.stopping)
        return left - len(tasks.outdated) - len(tasks.stopping)

    @property
    def left_in_quota(self) -> int:
        target = self.service.spec.target
        return self.fleet.headroom.tasks_that_fit(target.queue, target.demand)

    def left_in_quota_without(self, tasks: list[Task]) -> int:
        headroom, target = self.fleet.headroom.draft(), self.service.spec.target
        for (queue, demand), count in Counter((task.queue, task.demand) for task in tasks).items():
            headroom.drafted.add(queue, charge_of(demand), -count)
        return headroom.tasks_that_fit(target.queue, target.demand)

    @property
    def left_in_batch(self) -> int:
        """How many more tasks this reconciliation may write. The next one does the rest."""
        return self.policy.tasks_per_step - len(self.results.change.tasks)

    # What it may stop

    def is_protected(self, task: Task) -> bool:
        """Scale-in protection keeps no task of a deleted service, and none that is unhealthy."""
        return (
            task.is_protected(self.now)
            and self.service.state is ServiceState.ACTIVE
            and task.id not in self.tasks.failing
        )

    def can_stop(self, tasks: list[Task], *, keeping: int) -> bool:
        """Whether none of these is healthy, or `keeping` healthy tasks would be left."""
        healthy, unconfirmed = self.tasks.healthy, self.tasks.unconfirmed
        if len(tasks) > self.left_in_batch:
            return False
        if tasks and self.service.deployment.keeps_old_tasks:
            own = self.tasks.outdated if tasks[0].id in self.tasks.outdated else self.tasks.current
            healthy, unconfirmed = own.keys() & healthy, own.keys() & unconfirmed
        if lost := sum(task.id in healthy for task in tasks):
            return len(healthy) - lost >= keeping
        # An unconfirmed task cannot make up for a healthy one, but it can for another like it.
        lost = sum(task.id in unconfirmed for task in tasks)
        return not lost or len(healthy) + len(unconfirmed) - lost >= keeping

    def can_stop_above_floor(self, *tasks: Task) -> bool:
        return self.can_stop(list(tasks), keeping=self.service.spec.floor)

    # Whether to wait

    @property
    def has_written_tasks(self) -> bool:
        """If so, costlier measures wait: the next reconciliation sees what this one achieved."""
        return bool(self.results.change.tasks)

    def is_at_rest(self) -> bool:
        """Whether nothing is under way whose end could change what is possible."""
        tasks = self.tasks
        if tasks.stopping or (tasks.reserving and self.may_launch):
            return False
        return all(map(tasks.is_judged, (*tasks.placed(), *tasks.outdated.values())))


def _with_batch_size(
    policy: Policy, service: Service, tasks: TaskSets, records: Collection[Task]
) -> Policy:
    """A reconciliation is one commit, which must fit in one Kafka record.

    The tasks of one set are about equally large, so one of each is measured.
    """
    sets = tasks.current.values(), tasks.outdated.values(), tasks.stopped
    samples = [next(iter(each), None) for each in sets]
    samples.append(next((task for task in records if task.containers), None))
    size = max(len(msgspec.msgpack.encode(each)) for each in (service.spec.target.demand, *samples))
    count = max(policy.bytes_per_step // size, 1)
    return replace(policy, tasks_per_step=count) if count < policy.tasks_per_step else policy


def _take_batch_of_stopped(tasks: TaskSets, service: Service, limit: int) -> None:
    """Newly stopped tasks beyond the limit are left for the next reconciliation."""
    if not tasks.stopped:
        return
    counted = service.status.counted
    new = [task for task in tasks.stopped if task.id not in counted]
    tasks.stopped = new[:limit] + [task for task in tasks.stopped if task.id in counted]
    if not service.spec.daemon:
        tasks.reserving = {task.id: task for task in tasks.stopped if task.reserved_for_replacement}
