"""What the reconciler reads besides the service itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from moorage_core.model.backlog import MAX_WAITING
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.scheduler.fleet import Fleet

HEALTHY_AFTER = 3
"""Seconds that a task with no health check must run to count as healthy, by default."""
MIN_HEALTHY_TIME = 40
"""Seconds that a release's first wave must stay up, by default. ECS waits as long for any task."""


@dataclass(frozen=True, slots=True)
class Policy:
    """Times are in seconds."""

    healthy_after: float
    stuck_after: float
    restart_backoff: float
    rebalance_after: float
    min_healthy_time: float = MIN_HEALTHY_TIME
    tasks_per_step: int = 500
    bytes_per_step: int = 2**20
    max_waiting: int = MAX_WAITING
    awaits_proxies: bool = True
    """False in a dry run, which assumes that they take up every change at once."""

    def for_service(self, service: Service) -> "Policy":
        """With the service's own `minHealthyTime`, which also bounds `healthy_after`."""
        stated = service.spec.health_times.min_healthy_time
        seconds = self.min_healthy_time if stated is None else stated
        if seconds == self.min_healthy_time >= self.healthy_after:
            return self
        return replace(
            self, min_healthy_time=seconds, healthy_after=min(self.healthy_after, seconds)
        )


@dataclass(frozen=True, slots=True)
class Context:
    cluster: Cluster
    fleet: Callable[[], Fleet]
    """Called only when it is needed, since most reconciliations do without."""
    now: Instant
    policy: Policy
    new_id: Callable[[], str]
    published_until: float = math.inf
    """Kafka has every commit from before this instant."""
