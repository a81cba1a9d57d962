"""What a deployment event would do, as `Client.plan` returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from moorage._api import call
from moorage._publisher import as_json
from moorage_controller.settings import Endpoints


@dataclass(frozen=True, slots=True, kw_only=True)
class FieldChange:
    field: str
    """A path, such as "taskDefinition.containerDefinitions[0].image"."""
    effect: str
    """On the tasks: "replace", "recheck", "steer", "scale", "route" or "inert"."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedTask:
    task_id: str | None
    """None for a task that has yet to start, and for another team's."""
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


async def plan_deployment(endpoints: Endpoints, spec: Mapping[str, Any]) -> Plan:
    request = {"events": [as_json(spec, "event").decode()]}
    [reply] = (await call(endpoints, "Moorage.PlanDeployments", request, long=True))["items"]
    return read_plan(reply)


def read_plan(reply: dict[str, Any]) -> Plan:
    raw = reply["plan"]

    def planned(task: dict[str, Any], service: str = raw["serviceName"]) -> PlannedTask:
        return PlannedTask(
            task_id=_last_part(arn) if (arn := task.get("taskArn")) else None,
            service=service,
            instance=_last_part(task["containerInstanceArn"]),
            zone=task["availabilityZone"],
            cause=task["cause"],
        )

    return Plan(
        cluster=_last_part(raw["clusterArn"]),
        service=raw["serviceName"],
        result=raw["result"],
        reason=raw["reason"],
        warnings=tuple(raw["warnings"]),
        changes=tuple(FieldChange(field=c["field"], effect=c["effect"]) for c in raw["changes"]),
        runs_before_release=raw["runsBeforeRelease"],
        steps=tuple(raw["steps"]),
        start=tuple(map(planned, raw["start"])),
        stop=tuple(map(planned, raw["stop"])),
        move=tuple(
            Move(old=planned(move | move["from"]), new=planned(move["to"] | {"cause": cause}))
            for move, cause in zip(raw["move"], reply["replacementCauses"], strict=True)
        ),
        stay=tuple(map(_last_part, raw["stay"])),
        preempt=tuple(map(planned, raw["preempt"], reply["preemptedServices"])),
        unfit=tuple(each["reason"] for each in raw["unfit"]),
        raw=raw,
    )


def _last_part(arn: str) -> str:
    return arn.rpartition("/")[2]
