"""What a service learns from its failed tasks.

They set its backoff, count towards its circuit breaker, and show which instances to avoid. A failed
task is not retired until it has been counted here, so it is counted exactly once.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from moorage_core.model.lifecycle import Fault, after
from moorage_core.model.service import Service
from moorage_core.model.task import FALLBACK, PREEMPTION, Task
from moorage_core.rollout import circuit_breaker
from moorage_core.rollout.actions import Actions, Retire, UpdateService, WakeAt
from moorage_core.rollout.backoff import STABLE_SECONDS, after_failures, stayed_up
from moorage_core.rollout.view import ServiceView

AVOID_SECONDS = 600
MOST_AVOIDED = 20
"""A revision that fails on this many instances is at fault itself."""


class Failures(NamedTuple):
    service: Service
    """With the new failures counted."""
    for_breaker: list[Task]
    """The newly failed tasks that count towards the circuit breaker."""
    blamed_instances: frozenset[str]
    """Empty, unless the new failures seem to be these instances' fault and not the revision's."""


def assess(view: ServiceView) -> Failures:
    service = view.service
    new = [task for task in view.tasks.stopped if task.id not in service.status.counted]
    by_platform = [t for t in new if t.fault is Fault.PLATFORM and t.cause != PREEMPTION]
    by_user = [task for task in new if task.fault is Fault.USER]
    of_revision = [task for task in by_user if task.template_hash == view.tasks.template_hash]
    of_deployment = [t for t in of_revision if t.created_at >= service.deployment.created_at]
    for_breaker = [task for task in of_deployment if _counts_for_breaker(view, task)]
    never_came_up = [task for task in of_revision if _never_came_up(view, task)]

    if by_platform:
        service = service.with_status(avoid=by_platform[-1].instance)
    if by_user:
        fallbacks = [task for task in by_user if task.cause == FALLBACK]
        service = _with_backoff(view, service, of_revision, fallbacks, for_breaker)
    if undecryptable := [task for task in by_platform if task.undecryptable]:
        service = _with_backoff_alone(view, service, undecryptable)
    if of_revision:
        failed_tasks = service.deployment.failed_tasks + len(of_deployment)
        service = service.with_deployment(failed_tasks=failed_tasks, proof_ends=0)
    if of_revision or service.status.failing_on:
        service = _with_failing_instances(view, service, never_came_up)
    service = circuit_breaker.count(service, len(for_breaker), _healthy_of_deployment(view))

    blamed: frozenset[str] = frozenset()
    if of_revision and len(never_came_up) == len(of_revision) and _could_do_better(view, service):
        blamed = frozenset(instance for instance, _ in service.status.failing_on)
    return Failures(service, for_breaker, blamed)


def record(view: ServiceView, failures: Failures) -> Actions:
    yield UpdateService(failures.service)
    for task in view.tasks.stopped:
        if task.id not in view.tasks.reserving:
            yield Retire(task)
    if failing_on := failures.service.status.failing_on:
        yield WakeAt(min(until for _, until in failing_on))


def remember_counted(view: ServiceView) -> Actions:
    """A failed task that still reserves capacity will be seen again, and must not count again."""
    if view.tasks.stopped or view.service.status.counted:
        counted = frozenset(task.id for task in view.tasks.reserving.values() if task.fault)
        yield UpdateService(view.service.with_status(counted=counted))


def places_elsewhere(view: ServiceView, service: Service) -> int:
    """How many new tasks would fit on the instances where the revision has not failed."""
    rows = view.fleet.row
    failing = [rows[instance] for instance, _ in service.status.failing_on if instance in rows]
    return min(int(np.delete(view.fit().slots(), failing).sum()), view.left_in_quota)


def runs_elsewhere(view: ServiceView, service: Service) -> bool:
    failing, tasks = dict(service.status.failing_on), view.tasks
    return any(t.instance not in failing and tasks.looks_healthy(t) for t in tasks.current.values())


def _counts_for_breaker(view: ServiceView, task: Task) -> bool:
    if view.service.deployment.unproven:
        return True
    return not stayed_up(task, view.policy.healthy_after if task.clean_exit else STABLE_SECONDS)


def _never_came_up(view: ServiceView, task: Task) -> bool:
    """Such a task may have lacked something that only its instance lacks."""
    seconds = STABLE_SECONDS if view.service.spec.daemon else view.policy.healthy_after
    return bool(task.instance) and not stayed_up(task, seconds)


def _with_backoff(
    view: ServiceView,
    service: Service,
    failed: list[Task],
    failed_fallbacks: list[Task],
    for_breaker: list[Task],
) -> Service:
    policy, deployment, status = view.policy, service.deployment, service.status
    backoff = after_failures(status.backoff, failed, policy.restart_backoff)
    if deployment.in_progress and not backoff.attempts and any(t.clean_exit for t in for_breaker):
        seconds = policy.min_healthy_time if deployment.unproven else policy.healthy_after
        cause = (
            f"tasks exit with 0 before they have run for {seconds:g} s. "
            "If they are meant to, give the service a shorter minHealthyTime"
        )
        backoff = msgspec.structs.replace(backoff, cause=cause)
    of_fallback = after_failures(status.fallback_backoff, failed_fallbacks, policy.restart_backoff)
    return service.with_status(backoff=backoff, fallback_backoff=of_fallback)


def _with_backoff_alone(view: ServiceView, service: Service, failed: list[Task]) -> Service:
    """For failures that are neither the revision's fault nor an instance's, and would repeat."""
    of_revision = [task for task in failed if task.template_hash == view.tasks.template_hash]
    fallbacks = [task for task in failed if task.cause == FALLBACK]
    service = _with_backoff(view, service, of_revision, fallbacks, [])
    if service.spec.daemon:  # It backs off only on the instances that are listed, if any are.
        return _with_failing_instances(view, service, of_revision)
    return service


def _with_failing_instances(view: ServiceView, service: Service, failed: list[Task]) -> Service:
    """Replacements prefer other instances. For a daemon, only these wait out the backoff."""
    until = {instance: end for instance, end in service.status.failing_on if end > view.now}
    until |= {task.instance: after(view.now, AVOID_SECONDS) for task in failed}
    soonest_first = sorted(until.items(), key=lambda each: (each[1], each[0]))
    return service.with_status(failing_on=tuple(soonest_first[-MOST_AVOIDED:]))


def _could_do_better(view: ServiceView, service: Service) -> bool:
    """Whether the failures are confined to some instances, and there is capacity on others."""
    failing = len(service.status.failing_on)
    if service.spec.daemon or service.spec.gang or failing >= MOST_AVOIDED:
        return False
    confined = failing == 1 or runs_elsewhere(view, service)
    return confined and places_elsewhere(view, service) > 0


def _healthy_of_deployment(view: ServiceView) -> int:
    service, tasks = view.service, view.tasks
    if not (service.spec.breaker and service.deployment.in_progress):
        return 0
    healthy = (tasks.current[task_id] for task_id in tasks.healthy & tasks.current.keys())
    return sum(task.created_at >= service.deployment.created_at for task in healthy)
