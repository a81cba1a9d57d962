"""Looks for changes to the secrets of those services that ask to be redeployed after one."""

from collections.abc import Collection

from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import Instant
from moorage_core.model.ownership import SecretScope
from moorage_core.model.service import Revision, Service
from moorage_core.rollout.secret_changes import redeploy
from moorage_core.spec.secret_uses import secret_uses
from moorage_ledger import Ledger

SECRET_POLL_SECONDS = 2


async def redeployments(
    ledger: Ledger, services: Collection[Service], now: Instant
) -> list[Change]:
    """One lookup serves all the services of a queue. It reads versions, and no value."""
    revisions = await ledger.task_definitions.revisions(s.spec.target.definition for s in services)
    owners = await ledger.task_definitions.queues(revisions.values())
    by_scope: dict[SecretScope, list[tuple[Service, Revision]]] = {}
    for service in services:
        if revision := revisions.get(service.spec.target.definition):
            scope = SecretScope(owners[revision.family], service.spec.target.queue)
            by_scope.setdefault(scope, []).append((service, revision))
    changes: list[Change | None] = []
    for scope, members in by_scope.items():
        references = {use.reference for _, each in members for use in secret_uses(each.text)}
        readings = await ledger.secrets.for_tasks(scope).check(references)
        changes += (redeploy(service, revision, readings, now) for service, revision in members)
    return [change for change in changes if change]
