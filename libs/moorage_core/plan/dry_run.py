"""Runs a deployment to its end on a copy of a cluster, with the services' own decision code.

It assumes that every task starts and turns healthy, that the proxies follow, that every pause is
promoted, and that every stop succeeds. Other services' waiting tasks are placed as they would be,
and nothing else happens to those services.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from moorage_core.model.backlog import count_uncreated
from moorage_core.model.before_release import before_release_group
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, Commit
from moorage_core.model.events import Answer
from moorage_core.model.lifecycle import (
    ASSIGNED,
    RUNNING,
    STARTING,
    STOPPED,
    STOPPING,
    WAITING,
    Health,
    StopCode,
)
from moorage_core.model.service import NextRelease
from moorage_core.model.task import ContainerStatus, Task, group_of, service_of
from moorage_core.plan.cluster_copy import ClusterCopy
from moorage_core.preemption.for_task import next_preemption
from moorage_core.rollout.context import Context, Policy
from moorage_core.rollout.decisions import promote
from moorage_core.rollout.pull_first import as_if_pulled
from moorage_core.rollout.reconcile import reconcile
from moorage_core.scheduler.cycle import schedule
from moorage_core.scheduler.fair_order import priority_then_age

_ALL_AT_ONCE = 10**6
_POLICY = Policy(
    healthy_after=1,
    min_healthy_time=1,
    stuck_after=1,
    restart_backoff=1,
    rebalance_after=5,
    tasks_per_step=_ALL_AT_ONCE,
    bytes_per_step=2**40,
    max_waiting=_ALL_AT_ONCE,
    awaits_proxies=False,
)
_HEALTHY: dict[str, Any] = {"health": Health.HEALTHY, "target_health": Health.HEALTHY}
MAX_WORK = 5_000_000
"""The most tasks to look at, summed over all steps. Thousands that roll singly exceed it."""
WORK_PER_STEP = 50


@dataclass(slots=True)
class Forecast:
    """What happened in a dry run. Each task's record shows its instance, and the cause."""

    answer: Answer | None = None
    """None if the deployment is blocked, or the run was cut short."""
    blocker: str = ""
    cut_short: bool = False
    """Whether the run reached `MAX_WORK`, or was told to end."""
    work: int = 0
    before_release: NextRelease | None = None
    """Set if the release waits for its `beforeRelease`, which is assumed to succeed."""
    start: list[Task] = field(default_factory=list)
    stop: list[Task] = field(default_factory=list)
    move: list[tuple[Task, Task]] = field(default_factory=list)
    """Each old task, with its replacement on another instance."""
    stay: list[Task] = field(default_factory=list)
    unfit: list[Task] = field(default_factory=list)
    """The tasks that are left waiting."""
    preempt: list[Task] = field(default_factory=list)
    """Tasks of other services."""


