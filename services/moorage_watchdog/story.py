"""Tells a task's life in spans.

A span cannot be changed once sent, and a trace is read most while its task is still alive. So
each span is sent as soon as all of it is known: a state when it is left, and an instant for what
cannot wait that long (the creation, a blocker, reaching RUNNING).
"""

from typing import Self

import msgspec

from moorage_core.lifecycle import (
    ASSIGNED,
    ENDING,
    LIFECYCLE,
    RUNNING,
    STOPPED,
    WAITING,
    Instant,
    State,
)
from moorage_core.task import Task
from moorage_watchdog.span import ROOT_ID, Span, Step, Tags, span_id

CREATOR = "deployment"


class Stay(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A task's time in one state: what its span needs, and the task's next version forgets."""

    state: State
    since: Instant
    attempt: int
    instance: str
    zone: str
    simulated: bool
    reason: str
    blocker: str

    @classmethod
    def of(cls, task: Task) -> Self:
        place = task.instance, task.zone, task.simulated
        return cls(task.state, task.since, task.attempt, *place, task.reason, task.blocker)


def tell(
    cluster: str, before: Stay | None, task: Task, at: Instant
) -> tuple[list[Span], Stay | None]:
    """The spans that a version committed `at` completes, and what to remember until the next.

    Nothing is remembered of a running task, which is most of them: it carries its `started_at`.
    """
    now = Stay.of(task)
    if before is None and task.state is RUNNING:
        return [], None
    if before is None and task.started_at and task.state in ENDING:
        before = msgspec.structs.replace(now, state=RUNNING, since=task.started_at, reason="")

    spans = []
    if before is None:
        spans.append(root(cluster, task))
    elif (before.state, before.attempt) != (now.state, now.attempt):
        spans.append(_state_left(cluster, task, before))
        if before.state is ASSIGNED and now.state is WAITING:
            spans.append(_refused(cluster, task, before))
    if now.blocker and not (before and before.blocker == now.blocker):
        spans.append(_blocked(cluster, task, now, at))
    if now.state is RUNNING:
        spans.append(_reached_running(cluster, task, now))
    if now.state is STOPPED:
        spans.append(_stopped(cluster, task, now, before))
    return spans, None if now.state in (RUNNING, STOPPED) else now


def trace_id(task: Task) -> int:
    if len(task.id) != 32:
        raise ValueError(f"{task.id[:64]!r} is not a task's id")
    return int.from_bytes(bytes.fromhex(task.id))


def root(cluster: str, task: Task) -> Span:
    return Span(
        trace=trace_id(task),
        id=ROOT_ID,
        service=CREATOR,
        name=f"task {task.service or task.group}",
        start=task.created_at,
        end=task.created_at,
        tags=_identity(cluster, task)
        | {"definition": task.definition, "deployment": task.deployment, "queue": task.queue},
    )


def tags(cluster: str, task: Task, stay: Stay) -> Tags:
    """Jaeger indexes every tag, at a cost, so those with nothing to say are left out."""
    known: Tags = {
        "attempt": stay.attempt,
        "instance": stay.instance,
        "zone": stay.zone,
        "simulated": stay.simulated,
        "reason": stay.reason,
        "blocker": stay.blocker,
    }
    return _identity(cluster, task) | {name: value for name, value in known.items() if value}


def _identity(cluster: str, task: Task) -> Tags:
    return {"task.id": task.id, "cluster": cluster, "service": task.service}


def _state_left(cluster: str, task: Task, stay: Stay) -> Span:
    return Span(
        trace=trace_id(task),
        id=span_id(stay.attempt, Step[stay.state]),
        service=LIFECYCLE[stay.state].owner,
        name=stay.state.value,
        start=stay.since,
        end=task.since,
        tags=tags(cluster, task, stay),
    )


def _blocked(cluster: str, task: Task, now: Stay, at: Instant) -> Span:
    return Span(
        trace=trace_id(task),
        id=span_id(task.attempt, Step.BLOCKED, task.version),
        service=LIFECYCLE[WAITING].owner,
        name=f"blocked: {task.blocker}",
        start=at,
        end=at,
        tags=tags(cluster, task, now),
    )


def _instant(task: Task, step: Step, attempt: int, owner: State, name: str, told: Tags) -> Span:
    """Marks the move that brought the task to its state. It is an error if it names a fault."""
    return Span(
        trace=trace_id(task),
        id=span_id(attempt, step),
        service=LIFECYCLE[owner].owner,
        name=name,
        start=task.since,
        end=task.since,
        tags=told,
        error="fault" in told,
    )


def _refused(cluster: str, task: Task, assigned: Stay) -> Span:
    told = tags(cluster, task, assigned) | {"reason": task.reason} | _fault(task)
    return _instant(task, Step.REFUSED, assigned.attempt, ASSIGNED, "refused", told)


def _reached_running(cluster: str, task: Task, now: Stay) -> Span:
    told = tags(cluster, task, now)
    if task.address:
        told["address"] = task.address
    return _instant(task, Step.REACHED_RUNNING, task.attempt, RUNNING, "reached RUNNING", told)


def _stopped(cluster: str, task: Task, now: Stay, before: Stay | None) -> Span:
    """Nobody owns STOPPED, so it stands under whoever had the task last."""
    told = tags(cluster, task, now) | _fault(task)
    for container in task.containers:
        if container.exit_code is not None:
            told[f"container.{container.name}.exit_code"] = container.exit_code
        if container.reason:
            told[f"container.{container.name}.reason"] = container.reason
    name = STOPPED.value
    if task.stop_code:
        told["stop_code"] = task.stop_code.value
        name += f": {task.stop_code}"
    owner = before.state if before else WAITING
    return _instant(task, Step.STOPPED, task.attempt, owner, name, told)


def _fault(task: Task) -> Tags:
    return {"fault": task.fault.value} if task.fault else {}
