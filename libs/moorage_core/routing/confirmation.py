"""How the rollout learns that the proxies and the name servers have a service's tasks.

The ingress service writes a `RouteStatus` only when the rollout waits for it, and for many tasks at
once. So a stored digest is often out of date while its service is steady.
"""

from collections.abc import Collection, Iterable

from moorage_core.model.cluster import Cluster
from moorage_core.model.ingress_status import RouteStatus
from moorage_core.model.lifecycle import RUNNING, WAITING, Health, Instant
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.task import Task
from moorage_core.routing.endpoints import digest, usable
from moorage_core.routing.weights import shift_of


def ready_at(task: Task) -> Instant:
    """When it first got traffic. Only for a task that has."""
    return task.healthy_at or task.started_at


def is_awaited(service: Service) -> bool:
    """Whether a deployment or an event cannot complete without a confirmation."""
    waits = service.deployment.in_progress or service.status.pending
    return bool(waits and service.spec.target.ports) and service.state is ServiceState.ACTIVE


def status_of(
    cluster: Cluster, service: Service, addresses: Iterable[str] = (), problems: Iterable[str] = ()
) -> RouteStatus:
    """Its next version, which is true once the proxies have the service as it is in `cluster`."""
    stored, tasks = cluster.records(RouteStatus).get(service.name), usable(cluster, service)
    failing = stored.failing if stored else None
    return RouteStatus(
        name=service.name,
        version=stored.version + 1 if stored else 1,
        digest=digest(service, tasks),
        shift=shift_of(service),
        failing=failing if failing and failing.deployment == service.deployment.id else None,
        served_until=max(map(ready_at, tasks), default=0),
        addresses=tuple(addresses),
        problems=tuple(problems),
    )


def is_worth_committing(status: RouteStatus, cluster: Cluster, service: Service) -> bool:
    """Ask again whenever the service or one of its tasks changes, even if the digest does not."""
    stored = cluster.records(RouteStatus).get(service.name) or RouteStatus(name="", version=0)
    if (status.addresses, status.problems) != (stored.addresses, stored.problems):
        return True
    if status.is_broken != stored.is_broken:
        return True
    if status.shift and status.shift != stored.shift and is_awaited(service):
        return True
    proxied = service.spec.target.routing.is_proxied
    if status.digest == stored.digest or service.status.steady:
        return False
    if not (proxied or is_awaited(service)):
        return False
    live = [task for task in cluster.tasks_of(service.group) if task.live]
    current = [task for task in live if task.template_hash == service.spec.target.template_hash]
    starting = sum(map(is_starting, current))
    # A daemon's count leaves out its tasks on draining instances.
    if not starting and (service.spec.daemon or len(current) == len(live) == service.spec.desired):
        return is_awaited(service) or bool(_count_unserved(current, stored))
    if not proxied or not (unserved := _count_unserved(current, stored)):
        return False
    # Old tasks wait to be stopped for these. A few slow ones must not hold up all the others.
    in_a_hurry = len(live) > min(len(current), service.spec.desired)
    return starting <= (unserved if in_a_hurry and not service.deployment.unproven else 0)


def is_starting(task: Task) -> bool:
    """Whether a live task is on its way to being ready for the first time."""
    if task.state is RUNNING:
        return task.is_checked and not task.healthy_at and task.overall_health is Health.UNKNOWN
    return not (task.state is WAITING and task.blocker)


def _count_unserved(tasks: Collection[Task], stored: RouteStatus) -> int:
    return sum(task.healthy_at > stored.served_until for task in tasks)
