"""Decides a schedule's firings, and follows each run until it ends.

A firing starts its tasks once:

- They are created in the commit that moves `decided_until` past the firing, so neither a crash nor
  a second replica can create them again.
- The gateway sends such a task to its agent only once Kafka has its placement. So if a failover
  loses the firing, its tasks have not run, and it is decided again.
- Where a recovery cannot tell whether they have run, they are not started, and the run is UNKNOWN.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from moorage_core.errors import Invalid
from moorage_core.model.commit import Change
from moorage_core.model.durations import duration_in_words
from moorage_core.model.events import Event, RunEnded
from moorage_core.model.lifecycle import STOPPED, WAITING, Fault, Instant, StopCode, after
from moorage_core.model.record_kinds import RecordVersion
from moorage_core.model.schedule import (
    MAX_START_WITHIN,
    Overlap,
    Run,
    RunState,
    Schedule,
    ScheduleStatus,
)
from moorage_core.model.task import Task
from moorage_core.schedules.outcome import MAX_REASON, REPLACED, outcome_of

MAX_ACTIVE_RUNS = 10
RECENT_RUNS = 20
OLDER_FAILURES = 10
"""These are kept besides, so that a frequent schedule's successes do not push a failure out."""
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 10, 300


@dataclass(frozen=True, slots=True)
class Context:
    now: Instant
    tasks: Mapping[str, Task]
    """Those of its STARTED runs, stopped ones too."""
    create_tasks: Callable[[Schedule, int], Change]
    """Makes that many WAITING tasks, or raises `Invalid`."""


class Step(NamedTuple):
    change: Change | None = None
    again_at: Instant | None = None
    """If there is no change: when time alone may call for one."""


def advance(schedule: Schedule, stored: ScheduleStatus | None, context: Context) -> Step:
    """The schedule's next commit."""
    status = stored or ScheduleStatus(name=schedule.name, version=0)
    if status.runs and not status.runs_of(schedule):
        return forget(status, context)
    now = context.now
    if found := _tasks_found_again(schedule, context):
        return Step(Change(tasks=found))
    if stopped := list(_tasks_to_stop(schedule, status.runs, context)):
        return Step(_stopping(stopped))
    runs = [_followed(schedule, run, context) for run in status.runs]
    decided_until, firing = status.decided_until, schedule.firing_after(status.decided_until)
    if firing is not None and firing <= now:
        runs, decided_until = _with_due_firings(schedule, runs, firing, now), now
    change = _start_one(schedule, runs, context)
    if tuple(runs) != status.runs or decided_until != status.decided_until:
        change.records.append(
            ScheduleStatus(
                name=schedule.name,
                version=status.version + 1,
                decided_until=decided_until,
                schedule_created_at=schedule.created_at,
                runs=_trimmed(runs),
            )
        )
        change.events += _results(schedule, status, runs)
        return Step(change)
    is_done = (
        firing is None
        and bool(runs)
        and schedule.timing.enabled
        and not any(r.is_active for r in runs)
    )
    if is_done and schedule.delete_when_done:
        return Step(Change(delete=[RecordVersion.of(schedule)]))
    deadlines = (firing, *_deadlines(schedule, runs))
    return Step(again_at=min((each for each in deadlines if each and each > now), default=None))


def forget(status: ScheduleStatus, context: Context) -> Step:
    """Its schedule has been deleted. Tasks that have an instance are left to finish."""
    now, expires = context.now, status.decided_until + MAX_START_WITHIN
    if not status.runs:
        due = now >= expires
        return Step(Change(delete=[RecordVersion.of(status)])) if due else Step(again_at=expires)
    waiting = (task for task in context.tasks.values() if task.state is WAITING)
    change = _stopping([task.stop(now, "its schedule was deleted") for task in waiting])
    change.records.append(replace(status, version=status.version + 1, runs=()))
    return Step(change)


def after_a_gap(schedule: Schedule, stored: ScheduleStatus | None, now: Instant) -> Change | None:
    """The commits that a recovery could not find may have decided any firing up to now."""
    status = stored or ScheduleStatus(name=schedule.name, version=0)
    reason = "the ledger was recovered without the changes of that time, so it may have run"
    runs = [
        _ended(run, RunState.UNKNOWN, reason, now) if run.state is RunState.PENDING else run
        for run in status.runs_of(schedule)
    ]
    if (first := schedule.firing_after(status.decided_until)) is not None and first <= now:
        unknown = Run(firing=first, firings=len(_due(schedule, first, now)), state=RunState.UNKNOWN)
        runs.append(_ended(unknown, RunState.UNKNOWN, reason, now))
    if tuple(runs) == status.runs_of(schedule):
        return None
    revised = ScheduleStatus(
        name=schedule.name,
        version=status.version + 1,
        decided_until=now,
        schedule_created_at=schedule.created_at,
        runs=_trimmed(runs),
    )
    return Change(records=[revised], events=_results(schedule, status, runs))


def _results(schedule: Schedule, before: ScheduleStatus, runs: Sequence[Run]) -> list[Event]:
    ended = (run for run in runs if not run.is_active and run not in before.runs)
    return [RunEnded(schedule=schedule.name, queue=schedule.queue, run=run) for run in ended]


def _tasks_found_again(schedule: Schedule, context: Context) -> list[Task]:
    """Gives back their schedule to tasks that were adopted after a gap, so that their runs end."""
    return [
        task.revise(schedule=schedule.name, time_limit=task.time_limit or schedule.time_limit)
        for task in context.tasks.values()
        if task.state is not STOPPED and not task.schedule
    ]


