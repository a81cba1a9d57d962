"""A rolling update: old tasks stop as new ones turn healthy, or first if new ones cannot start.

The new tasks are started by `scale.scale_out`, since outdated tasks do not count as desired ones.
"""

from collections.abc import Iterator
from itertools import islice

from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.service import ServiceState
from moorage_core.model.task import Task
from moorage_core.rollout import causes, messages, proof
from moorage_core.rollout.actions import Actions, Postpone, Stall, Stop, WakeOnCapacity
from moorage_core.rollout.fallback import is_fallback
from moorage_core.rollout.pull_first import PullGate
from moorage_core.rollout.stop_order import in_stop_order
from moorage_core.rollout.strategies.stop_first import StopFirstSearch
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit


def stop_replaced(view: ServiceView) -> Actions:
    """Stops the old tasks without which the service still has its desired count."""
    service, tasks = view.service, view.tasks
    if not tasks.outdated:
        return
    cause = causes.DEFINITION if service.state is ServiceState.ACTIVE else causes.DELETION
    draining = _draining_and_covered_by_fallbacks(view)
    not_healthy = [task for task in tasks.outdated.values() if task.id not in tasks.healthy]
    still_needed = _still_needed(view, not_healthy, len(draining))
    for task in not_healthy:
        if task.id not in still_needed and view.left_in_batch > 0:
            yield Stop(task, cause, task.reserved_for_replacement)

    old = [task for task in tasks.outdated.values() if task.id in tasks.healthy]
    about_to_stop = len(tasks.moves_under_way().keys() | draining)
    surplus = len(tasks.healthy) - about_to_stop - service.spec.desired
    if (count := min(surplus, view.left_in_batch, len(old))) > 0:
        new = [task for task in tasks.current.values() if task.id in tasks.healthy]
        order = least_trusted_first(view, old, new) if count < len(old) else old
        if any(map(view.is_protected, old)):
            order = sorted(order, key=view.is_protected)
        for task in list(islice(order, count)):
            yield Stop(task, cause)


def _still_needed(view: ServiceView, not_healthy: list[Task], draining_new: int) -> set[str]:
    """While healthy tasks are lacking, an old one that may yet turn healthy is better than none."""
    service, tasks = view.service, view.tasks
    running = [task for task in not_healthy if task.state is RUNNING]
    running.sort(key=lambda task: (task.id not in tasks.unconfirmed, task.started_at))
    lacking = max(service.spec.desired - len(tasks.healthy), 0)
    needed = {task.id for task in running[:lacking]}
    if fallbacks := {task.id for task in not_healthy if is_fallback(task, service)}:
        draining = sum(map(view.is_on_draining, tasks.outdated.values())) + draining_new
        if len(tasks.healthy) - draining < service.spec.desired:
            needed |= fallbacks
    return needed


def _draining_and_covered_by_fallbacks(view: ServiceView) -> set[str]:
    """Healthy new tasks on draining instances.

    If they counted as staying, a fallback task would be stopped only to be started again.
    """
    tasks = view.tasks
    if not any(is_fallback(task, view.service) for task in tasks.outdated.values()):
        return set()
    return {task.id for task in tasks.current.values() if view.is_on_draining(task)} & tasks.healthy


def least_trusted_first(view: ServiceView, old: list[Task], new: list[Task]) -> Iterator[Task]:
    """Tasks of a release that never completed go before those of the last good revision."""
    good = [task for task in old if view.service.is_last_good(task.template_hash)]
    if untrusted := [task for task in old if not view.service.is_last_good(task.template_hash)]:
        yield from in_stop_order(view, untrusted, others=new + good)
    yield from in_stop_order(view, good, others=new)


def stop_old_tasks_first(view: ServiceView) -> Actions:
    """When new tasks lack capacity, quota or a place under the ceiling, old ones make way."""
    service, tasks = view.service, view.tasks
    blocked = len(tasks.waiting())
    already_freeing = len(tasks.stopping) + len(tasks.reserving)
    wanted = blocked + view.missing() - already_freeing
    if wanted <= 0 or not view.may_launch:
        return
    yield WakeOnCapacity()
    placed = len(tasks.current) - blocked
    healthy_new = len(tasks.healthy & tasks.current.keys())
    starting = placed > healthy_new
    if service.deployment.unproven and proof.wave_has_begun(view):
        return
    if starting and not healthy_new:
        return  # No working task is given up for a release that has yet to work once.
    if blocked and view.fit().any():
        return  # Placement has yet to see that capacity.

    search, gate = StopFirstSearch(view), PullGate(view)
    emptied = search.fit_without_old_tasks()
    attainable = placed + min(emptied.quota(), int(emptied.slots().sum()))
    # Old tasks stop only for a rollout that can end with as many tasks as the service has now.
    worthwhile = attainable >= min(service.spec.desired, placed + len(tasks.outdated))
    if worthwhile:
        # Tasks that the ceiling allows, and that have no record yet, lack capacity too.
        uncreated = max(min(view.missing(), view.left_under_ceiling - len(tasks.reserving)), 0)
        for_capacity = min(max(blocked + uncreated - already_freeing, 0), wanted)
        for instance, old_tasks in search.openings(for_capacity, wanted - for_capacity):
            if old_tasks and (yield from gate.opens(instance, in_order=True)):
                for task in old_tasks:
                    yield Stop(task, causes.DEFINITION, reserved_for_replacement=instance)
        yield from gate.record()

    if view.has_written_tasks or already_freeing or starting or gate.is_waiting:
        return
    if view.daemon_is_due():
        yield Postpone()
    elif worthwhile and (protected := list(filter(view.is_protected, tasks.outdated.values()))):
        for task in protected:
            yield Stop(task, causes.DEFINITION)  # The service waits for each.
    elif all(tasks.is_judged(t) or is_fallback(t, service) for t in tasks.outdated.values()):
        yield Stall(_why_stalled(view, search, emptied, None if worthwhile else attainable))


def _why_stalled(
    view: ServiceView, search: StopFirstSearch, emptied: Fit, too_few: int | None
) -> str:
    service, healthy, as_it_is = view.service, len(view.tasks.healthy), view.fit()
    doing = f"roll out {service.spec.target.definition}"
    if not emptied.any():
        return f"unable to {doing}: {emptied.blocker()}"
    if too_few is not None:
        return messages.too_few_would_fit(service, doing, too_few, as_it_is)
    if as_it_is.any():
        return messages.no_leeway(service, doing, healthy)
    left = min(healthy, service.spec.desired) - search.fewest_stops()
    return messages.held_by_floor(service, doing, as_it_is.blocker(), left)
