"""Keeps capacity free for the missing tasks of a service that a shared volume ties to one instance.

Such a task can run nowhere else. If another took the capacity that it left when it crashed or was
lost, its replacement might wait for ever. Capacity is kept only while the replacement could be
placed at once, were it not for its backoff.
"""

from collections.abc import Iterable

from moorage_core.model.lifecycle import LIFECYCLE, WAITING
from moorage_core.model.service import CRASH_LOOP_ATTEMPTS, Service, ServiceState
from moorage_core.model.task import Task
from moorage_core.scheduler.feasibility import Fit, Need
from moorage_core.scheduler.fleet import Fleet


def is_tied(service: Service) -> bool:
    spec = service.spec
    wants_tasks = service.state is ServiceState.ACTIVE and spec.desired
    return bool(spec.target.demand.tied_volumes and wants_tasks)


def keep_for_tied(fleet: Fleet, services: Iterable[Service]) -> None:
    """If there is not enough for all, it goes to the service that ran there most recently."""
    lacking = [each for each in services if _count_missing(fleet, each) > 0 and _may_start(each)]
    for service in sorted(lacking, key=lambda each: (-each.status.steady_at, each.name)):
        volumes = service.spec.target.demand.tied_volumes
        row = next((row for name in volumes for row in fleet.rows_holding(name)), None)
        if row is None or not fleet.open[row]:
            continue
        if _waits_its_turn(fleet, service, fleet.instances[row].id):
            continue
        fit = Fit(fleet, Need.of(service))
        if count := min(_count_missing(fleet, service), int(fit.slots()[row]), fit.quota()):
            fleet.keep(service.group, fit.need.demand, [row] * count)
            fleet.kept_with_data[service.group] = fleet.kept_by_group[-1]


def _count_missing(fleet: Fleet, service: Service) -> int:
    return service.spec.desired - sum(map(_has_capacity, fleet.cluster.tasks_of(service.group)))


def _has_capacity(task: Task) -> bool:
    return LIFECYCLE[task.state].holds_capacity or bool(task.reserves_capacity_on)


def _may_start(service: Service) -> bool:
    status, backoff = service.status, service.status.backoff
    in_crash_loop = (
        backoff.attempts >= CRASH_LOOP_ATTEMPTS and backoff.failed_at >= status.steady_at
    )
    return not (service.deployment.failure or in_crash_loop or status.held_until_deployed)


def _waits_its_turn(fleet: Fleet, service: Service, instance: str) -> bool:
    """Whether its tasks wait for capacity that others hold, which gives them no claim to it."""
    if service.status.avoid == instance:
        return False  # Its own task was lost there, and holds capacity until its stop is confirmed.
    tasks = fleet.cluster.tasks_of(service.group)
    return any(task.state is WAITING and task.blocker.startswith("RESOURCE:") for task in tasks)
