"""A service's release under way, and where a rollback would take it."""

from collections.abc import Sequence

from moorage_core import ecs
from moorage_core.admission import earlier_revisions, release_actions
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.history import SpecChange
from moorage_core.model.service import Service
from moorage_core.model.strategy import Stage, StagedRelease
from moorage_core.spec.deployment_event import parse_event


def under_way(cluster: str, service: Service) -> Json | None:
    """None unless it has steps or hooks."""
    latest = service.deployment
    if not (latest.in_progress and (staged := latest.staged)):
        return None
    return {
        "arn": ecs.deployment_arn("service-deployment", cluster, service.name, latest.id),
        "strategy": staged.strategy.name,
        "stage": staged.stage,
        "steps": _steps(staged) if staged.strategy.steps else [],
        "pause": staged.pause,
        "bakeEnds": staged.bake_ends,
    }


def _steps(staged: StagedRelease) -> list[Json]:
    shifts = [(f"{each.percent:g}%", each.bake_time) for each in staged.strategy.steps]
    steps = [("Start new tasks", 0.0), *shifts, ("Stop old tasks", 0.0)]
    if staged.stage is Stage.CLEAN_UP:
        current = len(steps) - 1
    else:  # A pause before a shift belongs to the step whose share is being served.
        current = sum(each.percent <= staged.percent for each in staged.strategy.steps)
    return [
        {
            "name": name,
            "bakeSeconds": bake_time,
            "progress": "done" if at < current else "current" if at == current else "coming",
        }
        for at, (name, bake_time) in enumerate(steps)
    ]


def rollback_target(service: Service, deployments: Sequence[SpecChange]) -> str | None:
    """The task definition to which `moorage rollback` would go, if it would do anything."""
    if service.deployment.is_rolling_back:
        return None
    if release_actions.is_unfinished(service):
        return service.status.last_good.definition if service.status.last_good else None
    event = parse_event({"action": "rollback", "serviceName": service.name})
    try:
        return earlier_revisions.choose(service, deployments, event).definition
    except Invalid:
        return None
