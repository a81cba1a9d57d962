"""Joins a service to the target groups and the Cloud Map service that its event names.

A target group's health check and delay are copied into the service's target. A later change to
them reaches the service with its next release, so that scaling it never replaces its tasks.
"""

from collections.abc import Container, Iterator
from typing import Any

from msgspec.structs import replace

from moorage_core.errors import Invalid
from moorage_core.model.endpoint import DNS_TTL
from moorage_core.model.load_balancing import Forward, HealthCheck, TargetGroup
from moorage_core.model.routes import Membership, Routing, TargetCheck
from moorage_core.model.service import Revision, Service
from moorage_core.routing.aws_resources import AwsResources
from moorage_core.spec.memberships import (
    AdvancedConfiguration,
    LoadBalancer,
    ServiceRegistry,
    read_memberships,
)
from moorage_core.spec.port_mappings import mapping_for, mappings_of
from moorage_core.spec.task_definition import TaskDefinition, parse_definition


def joined(fields: dict[str, Any], definition: TaskDefinition, resources: AwsResources) -> Routing:
    """Only its `target_groups` and `registries` are set. Raises `Invalid`, naming the field."""
    stated = read_memberships(fields)
    groups: dict[str, Membership] = {}
    for index, item in enumerate(stated.load_balancers):
        path = f"loadBalancers[{index}]"
        if item.target_group_arn in groups:
            raise Invalid(f"{path}.targetGroupArn: is given twice")
        group = groups[item.target_group_arn] = _of_group(item, path, definition, resources)
        if advanced := item.advanced_configuration:
            path += ".advancedConfiguration"
            groups[group.arn] = replace(
                group, test_rule=_test_rule(advanced, group, path, resources)
            )
            if arn := advanced.alternate_target_group_arn:
                _check_alternate(arn, groups, group, f"{path}.alternateTargetGroupArn", resources)
                groups[arn] = replace(group, arn=arn, is_alternate=True)
    return Routing(
        target_groups=tuple(groups[arn] for arn in sorted(groups)),
        registries=tuple(
            _of_registry(each, definition, resources) for each in stated.service_registries
        ),
    )


def parts_of(routing: Routing) -> Iterator[Routing]:
    """What each of its memberships adds to a target's routing."""
    yield Routing(registries=routing.registries)
    for each in routing.target_groups:
        checks = (each.check,) if each.check else ()
        yield Routing(target_groups=(each,), checks=checks, deregistration_delay=each.delay)


def _of_group(
    item: LoadBalancer, path: str, definition: TaskDefinition, resources: AwsResources
) -> Membership:
    field = f"{path}.targetGroupArn"
    if not item.target_group_arn:
        raise Invalid(f"{field}: is required, since there are no classic load balancers")
    if (group := resources.target_groups.get(item.target_group_arn)) is None:
        raise Invalid(
            f"{field}: there is no target group {item.target_group_arn[:200]}. "
            "`aws elbv2 create-target-group` makes one, or use `ingress` instead"
        )
    advanced = item.advanced_configuration or AdvancedConfiguration()
    either = {group.arn, advanced.alternate_target_group_arn}
    if either.isdisjoint(resources.whole.load_balancers_by_group):
        raise Invalid(
            f"{field}: the target group {group.name} does not have an associated load balancer. "
            "Have a listener or a rule forward to it first"
        )
    mode = definition.network_mode
    if group.target_type != (needed := "ip" if mode == "awsvpc" else "instance"):
        raise Invalid(
            f"{field}: the target group {group.name} has the target type {group.target_type}, "
            f"and the network mode {mode} needs {needed}"
        )
    port = _container_port(item.container_name, item.container_port, path, definition)
    return _as_it_is_now(group, port, definition, field)


def _check_alternate(
    arn: str, taken: Container[str], primary: Membership, field: str, resources: AwsResources
) -> None:
    if arn in taken:
        raise Invalid(f"{field}: is given twice")
    if (group := resources.target_groups.get(arn)) is None:
        raise Invalid(f"{field}: there is no target group {arn[:200]}")
    if group.target_type != (needed := resources.target_groups[primary.arn].target_type):
        raise Invalid(f"{field}: must have the target type {needed}, as targetGroupArn has")


def _test_rule(
    advanced: AdvancedConfiguration, group: Membership, path: str, resources: AwsResources
) -> str:
    """Checks both rules. A listener stands for its default rule, as a network one must."""

    def rule_of(arn: str, field: str) -> str:
        listener = resources.listeners.get(arn)
        if listener is None and arn not in resources.rules:
            raise Invalid(f"{path}.{field}: there is no listener or rule {arn[:200]}")
        rule = listener.rules[-1] if listener else resources.rules[arn][1]
        weights = rule.action.weights if isinstance(rule.action, Forward) else {}
        if not (weights.get(group.arn) or weights.get(advanced.alternate_target_group_arn)):
            raise Invalid(
                f"{path}.{field}: must forward to targetGroupArn or alternateTargetGroupArn"
            )
        return rule.arn

    production, test = advanced.production_listener_rule, advanced.test_listener_rule
    production = production and rule_of(production, "productionListenerRule")
    test = test and rule_of(test, "testListenerRule")
    if test and test == production:
        raise Invalid(f"{path}.testListenerRule: must differ from productionListenerRule")
    return test


