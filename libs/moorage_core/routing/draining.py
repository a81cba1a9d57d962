"""A task that gets traffic leaves the proxies and DNS before it gets SIGTERM.

1. `stop` makes it DEACTIVATING, which takes it out of rotation, and sets the latest time for
   SIGTERM. That time holds even if the ingress service is dead.
2. The ingress service commits `confirmed` once every proxy and name server has dropped it. SIGTERM
   is then due after the deregistration delay and the TTL.
3. At that time the gateway commits `deactivated`, and only then orders the agent to stop it.

StopTask gives no notice, so a service's last ready task first stays in rotation while its
replacement starts. `out_of_rotation` ends that, and step 2 follows.
"""

from typing import Any

from msgspec.structs import replace

from moorage_core.model.cluster import Cluster
from moorage_core.model.deactivation import Deactivation
from moorage_core.model.endpoint import DNS_TTL
from moorage_core.model.lifecycle import RUNNING, STOPPING, Health, Instant, after
from moorage_core.model.service import Service
from moorage_core.model.task import MAX_REASON, STOP_GRACE, Task
from moorage_core.routing.endpoints import in_rotation, why_not_ready

CONFIRMATION_TIMEOUT = 5
"""Seconds after which the delay begins, whether or not the proxies have confirmed."""
REPLACEMENT_TIMEOUT = 30
"""The most seconds for which a service's last task stays in rotation after StopTask."""
UNCONFIRMED = (
    f"the proxies did not confirm within {CONFIRMATION_TIMEOUT} s that they had dropped it"
)


def must_drain(task: Task) -> bool:
    """Whether clients may know the task's address: it has a port, and has been in rotation."""
    if task.state is not RUNNING or not task.service:
        return False
    # A task from before the upgrade has no `ports`.
    has_port = task.ports or any(container.bindings for container in task.containers)
    was_ready = not task.is_checked or task.healthy_at or task.overall_health is Health.HEALTHY
    return bool(has_port and was_ready)


def delay_of(task: Task, service: Service | None) -> float:
    """The service's current delay, unless a release has removed a route that led to this task.

    Requests that came by that route still get the delay that it had.
    """
    if service is None:
        return task.deregistration_delay
    routing = service.spec.target.routing
    ports = {check.container_port for check in routing.checks}
    is_routed = routing.is_proxied or routing.aliases
    if is_routed and all(check.container_port in ports for check in task.target_checks):
        return routing.deregistration_delay
    return max(routing.deregistration_delay, task.deregistration_delay)


def stop(
    task: Task,
    service: Service | None,
    now: Instant,
    reason: str,
    *,
    within: float | None = None,
    **changes: Any,
) -> Task:
    """A live task's next version, asked to stop. SIGTERM comes `within` that many seconds."""
    stopping = task.stop(now, reason, **changes)
    if not must_drain(task):
        return stopping
    delay = delay_of(task, service)
    wait = _longest_wait(delay)
    sigterm_at = after(now, wait if within is None else min(wait, within))
    return _with(stopping, Deactivation(delay=delay, sigterm_at=sigterm_at, left_at=now))


def stop_once_replaced(
    task: Task, cluster: Cluster, now: Instant, reason: str, **changes: Any
) -> Task:
    """Like `stop`, but the last ready task of a routed service stays in rotation for a while."""
    service = cluster.services.get(task.service)
    stopping = stop(task, service, now, reason, **changes)
    if not (
        service and (step := stopping.deactivating) and _is_last_target(task, cluster, service)
    ):
        return stopping
    serves_until = after(now, REPLACEMENT_TIMEOUT)
    sigterm_at = after(serves_until, _longest_wait(step.delay))
    step = replace(step, serves_until=serves_until, left_at=0, sigterm_at=sigterm_at)
    return _with(stopping, step)


def _is_last_target(task: Task, cluster: Cluster, service: Service) -> bool:
    routing = service.spec.target.routing
    if service.spec.daemon or not (routing.is_proxied or routing.aliases):
        return False
    ready = (each for each in in_rotation(cluster, service) if not why_not_ready(each, cluster))
    return [each.id for each in ready] == [task.id]


def out_of_rotation(task: Task, now: Instant) -> Task:
    """The next version of a task that `still_serves`."""
    step = _step_of(task)
    sigterm_at = after(now, _longest_wait(step.delay))
    return _with(task.revise(), replace(step, serves_until=0, left_at=now, sigterm_at=sigterm_at))


def hastened(task: Task, now: Instant, within: float) -> Task | None:
    """Its next version, with SIGTERM `within` that many seconds. None if it comes by then."""
    step, latest = task.deactivating, after(now, within)
    if step is None or step.sigterm_at <= latest:
        return None
    step = replace(step, serves_until=0, left_at=step.left_at or now, sigterm_at=latest)
    return _with(task.revise(), step)


def awaits_confirmation(task: Task) -> bool:
    step = task.deactivating
    return bool(step and step.left_at and not step.confirmed_at)


def confirmed(task: Task, now: Instant) -> Task:
    """The next version of a task that `awaits_confirmation`."""
    step = _step_of(task)
    sigterm_at = min(step.sigterm_at, after(now, step.delay + DNS_TTL))
    return _with(task.revise(), replace(step, confirmed_at=now, sigterm_at=sigterm_at))


def when_due(task: Task, now: Instant) -> Task | None:
    """Its next version, if a part of its deactivation has run out."""
    if (step := task.deactivating) is None or now < step.due_at:
        return None
    return out_of_rotation(task, now) if task.still_serves else deactivated(task, now)


def deactivated(task: Task, now: Instant, **changes: Any) -> Task:
    """The next version of a deactivating task: its agent is to stop it, or has begun to."""
    step, reason = _step_of(task), task.reason
    if is_unconfirmed(step, now):
        reason = f"{reason[: MAX_REASON - len(UNCONFIRMED) - 2]}; {UNCONFIRMED}"
    deadline = after(now, task.stop_timeout + STOP_GRACE)
    ended = replace(step, serves_until=0, ended_at=now)
    return task.enter(STOPPING, now, reason, deadline, deactivation=ended, **changes)


def is_unconfirmed(step: Deactivation, now: Instant) -> bool:
    """Whether the wait had to go on without the confirmation."""
    due = after(step.left_at, CONFIRMATION_TIMEOUT)
    return bool(step.left_at) and (step.confirmed_at or now) > due


def _longest_wait(delay: float) -> float:
    return CONFIRMATION_TIMEOUT + delay + DNS_TTL


def _step_of(task: Task) -> Deactivation:
    if task.deactivating is None:
        raise ValueError(f"Task {task.id} is not deactivating")
    return task.deactivating


def _with(task: Task, step: Deactivation) -> Task:
    return replace(task, deactivation=step, deadline=after(step.sigterm_at, STOP_GRACE))
