"""Stops a standalone task that has run for longer than its time limit."""

from moorage_core.model.cluster import Cluster
from moorage_core.model.durations import duration_in_words
from moorage_core.model.lifecycle import RUNNING, Fault, Instant
from moorage_core.model.task import TIME_LIMIT, Task


def limit_ends(task: Task) -> Instant | None:
    """The limit counts from when the task is RUNNING. Its start has a timeout of its own."""
    if task.time_limit is None or task.state is not RUNNING:
        return None
    return task.started_at + task.time_limit


def stop_if_over(task: Task, cluster: Cluster, now: Instant) -> Task | None:
    """Not while its agent is away: it may have ended in time, and no order would reach it."""
    ends, host = limit_ends(task), cluster.instances.get(task.instance)
    if ends is None or now < ends or not (host and host.connected):
        return None
    reason = f"it reached its time limit of {duration_in_words(ends - task.started_at)}"
    return task.stop(now, reason, cause=TIME_LIMIT, fault=Fault.USER)
