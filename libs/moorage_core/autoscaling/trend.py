"""For how long a service's load has been too high, or too low.

Only the deployment service's memory has this. Losing it delays a change, and never causes one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from moorage_core.autoscaling.readings import Reading
from moorage_core.model.autoscaling import ScalingPolicy
from moorage_core.model.lifecycle import Instant, after
from moorage_core.model.service_usage import STALE_SECONDS


@dataclass(frozen=True, slots=True)
class Streak:
    """Readings that all called for a change in one direction. The times are theirs."""

    since: Instant
    until: Instant
    count: int
    """Of the counts that they called for, the nearest to the desired one."""
    reading: Reading
    """The one that called for it."""

    def has_lasted(self, seconds: float) -> bool:
        return self.until >= after(self.since, seconds)


@dataclass(frozen=True, slots=True)
class Trend:
    desired: int = 0
    policies: tuple[ScalingPolicy, ...] = ()
    """It begins again when either of these two changes."""
    high: Streak | None = None
    low: Streak | None = None
    no_data_since: Instant = 0

    def followed_by(
        self, readings: Sequence[Reading], *, may_scale_in: bool, now: Instant
    ) -> "Trend":
        """Any policy can scale out. To scale in, all that may must agree, and have figures."""
        complete = len(readings) == len(self.policies) and not any(r.partial for r in readings)
        high = low = None
        voters = [each for each in readings if not each.policy.disable_scale_in]
        if (top := max(readings, key=lambda each: each.more or 0, default=None)) and top.more:
            high = self._extended(self.high, top, top.more)
        elif may_scale_in and complete and voters and all(each.fewer for each in voters):
            top = max(voters, key=lambda each: each.fewer or 0)
            # One that may not scale in must still not be driven to scale out again.
            others = (each.tasks * each.value / each.policy.target for each in readings)
            count = max(top.fewer or 0, *map(math.ceil, others))
            low = self._extended(self.low, top, count) if count < self.desired else None
        no_data_since = 0 if complete else self.no_data_since or now
        return Trend(self.desired, self.policies, high, low, no_data_since)

    def _extended(self, streak: Streak | None, reading: Reading, count: int) -> Streak:
        if streak is None or reading.at > after(streak.until, STALE_SECONDS):
            return Streak(reading.at, reading.at, count, reading)
        if abs(streak.count - self.desired) < abs(count - self.desired):
            return Streak(streak.since, reading.at, streak.count, streak.reading)
        return Streak(streak.since, reading.at, count, reading)
