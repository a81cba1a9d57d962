"""Stops a standalone task that has run for longer than its time limit."""

from moorage_core.model.durations import duration_in_words
from moorage_core.model.lifecycle import RUNNING, Fault, Instant
from moorage_core.model.task import TIME_LIMIT, Task


def limit_ends(task: Task) -> Instant | None:
    """The limit counts from when the task is RUNNING. Its start has a timeout of its own."""
    if task.time_limit is None or task.state is not RUNNING:
        return None
    return task.started_at + task.time_limit


def stop_if_over(task: Task, now: Instant) -> Task | None:
    if (ends := limit_ends(task)) is None or now < ends:
        return None
    reason = f"it reached its time limit of {duration_in_words(ends - task.started_at)}"
    return task.stop(now, reason, cause=TIME_LIMIT, fault=Fault.USER)
