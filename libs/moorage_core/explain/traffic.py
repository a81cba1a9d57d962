"""How a service is reached, and which of its tasks get the traffic.

`moorage routes`, `moorage explain` and the dashboard all show this.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from moorage_core.model import load_balancing
from moorage_core.model.cluster import Cluster
from moorage_core.model.explanation import RevisionWeight, RouteView, TargetView, Traffic
from moorage_core.model.ingress_status import RouteStatus
from moorage_core.model.lifecycle import RUNNING, STOPPED
from moorage_core.model.routes import Routing
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.routing.endpoints import NotReady, endpoint_of, in_rotation, usable, why_not_ready
from moorage_core.routing.names import name_of
from moorage_core.routing.weights import split

ANY_HOST = "*"
"""Stands for the proxy's host until the ingress service has said which that is."""

_HEALTH = {
    NotReady.STARTING: "initial",
    NotReady.UNCHECKED: "initial",
    NotReady.NOT_LISTENING: "initial",
    NotReady.UNHEALTHY: "unhealthy",
    NotReady.UNREACHABLE: "unavailable",
    NotReady.STOPPING: "draining",
}


class _Wanted(NamedTuple):
    """An address that a route or a listener's rule asks for."""

    protocol: str
    host: str
    port: int
    path: str

    def among(self, served: Iterable[str]) -> list[str]:
        """As the proxies serve it, with their hosts."""
        start, end = f"{self.protocol}://", f":{self.port}{self.path}"
        if self.host:
            return [each for each in served if each == start + self.host + end]
        return [each for each in served if each.startswith(start) and each.endswith(end)]

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host or ANY_HOST}:{self.port}{self.path}"


def has_traffic(service: Service) -> bool:
    """Whether it maps a port. Others have a name too, but nothing more to show."""
    return bool(service.spec.target.ports)


def traffic_of(
    service: Service,
    cluster: Cluster,
    *,
    listeners: Collection[load_balancing.Listener] | None = None,
    only: Task | None = None,
    most_targets: int | None = None,
) -> Traffic:
    """Only the default cluster has `listeners`. For another, give them if they are at hand."""
    routing = service.spec.target.routing
    status = cluster.records(RouteStatus).get(service.name)
    if listeners is None:
        listeners = cluster.records(load_balancing.Listener).values()
    tasks = [task for task in cluster.tasks_of(service.group) if task.state is not STOPPED]
    serving = {task.id for task in in_rotation(cluster, service) if endpoint_of(task, cluster)}
    shown = sorted(
        (task for task in tasks if only is None or task.id == only.id),
        key=lambda task: (task.id in serving, not why_not_ready(task, cluster), task.id),
    )
    names = (name_of(cluster, service), *(each.name for each in routing.registries))
    return Traffic(
        service=service.name,
        names=tuple(filter(None, names)),
        aliases=tuple(f"{each.name}:{each.port}" for each in routing.aliases),
        routes=tuple(_routes(routing, listeners, status.addresses if status else ())),
        problems=status.problems if status else (),
        tasks=len(tasks),
        in_rotation=len(serving),
        targets=tuple(_target(task, cluster, task.id in serving) for task in shown[:most_targets]),
        weights=weights_of(service, cluster),
    )


def weights_of(service: Service, cluster: Cluster) -> tuple[RevisionWeight, ...]:
    """Each live revision's share of the requests now. Empty if there is only the service's own."""
    target = service.spec.target
    live = {t.template_hash: t.definition for t in cluster.tasks_of(service.group) if t.live}
    if not has_traffic(service) or live.keys() <= {target.template_hash}:
        return ()
    new, old, percent = split(service, usable(cluster, service))
    if percent is None:
        percent = 100 * len(new) / max(len(new) + len(old), 1)
    ready = Counter(task.template_hash for task in old)
    others = (
        RevisionWeight(
            definition=live[each],
            is_new=False,
            percent=round((100 - percent) * ready[each] / max(len(old), 1), 1),
            ready=ready[each],
        )
        for each in sorted(live.keys() - {target.template_hash}, key=live.__getitem__)
    )
    own = RevisionWeight(
        definition=target.definition, is_new=True, percent=round(percent, 1), ready=len(new)
    )
    return own, *others


def traffic_to(task: Task, cluster: Cluster) -> Traffic | None:
    """Its service's, with it as the only target. None unless it is running or draining."""
    service = cluster.services.get(task.service)
    if service and has_traffic(service) and (task.state is RUNNING or task.deactivating):
        return traffic_of(service, cluster, only=task)
    return None


def _routes(
    routing: Routing, listeners: Collection[load_balancing.Listener], served: Collection[str]
) -> Iterator[RouteView]:
    wanted: list[tuple[_Wanted, int, str | None]] = [
        (_Wanted(each.protocol, each.host, each.port, each.path), each.container_port, None)
        for each in routing.routes
    ]
    unlisted = []
    for group in routing.target_groups:
        name = group.arn.split("/")[1]
        leading_here = list(_leading_to(group.arn, listeners))
        wanted += [(each, group.container_port, name) for each in leading_here]
        if not (leading_here or group.is_alternate):
            unlisted.append(RouteView(None, group.container_port, name, served=False))
    with_host = {str(each) for each, *_ in wanted if each.host}
    without_host = [each for each in served if each not in with_host]
    for each, container_port, via in wanted:
        found = each.among(served if each.host else without_host)
        for address in found or [str(each)]:
            yield RouteView(address, container_port, via, served=bool(found))
    yield from unlisted


def _leading_to(group: str, listeners: Iterable[load_balancing.Listener]) -> Iterator[_Wanted]:
    for listener in sorted(listeners, key=lambda each: each.port):
        for rule in listener.rules:
            if isinstance(rule.action, load_balancing.Forward) and rule.action.weights.get(group):
                host, path = next(iter(rule.hosts), ""), next(iter(rule.paths), "")
                yield _Wanted(listener.protocol.lower(), host.lower(), listener.port, path)


def _target(task: Task, cluster: Cluster, serving: bool) -> TargetView:
    not_ready, endpoint = why_not_ready(task, cluster), endpoint_of(task, cluster)
    host = cluster.instances.get(task.instance)
    health, why = "healthy", None
    if not_ready:
        health, why = _HEALTH[not_ready], _why(task, not_ready)
        if serving:
            why += "; it gets traffic all the same, because no other task is ready"
    elif endpoint is None:
        health, why = "unavailable", "its host's address is not known; give its agent --address"
    elif not serving:
        why = "the release gives its revision no share of the requests"
    elif task.still_serves:
        why = f"it is to stop, and serves until its replacement is ready: {task.reason}"
    elif task.simulated:
        why = "it is simulated, so no request is sent to it"
    addresses = [f"{endpoint.address}:{p}" for p in endpoint.ports.values()] if endpoint else []
    return TargetView(
        task=task.id,
        host=host.hostname if host else None,
        addresses=tuple(addresses or ([endpoint.address] if endpoint else [])),
        health=health,
        in_rotation=serving,
        why=why,
    )


def _why(task: Task, not_ready: NotReady) -> str:
    if not_ready is NotReady.STOPPING:
        return f"{not_ready}: {task.reason}"
    if task.target_failure and not_ready in (NotReady.UNCHECKED, NotReady.UNHEALTHY):
        return f"{not_ready}: {task.target_failure}"
    return str(not_ready)
