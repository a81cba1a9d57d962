"""While a deployment is unproven or stuck, tasks of the last good revision keep the service up."""

from moorage_core.model.lifecycle import WAITING
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.task import FALLBACK, Task
from moorage_core.rollout.actions import Actions, Start, Stop, WakeAt, WakeOnCapacity
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit, Need
from moorage_core.scheduler.scoring import Ranking


def fallback_of(service: Service) -> Service | None:
    """The service with its last good revision, if its latest deployment is stuck."""
    status, last_good = service.status, service.status.last_good
    if last_good is None or last_good.template_hash == service.spec.target.template_hash:
        return None
    crashing = status.backoff.attempts or status.backoff.cause
    stuck = service.deployment.failure or status.stalled or crashing
    active = service.state is ServiceState.ACTIVE
    return service.with_spec(target=last_good) if stuck and active else None


def is_fallback(task: Task, service: Service) -> bool:
    return task.cause == FALLBACK and task.deployment == service.deployment.id


def stop_unplaceable(view: ServiceView) -> Actions:
    for task in [task for task in view.tasks.outdated.values() if task.state is WAITING]:
        if task.cause == FALLBACK and task.nominated_instance and not _still_fits(view, task):
            yield Stop(task, FALLBACK, reason="Its place was taken")


def keep_service_up(view: ServiceView) -> Actions:
    service = view.service
    yield from stop_unplaceable(view)
    if fallback := fallback_of(service):
        yield from _start_missing(view, fallback, at_most=service.spec.desired)
        if service.deployment.failure and service.deployment.unproven:
            yield from _stop_failed_wave(view)
    else:
        yield from _replace_lost(view)


def stop_for_failed_deployment(view: ServiceView, task: Task, reserve_on: str = "") -> Stop:
    reason = f"Its deployment {view.service.deployment.id} failed"
    return Stop(task, FALLBACK, reserve_on, reason=reason)


def _replace_lost(view: ServiceView) -> Actions:
    """Until a release has proved itself only old tasks keep the floor, and that may take long."""
    service, last_good = view.service, view.service.status.last_good
    if not (last_good and service.deployment.unproven and service.deployment.in_progress):
        return
    failed = (t for t in view.tasks.stopped if t.fault and t.id not in service.status.counted)
    if lost := sum(task.template_hash == last_good.template_hash for task in failed):
        yield from _start_missing(view, service.with_spec(target=last_good), at_most=lost)


def _stop_failed_wave(view: ServiceView) -> Actions:
    """Stops a failed deployment's tasks, once every fallback task that fits beside them is up."""
    tasks = view.tasks
    if view.has_written_tasks or not all(map(tasks.is_judged, tasks.outdated.values())):
        return
    needs_capacity = len(tasks.healthy) < view.service.spec.desired
    for task in list(tasks.current.values()):
        if view.can_stop_above_floor(task):
            yield stop_for_failed_deployment(view, task, task.instance if needs_capacity else "")


def _start_missing(view: ServiceView, fallback: Service, at_most: int) -> Actions:
    """Up to the floor, so as not to undo the rollout. After a failure, up to the full count."""
    service, tasks = view.service, view.tasks
    # An old task that was never healthy still counts: its replacement would do no better.
    turned_unhealthy = {task.id for task in tasks.failing.values() if task.healthy_at}
    old = [
        task
        for task in tasks.outdated.values()
        if not (view.is_on_draining(task) or task.id in turned_unhealthy)
    ]
    new = sum(t.id in tasks.healthy and not view.is_on_draining(t) for t in tasks.current.values())
    wanted = service.spec.desired if service.deployment.failure else service.spec.floor
    if (missing := min(wanted - len(old) - new, at_most)) <= 0:
        return
    yield WakeOnCapacity()
    if view.now < service.status.fallback_backoff.retry_at:
        yield WakeAt(service.status.fallback_backoff.retry_at)
        return

    target = fallback.spec.target
    for instance in instances_for(view, fallback, old, missing):
        if view.left_under_ceiling <= 0 and view.left_in_batch > 1:
            # A new task that cannot be placed gives up its place under the ceiling.
            for waiting in tasks.waiting()[:1]:
                yield Stop(waiting, FALLBACK, reason=f"Gave way to a task of {target.definition}")
        if view.left_under_ceiling > 0 and view.left_in_batch > 0:
            yield Start(target=target, nominated_instance=instance, cause=FALLBACK)


def instances_for(view: ServiceView, fallback: Service, old: list[Task], count: int) -> list[str]:
    """First those on which a FAILED deployment had reserved capacity, and then the best others."""
    service, fleet = view.service, view.fleet
    reserved = []
    if service.deployment.failure:
        reserved = [t.reserved_for_replacement for t in view.tasks.stopped]
    fit = Fit(fleet, Need.of(fallback))
    ranking = Ranking(fleet, fallback, fleet.count(old), service.version, service.status.avoid)
    rows = ranking.choose(fit.slots(), min(count, fit.quota(), view.policy.tasks_per_step))
    return [*filter(None, reserved), *(fleet.instances[row].id for row in rows)][:count]


def _still_fits(view: ServiceView, task: Task) -> bool:
    """Whether a waiting fallback task can still be placed on its nominated instance."""
    last_good = view.service.status.last_good
    if last_good is None or last_good.template_hash != task.template_hash:
        return False
    fit = Fit(view.fleet, Need.of(view.service.with_spec(target=last_good)), nominated=True)
    return bool(fit.quota() and fit.slots()[view.fleet.row[task.nominated_instance]])
