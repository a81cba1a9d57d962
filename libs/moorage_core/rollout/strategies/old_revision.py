"""Keeps the old tasks at full size beside a staged release's, so that a return to them is instant.

They follow the desired count, and are replaced by tasks of the last good revision if they fail or
their instance drains.
"""

from collections.abc import Generator
from itertools import chain, islice

from moorage_core.model.lifecycle import RUNNING, WAITING
from moorage_core.model.service import Service
from moorage_core.model.strategy import Stage
from moorage_core.model.task import FALLBACK, HEALTH_CHECK, Task
from moorage_core.rollout import causes, fallback, messages
from moorage_core.rollout.actions import (
    Action,
    Actions,
    Retire,
    Stall,
    Start,
    Stop,
    WakeAt,
    WakeOnCapacity,
)
from moorage_core.rollout.strategies.rolling import least_trusted_first
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit, Need

_REASONS = {
    HEALTH_CHECK: "It failed its health check, and was replaced",
    FALLBACK: "It was still waiting when a release began",
}


def keep_at_full_size(view: ServiceView) -> Generator[Action, None, bool]:
    """Returns whether new tasks must wait, because old ones need the capacity."""
    yield from fallback.stop_unplaceable(view)
    staying, leaving = list[Task](), list[tuple[Task, str]]()
    for task in view.tasks.outdated.values():
        if cause := _cause_to_leave(view, task):
            leaving.append((task, cause))
        else:
            staying.append(task)
    yield from _stop_leaving(view, leaving, staying)
    if (missing := view.service.spec.desired - len(staying)) <= 0:
        yield from _stop_surplus(view, staying, -missing)
        return False
    if (last_good := view.service.status.last_good) is None:
        return False
    return (yield from _start(view, view.service.with_spec(target=last_good), staying, missing))


def _cause_to_leave(view: ServiceView, task: Task) -> str:
    if task.template_hash in view.service.deployment.withdrawn:
        return causes.DEFINITION
    if task.state is WAITING and task.cause != FALLBACK:
        return FALLBACK  # Of an old revision's tasks, placement takes only fallback tasks.
    if view.is_on_draining(task):
        return causes.DRAIN
    # One that was never healthy stays: its replacement would do no better.
    return HEALTH_CHECK if task.id in view.tasks.failing and task.healthy_at else ""


def _stop_leaving(
    view: ServiceView, leaving: list[tuple[Task, str]], staying: list[Task]
) -> Actions:
    """Each stops once a healthy task has taken its place."""
    healthy = view.tasks.healthy
    lacking = max(view.service.spec.desired - sum(task.id in healthy for task in staying), 0)
    running = [(task, cause) for task, cause in leaving if task.state is RUNNING]
    running.sort(key=lambda each: (each[1] == causes.DEFINITION, each[0].id not in healthy))
    needed = {task.id for task, _ in running[:lacking]}
    for task, cause in leaving:
        if task.id not in needed and view.left_in_batch > 0:
            yield Stop(task, cause, reason=_REASONS.get(cause))


def _stop_surplus(view: ServiceView, staying: list[Task], surplus: int) -> Actions:
    if (count := min(surplus, view.left_in_batch)) <= 0:
        return
    tasks = view.tasks
    not_healthy = [task for task in staying if task.id not in tasks.healthy]
    not_healthy.sort(key=lambda task: (tasks.looks_healthy(task), task.state is not WAITING))
    healthy = least_trusted_first(view, [t for t in staying if t.id in tasks.healthy], new=[])
    for task in list(islice(chain(not_healthy, healthy), count)):
        yield Stop(task, causes.COUNT)


def _start(
    view: ServiceView, old: Service, staying: list[Task], missing: int
) -> Generator[Action, None, bool]:
    yield WakeOnCapacity()
    if view.now < (retry_at := view.service.status.fallback_backoff.retry_at):
        yield WakeAt(retry_at)
        return False
    gave_way = [task for task in view.tasks.reserving.values() if task.cause == FALLBACK]
    if any(task.state is WAITING and task.nominated_instance for task in staying):
        return bool(gave_way)  # Until they are placed, the quota does not count them.
    if gave_way:
        yield from _start_in_place_of(view, old, gave_way, missing)
        return True
    instances = fallback.instances_for(view, old, staying, missing)
    for instance in instances[: max(view.left_in_batch, 0)]:
        yield Start(target=old.spec.target, nominated_instance=instance, cause=FALLBACK)
    if instances:
        return True
    if (yield from _take_capacity_back(view, old, missing)):
        return True
    if not (view.tasks.stopping or view.daemon_is_due()):
        blocker = Fit(view.fleet, Need.of(old)).blocker()
        yield Stall(messages.old_tasks_lacking(old, len(staying), blocker))
    return False


def _start_in_place_of(
    view: ServiceView, old: Service, gave_way: list[Task], missing: int
) -> Actions:
    """On the capacity that is reserved by new tasks that have stopped for the old ones' sake."""
    fit = Fit(view.fleet, Need.of(old), nominated=True)
    places, wanted = fit.slots(), min(missing, fit.quota())
    more_to_be_freed = {task.reserved_for_replacement for task in view.tasks.stopping}
    for stopped in gave_way[: max(view.left_in_batch, 0)]:
        instance = stopped.reserved_for_replacement
        if wanted > 0 and places[row := view.fleet.row[instance]] > 0:
            places[row] -= 1
            wanted -= 1
            yield Retire(stopped)
            yield Start(target=old.spec.target, nominated_instance=instance, cause=FALLBACK)
        elif instance not in more_to_be_freed:
            yield Retire(stopped)


def _take_capacity_back(
    view: ServiceView, old: Service, missing: int
) -> Generator[Action, None, bool]:
    """New tasks that get no traffic yet give way, since they may have taken an old task's place.

    Their capacity is reserved. If one had preempted for it, its victim's service would otherwise
    take it back, only to be preempted by the next new task.
    """
    tasks, staged = view.tasks, view.service.deployment.staged
    if staged is None or staged.stage not in (Stage.PRE_SCALE_UP, Stage.SCALE_UP):
        return False
    leaving = [task for task in tasks.stopping if task.template_hash == tasks.template_hash]
    placed, draft = tasks.placed(), view.fleet.draft()
    draft.vacate(new := leaving + placed)
    fit = Fit(draft, Need.of(old), own=draft.holding(old.group) - draft.count(new))
    if not fit.any():
        return False
    places = fit.slots()
    useful = [task for task in placed if places[draft.row[task.instance]]] or placed
    useful.sort(key=lambda task: task.instance)  # One old task may need the capacity of several.
    reason = f"Gave way to a task of {old.spec.target.definition}"
    for task in (*tasks.waiting(), *useful[: max(missing - len(leaving), 0)]):
        if view.left_in_batch > 0:
            yield Stop(task, FALLBACK, task.instance, reason=reason)
    return True


def report_if_both_do_not_fit(view: ServiceView) -> Actions:
    """No old task makes way, so a new one that fits nowhere holds up the release."""
    tasks, staged = view.tasks, view.service.deployment.staged
    if staged is None or not (waiting := tasks.waiting()):
        return
    yield WakeOnCapacity()
    fit = view.fit()
    if not (fit.any() or tasks.stopping or view.daemon_is_due()):
        placed = len(tasks.current) - len(waiting)
        yield Stall(messages.both_do_not_fit(view.service, staged, placed, fit.blocker()))
