"""How long a service waits before it replaces tasks that failed by the user's fault."""

from collections.abc import Iterable

from moorage_core.lifecycle import StopCode, after
from moorage_core.service import Backoff
from moorage_core.task import Task

MAX_DELAY = 300
STABLE_SECONDS = 60
"""A task that ran this long before it failed is no sign of a crash loop."""


def was_stable(failed: Task) -> bool:
    return 0 < failed.started_at <= after(failed.stopping_at, -STABLE_SECONDS)


def after_failures(backoff: Backoff, failed: Iterable[Task], base: float) -> Backoff:
    """The delay doubles with each round of failures, however many tasks fail in one round."""
    for task in sorted(failed, key=lambda task: task.since):
        if was_stable(task):
            backoff = Backoff()
        elif task.created_at >= backoff.failed_at:
            delay = min(base * 2 ** min(backoff.rounds, 30), MAX_DELAY)
            retry_at = after(task.since, delay)
            backoff = Backoff(backoff.rounds + 1, task.since, retry_at, cause_of(task))
    return backoff


def cause_of(failed: Task) -> str:
    exits = [
        f"{each.name} with code {each.exit_code}"
        for each in failed.containers
        if each.exit_code is not None
    ]
    exited = failed.stop_code is StopCode.ESSENTIAL_CONTAINER_EXITED and exits
    return f"{failed.reason} ({', '.join(exits)})" if exited else failed.reason
