"""How a release moves traffic to its new tasks, and how far it has got."""

from enum import StrEnum

import msgspec

from moorage_core.model.lifecycle import Instant


class StrategyName(StrEnum):
    ROLLING = "ROLLING"
    BLUE_GREEN = "BLUE_GREEN"
    CANARY = "CANARY"
    LINEAR = "LINEAR"


class Stage(StrEnum):
    """ECS's lifecycle stages, in order. PRE_ and PRODUCTION_TRAFFIC_SHIFT repeat for each step."""

    PRE_SCALE_UP = "PRE_SCALE_UP"
    SCALE_UP = "SCALE_UP"
    POST_SCALE_UP = "POST_SCALE_UP"
    TEST_TRAFFIC_SHIFT = "TEST_TRAFFIC_SHIFT"
    POST_TEST_TRAFFIC_SHIFT = "POST_TEST_TRAFFIC_SHIFT"
    PRE_PRODUCTION_TRAFFIC_SHIFT = "PRE_PRODUCTION_TRAFFIC_SHIFT"
    PRODUCTION_TRAFFIC_SHIFT = "PRODUCTION_TRAFFIC_SHIFT"
    POST_PRODUCTION_TRAFFIC_SHIFT = "POST_PRODUCTION_TRAFFIC_SHIFT"
    BAKE_TIME = "BAKE_TIME"
    CLEAN_UP = "CLEAN_UP"


class TrafficStep(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    percent: float
    """The new revision's share of the requests."""
    bake_time: float = 0
    """Seconds until the next step. After the last one: until the old tasks stop."""


class PauseHook(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    stages: tuple[Stage, ...]
    timeout: float = 86_400
    """Seconds."""
    continues_on_timeout: bool = False


class Strategy(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """From a service's `deploymentConfiguration`."""

    name: StrategyName = StrategyName.ROLLING
    steps: tuple[TrafficStep, ...] = ()
    """The last is at 100%. A rolling update has none."""
    hooks: tuple[PauseHook, ...] = ()


class Pause(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A hook that waits for `promote` or a rollback."""

    id: str
    """ECS's `hookId`."""
    expires_at: Instant
    continues_on_timeout: bool = False


class StagedRelease(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Where a release stands that has traffic steps or hooks."""

    strategy: Strategy
    """As it was when the release began."""
    stage: Stage
    since: Instant
    step: int = 0
    """An index of the strategy's steps."""
    percent: float = 0
    """The share of requests that the new revision is to get now."""
    pause: Pause | None = None
    hooks_passed: int = 0
    """Of this stage's hooks, which pause one after another."""
    bake_ends: Instant = 0
    """Set once the proxies serve a step, and in BAKE_TIME."""

    @property
    def keeps_old_tasks(self) -> bool:
        """Whether they stay at full size, and get the requests that `percent` leaves."""
        if self.strategy.steps:
            return self.stage is not Stage.CLEAN_UP
        return self.stage is Stage.PRE_SCALE_UP

    @property
    def gets_test_traffic(self) -> bool:
        """Whether test listeners lead to the new revision."""
        return self.stage not in (Stage.PRE_SCALE_UP, Stage.SCALE_UP, Stage.POST_SCALE_UP)
