"""What an accepted deployment event does to its service's record."""

from collections.abc import Collection

import msgspec

from moorage_core.admission.shared_volumes import demand_of
from moorage_core.errors import Invalid
from moorage_core.model.deployment import Deployment, DeploymentState
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import Instant
from moorage_core.model.routes import TARGET_CHECKS, Routing
from moorage_core.model.service import (
    DefinitionLookup,
    Revision,
    Service,
    ServiceSpec,
    ServiceState,
    ServiceStatus,
    Target,
)
from moorage_core.rollout.image_digests import as_it_ran_before
from moorage_core.spec.capabilities import required_capabilities
from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.images import pins_of, runtime_of
from moorage_core.spec.port_mappings import tcp_ports
from moorage_core.spec.secret_uses import follows_secrets
from moorage_core.spec.task_definition import parse_definition
from moorage_core.spec.template_hash import choose_template_hash, salt_of, template_hash_of


def target_of(
    event: DeploymentEvent,
    revision: Revision,
    active: Service | None,
    lookup: DefinitionLookup,
    instances: Collection[Instance],
    nonce: str,
    routing: Routing,
) -> Target:
    """What the service's tasks should be. `nonce` makes a forced deployment's hash a new one."""
    if event.force_new_deployment:
        salt = salt_of(event.queue, nonce, routing.checks)
        template_hash, forced_by = template_hash_of(revision.text, salt), nonce
    else:
        by_name = isinstance(event.task_definition, str)
        template_hash, forced_by = choose_template_hash(
            active, revision, event.queue, lookup.named, by_name=by_name, checks=routing.checks
        )
    definition = parse_definition(revision.text)
    for_checks = (TARGET_CHECKS,) if routing.checks else ()
    target = Target(
        definition=revision.name,
        template_hash=template_hash,
        forced_by=forced_by,
        demand=demand_of(definition, daemon=event.daemon),
        runtime=runtime_of(definition),
        capabilities=required_capabilities(revision.text, instances) + for_checks,
        stop_timeout=definition.stop_timeout,
        health_checked=definition.has_health_check,
        queue=event.queue,
        priority=event.priority,
        rules=event.rules(definition),
        image_pins=pins_of(definition),
        follows_secrets=follows_secrets(definition),
        ports=tcp_ports(definition),
        routing=routing,
    )
    if active and isinstance(event.task_definition, str) and not event.force_new_deployment:
        target = as_it_ran_before(target, active)
    return _with_stored_requirements(target, active) if active else target


def _with_stored_requirements(target: Target, service: Service) -> Target:
    """Tasks' requirements and image digests change only with an event that replaces them.

    A target from before the upgrade has no `ports`, and gets them early only if it needs them.
    """
    for stored in (service.spec.target, service.status.last_good):
        if stored and stored.template_hash == target.template_hash:
            return msgspec.structs.replace(
                target,
                runtime=stored.runtime,
                capabilities=stored.capabilities,
                image_pins=stored.image_pins,
                ports=stored.ports if target.routing == Routing() else target.ports,
            )
    return target


def new_service(name: str, deleted: Service | None, target: Target, now: Instant) -> Service:
    """It takes over the version and the pending events of a deleted service of its name."""
    return Service(
        name=name,
        version=deleted.version if deleted else 0,
        state=ServiceState.ACTIVE,
        created_at=now,
        spec=ServiceSpec(
            desired=1, target=target, minimum_healthy_percent=100, maximum_percent=200
        ),
        deployment=Deployment(id="", state=DeploymentState.IN_PROGRESS, created_at=now),
        status=ServiceStatus(pending=deleted.status.pending if deleted else ()),
    )


def with_settings(service: Service, event: DeploymentEvent) -> Service:
    """With all that the event states but the target, which only a new deployment changes."""
    minimum_healthy_percent, maximum_percent = event.bounds
    service = service.with_spec(
        minimum_healthy_percent=minimum_healthy_percent,
        maximum_percent=maximum_percent,
        daemon=event.daemon,
        gang=bool(event.gang),
        breaker=event.breaker,
        rebalances=event.availability_zone_rebalancing == "ENABLED" and not event.daemon,
        extra_fields=event.extra_fields,
    )
    if event.desired_count is not None and not event.daemon:
        service = service.with_spec(desired=event.desired_count)
    if event.task_definition is not None:
        # A service is held when its spec may be out of date. Now it has been stated again.
        service = service.with_status(hold=None)
    return service


def needs_deployment(
    event: DeploymentEvent, active: Service | None, wanted: Service, target: Target
) -> bool:
    """For a new service, for a new target, and to retry a deployment that failed."""
    if active is None or active.spec.target != target:
        return True
    return bool(active.deployment.failure) and not only_adjusts(event, active, wanted)


def only_adjusts(event: DeploymentEvent, before: Service, wanted: Service) -> bool:
    """Whether the event keeps the target, and changes only the count or names no revision."""
    if wanted.spec.target != before.spec.target:
        return False
    if event.task_definition is None:
        return True
    count = wanted.spec.desired
    return count != before.spec.desired and wanted == before.with_spec(desired=count)


def deleted(event: DeploymentEvent, service: Service | None) -> Service:
    if service is None:
        raise Invalid(f"serviceName: there is no service named {event.service_name} to delete")
    if service.state is not ServiceState.ACTIVE:
        return service
    return (
        service.amend(state=ServiceState.DRAINING, autoscaling=None)
        .with_spec(desired=0)
        .with_deployment(state=DeploymentState.STOPPED, failure="")
        .with_status(hold=None)
    )
