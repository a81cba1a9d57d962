"""Admission's entry point: a request goes in, and a change for the ledger comes out."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from moorage_core.admission import (
    answers,
    apply,
    autoscaling,
    before_release,
    earlier_revisions,
    gangs,
    queue_rules,
    release_actions,
    revisions,
    shared_volumes,
    teams,
)
from moorage_core.admission import schedules as schedule_rules
from moorage_core.admission.claims import Claims
from moorage_core.admission.earlier_revisions import GoodRevision
from moorage_core.admission.field_checks import check_fields, definition_warnings
from moorage_core.admission.history import attribute, record_event
from moorage_core.admission.memberships import membership_warnings
from moorage_core.admission.ownership import Ownership, only_scales_or_restarts
from moorage_core.admission.patch import completed
from moorage_core.admission.request import AdmissionRequest
from moorage_core.admission.routing import routing_of, routing_warnings, service_connect_warnings
from moorage_core.admission.scheduled_tasks import ScheduledTasks
from moorage_core.admission.secret_checks import (
    certificate_warnings,
    secret_warnings,
    with_secret_versions,
)
from moorage_core.admission.strategy import with_strategy
from moorage_core.admission.volume_owners import Volumes, volume_warnings
from moorage_core.errors import Invalid
from moorage_core.model.caller import Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, Receipt
from moorage_core.model.events import Answer, Result
from moorage_core.model.history import ChangeKind, SpecChange
from moorage_core.model.ingress_status import RouteStatus
from moorage_core.model.lifecycle import Instant
from moorage_core.model.ownership import NameTaken, VolumeOwner, first_queue
from moorage_core.model.queue import Queue
from moorage_core.model.routes import Routing
from moorage_core.model.schedule import Schedule
from moorage_core.model.secret import Secret
from moorage_core.model.service import (
    DefinitionLookup,
    Request,
    Revision,
    Service,
    ServiceState,
    Target,
)
from moorage_core.rollout.deployment import begin
from moorage_core.rollout.pull_first import without_backoff
from moorage_core.routing.aws_resources import AwsResources
from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.secret_values import Readings
from moorage_core.spec.strategy import strategy_warnings
from moorage_core.spec.task_definition import parse_definition

MAX_REASON = 2000


@dataclass(frozen=True, slots=True)
class Decision:
    change: Change
    """What to commit. For a rejected event it holds only the answer."""
    rejection: str | None = None
    """Why the event was rejected, starting with the field at fault."""
    warnings: tuple[str, ...] = ()


@dataclass(slots=True, kw_only=True)
class Admission:
    """The records that some requests for one cluster refer to. See `load_admission`."""

    cluster: Cluster
    services: dict[str, Service]
    """Read from the ledger, because `cluster` may be a cache that lags."""
    definitions: DefinitionLookup
    receipts: dict[tuple[str, str], Receipt]
    """By service and event id."""
    queues: Mapping[str, Queue]
    """Also read from the ledger."""
    secrets: Readings | None = None
    """For every reference in those definitions. If None, secrets are not checked."""
    stored_secrets: Mapping[str, Secret] = field(default_factory=dict)
    """Those that the references may mean, by id."""
    aws_resources: AwsResources = field(default_factory=AwsResources)
    """Read only if one of those requests or services names any."""
    claims: Claims | None = field(default_factory=Claims)
    """Those on ports are read only if a request can add one. If None, claims are not checked."""
    unrouted: Collection[str] = ()
    """Services whose fields for traffic are only stored, as they were before the upgrade."""
    earlier: dict[str, list[SpecChange]] = field(default_factory=dict)
    """For each service that a request rolls back: the changes that began its deployments."""
    volume_owners: dict[str, VolumeOwner] = field(default_factory=dict)
    """Those that the decisions so far have written."""
    schedules: dict[str, Schedule] = field(default_factory=dict)
    """Those that the requests name."""

    def admit(self, incoming: AdmissionRequest, now: Instant) -> Decision:
        """The next request is decided as if this one's change had been committed."""
        try:
            decision = self._decide(incoming, now)
        except Invalid as error:
            return _reject(incoming, error)
        change = decision.change
        if change.revision:
            self.definitions.add(change.revision)
        if change.service:
            stored = self.services.get(change.service.name)
            record_event(change, stored, self.definitions.named, incoming.request.id)
            if (
                isinstance(event := incoming.content, DeploymentEvent)
                and event.action == "rollback"
            ):
                kind = ChangeKind.ROLLBACK
                change.history = [msgspec.structs.replace(e, kind=kind) for e in change.history]
            attribute(change, incoming.request.by)
            self.services[change.service.name] = change.service
            if self.claims:
                self.claims.note(self.cluster.name, change.service)
        self.volume_owners |= {r.name: r for r in change.records if isinstance(r, VolumeOwner)}
        self.schedules |= {r.name: r for r in change.records if isinstance(r, Schedule)}
        self.receipts |= {(each.service, each.id): each for each in change.receipts}
        return decision

    def _decide(self, incoming: AdmissionRequest, now: Instant) -> Decision:
        event, caller = incoming.content, incoming.caller
        request = teams.scoped(caller, incoming.request)
        if isinstance(event, Invalid):
            raise event
        if event.cluster != self.cluster.name:
            raise Invalid(
                f"cluster: there is none named {event.cluster}; "
                f"one is created when an agent joins with --cluster {event.cluster}"
            )
        change = Change()
        service = teams.own_service(caller, event, self.services.get(event.service_name))
        schedule = self.schedules.get(event.service_name)
        receipt = self.receipts.get((event.service_name, request.id)) if request.digest else None
        if receipt and teams.applies_to(caller, receipt, service):
            answers.answer_repeat(change, request, receipt, service, now)
        elif event.schedule or (schedule and _concerns(caller, event, schedule, service)):
            return self._decide_on_schedule(caller, event, request, service, now)
        elif event.action == "delete":
            deleted = before_release.superseded(change, apply.deleted(event, service), request)
            answers.answer_or_wait(change, request, service, deleted, now)
        elif event.action == "promote":
            subject = release_actions.subject_of(event, service)
            self._rules(caller).check_grants(subject)
            change = release_actions.promote(request, subject, now)
        elif event.action == "rollback":
            subject = release_actions.subject_of(event, service)
            return self._roll_back(caller, event, request, subject, now)
        else:
            return self._create_or_update(caller, event, request, service, now)
        return Decision(change, warnings=request.warnings)

    def of_schedules(self, caller: Caller, now: Instant) -> schedule_rules.ScheduleAdmission:
        volumes = Volumes(
            self.cluster, self.cluster.services | self.services, self._volume_owners()
        )
        return schedule_rules.ScheduleAdmission(
            Ownership(caller, self.definitions, self.stored_secrets, self.aws_resources),
            ScheduledTasks(
                definitions=self.definitions, queues=self.queues, volumes=volumes, now=now
            ),
            self.secrets,
            {**self.cluster.records(Schedule), **self.schedules},
        )

    def _decide_on_schedule(
        self,
        caller: Caller,
        event: DeploymentEvent,
        request: Request,
        service: Service | None,
        now: Instant,
    ) -> Decision:
        name, stored = event.service_name, self.schedules.get(event.service_name)
        if event.action == "delete":
            if stored is None or not caller.owns(stored.queue):
                raise Invalid(f"serviceName: there is no schedule named {name}")
            del self.schedules[name]
            return Decision(schedule_rules.delete(stored, request))
        if stored and not caller.owns(stored.queue):
            raise NameTaken("serviceName", name)
        if event.schedule is None:
            raise Invalid(
                f"schedule: is required, since {name} is a schedule; "
                "delete it first to make a service of that name"
            )
        if stored is None and _exists(service):
            raise Invalid(f"schedule: {name} is a service; delete it first, or use another name")
        change, warnings = self.of_schedules(caller, now).apply(event, stored, request)
        return Decision(change, warnings=warnings)

    def _roll_back(
        self,
        caller: Caller,
        event: DeploymentEvent,
        request: Request,
        service: Service,
        now: Instant,
    ) -> Decision:
        if release_actions.repeats_rollback(event, service):
            return Decision(release_actions.join_rollback(request, service, now))
        returns = release_actions.is_unfinished(service)
        if returns and event.task_definition is None:
            return self._return_to_last_good(caller, request, service, now)
        revision = earlier_revisions.choose(service, self.earlier.get(service.name, ()), event)
        last_good = service.status.last_good
        if returns and last_good and revision == GoodRevision.of(last_good):
            return self._return_to_last_good(caller, request, service, now)
        service, of_failure = release_actions.make_way(service, revision.definition, now)
        update = earlier_revisions.as_update(revision, service, event.cluster)
        decision = self._create_or_update(caller, update, request, service, now, revision)
        decision.change.events[:0] = of_failure
        return decision

    def _return_to_last_good(
        self, caller: Caller, request: Request, service: Service, now: Instant
    ) -> Decision:
        wanted, events = release_actions.return_to_last_good(service, now)
        wanted = self._rules(caller).check_return(wanted)
        change = Change(events=events)
        if wanted.spec.target.queue != service.spec.target.queue:
            change.enters_queue = wanted.spec.target.queue
        if self.claims:
            wanted, _ = self.claims.check_service(
                self.cluster.name, service, wanted, self._all_services(), change, caller
            )
        answers.answer_or_wait(change, request, service, wanted, now)
        return Decision(change)

    def _create_or_update(
        self,
        caller: Caller,
        event: DeploymentEvent,
        request: Request,
        stored: Service | None,
        now: Instant,
        going_back_to: GoodRevision | None = None,
    ) -> Decision:
        active = stored if stored and stored.state is ServiceState.ACTIVE else None
        asked = active.as_asked if active else None
        as_it_is = active is not None and only_scales_or_restarts(event)
        event, of_queue = teams.with_queue(caller, completed(event, asked), asked)
        basis = asked if event.task_definition is None else active
        ownership = Ownership(caller, self.definitions, self.stored_secrets, self.aws_resources)
        if caller.is_bound and not as_it_is:
            if asked:
                ownership.check_handed_over(event, asked)
            else:
                ownership.check_service_name(event.service_name, self._all_services())
            ownership.check_family(event)
        resources = self.aws_resources.seen_by(caller)
        revision, is_new = revisions.choose(
            self.definitions,
            event.task_definition,
            basis,
            now,
            rolls_back=bool(going_back_to),
            first_queue=first_queue(caller),
        )
        if not going_back_to:
            before_release.check(event, revision)
        queue_rules.find_queue(caller, event.queue, self.queues)
        instances = self.cluster.instances.values()
        routing = Routing()
        if event.service_name not in self.unrouted:
            usable = resources.whole if as_it_is else resources
            routing = routing_of(event, revision, basis, self.definitions, usable)
            ownership.check_aliases(routing, active)
        nonce = f"{request.position} {now}"
        target = apply.target_of(
            event, revision, basis, self.definitions, instances, nonce, routing
        )
        if going_back_to and going_back_to.image_pins:
            target = msgspec.structs.replace(target, image_pins=going_back_to.image_pins)
        check_fields(event, revision, target, basis)
        wanted = apply.with_settings(
            active or apply.new_service(event.service_name, stored, target, now), event
        )
        if asked and event.desired_count is None and event.action != "apply":
            wanted = wanted.with_spec(desired=asked.spec.desired)
        if active and active.spec.daemon != event.daemon:
            raise Invalid("schedulingStrategy: cannot change; delete the service first")
        wanted, of_count = autoscaling.with_autoscaling(wanted, event, asked, target, now)
        wanted = with_strategy(wanted, target, active)
        gangs.check(stored, wanted, target, self.queues)
        rules = self._rules(caller)
        target = rules.check_update(event, active, wanted, target, revision)
        if active and wanted.autoscaling not in (None, active.autoscaling):
            autoscaling.check_grants(rules, active)
        if active and as_it_is:
            active, wanted = (teams.confined_in_place(each, target) for each in (active, wanted))

        change = Change(revision=revision if is_new else None)
        change.records += self._take_volumes(caller, active, wanted, target, revision)
        if apply.needs_deployment(event, active, wanted, target):
            change.enters_queue = target.queue
            if not is_new:
                change.known_revisions.append(revision)
            wanted, begun = begin(wanted, target, now, f"{self.cluster.name} {request.position}")
            change.announce(begun)
            if going_back_to and active:
                wanted = release_actions.going_back(wanted, active)

        if target.demand.written_volumes:
            shared_volumes.check(wanted, self._all_services(), caller)
        warnings = [
            *of_queue,
            *of_count,
            *rules.warnings(target),
            *volume_warnings(caller, target, self._volume_owners(change.records)),
            *shared_volumes.warnings(wanted, active, self.cluster),
            *gangs.warnings(wanted, active),
            *definition_warnings(revision, target, self.cluster),
            *strategy_warnings(wanted.spec.extra_fields, wanted.spec.strategy),
            *routing_warnings(wanted),
            *service_connect_warnings(wanted, self.cluster),
            *membership_warnings(wanted, revision, resources),
        ]
        if self.secrets is not None:
            secrets = ownership.for_tasks(self.secrets, revision, target.queue)
            certificates = ownership.for_certificates(self.secrets, wanted.spec.target, active)
            warnings += secret_warnings(revision, active, wanted, secrets)
            warnings += certificate_warnings(active, wanted, certificates)
            wanted = with_secret_versions(revision, active, wanted, secrets)
        if self.claims:  # The last check, since it notes that this change will be committed.
            wanted, of_rollback = self.claims.check_service(
                self.cluster.name, active, wanted, self._all_services(), change, caller
            )
            warnings += of_rollback
        if warnings:
            each_once = tuple(dict.fromkeys((*request.warnings, *warnings)))
            request = msgspec.structs.replace(request, warnings=each_once)

        if not going_back_to and before_release.hold_back(
            change, request, event, revision, active, wanted, now
        ):
            return Decision(change, warnings=request.warnings)
        wanted = before_release.superseded(change, wanted, request)

        routes = self.cluster.records(RouteStatus).get(wanted.name)
        addresses = routes.addresses if routes else ()
        if active and apply.only_adjusts(event, active, wanted):
            answers.answer_adjustment(change, request, event, active, wanted, now, addresses)
        else:
            keep_pending = wanted.status.pending if wanted == stored else ()
            wanted = without_backoff(wanted)
            answers.answer_or_wait(change, request, stored, wanted, now, addresses, keep_pending)
        return Decision(change, warnings=request.warnings)

    def _take_volumes(
        self,
        caller: Caller,
        active: Service | None,
        wanted: Service,
        target: Target,
        revision: Revision,
    ) -> list[VolumeOwner]:
        """It reads the definitions, since a daemon's target lacks the volumes that it reads."""
        if "dockerVolumeConfiguration" not in revision.text:
            return []
        owners = self._volume_owners()
        volumes = Volumes(self.cluster, self.cluster.services | self.services, owners)
        demand = parse_definition(revision.text).demand
        before = active.spec.target if active else None
        if caller.is_bound:
            earlier = self.definitions.named.get(before.definition) if before else None
            return volumes.take(
                caller, demand, parse_definition(earlier.text).demand if earlier else None
            )
        taken = volumes.reserve(demand.tied_volumes) if wanted.spec.daemon else []
        if before and before.queue != target.queue:
            taken += volumes.move(demand.written_volumes, before.queue, target.queue)
        return taken

    def _volume_owners(self, records: Iterable[object] = ()) -> Mapping[str, VolumeOwner]:
        """As they will be once those records are written."""
        written = {each.name: each for each in records if isinstance(each, VolumeOwner)}
        return {**self.cluster.records(VolumeOwner), **self.volume_owners, **written}

    def _all_services(self) -> Iterator[Service]:
        yield from (self.cluster.services | self.services).values()

    def _rules(self, caller: Caller) -> teams.ServiceRules:
        return teams.ServiceRules(caller, self.cluster, self.queues, self.definitions)


def _exists(service: Service | None) -> bool:
    return service is not None and service.state is ServiceState.ACTIVE


def _concerns(
    caller: Caller, event: DeploymentEvent, schedule: Schedule, service: Service | None
) -> bool:
    """For an event with no `schedule`. Another team's is missing, except to a create."""
    creates = event.action in ("apply", "upsert")
    return not _exists(service) and (creates or caller.owns(schedule.queue))


def _reject(incoming: AdmissionRequest, error: Invalid) -> Decision:
    # With no digest there is no receipt, so the id may be used again for the corrected event.
    request = msgspec.structs.replace(incoming.request, digest="", warnings=())
    reason = str(error)[:MAX_REASON].encode(errors="replace").decode()
    answer = Answer(
        request=request,
        service=incoming.service,
        result=Result.REJECTED,
        reason=reason,
        cluster=incoming.cluster,
    )
    return Decision(Change(events=[answer]), rejection=reason)
