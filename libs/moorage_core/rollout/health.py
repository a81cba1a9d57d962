"""What a service does about tasks that fail a container's or a target's health check.

A new task of a release is stopped, and counts as a failure. Any other is replaced first and
stopped afterwards, since the cause may lie outside the task. For the same reason each is replaced
only once: a replacement that never turns healthy is kept.
"""

from collections.abc import Generator, Iterable

from moorage_core.model.lifecycle import RUNNING, Fault, Health, after
from moorage_core.model.task import HEALTH_CHECK, Task
from moorage_core.rollout.actions import (
    Action,
    Actions,
    MarkForReplacement,
    Stop,
    UpdateService,
    WakeAt,
    WakeOnCapacity,
)
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit

FAILED_CHECKS = "Task failed container health checks"
FAILED_TARGET_CHECKS = "Task failed ELB health checks"
"""Both are ECS's words exactly, since users' event rules match on them."""
SLOW_START_SECONDS = 15
"""After this, or the grace period, a service says why its new tasks have not passed yet."""


def stop_failing_new_tasks(view: ServiceView) -> Actions:
    service, latest = view.service, view.service.deployment
    releasing = latest.in_progress or latest.failure
    if releasing and not service.is_last_good(view.tasks.template_hash):
        for task in _failing(view):
            if latest.unproven or not task.healthy_at:
                yield from _stop(view, task)


def stop_unhealthy(view: ServiceView) -> Actions:
    """For a gang, beside which no replacement can start."""
    for task in _failing(view):
        yield from _stop(view, task)


def notice_unhealthy(view: ServiceView) -> Actions:
    """Notes when the trouble began. Tasks that are created after that are replacements."""
    service = view.service
    if service.spec.desired and not service.status.unhealthy_since and _failing(view):
        yield UpdateService(service.with_status(unhealthy_since=view.now))


def notice_recovery(view: ServiceView) -> Actions:
    tasks = view.tasks
    if not view.service.status.unhealthy_since:
        return
    replacing = tasks.being_replaced or tasks.stopping or not view.may_launch
    placeable = (task for task in tasks.current.values() if task.instance or not task.blocker)
    if not replacing and all(map(tasks.looks_healthy, placeable)):
        yield UpdateService(view.service.with_status(unhealthy_since=0))


def to_be_replaced(view: ServiceView) -> list[Task]:
    """Oldest first."""
    if not view.service.spec.desired:
        return []
    due = [task for task in _failing(view) if not _is_failed_replacement(view, task)]
    return sorted(due, key=lambda task: task.created_at)


def replace_unhealthy(view: ServiceView) -> Actions:
    """Takes unhealthy tasks out of the count, and stops each once its replacement is healthy."""
    spec, tasks = view.service.spec, view.tasks
    yield from notice_unhealthy(view)
    yield from map(MarkForReplacement, to_be_replaced(view))
    keeps_old = view.service.deployment.keeps_old_tasks
    kept = len(tasks.healthy & tasks.outdated.keys()) if keeps_old else 0
    for task in list(tasks.being_replaced.values()):
        replaced = len(tasks.healthy) - kept + len(tasks.being_replaced) > spec.desired
        drained = view.is_on_draining(task) and not task.demand.tied_volumes
        if replaced or (drained and _count_running(view) > spec.floor):
            yield from _stop(view, task)


def stop_one_first(view: ServiceView, unhealthy: list[Task]) -> Actions:
    """For when no replacement can start beside them. As on ECS, they go one at a time."""
    service, tasks = view.service, view.tasks
    if not unhealthy or view.has_written_tasks or tasks.stopping or not view.may_launch:
        return
    if not all(map(tasks.is_judged, tasks.placed())) or _replacing_does_not_help(view):
        return
    # A short outage of something that the check depends on must not cost the service its minimum.
    wait_until = after(service.status.unhealthy_since, view.policy.min_healthy_time)
    if _count_running(view) <= service.spec.floor and view.now < wait_until:
        yield WakeAt(wait_until)
        return

    yield WakeOnCapacity()
    draft = view.fleet.draft()
    draft.vacate(unhealthy)
    own = draft.holding(service.group) - draft.count(unhealthy)
    places = Fit(draft, view.need, own=own, nominated=True).slots()
    for task in unhealthy:
        if places[draft.row[task.instance]] and view.left_in_quota_without([task]):
            yield from _stop(view, task, reserve_on="" if service.spec.daemon else task.instance)
            return


def describe_trouble(view: ServiceView) -> str:
    """What to tell the user, if tasks stay unhealthy."""
    if not view.tasks.failing:
        return ""
    cause = _target_failure(view.tasks.failing.values())
    fail = f"tasks fail their health check ({cause})" if cause else "tasks fail their health check"
    if _a_replacement_has_failed(view):
        return (
            f"{fail}, and so do their replacements. They are kept, since the cause may be "
            "something that the check depends on"
        )
    return f"{fail}, and are being replaced"


def describe_slow_start(view: ServiceView) -> Generator[Action, None, str]:
    spec = view.service.spec
    if not spec.target.routing.checks:
        return ""
    slow = [t for t in view.tasks.current.values() if t.target_failure and not t.healthy_at]
    if not slow:
        return ""
    seconds = max(SLOW_START_SECONDS, spec.health_times.grace_period)
    yield WakeAt(due := after(min(task.started_at for task in slow), seconds))
    if view.now < due:
        return ""
    return f"tasks have not passed their health check yet: {_target_failure(slow)}"


def _target_failure(tasks: Iterable[Task]) -> str:
    """That of the oldest, so that it is not announced anew for each task."""
    failures = ((task.started_at, task.target_failure) for task in tasks if task.target_failure)
    return min(failures, default=(0, ""))[1]


def _failing(view: ServiceView) -> list[Task]:
    return [task for task in view.tasks.failing.values() if task.id in view.tasks.current]


def _is_failed_replacement(view: ServiceView, task: Task) -> bool:
    since, is_move = view.service.status.unhealthy_since, task.replaces in view.tasks.current
    return 0 < since <= task.created_at and not (task.healthy_at or is_move)


def _a_replacement_has_failed(view: ServiceView) -> bool:
    return any(_is_failed_replacement(view, task) for task in _failing(view))


def _replacing_does_not_help(view: ServiceView) -> bool:
    any_passes = any(t.overall_health is Health.HEALTHY for t in view.tasks.current.values())
    return _a_replacement_has_failed(view) and not any_passes


def _count_running(view: ServiceView) -> int:
    tasks = view.tasks
    live = (*tasks.current.values(), *tasks.outdated.values(), *tasks.being_replaced.values())
    return sum(task.state is RUNNING for task in live)


def _stop(view: ServiceView, task: Task, reserve_on: str = "") -> Actions:
    if view.left_in_batch > 0:
        reserved = reserve_on or task.reserved_for_replacement
        yield Stop(task, HEALTH_CHECK, reserved, reason=_reason(view, task), fault=Fault.USER)


def _reason(view: ServiceView, task: Task) -> str:
    if task.health is Health.UNHEALTHY:
        return FAILED_CHECKS
    groups = view.service.spec.target.routing.target_groups
    named = ", ".join(f"(target-group {group.arn})" for group in groups)
    return f"{FAILED_TARGET_CHECKS} in {named}" if named else FAILED_TARGET_CHECKS
