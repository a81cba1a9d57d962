"""Replaces a service's tasks when a secret that they use has changed, if it asks for that.

The service's record notes the version of each such secret when its tasks were last replaced. So a
change is acted on once, whichever replica sees it, and also if it was made while none ran.
"""

import hashlib
from collections.abc import Iterable

import msgspec

from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Revision, Service, ServiceState
from moorage_core.rollout.deployment import begin
from moorage_core.rollout.history import record_own_deployment
from moorage_core.spec.secret_references import Found, Reference
from moorage_core.spec.secret_uses import SecretUse, secret_uses
from moorage_core.spec.secret_values import Readings, first_problem
from moorage_core.spec.template_hash import salt_of, template_hash_of


def is_watching(service: Service) -> bool:
    """A change waits for a deployment that is in progress, and so never supersedes a release."""
    return (
        service.spec.target.follows_secrets
        and service.state is ServiceState.ACTIVE
        and not (service.deployment.in_progress or service.status.hold or service.next_release)
        and not service.status.unreleased
    )


def versions_of(uses: Iterable[SecretUse], readings: Readings) -> dict[str, str]:
    """As in `ServiceStatus.secret_versions`. A secret that is missing is left out."""
    return {
        _key(use.reference): _short(found.version.id)
        for use in uses
        if use.redeploys and isinstance(found := readings.get(use.reference), Found)
    }


def redeploy(
    service: Service, revision: Revision, readings: Readings, now: Instant
) -> Change | None:
    """Nothing begins while the new tasks could not start, so no running task is stopped in vain."""
    uses = secret_uses(revision.text)
    versions = versions_of(uses, readings)
    if versions == service.status.secret_versions or first_problem(uses, readings):
        return None
    change, revised = Change(), service.with_status(secret_versions=versions)
    noted = service.status.secret_versions
    changed = {key for key, version in versions.items() if noted.get(key, version) != version}
    if references := [use.reference for use in uses if _key(use.reference) in changed]:
        target, nonce = service.spec.target, f"{service.name} {service.version} {now}"
        salt = salt_of(target.queue, nonce, target.routing.checks)
        template_hash = template_hash_of(revision.text, salt)
        target = msgspec.structs.replace(target, template_hash=template_hash, forced_by=nonce)
        revised, event = begin(revised.unsettled(now).with_status(blocker=""), target, now, nonce)
        reason = f"{event.reason} It was begun because {references[0].title} has changed."
        change.announce(msgspec.structs.replace(event, reason=reason))
    change.service = revised.amend(version=service.version + 1)
    record_own_deployment(change, service)
    return change


def _key(reference: Reference) -> str:
    selectors = reference.stage, reference.version_id, reference.version_number
    return _short(f"{reference.title} {selectors}")


def _short(text: str) -> str:
    """The service's record is written at each step of a rollout, so it is kept small."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
