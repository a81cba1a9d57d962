"""What the stopped tasks of one attempt at a run amount to."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage_core.model.lifecycle import StopCode
from moorage_core.model.schedule import RunState
from moorage_core.model.task import Task

REPLACED = "replaced"
"""The `cause` of the stop of a task whose run gives way to a later one."""
MAX_REASON = 300


class Outcome(NamedTuple):
    state: RunState
    reason: str
    to_retry: int = 0
    """How many tasks a retry would start."""


def outcome_of(tasks: Sequence[Task | None]) -> Outcome:
    """None stands for a task whose record is gone."""
    known = [task for task in tasks if task]
    if len(known) < len(tasks) or any(map(_is_in_doubt, known)):
        return Outcome(RunState.UNKNOWN, "the ledger has lost how its tasks ended")
    if not (failed := [task for task in known if not task.clean_exit]):
        return Outcome(RunState.SUCCEEDED, "exited with 0")
    for task in failed:
        if task.stop_code is StopCode.USER_INITIATED or task.cause == REPLACED:
            return Outcome(RunState.STOPPED, _how_it_ended(task))
    first = min(failed, key=lambda task: task.stopping_at)
    share = f"{len(failed)} of {len(known)} tasks failed; " if len(known) > 1 else ""
    to_retry = len(known) if first.gang else len(failed)
    return Outcome(RunState.FAILED, share + _how_it_ended(first), to_retry)


def _is_in_doubt(task: Task) -> bool:
    return task.unconfirmed or (task.may_have_run and not (task.started_at or task.containers))


def _how_it_ended(task: Task) -> str:
    exited = next((each for each in task.containers if each.exit_code), None)
    if exited and task.stop_code is StopCode.ESSENTIAL_CONTAINER_EXITED:
        why = f": {exited.reason}" if exited.reason else ""
        return f"{exited.name} exited with {exited.exit_code}{why}"[:MAX_REASON]
    return task.reason[:MAX_REASON]