def _tasks_to_stop(schedule: Schedule, runs: Sequence[Run], context: Context) -> Iterator[Task]:
    now, active = context.now, [run for run in runs if run.is_active]
    for run in active:
        for task in filter(None, map(context.tasks.get, run.tasks)):
            if task.live and schedule.overlap is Overlap.REPLACE and run is not active[-1]:
                yield task.stop(now, "a later run of its schedule replaces it", cause=REPLACED)
            elif task.state is WAITING and now >= run.firing + schedule.start_within:
                within = duration_in_words(schedule.start_within)
                reason = f"it got no instance within {within} of its firing: {task.reason}"
                yield task.stop(
                    now, reason, stop_code=StopCode.FAILED_TO_START, fault=Fault.PLATFORM
                )


def _stopping(tasks: list[Task]) -> Change:
    return Change(tasks=tasks, retire=[task.id for task in tasks if task.state is STOPPED])


def _followed(schedule: Schedule, run: Run, context: Context) -> Run:
    now, last_start = context.now, run.firing + schedule.start_within
    if run.state is RunState.PENDING and now >= last_start:
        state = RunState.FAILED if run.attempt else RunState.MISSED
        return _ended(run, state, run.reason or "the run that it replaces stopped too late", now)
    if run.state is RunState.PENDING and not schedule.timing.enabled:
        return _ended(run, RunState.STOPPED, "its schedule was disabled", now)
    tasks = list(map(context.tasks.get, run.tasks))
    if run.state is not RunState.STARTED or any(t and t.state is not STOPPED for t in tasks):
        return run
    state, reason, to_retry = outcome_of(tasks)
    retry_at = after(now, min(FIRST_RETRY_SECONDS * 2 ** (run.attempt - 1), LONGEST_RETRY_SECONDS))
    if to_retry and run.attempt <= schedule.retries and retry_at < last_start:
        return replace(
            run, state=RunState.PENDING, reason=reason, to_start=to_retry, start_at=retry_at
        )
    return _ended(run, state, reason, max((task.since for task in tasks if task), default=now))


def _with_due_firings(
    schedule: Schedule, runs: Sequence[Run], first: Instant, now: Instant
) -> list[Run]:
    """Of several that are due, as after an outage, only the latest can start."""
    missed = _due(schedule, first, now)
    latest = missed.pop() if now < missed[-1] + schedule.start_within else None
    result = list(runs)
    if missed:
        run = Run(firing=first, firings=len(missed), state=RunState.MISSED)
        result.append(_ended(run, RunState.MISSED, "Moorage could not start it in time", now))
    if latest is None:
        return result
    run = Run(firing=latest, state=RunState.PENDING, to_start=schedule.count, start_at=now)
    active = sum(each.is_active for each in runs)
    if schedule.overlap is Overlap.REPLACE:
        result = [
            _ended(each, RunState.STOPPED, "a later run replaces it", now)
            if each.state is RunState.PENDING
            else each
            for each in result
        ]
    elif active >= (1 if schedule.overlap is Overlap.FORBID else MAX_ACTIVE_RUNS):
        if result[-1].state is RunState.SKIPPED:
            return [*result[:-1], replace(result[-1], firings=result[-1].firings + 1, ended_at=now)]
        earlier = "an earlier run" if active == 1 else f"{active} earlier runs"
        run = _ended(run, RunState.SKIPPED, f"{earlier} had not ended", now)
    return [*result, run]


def _due(schedule: Schedule, first: Instant, now: Instant) -> list[Instant]:
    """The first, and those of the last day. Any in between are not counted."""
    due, firing = [first], schedule.firing_after(max(first, now - MAX_START_WITHIN))
    while firing is not None and firing <= now:
        due.append(firing)
        firing = schedule.firing_after(firing)
    return due


def _start_one(schedule: Schedule, runs: list[Run], context: Context) -> Change:
    """Creates the tasks of the oldest run that may start, and revises that run in `runs`."""
    if schedule.overlap is not Overlap.ALLOW and any(r.state is RunState.STARTED for r in runs):
        return Change()
    for index, run in enumerate(runs):
        if run.state is not RunState.PENDING or context.now < run.start_at:
            continue
        try:
            change = context.create_tasks(schedule, run.to_start)
        except Invalid as error:
            reason = f"it could not start: {error}"[:MAX_REASON]
            runs[index] = _ended(run, RunState.FAILED, reason, context.now)
            return Change()
        ids = tuple(task.id for task in change.tasks)
        runs[index] = Run(
            firing=run.firing, state=RunState.STARTED, attempt=run.attempt + 1, tasks=ids
        )
        # Writing it too makes the change stale if the schedule has been changed or deleted.
        change.records.append(replace(schedule, version=schedule.version + 1))
        return change
    return Change()


def _deadlines(schedule: Schedule, runs: Sequence[Run]) -> Iterator[Instant]:
    for run in runs:
        if run.is_active:
            yield from (run.start_at, run.firing + schedule.start_within)


def _ended(run: Run, state: RunState, reason: str, at: Instant) -> Run:
    return replace(run, state=state, reason=reason, to_start=0, start_at=0, ended_at=at)


def _trimmed(runs: Sequence[Run]) -> tuple[Run, ...]:
    older = runs[:-RECENT_RUNS]
    harmless = RunState.SUCCEEDED, RunState.SKIPPED
    failures = [run for run in older if not run.is_active and run.state not in harmless]
    kept = (run for run in older if run.is_active or run in failures[-OLDER_FAILURES:])
    return *kept, *runs[-RECENT_RUNS:]
