"""A service's release under way, and its history."""

from collections.abc import Sequence

from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model.service import Service
from moorage_core.model.strategy import Stage, StagedRelease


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


def previous_revision(service: Service, history: Sequence[Json]) -> str | None:
    """The last other revision that was released in full. `history` is newest first."""
    completed = (each["taskDefinition"] for each in history if each["result"] == "completed")
    return next(
        (each for each in completed if each and each != service.spec.target.definition), None
    )
