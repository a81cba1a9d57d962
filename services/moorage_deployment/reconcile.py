"""The next step that brings a service's tasks towards its spec."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from moorage_core.commit import Change
from moorage_core.lifecycle import (
    RUNNING,
    STOPPED,
    STOPPING,
    WAITING,
    Fault,
    Health,
    Instant,
    after,
)
from moorage_core.notices import Answer, DeploymentChange, Result, ServiceAction
from moorage_core.placement import first_to_stop
from moorage_core.service import Service, Status
from moorage_core.task import Task
from moorage_deployment.backoff import after_failures

TASKS_PER_STEP = 500


@dataclass(frozen=True, slots=True)
class Policy:
    """In seconds."""

    healthy_after: float
    stuck_after: float
    restart_backoff: float


@dataclass(frozen=True, slots=True)
class Step:
    change: Change | None
    again_at: Instant | None
    """When time alone may call for another step."""


def reconcile(
    service: Service,
    tasks: Collection[Task],
    now: Instant,
    policy: Policy,
    new_id: Callable[[], str],
) -> Step:
    return _Reconciliation(service, tasks, now, policy, new_id).step()


class _Reconciliation:
    def __init__(
        self,
        service: Service,
        tasks: Collection[Task],
        now: Instant,
        policy: Policy,
        new_id: Callable[[], str],
    ) -> None:
        self.before = self.service = service
        self.now, self.policy, self.new_id = now, policy, new_id
        self.change = Change()
        template = service.target.template
        self.stopped = [task for task in tasks if task.state is STOPPED]
        self.stopping = [task for task in tasks if task.state is STOPPING]
        self.current = [task for task in tasks if task.live and task.template == template]
        self.outdated = [task for task in tasks if task.live and task.template != template]

    def step(self) -> Step:
        self.count_failures()
        self.scale_in()
        self.stop_outdated()
        self.scale_out()
        self.relabel()
        if not self.change.tasks:
            self.conclude()
        change = self.change
        if not (change.tasks or change.retire or self.service != self.before):
            return Step(None, self.again_at())
        change.service = self.service.amend(version=self.service.version + 1)
        return Step(change, None)

    def healthy_at(self, task: Task) -> Instant | None:
        if task.state is not RUNNING:
            return None
        if task.health_checked:
            return task.started_at if task.health is Health.HEALTHY else None
        return after(task.started_at, self.policy.healthy_after)

    def healthy(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if (at := self.healthy_at(task)) and at <= self.now]

    @property
    def allowance(self) -> int:
        return TASKS_PER_STEP - len(self.change.tasks)

    def count_failures(self) -> None:
        """A failed task stays in view until this retires it, so it is counted exactly once."""
        service, stopped = self.service, self.stopped[:TASKS_PER_STEP]
        self.change.retire += [task.id for task in stopped]
        own = [task for task in stopped if task.template == service.target.template]
        failed = [task for task in own if task.fault is Fault.USER]
        let_down = [task for task in stopped if task.fault is Fault.PLATFORM]
        if failed or let_down:
            self.service = service.amend(
                backoff=after_failures(service.backoff, failed, self.policy.restart_backoff),
                failed_tasks=service.failed_tasks + len(failed),
                avoid=let_down[-1].instance if let_down else service.avoid,
            )

    def stop(self, tasks: Sequence[Task], count: int, reason: str) -> None:
        for task in first_to_stop(tasks, min(count, self.allowance)) if count > 0 else ():
            self.change.tasks.append(stopped := task.stop(self.now, reason))
            if stopped.state is STOPPED:
                self.change.retire.append(task.id)

    def scale_in(self) -> None:
        service = self.service
        reason = f"Scaling activity initiated by (deployment {service.deployment})"
        if service.status is not Status.ACTIVE:
            reason = f"Service {service.name} was deleted"
        self.stop(self.current, len(self.current) - service.desired, reason)

    def stop_outdated(self) -> None:
        """Replacements start first. Only if they cannot does the service dip to its floor."""
        service = self.service
        running = [task for task in self.outdated if task.state is RUNNING]
        ready = len(self.healthy(self.current))
        keep = service.desired - ready
        if self.headroom <= 0 or any(task.blocker for task in self.current):
            floor = -(-service.desired * service.minimum_healthy_percent // 100)
            keep = floor - ready
        reason = f"Replaced by (deployment {service.deployment})"
        self.stop(self.outdated, len(self.outdated) - min(max(keep, 0), len(running)), reason)

    @property
    def headroom(self) -> int:
        """How many more tasks `maximumPercent` allows. Outgoing ones count until they stop."""
        service = self.service
        outgoing = sum(task.template != service.target.template for task in self.stopping)
        ceiling = service.desired * service.maximum_percent // 100
        return ceiling - len(self.current) - len(self.outdated) - outgoing

    def scale_out(self) -> None:
        service, target = self.service, self.service.target
        # A failing task keeps its place until it has stopped, and its failure has set the backoff.
        failing = sum(
            task.fault is Fault.USER and task.template == target.template for task in self.stopping
        )
        missing = service.desired - len(self.current) - failing
        if self.now < service.backoff.retry_at:
            return
        self.change.tasks += [
            Task(
                id=self.new_id(),
                version=1,
                group=service.group,
                definition=target.definition,
                template=target.template,
                deployment=service.deployment,
                demand=target.demand,
                stop_timeout=target.stop_timeout,
                health_checked=target.health_checked,
                queue=target.queue,
                priority=target.priority,
                state=WAITING,
                since=self.now,
                reason="waiting for placement",
                deadline=after(self.now, self.policy.stuck_after),
                avoid=service.avoid,
                created_at=self.now,
            )
            for _ in range(min(missing, self.headroom, self.allowance))
        ]

    def relabel(self) -> None:
        """Tasks that a new deployment need not replace become its own."""
        service, target = self.service, self.service.target
        touched = {task.id for task in self.change.tasks}
        survivors = [
            task
            for task in self.current
            if task.deployment != service.deployment and task.id not in touched
        ]
        self.change.tasks += [
            task.revise(
                deployment=service.deployment,
                definition=target.definition,
                priority=target.priority,
            )
            for task in survivors[: self.allowance]
        ]

    def conclude(self) -> None:
        service = self.service
        converged = len(self.healthy(self.current)) == service.desired
        if not converged or self.outdated or self.stopping:
            self.service = service.amend(steady=False)
            self.announce_blocker()
        elif not service.steady:
            self.complete()

    def announce_blocker(self) -> None:
        service = self.service
        action = None
        if blocked := next((task for task in self.current if task.blocker), None):
            action = ServiceAction(
                service=service.name,
                level="ERROR",
                name="SERVICE_TASK_PLACEMENT_FAILURE",
                reason=blocked.reason,
            )
        elif service.backoff.failed_at >= service.steady_at and service.backoff.rounds:
            action = ServiceAction(
                service=service.name,
                level="WARN",
                name="SERVICE_TASK_START_IMPAIRED",
                reason=f"tasks are failing, and are replaced with backoff: {service.backoff.cause}",
            )
        self.service = service.amend(blocker=action.reason if action else "")
        if action and action.reason != service.blocker:
            self.change.announce(action)

    def complete(self) -> None:
        service, announce = self.service, self.change.announce
        name, deleted = service.name, service.status is not Status.ACTIVE
        if service.rolling_out:
            reason = f"ECS deployment {service.deployment} completed."
            announce(
                DeploymentChange(
                    service=name, deployment=service.deployment, state="COMPLETED", reason=reason
                )
            )
        if deleted:
            reason = "the service is deleted, and all of its tasks have stopped"
        else:
            tasks = "1 task is" if service.desired == 1 else f"{service.desired} tasks are"
            reason = f"{tasks} running and healthy"
            announce(
                ServiceAction(
                    service=name, level="INFO", name="SERVICE_STEADY_STATE", reason=reason
                )
            )
        for request in service.pending:
            announce(Answer(request=request, service=name, result=Result.COMPLETED, reason=reason))
        self.service = service.amend(
            status=Status.INACTIVE if deleted else Status.ACTIVE,
            steady=True,
            steady_at=self.now,
            rolling_out=False,
            pending=(),
            blocker="",
            avoid="",
        )

    def again_at(self) -> Instant | None:
        instants = [self.service.backoff.retry_at, *map(self.healthy_at, self.current)]
        return min((at for at in instants if at and at > self.now), default=None)
