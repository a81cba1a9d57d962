"""What each policy makes of the latest figures.

It is cautious both ways. A task that has not reported counts as idle for scaling out, and rules out
scaling in. The count is worked out from the load, and never from the count before, so tasks that
cannot start do not make it rise further.
"""

import math
from dataclasses import dataclass

from moorage_core.model.autoscaling import Metric, ScalingPolicy
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import RUNNING, WAITING, Instant, after
from moorage_core.model.service import Service
from moorage_core.model.service_usage import STALE_SECONDS, ServiceUsage
from moorage_core.model.task_visibility import why_unknown

TOLERANCE = 0.1
"""It scales out this far above the target, and in only to a count that stays this far below it."""
WARM_UP_SECONDS = 30
"""A task's use of CPU is no sign of load until it has run for this long."""
MOST_WARMING_UP = 0.25


@dataclass(frozen=True, slots=True)
class Reading:
    policy: ScalingPolicy
    at: Instant
    value: float
    """In the units of the policy's target."""
    tasks: int
    """Over how many it is the average."""
    partial: bool
    """Whether a task that has had time to report has not."""
    more: int | None = None
    """The count that the load calls for, if that is above the desired one."""
    fewer: int | None = None
    """The count that would do, if that is below it."""


@dataclass(frozen=True, slots=True)
class Tasks:
    running: int
    warm: int
    settled: bool
    """Whether none is starting, and the state of each is known. Waiting ones carry no load."""

    @property
    def too_many_are_new(self) -> bool:
        return self.running - self.warm > self.running * MOST_WARMING_UP

    @classmethod
    def of(cls, service: Service, cluster: Cluster, now: Instant) -> "Tasks":
        placed = [t for t in cluster.tasks_of(service.group) if t.live and t.state is not WAITING]
        running = [task for task in placed if task.state is RUNNING]
        unknown = any(why_unknown(task, cluster.instances) for task in running)
        warm = sum(after(task.started_at, WARM_UP_SECONDS) <= now for task in running)
        return cls(len(running), warm, len(running) == len(placed) and not unknown)


def read(
    policy: ScalingPolicy, usage: ServiceUsage | None, tasks: Tasks, desired: int, now: Instant
) -> Reading | None:
    """None if there are no figures for it."""
    if usage is None or after(usage.at, STALE_SECONDS) < now or not tasks.running:
        return None
    if policy.metric is Metric.REQUESTS:
        if usage.requests_per_second is None:
            return None
        counted = tasks.running
        value = usage.requests_per_second * 60 / counted
        at_least = at_most = value * counted
    else:
        is_cpu = policy.metric is Metric.CPU
        reserved = usage.cpu_reserved if is_cpu else usage.memory_reserved
        if not (reserved and (counted := usage.tasks)):
            return None
        value = 100 * (usage.cpu_used if is_cpu else usage.memory_used) / reserved
        at_most = value * counted
        at_least = _of_warm_tasks(value, counted, tasks.warm) if is_cpu else at_most
        # A release runs extra tasks, and what those use by merely running is no load.
        at_least *= min(desired / counted, 1)

    too_high = at_least > desired * policy.target * (1 + TOLERANCE)
    enough = max(_rounded_up(at_most / (policy.target * (1 - TOLERANCE))), 1)
    too_low = enough < desired and tasks.settled and counted >= tasks.running
    more = _rounded_up(at_least / policy.target) if too_high else None
    fewer = enough if too_low else None
    return Reading(policy, usage.at, value, counted, counted < tasks.warm, more, fewer)


def _of_warm_tasks(percent: float, counted: int, warm: int) -> float:
    """The figures are sums. So each new task is taken to be busy starting, and with many of those
    they say nothing of the load."""
    warming_up = max(counted - warm, 0)
    if warming_up > counted * MOST_WARMING_UP:
        return 0
    return percent * counted - max(percent, 100) * warming_up


def _rounded_up(count: float) -> int:
    return math.ceil(round(count, 6))