def _as_it_is_now(
    group: TargetGroup, port: int, definition: TaskDefinition, field: str
) -> Membership:
    stated = group.check
    by_http = stated.protocol == "HTTP" and not group.http2
    check = TargetCheck(
        container_port=_checked_port(group, definition, field) or port,
        path=stated.path if by_http else "",
        codes=stated.codes if by_http else "200",
        interval=stated.interval,
        timeout=stated.timeout,
        unhealthy_threshold=stated.unhealthy_threshold,
    )
    delay = group.deregistration_delay
    return Membership(arn=group.arn, container_port=port, check=check, delay=delay)


def _checked_port(group: TargetGroup, definition: TaskDefinition, field: str) -> int | None:
    """The container port behind a `HealthCheckPort`, which is a port of the target's address."""
    if group.check.port == "traffic-port":
        return None
    for mapping in mappings_of(definition):
        outer = mapping.host_port if definition.network_mode == "bridge" else mapping.container_port
        if mapping.protocol == "tcp" and outer == int(group.check.port):
            return mapping.container_port
    raise Invalid(
        f"{field}: the target group {group.name} checks port {group.check.port}, "
        "which is in none of the task definition's portMappings"
    )


def _container_port(name: str, port: int | None, path: str, definition: TaskDefinition) -> int:
    if not (name and port):
        raise Invalid(f"{path}.{'containerPort' if name else 'containerName'}: is required")
    container = next((c for c in definition.container_definitions if c.name == name), None)
    if container is None:
        raise Invalid(f"{path}.containerName: the task definition has no container {name[:255]}")
    if all(each.container_port != port for each in container.port_mappings):
        raise Invalid(f"{path}.containerPort: the container {name} has no mapping of port {port}")
    return mapping_for(definition, port, f"{path}.containerPort").container_port


def _of_registry(
    item: ServiceRegistry, definition: TaskDefinition, resources: AwsResources
) -> Membership:
    path, mode = "serviceRegistries[0]", definition.network_mode
    if (registry := resources.registries.get(item.registry_arn)) is None:
        raise Invalid(
            f"{path}.registryArn: there is no Cloud Map service {item.registry_arn[:200]}. "
            "`aws servicediscovery create-service` makes one"
        )
    if mode != "awsvpc" and "A" in registry.ttls:
        raise Invalid(f"{path}.registryArn: has A records, and the network mode {mode} needs SRV")
    if item.port and (mode != "awsvpc" or item.container_port):
        raise Invalid(
            f"{path}.port: is only for awsvpc, in place of containerName and containerPort"
        )
    port = 0
    if item.port:
        port = mapping_for(definition, item.port, f"{path}.port").container_port
    elif item.container_port or mode != "awsvpc" or "SRV" in registry.ttls:
        port = _container_port(item.container_name, item.container_port, path, definition)
    name = registry.name if registry.ttls else ""
    return Membership(arn=registry.arn, container_port=port, name=name)


def membership_warnings(
    service: Service, revision: Revision, resources: AwsResources
) -> tuple[str, ...]:
    """`revision` is that of the service's target."""
    routing, warnings = service.spec.target.routing, []
    for each in routing.target_groups:
        found = _about_group(each, parse_definition(revision.text), resources)
        warnings += [f"loadBalancers: {warning}" for warning in found]
    for each in routing.registries:
        if (registry := resources.whole.registries.get(each.arn)) is None:
            warnings.append(
                f"serviceRegistries: {each.arn} is gone, so the next release is refused"
            )
        elif any(ttl < DNS_TTL for ttl in registry.ttls.values()):
            warnings.append(
                f"serviceRegistries: {registry.name} has a TTL of {DNS_TTL} s, not less"
            )
    return tuple(dict.fromkeys(warnings))


def _about_group(
    membership: Membership, definition: TaskDefinition, resources: AwsResources
) -> Iterator[str]:
    if (group := resources.whole.target_groups.get(membership.arn)) is None:
        yield f"{membership.arn} is gone, so the next release is refused"
        return
    if membership.is_alternate:
        return
    try:
        now = _as_it_is_now(group, membership.container_port, definition, "")
        changed = membership != replace(now, test_rule=membership.test_rule)
    except Invalid:
        changed = True
    if changed:
        yield (
            f"the health check or the deregistration delay of the target group {group.name} has "
            "changed. This service follows from its next release, which forceNewDeployment begins"
        )
    if group.check.healthy_threshold != HealthCheck().healthy_threshold:
        yield (
            f"the HealthyThresholdCount of the target group {group.name} is not acted on: "
            "one pass makes a task healthy"
        )
    if group.http2 and group.check.protocol == "HTTP":
        yield (
            f"the target group {group.name} is {group.protocol_version}, so its health check only "
            "connects, and its path and codes are not acted on"
        )
    for arn in sorted(resources.load_balancers_by_group.get(group.arn, ())):
        balancer = resources.load_balancers.get(arn)
        if balancer and balancer.security_groups:
            yield f"the security groups of {balancer.name} are not acted on. {balancer.exposure}"
