"""How long a service waits before it replaces tasks that failed by the user's fault."""

from collections.abc import Iterable

from moorage_core.lifecycle import after
from moorage_core.service import Backoff
from moorage_core.task import Task

MAX_DELAY = 300
STABLE_SECONDS = 60
"""A task that ran this long before it failed is no sign of a crash loop."""


def after_failures(backoff: Backoff, failed: Iterable[Task], base: float) -> Backoff:
    """The delay doubles with each round of failures, however many tasks fail in one round."""
    for task in sorted(failed, key=lambda task: task.since):
        if task.started_at and task.stopping_at >= after(task.started_at, STABLE_SECONDS):
            backoff = Backoff()
        elif task.created_at >= backoff.failed_at:
            delay = min(base * 2 ** min(backoff.rounds, 30), MAX_DELAY)
            backoff = Backoff(backoff.rounds + 1, task.since, after(task.since, delay), task.reason)
    return backoff
