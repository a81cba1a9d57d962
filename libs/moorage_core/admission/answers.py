"""Answers an accepted event now, or leaves it pending until its service is steady or has failed.

Each function adds the answers, the receipt and the service's next version to a change.
"""

from collections.abc import Collection

import msgspec

from moorage_core.errors import Invalid
from moorage_core.model.commit import Change, Receipt
from moorage_core.model.events import Answer, Result
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Request, Service
from moorage_core.spec.deployment_event import DeploymentEvent

MAX_PENDING = 32
"""How many events may be pending on one service. Beyond that the oldest is superseded."""


def answer_or_wait(
    change: Change,
    request: Request,
    before: Service | None,
    wanted: Service,
    now: Instant,
    addresses: tuple[str, ...] = (),
    keep_pending: Collection[Request] = (),
) -> None:
    """An event that changes something supersedes the pending ones, except `keep_pending`."""
    # Only a steady service is "unchanged". Otherwise a retry of a stuck release would succeed.
    if wanted == before and wanted.status.steady:
        reason = "the service already is as stated"
        _answer(change, request, wanted.name, Result.UNCHANGED, reason, addresses)
        return
    add_receipt(change, request, wanted.name)
    if wanted == before:
        keep_pending = wanted.status.pending
    _leave_pending(change, request, wanted, now, keep_pending)


def add_receipt(change: Change, request: Request, service: str) -> None:
    if request.digest:
        change.receipts.append(Receipt(service=service, id=request.id, digest=request.digest))


def answer_adjustment(
    change: Change,
    request: Request,
    event: DeploymentEvent,
    before: Service,
    wanted: Service,
    now: Instant,
    addresses: tuple[str, ...],
) -> None:
    """An adjustment neither supersedes a release that is under way, nor retries one that failed."""
    if before.deployment.failure and event.task_definition is not None:
        # Its sender may be waiting to hear that this revision works.
        reason = (
            f"desiredCount is now {wanted.spec.desired}, but the deployment is still FAILED; "
            f"send the event again to retry it. {before.deployment.failure}"
        )
        _answer(change, request, wanted.name, Result.FAILED, reason)
        change.service = wanted.amend(version=wanted.version + 1)
        return
    # With a count of 0, a release could complete without having shown that it works.
    release_goes_on = before.is_releasing and wanted.spec.desired > 0
    releases = [each for each in before.status.pending if release_goes_on and not each.adjusts]
    only_scales = event.task_definition is None and event.desired_count is not None
    request = msgspec.structs.replace(request, adjusts=True, only_scales=only_scales)
    answer_or_wait(change, request, before, wanted, now, addresses, keep_pending=releases)


def answer_repeat(
    change: Change, request: Request, receipt: Receipt, service: Service | None, now: Instant
) -> None:
    """An event whose id was seen before is not applied again. It gets the first one's answer."""
    if receipt.digest != request.digest:
        raise Invalid(f"id: {request.id} was used in the last 24 hours, for other content")
    if first := receipt.answer:
        change.events.append(msgspec.structs.replace(first, request=request))
    elif service and (release := service.next_release) and _has_id(release.pending, request.id):
        pending = (*release.pending, request)
        for older in pending[:-MAX_PENDING]:
            _answer(change, older, service.name, Result.SUPERSEDED, f"superseded by {request.id}")
        release = msgspec.structs.replace(release, pending=pending[-MAX_PENDING:], blocker="")
        change.service = service.amend(version=service.version + 1, next_release=release)
    elif service:
        _leave_pending(change, request, service, now, service.status.pending)


def _has_id(requests: Collection[Request], event_id: str) -> bool:
    return any(each.id == event_id for each in requests)


def _leave_pending(
    change: Change, request: Request, service: Service, now: Instant, keep: Collection[Request]
) -> None:
    kept = [each for each in service.status.pending if each in keep]
    if len(kept) >= MAX_PENDING:  # Adjustments go first, so that scaling never drops a release.
        kept.remove(next((each for each in kept if each.adjusts), kept[0]))
    for older in service.status.pending:
        if older not in kept:
            _answer(change, older, service.name, Result.SUPERSEDED, f"superseded by {request.id}")
    # Resetting the blocker has it announced again, for whoever waits for this event.
    change.service = (
        service.unsettled(now)
        .amend(version=service.version + 1)
        .with_status(pending=(*kept, request), blocker=service.deployment.failure)
    )


def _answer(
    change: Change,
    request: Request,
    service: str,
    result: Result,
    reason: str,
    addresses: tuple[str, ...] = (),
) -> None:
    change.announce(
        Answer(request=request, service=service, result=result, reason=reason, addresses=addresses)
    )
