"""Starts the tasks that a service is missing, and stops those that it has too many of."""

from itertools import islice

from moorage_core.model.lifecycle import WAITING, after
from moorage_core.model.service import ServiceState
from moorage_core.rollout import causes, failures
from moorage_core.rollout.actions import Actions, Start, Stop, WakeOnCapacity
from moorage_core.rollout.stop_order import in_stop_order
from moorage_core.rollout.view import ServiceView


def scale_in(view: ServiceView) -> Actions:
    """Waiting tasks go first: the newest, and those with no nominated instance before the rest."""
    service = view.service
    if (surplus := min(view.surplus(), view.left_in_batch)) <= 0:
        return
    staying = view.tasks.staying()
    waiting = [task for task in reversed(staying) if task.state is WAITING]
    leaving = sorted(waiting, key=lambda task: task.nominated_instance)[:surplus]
    placed = [task for task in staying if task.state is not WAITING]
    order = in_stop_order(view, placed, others=()) if service.spec.desired else placed
    if not service.spec.desired:
        placed.sort(key=view.is_protected)
    leaving += islice(order, surplus - len(leaving))

    cause = causes.COUNT if service.state is ServiceState.ACTIVE else causes.DELETION
    for task in leaving:
        if view.can_stop([task], keeping=service.spec.desired):
            yield Stop(task, cause)


def scale_out(view: ServiceView) -> Actions:
    # A stopped task that reserves capacity also keeps its replacement's place under the ceiling.
    under_ceiling = view.left_under_ceiling - len(view.tasks.reserving)
    count = min(view.missing(), under_ceiling, view.left_in_batch)
    if count > 0 and view.service.spec.desired > view.policy.max_waiting:
        count = min(count, view.policy.max_waiting - len(view.tasks.waiting()))
    if count <= 0:
        return
    if view.may_launch:
        yield Start(count=count)
    elif _only_one_instance_is_failing(view):
        yield WakeOnCapacity()
        if places := failures.places_elsewhere(view, view.service):
            yield Start(count=min(count, places))


def _only_one_instance_is_failing(view: ServiceView) -> bool:
    """Then the backoff holds back no task that fits on another instance."""
    service, backoff = view.service, view.service.status.backoff
    if service.deployment.failure or len(service.status.failing_on) != 1:
        return False
    [(_, avoided_until)] = service.status.failing_on
    last_failure_was_there = avoided_until >= after(backoff.failed_at, failures.AVOID_SECONDS)
    return (
        last_failure_was_there
        and backoff.attempts >= 2
        and failures.runs_elsewhere(view, service)
        and not view.tasks.waiting()
    )
