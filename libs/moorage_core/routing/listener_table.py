"""What the proxies serve for one of ELB's listeners. `service_table` gives the groups' tasks."""

from msgspec.structs import replace

from moorage_core.model.cluster import Cluster
from moorage_core.model.load_balancing import (
    FixedResponse,
    Forward,
    Listener,
    LoadBalancer,
    Rule,
    TargetGroup,
)
from moorage_core.model.ownership import certificate_key
from moorage_core.model.routes import Protocol
from moorage_core.routing import table

_AFTER_THE_LAST_PRIORITY = 50_001
_PROTOCOLS: dict[str, Protocol] = {"HTTP": "http", "HTTPS": "https", "TCP": "tcp"}


def listener_table(default_cluster: Cluster, listener: Listener) -> table.Table:
    groups, used = default_cluster.records(TargetGroup).values(), listener.target_groups
    balancers = default_cluster.records(LoadBalancer).values()
    balancer = next((each for each in balancers if each.arn == listener.load_balancer), None)
    queue = balancer.queue if balancer else ""
    served = table.Listener(
        port=listener.port,
        protocol=_PROTOCOLS[listener.protocol],
        certificates=tuple(certificate_key(each, queue) for each in listener.certificates),
        internal=balancer is None or balancer.internal,
    )
    return table.Table(
        listeners=(served,),
        rules=tuple(_rule(listener.port, rule) for rule in listener.rules),
        backends=tuple(table.Backend(name=g.arn, http2=g.http2) for g in groups if g.arn in used),
    )


def _rule(port: int, rule: Rule) -> table.Rule:
    action = rule.action
    matching = table.Rule(
        port=port,
        priority=_AFTER_THE_LAST_PRIORITY - rule.priority if rule.priority else 0,
        hosts=tuple(host.lower() for host in rule.hosts),
        path_patterns=rule.paths,
        name=rule.arn,
    )
    if isinstance(action, Forward):
        shares = tuple(table.Share(arn, weight) for arn, weight in action.weights.items() if weight)
        if shares:
            return replace(matching, forward=shares)
        return replace(matching, answer=table.FixedAnswer(status=503))
    if isinstance(action, FixedResponse):
        content_type = action.content_type or "text/plain"
        answer = table.FixedAnswer(
            status=action.status, content_type=content_type, body=action.body
        )
        return replace(matching, answer=answer)
    redirect = table.Redirect(
        status=301 if action.permanent else 302,
        protocol=action.protocol.lower(),
        host=action.host,
        port=action.port,
        path=action.path,
        query=action.query,
    )
    return replace(matching, redirect=redirect)
