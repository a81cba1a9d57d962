"""Scale-in protection: who may have it, and for how long. `rollout/protection.py` acts on it."""

from typing import NamedTuple

from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import WAITING, Instant, after
from moorage_core.model.service import ServiceState
from moorage_core.model.task import Task

DEFAULT_MINUTES, MAX_MINUTES = 120, 2880


class Refusal(NamedTuple):
    reason: str
    """One of ECS's: MISSING, TASK_NOT_VALID or DEPLOYMENT_BLOCKED."""
    detail: str


MISSING = Refusal("MISSING", "There is no such task.")


def minutes_of(enabled: bool, stated: object, field: str) -> int:
    """For how long a request asks for protection. 0 ends it."""
    if stated is not None and not (type(stated) is int and 1 <= stated <= MAX_MINUTES):
        raise Invalid(f"{field}: must be a whole number from 1 to {MAX_MINUTES}")
    if not enabled:
        return 0
    return stated if isinstance(stated, int) else DEFAULT_MINUTES


def why_not_eligible(task: Task) -> Refusal | None:
    if task.is_standalone or not task.service:
        return Refusal("TASK_NOT_VALID", "Only the tasks of a service can be protected.")
    return None


def protect(
    task: Task, minutes: int, cluster: Cluster, now: Instant, granted: int = 0
) -> Task | Refusal:
    """The task's next version, or the task itself if nothing changes.

    `granted` counts its service's tasks that have just been protected, unknown to `cluster`.
    """
    if refusal := why_not_eligible(task):
        return refusal
    if not minutes:
        return task.revise(protected_until=0) if task.is_protected(now) else task
    if not task.live:
        return Refusal("TASK_NOT_VALID", "The task is stopping, or has stopped.")
    if task.state is WAITING:
        return Refusal("TASK_NOT_VALID", "The task has yet to be placed.")
    service = cluster.services.get(task.service)
    if service is None or service.state is not ServiceState.ACTIVE:
        return Refusal("TASK_NOT_VALID", "Its service is deleted.")
    if not task.is_protected(now):
        protected = granted + sum(each.is_protected(now) for each in cluster.tasks_of(task.group))
        if protected >= service.spec.desired:
            detail = f"It would have more protected tasks than the {service.spec.desired} desired."
            return Refusal("DEPLOYMENT_BLOCKED", detail)
    return task.revise(protected_until=after(now, minutes * 60))
