"""What the proxies serve for one service: its own routes, and its tasks in target groups."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage_core.model.cluster import Cluster
from moorage_core.model.ownership import certificate_key
from moorage_core.model.routes import Route
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.routing import error_rates, weights
from moorage_core.routing.endpoints import endpoint_of, usable
from moorage_core.routing.old_ports import old_http2
from moorage_core.routing.table import Backend, Listener, Revision, Rule, Server, Share, Table

_EXACT_HOST = 1_000
"""More than the length of any host name."""
_LONGEST_PATH = 100_000


def service_table(cluster: Cluster, service: Service) -> Table:
    routing = service.spec.target.routing
    if not routing.is_proxied:
        return Table()
    split = weights.split(service, sorted(usable(cluster, service), key=lambda task: task.id))
    sides = _sides(cluster, service, split)

    def backend(name: str, container_port: int, route: Route | None = None) -> Backend:
        http2 = False
        servers = tuple(
            server
            for revision, tasks in sides
            for server in servers_of(cluster, tasks, container_port, revision)
        )
        if route and route.protocol != "tcp":
            http2 = route.http2
            servers = tuple(
                replace(each, http2=old_http2(cluster.tasks[each.task], service, route))
                for each in servers
            )
        return Backend(
            name=name, servers=servers, http2=http2, cluster=cluster.name, service=service.name
        )

    backends = {each.arn: backend(each.arn, each.container_port) for each in routing.target_groups}
    rules = []
    for route in routing.routes:
        name = f"{cluster.name}/{service.name}:{route.container_port}{'/h2' * route.http2}"
        if name not in backends:
            backends[name] = backend(name, route.container_port, route)
        rules.append(rule_of(route, name))
    listeners = dict.fromkeys(_listener(each, service.spec.target.queue) for each in routing.routes)
    test_rules = {}
    for group in routing.target_groups if weights.new_gets_test_traffic(service) else ():
        if group.test_rule and split.new:
            name = test_rules[group.test_rule] = f"{cluster.name}/{service.name} {group.test_rule}"
            servers = tuple(servers_of(cluster, split.new, group.container_port))
            backends[name] = replace(backends[group.arn], name=name, servers=servers)
    return Table(
        listeners=tuple(listeners),
        rules=tuple(rules),
        backends=tuple(backends.values()),
        test_rules=test_rules,
    )


def _sides(
    cluster: Cluster, service: Service, split: weights.Split
) -> list[tuple[Revision | None, list[Task]]]:
    """The tasks that get requests. Only a release keeps its two revisions apart."""
    if not (weights.shifting(service) or error_rates.is_gated(service)):
        return [(None, split.by_proxy)]
    release, percent = error_rates.release_key(cluster.name, service), split.percent
    rest = None if percent is None else 100 - percent
    sides = (
        (Revision(release=release, is_new=False, percent=rest), split.old),
        (Revision(release=release, is_new=True, percent=percent), split.new),
    )
    return [(revision, tasks) for revision, tasks in sides if revision.percent != 0]


def _listener(route: Route, queue: str) -> Listener:
    certificates = (certificate_key(route.certificate, queue),) if route.certificate else ()
    return Listener(port=route.port, protocol=route.protocol, certificates=certificates)


def rule_of(route: Route, backend: str) -> Rule:
    """The host decides first: a whole name, then the longest wildcard. Then the longest path."""
    is_exact = route.host and not route.host.startswith("*")
    return Rule(
        port=route.port,
        priority=(_EXACT_HOST if is_exact else len(route.host)) * _LONGEST_PATH + len(route.path),
        hosts=(route.host,) if route.host else (),
        path_prefixes=(route.path,) if route.path else (),
        forward=(Share(backend),),
    )


def servers_of(
    cluster: Cluster, tasks: Iterable[Task], container_port: int, revision: Revision | None = None
) -> Iterable[Server]:
    """A task that has no port for this traffic is left out."""
    for task in tasks:
        endpoint = endpoint_of(task, cluster)
        if endpoint and container_port in endpoint.ports:
            yield Server(
                task=task.id,
                instance=task.instance,
                address=endpoint.address,
                port=endpoint.ports[container_port],
                simulated=task.simulated,
                revision=revision,
            )
