"""How a service's count follows its load: what AWS calls its scalable target.

It is a part of the service's record, so it changes in one step with the count, and goes with it.
"""

from enum import StrEnum

import msgspec
from msgspec.structs import replace

from moorage_core.model.lifecycle import Instant

AUTOSCALER = "autoscaling"
"""The name under which its changes are recorded."""
SCALED, NOT_SCALED = "SERVICE_DESIRED_COUNT_UPDATED", "SERVICE_SCALING_IMPAIRED"
LIMITS_CHANGED = "SERVICE_SCALING_LIMITS_UPDATED"
"""These three are names of a `ServiceAction`."""

MAX_POLICIES = 10
MAX_SCHEDULED_ACTIONS = 50


class Metric(StrEnum):
    """The values are the fields of an event's `autoscaling`."""

    CPU = "cpu"
    MEMORY = "memory"
    REQUESTS = "requestsPerTask"


class ScalingPolicy(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    metric: Metric
    target: float
    """A percentage of what is reserved or, as on AWS, requests a minute for each task."""
    created_at: Instant
    scale_out_cooldown: int | None = None
    scale_in_cooldown: int | None = None
    """These two are in seconds."""
    disable_scale_in: bool = False
    high_resolution: bool = False
    resource_label: str = ""
    """These two are kept only to be described."""


class ScheduledAction(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It sets one limit, or both, each time that it fires."""

    name: str
    expression: str
    timezone: str = ""
    min: int | None = None
    max: int | None = None
    created_at: Instant
    start_at: Instant = 0
    end_at: Instant = 0
    next_at: Instant = 0
    """0 if it will not fire again."""


class Obstacle(StrEnum):
    MAX = "max"
    QUOTA = "quota"
    NO_DATA = "no data"


class Impairment(msgspec.Struct, frozen=True, array_like=True):
    """Why the count does not follow the load."""

    obstacle: Obstacle
    reason: str
    since: Instant


class Scaling(msgspec.Struct, frozen=True, array_like=True):
    at: Instant
    before: int
    after: int
    reason: str


class Autoscaling(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    min: int
    max: int
    created_at: Instant
    policies: tuple[ScalingPolicy, ...] = ()
    actions: tuple[ScheduledAction, ...] = ()
    scale_out_suspended: bool = False
    scale_in_suspended: bool = False
    schedule_suspended: bool = False
    role: str = ""
    tags: dict[str, str] = {}
    stated: str = ""
    """A digest of the limits and the schedule that an event gave. Empty if the API has set any."""

    new_limits: str = ""
    """What set the limits, until the count has been brought within them."""
    last_scaling: Scaling | None = None
    impairment: Impairment | None = None

    @property
    def settings(self) -> "Autoscaling":
        """Without what the autoscaler has noted."""
        actions = tuple(replace(each, next_at=0) for each in self.actions)
        return replace(self, actions=actions, new_limits="", last_scaling=None, impairment=None)

    def within_limits(self, count: int) -> int:
        return min(max(count, self.min), self.max)
