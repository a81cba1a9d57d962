"""Reads from the ledger the records that admission needs for some requests."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from moorage_core.admission import earlier_revisions
from moorage_core.admission.admit import Admission
from moorage_core.admission.request import AdmissionRequest
from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.schedule import Schedule
from moorage_core.model.service import Service
from moorage_core.routing.aws_resources import KINDS, AwsResources
from moorage_core.spec import memberships, service_connect
from moorage_core.spec.deployment_event import DeploymentEvent, digest
from moorage_core.spec.ingress import certificate_reference
from moorage_core.spec.secret_uses import references_in
from moorage_core.spec.task_definition import TaskDefinition, parse_definition
from moorage_ledger.cluster import ClusterLedger
from moorage_ledger.secret_store import SecretStore


async def load_admission(
    ledger: ClusterLedger,
    cluster: Cluster,
    requests: Sequence[AdmissionRequest],
    *,
    services: Mapping[str, Service] | None = None,
    store: SecretStore | None = None,
) -> Admission:
    """A dry run passes the `services` of its snapshot, in place of those that are stored now.

    Secrets are checked if there is a `store`.
    """
    events = [each.content for each in requests if isinstance(each.content, DeploymentEvent)]
    stated = [event.task_definition for event in events]
    inline = [each for each in stated if isinstance(each, TaskDefinition)]
    named = [each for each in stated if isinstance(each, str)]
    # Services first: an answer changes both, so a receipt is never older than its service.
    names = {event.service_name for event in events}
    if services is None:
        services = await ledger.services(names)
    services = {name: services[name] for name in names if name in services}
    receipts = await ledger.receipts((event.service_name, event.id) for event in events if event.id)
    targets = [target for each in services.values() for target in each.targets]
    rollbacks = [event for event in events if event.action == "rollback"]
    earlier = {
        name: await ledger.history.deployment_changes(services[name], earlier_revisions.REACH)
        for name in services.keys() & {event.service_name for event in rollbacks}
    }
    for event in rollbacks:
        with suppress(Invalid, KeyError):  # Admission rejects those.
            name = event.service_name
            named.append(earlier_revisions.choose(services[name], earlier[name], event).definition)
    definitions = await ledger.task_definitions.lookup(
        references={*named, *(target.definition for target in targets if target)},
        families={definition.family for definition in inline},
        digests={digest(definition) for definition in inline},
    )
    routes = [route for target in targets if target for route in target.routing.routes]
    secrets, stored_secrets = None, {}
    if store:
        stored = (parse_definition(each.text) for each in definitions.named.values())
        references = {each for stated in (*inline, *stored) for each in references_in(stated)}
        certificates = {each.certificate for event in events for each in event.ingress}
        certificates |= {each.certificate for each in routes}
        references.update(map(certificate_reference, filter(None, certificates)))
        secrets = await store.check(references)
        stored_secrets = await store.candidates(references)
    stated_fields = [event.model_extra or {} for event in events]
    stated_fields += (memberships.stated_in(each.spec.extra_fields) for each in services.values())
    has_memberships = any(each.get(name) for each in stated_fields for name in memberships.FIELDS)
    connects = [(event.model_extra or {}).get(service_connect.FIELD) for event in events]
    connects += (service_connect.stated_in(each.spec.extra_fields) for each in services.values())
    names_resources = has_memberships or any(map(service_connect.names_namespace_by_arn, connects))
    # A rollback, or a change that may lead to one, claims the routes that it would go back to.
    only_scale = all(map(_only_scales, events))
    claims_ports = any(event.ingress for event in events) or (bool(routes) and not only_scale)
    claims = await ledger.claims(ports=claims_ports)
    if any(each.caller.is_bound for each in requests) and not only_scale:
        claims.queues = await ledger.queues_of([*claims.ports, *claims.aliases])
        names_resources |= any(map(service_connect.asks_for_aliases, connects))
    # The cache may lag, so it can only rule out a schedule for an event that does not need one.
    of_schedules = {
        event.service_name
        for event in events
        if event.schedule
        or event.service_name in cluster.records(Schedule)
        or (event.action == "delete" and event.service_name not in services)
    }
    return Admission(
        schedules=await ledger.records(Schedule, of_schedules) if of_schedules else {},
        aws_resources=await load_aws_resources(ledger) if names_resources else AwsResources(),
        claims=claims,
        stored_secrets=stored_secrets,
        secrets=secrets,
        cluster=cluster,
        services=services,
        definitions=definitions,
        earlier=earlier,
        receipts={(each.service, each.id): each for each in receipts},
        queues=await ledger.queues(),
    )


def _only_scales(event: DeploymentEvent) -> bool:
    naming = {"id", "action", "cluster", "service_name", "desired_count"}
    return event.action == "update" and event.model_fields_set <= naming


async def load_aws_resources(ledger: ClusterLedger) -> AwsResources:
    """`ledger` may be any cluster's."""
    return AwsResources(await ledger.of_default_cluster().all_records(KINDS))
