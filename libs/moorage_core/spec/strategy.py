"""Reads the strategy and the pause hooks in a service's `deploymentConfiguration`.

The service's record keeps these fields as they were written, and `ServiceSpec.strategy` has what
they come to. Lambda hooks and alarms are refused by the table in `field_classes`.
"""

import json
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from moorage_core.errors import Invalid
from moorage_core.model.strategy import PauseHook, Stage, Strategy, StrategyName, TrafficStep
from moorage_core.spec.fields import Document, Fraction, either_case, validate

FIELD = "deploymentConfiguration"
MAX_HOOKS = 10

_SETTINGS = {
    "bakeTimeInMinutes": (StrategyName.BLUE_GREEN, StrategyName.CANARY, StrategyName.LINEAR),
    "canaryConfiguration": (StrategyName.CANARY,),
    "linearConfiguration": (StrategyName.LINEAR,),
}
"""The strategies that use each."""

_ROLLING_PAUSES = (Stage.PRE_SCALE_UP,)
_PAUSES = (
    Stage.PRE_SCALE_UP,
    Stage.POST_SCALE_UP,
    Stage.POST_TEST_TRAFFIC_SHIFT,
    Stage.PRE_PRODUCTION_TRAFFIC_SHIFT,
    Stage.POST_PRODUCTION_TRAFFIC_SHIFT,
)


def _in_tenths(percent: float) -> float:
    if Decimal(str(percent)) * 10 % 1:
        raise ValueError("must be a multiple of 0.1")
    return percent


_Minutes = Annotated[Fraction, Field(ge=0, le=1440)]
_Percent = Annotated[Fraction, Field(ge=0, le=100), AfterValidator(_in_tenths)]


class _Canary(Document):
    canary_percent: Annotated[_Percent, Field(ge=0.1)] = 5
    canary_bake_time_in_minutes: _Minutes = 10


class _Linear(Document):
    step_percent: Annotated[_Percent, Field(ge=3)] = 10
    step_bake_time_in_minutes: _Minutes = 6


class _Timeout(Document):
    timeout_in_minutes: Annotated[Fraction, Field(ge=1, le=20_160)] = 1440
    action: Annotated[Literal["ROLLBACK", "CONTINUE"], either_case("upper")] = "ROLLBACK"


class _Hook(Document):
    target_type: Annotated[Literal["PAUSE"], either_case("upper")]
    lifecycle_stages: Annotated[
        tuple[Annotated[str, either_case("upper")], ...], Field(min_length=1)
    ]
    timeout_configuration: _Timeout = _Timeout()


class _Alarms(Document):
    alarm_names: tuple[str, ...] = ()
    enable: Annotated[bool, Field(strict=True)]


class StrategyFields(Document):
    strategy: Annotated[StrategyName, either_case("upper")] = StrategyName.ROLLING
    bake_time_in_minutes: _Minutes | None = None
    canary_configuration: _Canary = _Canary()
    linear_configuration: _Linear = _Linear()
    lifecycle_hooks: Annotated[tuple[_Hook, ...], Field(max_length=MAX_HOOKS)] = ()
    alarms: _Alarms | None = None


def stated_in(extra_fields: str) -> dict[str, Any]:
    """The fields of `deploymentConfiguration` that a service's record keeps as written."""
    stated: dict[str, Any] = json.loads(extra_fields).get(FIELD, {})
    return stated


def read_strategy(configuration: dict[str, Any]) -> Strategy:
    """Raises `Invalid`, naming the field."""
    if not configuration:
        return Strategy()
    stated = validate(StrategyFields, configuration, FIELD)
    if stated.strategy is StrategyName.BLUE_GREEN and stated.bake_time_in_minutes is None:
        raise Invalid(
            f"{FIELD}.bakeTimeInMinutes: is required for BLUE_GREEN. It is how long the old tasks "
            "keep running after traffic has moved, so that a rollback is instant"
        )
    hooks = (_hook(index, each, stated) for index, each in enumerate(stated.lifecycle_hooks))
    return Strategy(name=stated.strategy, steps=_steps(stated), hooks=tuple(hooks))


def stored_strategy(extra_fields: str) -> Strategy:
    """For a rollback, which is never refused: fields that cannot be read mean a rolling update."""
    try:
        return read_strategy(stated_in(extra_fields))
    except Invalid:
        return Strategy()


def strategy_warnings(extra_fields: str, in_effect: Strategy) -> list[str]:
    if not (configuration := stated_in(extra_fields)):
        return []
    try:
        asked = read_strategy(configuration)
    except Invalid as error:
        return [f"{error}. The service's next release will be refused until that is changed"]
    if asked != in_effect:
        return [f"{FIELD}: its strategy and hooks take effect when the service is next deployed"]
    return [
        f"{FIELD}.{name}: is stored, but not acted on. The strategy is {asked.name}"
        for name, strategies in _SETTINGS.items()
        if configuration.get(name) and asked.name not in strategies
    ]


def _steps(stated: StrategyFields) -> tuple[TrafficStep, ...]:
    canary, linear = stated.canary_configuration, stated.linear_configuration
    percents: list[float] = []
    minutes = 0.0
    if stated.strategy is StrategyName.ROLLING:
        return ()
    if stated.strategy is StrategyName.CANARY:
        percents, minutes = [canary.canary_percent], canary.canary_bake_time_in_minutes
    elif stated.strategy is StrategyName.LINEAR:
        tenths = round(linear.step_percent * 10)
        percents = [each / 10 for each in range(tenths, 1000, tenths)]
        minutes = linear.step_bake_time_in_minutes
    partial = (TrafficStep(percent=each, bake_time=minutes * 60) for each in percents if each < 100)
    return *partial, TrafficStep(percent=100, bake_time=(stated.bake_time_in_minutes or 0) * 60)


def _hook(index: int, hook: _Hook, stated: StrategyFields) -> PauseHook:
    allowed = _ROLLING_PAUSES if stated.strategy is StrategyName.ROLLING else _PAUSES
    for stage in hook.lifecycle_stages:
        if stage not in allowed:
            raise Invalid(
                f"{FIELD}.lifecycleHooks[{index}].lifecycleStages: a {stated.strategy} release "
                f"cannot pause at {stage[:100]}, only at {', '.join(allowed)}"
            )
    return PauseHook(
        stages=tuple(stage for stage in allowed if stage in hook.lifecycle_stages),
        timeout=hook.timeout_configuration.timeout_in_minutes * 60,
        continues_on_timeout=hook.timeout_configuration.action == "CONTINUE",
    )
