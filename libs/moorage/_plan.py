"""What a deployment event would do, as `Client.plan` returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from moorage._publisher import as_json
from moorage_core.model.task import Task
from moorage_ledger import Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class FieldChange:
    field: str
    """A path, such as "taskDefinition.containerDefinitions[0].image"."""
    effect: str
    """On the tasks: "replace", "recheck", "steer", "scale", "route" or "inert"."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedTask:
    task_id: str | None
    """None for a task that has yet to start."""
    service: str
    instance: str
    """The id of the instance."""
    zone: str
    cause: str
    """The field of the event that calls for it, or another cause, such as preemption."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Move:
    """A task that is replaced by an equal one on another instance."""

    old: PlannedTask
    new: PlannedTask


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What one deployment event would do, if nothing else changed and new tasks turned healthy."""

    cluster: str
    service: str
    result: str
    """The answer's result; or "blocked"; or "unknown", if it has too many steps to work out."""
    reason: str
    warnings: tuple[str, ...]
    changes: tuple[FieldChange, ...]
    """Empty for a new service."""
    runs_before_release: bool = False
    """Whether the release waits for the service's `beforeRelease`."""
    steps: tuple[str, ...] = ()
    """In words, for a release that has a strategy or hooks."""
    start: tuple[PlannedTask, ...]
    stop: tuple[PlannedTask, ...]
    move: tuple[Move, ...]
    stay: tuple[str, ...]
    """The ids of the tasks that are left running."""
    preempt: tuple[PlannedTask, ...]
    """Other services' tasks that would be stopped to free capacity."""
    unfit: tuple[str, ...]
    """For each task that could not be placed, why."""
    raw: dict[str, Any] = field(repr=False, compare=False)
    """As `moorage plan --json` prints it."""

    @property
    def ok(self) -> bool:
        """Whether the service would be as the event asks: "completed" or "unchanged"."""
        return self.result in ("completed", "unchanged")


async def plan_deployment(ledger: Ledger, spec: Mapping[str, Any]) -> Plan:
    # Not at the top, where every program that only deploys would pay for loading the scheduler.
    from moorage_core.plan.deployment_plan import describe_plan
    from moorage_ledger.planning import plan_events

    [plan] = await plan_events(ledger, [as_json(spec, "event")])
    forecast = plan.forecast

    def planned(task: Task, *, exists: bool) -> PlannedTask:
        return PlannedTask(
            task_id=task.id if exists else None,
            service=task.service,
            instance=task.instance,
            zone=task.zone,
            cause=plan.cause_of(task),
        )

    return Plan(
        cluster=plan.cluster,
        service=plan.service,
        result=plan.result,
        reason=plan.reason,
        warnings=plan.warnings,
        changes=tuple(
            FieldChange(field=each.field, effect=each.effect.value) for each in plan.changes
        ),
        runs_before_release=forecast.before_release is not None,
        steps=plan.steps,
        start=tuple(planned(task, exists=False) for task in forecast.start),
        stop=tuple(planned(task, exists=True) for task in forecast.stop),
        move=tuple(
            Move(old=planned(old, exists=True), new=planned(new, exists=False))
            for old, new in forecast.move
        ),
        stay=tuple(sorted(task.id for task in forecast.stay)),
        preempt=tuple(planned(task, exists=True) for task in forecast.preempt),
        unfit=tuple(task.reason for task in forecast.unfit),
        raw=describe_plan(plan),
    )
