"""How a deployment begins, and how it takes over the tasks that it need not replace."""

import hashlib
from collections.abc import Container
from typing import NamedTuple

from moorage_core.model.deployment import Deployment, DeploymentState, RolledBack
from moorage_core.model.events import DeploymentChange
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Backoff, Recheck, Service, Target
from moorage_core.model.strategy import Stage, StagedRelease
from moorage_core.rollout import image_digests, proof
from moorage_core.rollout.actions import Actions, UpdateTask
from moorage_core.rollout.view import ServiceView

MOST_WITHDRAWN = 10


class Begun(NamedTuple):
    service: Service
    event: DeploymentChange


def begin(
    service: Service, target: Target, now: Instant, id_seed: str, rollback_reason: str | None = None
) -> Begun:
    """Starts a deployment of `target`. What an earlier one left unchecked stays to be checked."""
    digest = hashlib.sha256(f"{id_seed} {now}".encode()).digest()
    deployment = Deployment(
        id=f"ecs-svc/{int.from_bytes(digest[:8]) % 10**19:019}",
        state=DeploymentState.ROLLING_BACK if rollback_reason else DeploymentState.IN_PROGRESS,
        created_at=now,
        proof=proof.initial(service, target),
        rolled_back=RolledBack(definition=service.spec.target.definition, reason=rollback_reason)
        if rollback_reason
        else None,
        staged=None if rollback_reason else _first_stage(service, target, now),
        withdrawn=tuple(
            each for each in withdrawn_on_leaving(service) if each != target.template_hash
        ),
    )
    event = DeploymentChange(
        service=service.name,
        deployment=deployment.id,
        state="IN_PROGRESS",
        rolls_back=bool(rollback_reason),
        reason=rollback_reason or f"ECS deployment {deployment.id} in progress.",
    )
    previous, status = service.spec.target, service.status
    same_tasks = target.template_hash == previous.template_hash
    if same_tasks and service.deployment.failure and not service.is_last_good(target.template_hash):
        target = image_digests.unpinned(target)  # Its image may have been mended since it failed.
    begun = service.amend(deployment=deployment).with_spec(target=target)
    begun = begun.with_status(
        recheck=status.recheck | rechecks(previous, target),
        failing_on=status.failing_on if same_tasks else (),
        backoff=Backoff(),
        stalled=False,
    )
    return Begun(begun, event)


def _first_stage(service: Service, target: Target, now: Instant) -> StagedRelease | None:
    """`service` still has the previous deployment. A change that replaces no task carries it on."""
    previous, spec = service.deployment, service.spec
    if not previous.id or service.is_last_good(target.template_hash):
        return None
    if target.template_hash == spec.target.template_hash and not previous.failure:
        return previous.staged
    if spec.daemon or not (spec.strategy.steps or spec.strategy.hooks):
        return None
    return StagedRelease(strategy=spec.strategy, stage=Stage.PRE_SCALE_UP, since=now)


def withdrawn_on_leaving(service: Service) -> tuple[str, ...]:
    """`Deployment.withdrawn`, once the latest deployment has failed or been superseded."""
    latest = service.deployment
    own = (service.spec.target.template_hash,) if latest.keeps_old_tasks else ()
    return (*latest.withdrawn, *own)[-MOST_WITHDRAWN:]


def rechecks(old: Target, new: Target) -> frozenset[Recheck]:
    """The placement rules against which the running tasks must be checked again."""
    before, after = old.rules, new.rules
    added = set(after.constraints.member_of) - set(before.constraints.member_of)
    due = {
        Recheck.CONSTRAINTS: added or after.constraints.distinct > before.constraints.distinct,
        Recheck.SPREAD: before.spreads != after.spreads,
        Recheck.AFFINITIES: before.affinities != after.affinities,
        Recheck.STRATEGY: before.strategies != after.strategies,
        # New tasks go where they fit beside the old ones, which may not be where they belong.
        Recheck.DRIFT: old.template_hash != new.template_hash,
    }
    return frozenset(recheck for recheck, changed in due.items() if changed)


def adopt_tasks(view: ServiceView, excluding: Container[str] = ()) -> Actions:
    """Current tasks of an earlier deployment become this one's, without a restart."""
    latest, target = view.service.deployment.id, view.service.spec.target
    earlier = [
        task
        for task in view.tasks.current.values()
        if task.deployment != latest and task.id not in excluding
    ]
    for task in earlier[: max(view.left_in_batch, 0)]:
        adopted = task.revise(
            deployment=latest,
            definition=target.definition,
            priority=target.priority,
            ports=target.ports,
            replaces="",
        )
        yield UpdateTask(adopted)