class DryRun:
    """Takes the parts of placement, the agents, the deployment service and preemption in turn.

    Each of those four steps returns whether it did anything. Time jumps to whatever the deployment
    service would wait for.
    """

    def __init__(self, snapshot: Commit, must_end: Callable[[], bool] = lambda: False) -> None:
        self._must_end = must_end
        self.cluster = Cluster(snapshot)
        self.now = snapshot.at
        self._copy = ClusterCopy(self.cluster)
        self._task_numbers = itertools.count(1)
        self._answers: list[Answer] = []
        self._latest: dict[str, Task] = {}
        """The last version of each task of this run, including those that were retired."""

    def play(
        self, admitted: Change, service: str, position: str, most_work: int | None = None
    ) -> Forecast:
        """Commits the change that admission made of the event at `position`, and follows it."""
        group, forecast = group_of(service), Forecast()
        before = {task.id: task for task in self.cluster.tasks_of(group) if task.live}
        self._latest, self._answers = dict(before), []
        competing = [name for name in self._waiting_groups() if name != group]
        self._create_backlog_of(competing)
        self._commit(admitted)
        forecast.before_release = admitted.service.next_release if admitted.service else None
        most_work = MAX_WORK if most_work is None else most_work
        while True:
            answers = (each for each in self._answers if each.request.position == position)
            forecast.answer = next(answers, None)
            forecast.work += WORK_PER_STEP + len(self.cluster.tasks_of(group))
            forecast.cut_short = forecast.work > most_work or self._must_end()
            if forecast.answer or forecast.cut_short:
                break
            progressed = (
                self._place(group, competing)
                or self._act_as_agents(group)
                or self._act_as_agents(before_release_group(service))
                or self._reconcile(service)
                or self._preempt(service, forecast)
            )
            if not progressed:
                forecast.blocker = self.cluster.services[service].status.blocker
                break
        after = {task.id: task for task in self._latest.values() if task.group == group}
        _classify_tasks(forecast, before, after)
        return forecast

    def stop(self, tasks: Iterable[Task]) -> None:
        """As an operator would, and waits until they have stopped."""
        tasks = list(tasks)
        self._commit(Change(tasks=[task.stop(self.now, "") for task in tasks if task.live]))
        for group in {task.group for task in tasks}:
            self._act_as_agents(group)

    def _waiting_groups(self) -> list[str]:
        """In the order in which placement serves them."""
        waiting = (task for task in self.cluster.tasks.values() if task.state is WAITING)
        return list(dict.fromkeys(task.group for task in sorted(waiting, key=priority_then_age)))

    def _create_backlog_of(self, groups: Iterable[str]) -> None:
        """A large service's waiting tasks do not all have records yet, but they compete too."""
        context = self._context()
        for group in groups:
            service = self.cluster.services.get(service_of(group))
            if service and count_uncreated(service, self.cluster.tasks_of(group)):
                change = reconcile(service, context).change or Change()
                self._commit(Change(tasks=[task for task in change.tasks if task.version == 1]))

    def _place(self, group: str, competing: list[str]) -> bool:
        own = (group, before_release_group(service_of(group)))
        waiting = (g for g in own if any(t.state is WAITING for t in self.cluster.tasks_of(g)))
        groups = list(dict.fromkeys((*competing, *waiting)))
        if not groups:
            return False
        decision = schedule(self._copy.fleet(), groups, self.now, 0, max_tasks=_ALL_AT_ONCE)
        placed = [task for request in decision.reservation_requests for task in request.tasks]
        if tasks := placed + decision.updated_tasks:
            self._commit(Change(tasks=tasks), reserve=placed)
        return bool(tasks)

    def _act_as_agents(self, group: str) -> bool:
        change, now = Change(), self.now
        for task in self.cluster.tasks_of(group):
            if task.state is ASSIGNED or task.state is STARTING:
                change.tasks.append(task.enter(RUNNING, now, "", started_at=now, **_HEALTHY))
            elif task.state is RUNNING and task.one_run:
                ended = (ContainerStatus(task.one_run.container, "STOPPED", exit_code=0),)
                code = StopCode.ESSENTIAL_CONTAINER_EXITED
                change.tasks.append(task.enter(STOPPED, now, "", containers=ended, stop_code=code))
            elif task.state is STOPPING:
                change.tasks.append(task.enter(STOPPED, now, task.reason))
            elif (
                task.state is RUNNING and task.is_checked and task.overall_health != Health.HEALTHY
            ):
                change.tasks.append(task.revise(**_HEALTHY))
        stopped = [task for task in change.tasks if task.state is STOPPED]
        change.retire = [task.id for task in stopped if not task.awaits_its_service]
        if change.tasks:
            self._commit(change, release=stopped)
        return bool(change.tasks)

    def _reconcile(self, service: str) -> bool:
        record = self.cluster.services[service]
        if (staged := record.deployment.staged) and staged.pause and record.deployment.in_progress:
            self._commit(Change(service=promote(record).service.amend(version=record.version + 1)))
            return True
        outcome = reconcile(as_if_pulled(self.cluster.services[service]), self._context())
        if outcome.change:
            self._commit(outcome.change)
        self.now = outcome.again_at or self.now
        return bool(outcome.change or outcome.again_at)

    def _preempt(self, service: str, forecast: Forecast) -> bool:
        change = next_preemption(self.cluster, self._copy.fleet(), self.now, only=service)
        if change is None:
            return False
        live = {task.id for task in change.tasks if self.cluster.tasks[task.id].live}
        self._commit(change)
        victims = [task for task in change.tasks if task.id in live and not task.live]
        forecast.preempt += victims
        for group in {task.group for task in change.tasks if not task.live}:
            self._act_as_agents(group)
        return True

    def _context(self) -> Context:
        return Context(self.cluster, self._copy.fleet, self.now, _POLICY, self._new_task_id)

    def _new_task_id(self) -> str:
        return f"{next(self._task_numbers):032x}"

    def _commit(
        self, change: Change, *, reserve: Sequence[Task] = (), release: Sequence[Task] = ()
    ) -> None:
        self._copy.commit(change, self.now, reserve=reserve, release=release)
        self._answers += [event for event in change.events if isinstance(event, Answer)]
        self._latest |= {task.id: task for task in change.tasks}


def _classify_tasks(forecast: Forecast, before: dict[str, Task], after: dict[str, Task]) -> None:
    """Fills the forecast's lists. A task that is cancelled before it is placed is in none."""
    placed_before = {task.id for task in before.values() if task.instance}
    arrivals = [task for task in after.values() if task.instance and task.id not in placed_before]
    # A move that was already under way counts as a move too.
    arrivals += [task for task in before.values() if task.instance and task.replaces in before]
    departures = {task.id: task for task in after.values() if not task.live and task.instance}
    for task in arrivals:
        if replaced := departures.pop(task.replaces, None):
            forecast.move.append((replaced, task))
        elif task.id not in placed_before:
            forecast.start.append(task)
    forecast.stop = list(departures.values())
    moved_in = {task.id for _, task in forecast.move}
    forecast.stay = [after[task_id] for task_id in placed_before - moved_in if after[task_id].live]
    forecast.unfit = [task for task in after.values() if task.state is WAITING]
