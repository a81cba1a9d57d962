"""Holds a release back until its `beforeRelease` has run. `rollout/before_release.py` runs it.

Admission decides every event as if its release could begin at once. If it cannot, the spec that it
asks for is kept as the service's `next_release`, and the service itself stays as it is.
"""

import json

from msgspec.structs import replace

from moorage_core.admission import answers
from moorage_core.errors import Invalid
from moorage_core.model import volumes
from moorage_core.model.before_release import OneRun
from moorage_core.model.commit import Change
from moorage_core.model.events import Answer, DeploymentChange, Result
from moorage_core.model.lifecycle import Instant
from moorage_core.model.resources import Demand
from moorage_core.model.service import NextRelease, Request, Revision, Service
from moorage_core.spec.before_release import MAX_COMMAND, BeforeRelease, reduced_to, stated_in
from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.task_definition import parse_definition


def check(event: DeploymentEvent, revision: Revision) -> None:
    """Raises `Invalid`."""
    if not (stated := event.before_release):
        return
    if sum(map(len, stated.command)) + len(stated.command) > MAX_COMMAND:
        raise Invalid(f"beforeRelease.command: must have at most {MAX_COMMAND} characters")
    if written := demand_of(stated, revision).written_volumes:
        raise Invalid(
            f"beforeRelease: cannot write {volumes.named(written)} while the old task does. Run "
            "the command in a container that the others depend on, with the condition SUCCESS"
        )


def demand_of(stated: BeforeRelease, revision: Revision) -> Demand:
    return parse_definition(reduced_to(revision.text, _container(stated, revision))).demand


def hold_back(
    change: Change,
    request: Request,
    event: DeploymentEvent,
    revision: Revision,
    active: Service | None,
    wanted: Service,
    now: Instant,
) -> bool:
    """Whether the release must wait. If so, it completes the change."""
    waiting = active.next_release if active else None
    if not (stated := event.before_release):
        return False
    if active and not active.status.unreleased and _keeps_tasks(active, wanted):
        return False
    if waiting and not _is_same_run(event, waiting, wanted):
        waiting = None
    if not (waiting or _is_needed(event, active, wanted)):
        return False

    if active is None or active.status.unreleased:
        service = wanted.with_status(unreleased=True)
    else:
        service = active.amend(autoscaling=wanted.autoscaling)
        change.events[:] = [e for e in change.events if not isinstance(e, DeploymentChange)]
        if waiting and event.task_definition is None and _only_scales(waiting, wanted):
            scaled = service.with_spec(desired=wanted.spec.desired)
            scaled = scaled.amend(next_release=replace(waiting, spec=wanted.spec))
            answers.answer_adjustment(change, request, event, active, scaled, now, ())
            return True

    release = waiting or _new_release(stated, revision, wanted, now)
    kept = waiting.pending if waiting and _only_scales(waiting, wanted) else ()
    kept = kept[1 - answers.MAX_PENDING :]
    for older in active.next_release.pending if active and active.next_release else ():
        if older not in kept:
            _answer(change, older, wanted.name, Result.SUPERSEDED, f"superseded by {request.id}")
    answers.add_receipt(change, request, wanted.name)
    release = replace(
        release,
        spec=wanted.spec,
        deployment=service.deployment.id if service.status.unreleased else release.deployment,
        secret_versions=wanted.status.secret_versions,
        pending=(*kept, request),
        blocker="",  # So that it is announced again, for whoever waits for this event.
    )
    change.service = service.amend(version=service.version + 1, next_release=release)
    return True


def superseded(change: Change, service: Service, by: Request) -> Service:
    return without_next_release(change, service, Result.SUPERSEDED, f"superseded by {by.id}")


def without_next_release(change: Change, service: Service, result: Result, reason: str) -> Service:
    """For an event that takes its place. A command that has started is left to finish."""
    if not (service.next_release or service.status.unreleased):
        return service
    for request in service.next_release.pending if service.next_release else ():
        _answer(change, request, service.name, result, reason)
    unreleased = service.status.unreleased and bool(service.deployment.failure)
    return service.amend(next_release=None).with_status(unreleased=unreleased)


def _keeps_tasks(active: Service, wanted: Service) -> bool:
    return wanted.spec.target.template_hash == active.spec.target.template_hash


def _is_needed(event: DeploymentEvent, active: Service | None, wanted: Service) -> bool:
    if active is None or active.status.unreleased:
        return not wanted.deployment.failure
    target = wanted.spec.target
    if active.is_last_good(target.template_hash):
        return False  # It is a rollback.
    # A restart brings new code only if it resolves an image's tag anew.
    is_restart = event.force_new_deployment and event.task_definition is None
    return not is_restart or bool(target.image_pins)


def _is_same_run(event: DeploymentEvent, waiting: NextRelease, wanted: Service) -> bool:
    """Whether it asks for the same command of the same revision. A restart does."""
    if event.force_new_deployment and event.task_definition is not None:
        return False
    same_revision = waiting.spec.target.definition == wanted.spec.target.definition
    return same_revision and stated_in(waiting.spec.extra_fields) == event.before_release


def _only_scales(waiting: NextRelease, wanted: Service) -> bool:
    return wanted.spec == replace(waiting.spec, desired=wanted.spec.desired)


def _new_release(
    stated: BeforeRelease, revision: Revision, wanted: Service, now: Instant
) -> NextRelease:
    container = _container(stated, revision)
    overrides = {"containerOverrides": [{"name": container, "command": stated.command}]}
    return NextRelease(
        spec=wanted.spec,
        deployment=wanted.deployment.id,
        created_at=now,
        run=OneRun(container=container, timeout=stated.seconds),
        overrides=json.dumps(overrides),
        demand=demand_of(stated, revision),
    )


def _container(stated: BeforeRelease, revision: Revision) -> str:
    containers = parse_definition(revision.text).container_definitions
    names = [each.name for each in containers]
    if stated.container and stated.container not in names:
        raise Invalid(f"beforeRelease.container: must be one of {', '.join(names)}")
    return stated.container or next(each.name for each in containers if each.essential)


def _answer(change: Change, request: Request, service: str, result: Result, reason: str) -> None:
    change.announce(Answer(request=request, service=service, result=result, reason=reason))
