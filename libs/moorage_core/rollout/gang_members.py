"""Tells a whole gang from one that has lost a member, for services and for runs."""

from collections.abc import Collection, Iterable

from moorage_core.model.gang import GANG
from moorage_core.model.lifecycle import WAITING
from moorage_core.model.task import MAX_REASON, Task


def by_gang(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    """By the gang's id, the oldest first. Tasks that are in none are under ""."""
    gangs: dict[str, list[Task]] = {}
    for task in sorted(tasks, key=lambda task: (task.created_at, task.id)):
        gangs.setdefault(task.gang.id if task.gang else "", []).append(task)
    return gangs


def refused(members: Collection[Task]) -> Task | None:
    """A member that waits although another is placed, as it does once its agent has refused it."""
    if all(task.state is WAITING for task in members):
        return None
    return next((task for task in members if task.state is WAITING), None)


def lost_member_reason(members: list[Task], ended: Iterable[Task]) -> str:
    """The `stoppedReason` of the live `members`. A task that has been retired cannot be named."""
    gang = members[0].gang
    own = [t for t in ended if gang and t.gang and t.gang.id == gang.id and t.cause != GANG]
    if (lost := min(own, key=lambda t: t.stopping_at, default=refused(members))) is None:
        return "Its gang lost a task"
    return f"Its gang lost task {lost.id[:8]}: {lost.reason}"[:MAX_REASON]
