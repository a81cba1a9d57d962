"""`action: promote`, and `action: rollback` during a release."""

import msgspec

from moorage_core.admission import answers, before_release
from moorage_core.errors import Invalid
from moorage_core.model.commit import Change
from moorage_core.model.deployment import DeploymentState, RolledBack
from moorage_core.model.events import DeploymentChange, Result
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Request, Service, ServiceState
from moorage_core.rollout import decisions
from moorage_core.spec.deployment_event import DeploymentEvent

_BY_OPERATOR = "An operator rolled the release back"


def subject_of(event: DeploymentEvent, stored: Service | None) -> Service:
    """Raises `Invalid` unless the service is at the deployment and the pause that are named."""
    if stored is None or stored.state is not ServiceState.ACTIVE:
        raise Invalid(f"serviceName: there is no service named {event.service_name}")
    latest = stored.deployment
    if event.deployment_id not in (None, latest.id, latest.id.removeprefix("ecs-svc/")):
        raise Invalid(f"deploymentId: the latest deployment of {stored.name} is {latest.id}")
    pause = latest.staged.pause if latest.staged and latest.in_progress else None
    if event.hook_id and not (pause and pause.id == event.hook_id):
        raise Invalid(f"hookId: the release of {stored.name} is not paused at {event.hook_id}")
    return stored


def promote(request: Request, service: Service, now: Instant) -> Change:
    """The event is answered when the release ends, together with the one that began it."""
    promoted, events = decisions.promote(service)
    change, pending = Change(events=events), service.status.pending
    # A release may have many pauses. Their promotions must not displace the release's own event.
    request = msgspec.structs.replace(request, adjusts=len(pending) >= answers.MAX_PENDING // 2)
    answers.answer_or_wait(change, request, service, promoted, now, keep_pending=pending)
    return change


def is_unfinished(service: Service) -> bool:
    """Whether its latest deployment is under way or has failed, or a release waits to begin."""
    return service.deployment.state is not DeploymentState.COMPLETED or bool(service.next_release)


def repeats_rollback(event: DeploymentEvent, service: Service) -> bool:
    """Whether it asks for the rollback that is under way. Naming that deployment stops it."""
    if event.deployment_id or not service.deployment.is_rolling_back:
        return False
    definition, last_good = service.spec.target.definition, service.status.last_good
    if event.task_definition is None:
        return True
    # With other digests, the revision that it is leaving may have the same name.
    is_left = last_good is not None and last_good.definition == definition
    return not is_left and event.task_definition in (definition, definition.partition(":")[2])


def join_rollback(request: Request, service: Service, now: Instant) -> Change:
    """The event is answered when the rollback ends, together with the one that began it."""
    wanted, events = _without_next_release(service)
    change = Change(events=events)
    answers.answer_or_wait(change, request, service, wanted, now, (), service.status.pending)
    return change


def going_back(wanted: Service, left: Service) -> Service:
    """For a rollback to an earlier revision, which has been through its gates before."""
    undone = RolledBack(definition=left.spec.target.definition, reason=f"{_BY_OPERATOR}.")
    return wanted.with_deployment(staged=None, rolled_back=undone)


def return_to_last_good(service: Service, now: Instant) -> decisions.Decided:
    """The events of a release under way are answered `failed`. A rollback under way goes on."""
    if service.status.last_good is None:
        raise Invalid(f"serviceName: {service.name} has no completed deployment to go back to")
    service, of_cancelling = _without_next_release(service)
    if decisions.can_fail(service):
        service, events = decisions.roll_back(service, _BY_OPERATOR, now)
        return decisions.Decided(service, of_cancelling + events)
    if not service.deployment.failure:
        return decisions.Decided(service, of_cancelling)
    rolled_back, events = decisions.fail(
        service, service.deployment.failure, now, rolled_back_by="ECS deployment failed"
    )
    # Its failure was announced when it happened.
    news = [e for e in events if not (isinstance(e, DeploymentChange) and e.state == "FAILED")]
    return decisions.Decided(rolled_back, of_cancelling + news)


def make_way(service: Service, definition: str, now: Instant) -> decisions.Decided:
    """Fails any release under way, for a rollback to a revision before the last good one."""
    service, of_cancelling = _without_next_release(service)
    if not decisions.can_fail(service):
        return decisions.Decided(service, of_cancelling)
    service, events = decisions.fail(service, f"{_BY_OPERATOR}, to {definition}.", now)
    return decisions.Decided(service, of_cancelling + events)


def _without_next_release(service: Service) -> decisions.Decided:
    change, reason = Change(), f"{_BY_OPERATOR} before any of its tasks had started."
    if release := service.next_release:
        change.announce(
            DeploymentChange(
                service=service.name, deployment=release.deployment, state="FAILED", reason=reason
            )
        )
    service = before_release.without_next_release(change, service, Result.FAILED, reason)
    return decisions.Decided(service, change.events)
