"""The `autoscaling` field of a deployment event."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import MAX_SCHEDULED_ACTIONS, Metric
from moorage_core.model.schedule_expression import read_expression
from moorage_core.spec.fields import Document, Number, Text

MAX_COUNT = 100_000
LEAST_TARGET, MAX_TARGET = 0.01, 10**7


def _read_target(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value.removesuffix("%") if isinstance(value, str) else value


_Count = Annotated[Number, Field(ge=0, le=MAX_COUNT)]
_Target = Annotated[
    float, Field(ge=LEAST_TARGET, le=MAX_TARGET, allow_inf_nan=False), BeforeValidator(_read_target)
]


class ScheduledLimits(Document):
    expression: Text
    timezone: Text = ""
    min: _Count | None = None
    max: _Count | None = None


class StatedAutoscaling(Document):
    min: _Count = 1
    max: _Count
    cpu: _Target | None = None
    memory: _Target | None = None
    """These two are percentages of what the tasks reserve."""
    requests_per_task: _Target | None = None
    """A second."""
    schedule: Annotated[tuple[ScheduledLimits, ...], Field(max_length=MAX_SCHEDULED_ACTIONS)] = ()

    @property
    def targets(self) -> dict[Metric, float]:
        """In the units of `ScalingPolicy.target`."""
        per_minute = self.requests_per_task and self.requests_per_task * 60
        stated = {Metric.CPU: self.cpu, Metric.MEMORY: self.memory, Metric.REQUESTS: per_minute}
        return {metric: target for metric, target in stated.items() if target}

    def check(self) -> None:
        """Raises `Invalid`."""
        check_limits(self.min, self.max, "autoscaling.min", "max")
        if not (self.targets or self.schedule):
            raise Invalid("autoscaling: needs cpu, memory, requestsPerTask or schedule")
        for metric, target in self.targets.items():
            check_target(metric, target, f"autoscaling.{metric}")
        for index, each in enumerate(self.schedule):
            path = f"autoscaling.schedule[{index}]"
            read_expression(
                each.expression, each.timezone, f"{path}.expression", f"{path}.timezone"
            )
            if each.min is None and each.max is None:
                raise Invalid(f"{path}: needs min, max or both")
            check_limits(each.min, each.max, f"{path}.min", "max")


def check_limits(least: int | None, most: int | None, least_field: str, most_field: str) -> None:
    for field, count in (least_field, least), (most_field, most):
        if count is not None and not 0 <= count <= MAX_COUNT:
            raise Invalid(f"{field}: must be from 0 to {MAX_COUNT}")
    if least is not None and most is not None and least > most:
        raise Invalid(f"{least_field}: is {least}, which is more than {most_field}, {most}")


def check_target(metric: Metric, target: float, field: str) -> None:
    if metric is Metric.REQUESTS:
        if not LEAST_TARGET <= target <= MAX_TARGET * 60:
            raise Invalid(f"{field}: must be from {LEAST_TARGET} to {MAX_TARGET * 60}")
    elif not 1 <= target <= 100:
        raise Invalid(f"{field}: must be a percentage from 1 to 100")
