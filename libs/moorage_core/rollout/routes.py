"""The rollout waits for the proxies and the name servers. See `routing/confirmation.py`.

A new task behind a proxy does not count as healthy until the proxies have it, so no old task is
stopped for its sake before that: see `task_sets`. And a deployment or an event does not complete
until they have the whole service. Neither wait counts towards the circuit breaker.
"""

from collections.abc import Generator

from moorage_core.model.ingress_status import RouteStatus
from moorage_core.model.lifecycle import Instant, after
from moorage_core.rollout.actions import Action, WakeAt
from moorage_core.rollout.view import ServiceView
from moorage_core.routing import confirmation
from moorage_core.routing.endpoints import digest, usable
from moorage_core.routing.weights import shift_of, shifting

NAMES_TIMEOUT = 2
"""Seconds that a service with no routes waits, since a stack need not have an ingress service."""
QUIET_SECONDS = 5
"""How long a service with routes waits before it says so."""

_SHIFT_UNCONFIRMED = (
    "the proxies have not confirmed the shift of its traffic. Check that the ingress service and "
    "its proxy are running: `moorage status`"
)


def may_complete(view: ServiceView) -> Generator[Action, None, bool]:
    if not (view.policy.awaits_proxies and confirmation.is_awaited(view.service)):
        return True
    status = _confirmed(view)
    if view.service.spec.target.routing.is_proxied:
        return status is not None and not status.is_broken
    yield WakeAt(ends := after(_last_change(view), NAMES_TIMEOUT))
    return status is not None or view.now >= ends


def shift_is_served(view: ServiceView) -> Generator[Action, None, bool]:
    """Whether the proxies and the name servers divide the traffic as the release now asks."""
    service, staged = view.service, shifting(view.service)
    if not (staged and view.policy.awaits_proxies and confirmation.is_awaited(service)):
        return True
    status = view.context.cluster.records(RouteStatus).get(service.name)
    served = status is not None and status.shift == shift_of(service) and not status.is_broken
    if served or service.spec.target.routing.is_proxied:
        return served
    yield WakeAt(ends := after(staged.since, NAMES_TIMEOUT))
    return view.now >= ends


def addresses(view: ServiceView) -> tuple[str, ...]:
    status = _confirmed(view) if view.service.spec.target.ports else None
    return status.addresses if status else ()


def describe_wait(view: ServiceView) -> Generator[Action, None, str]:
    """What to tell the user, if it is the proxies that the service waits for."""
    service, tasks = view.service, view.tasks
    if not (view.policy.awaits_proxies and service.spec.target.routing.is_proxied):
        return ""
    if service.deployment.failure or not (tasks.unserved or confirmation.is_awaited(service)):
        return ""
    stored, status = view.context.cluster.records(RouteStatus).get(service.name), _confirmed(view)
    if stored and stored.is_broken:
        broken = f"unable to serve its routes: {'; '.join(stored.problems)}"
        # An outdated status may be of routes that have since been corrected.
        if status or service.status.blocker.startswith(broken):
            return broken
    if (staged := shifting(service)) and stored and stored.shift != shift_of(service):
        yield WakeAt(due := after(staged.since, QUIET_SECONDS))
        return _SHIFT_UNCONFIRMED if view.now >= due else ""
    if status:
        return ""
    if any(map(confirmation.is_starting, tasks.current.values())):
        return ""  # The confirmation waits for them.
    if not tasks.unserved and (tasks.outdated or len(tasks.current) != service.spec.desired):
        return ""
    yield WakeAt(due := after(_last_change(view), QUIET_SECONDS))
    if view.now < due:
        return ""
    return (
        "the proxies have not confirmed its routes and tasks, so no working task is stopped for a "
        "new one. Check that the ingress service and its proxy are running: `moorage status`"
    )


def _confirmed(view: ServiceView) -> RouteStatus | None:
    """The stored status, if it is of the service as it is now."""
    cluster, service = view.context.cluster, view.service
    status = cluster.records(RouteStatus).get(service.name)
    is_current = status and status.digest == digest(service, usable(cluster, service))
    return status if is_current else None


def _last_change(view: ServiceView) -> Instant:
    service, tasks = view.service, view.tasks
    return max(
        service.deployment.created_at,
        service.status.unsteady_at,
        *map(confirmation.ready_at, tasks.current.values()),
        *(task.since for task in (*tasks.stopping, *tasks.stopped)),
    )
