"""What an agent's report does to its task."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage_core.model.agent_protocol import Report
from moorage_core.model.lifecycle import (
    ASSIGNED,
    ENDING,
    LIFECYCLE,
    RUNNING,
    STARTING,
    STOPPED,
    STOPPING,
    WAITING,
    Fault,
    Health,
    Instant,
    State,
    after,
    may_move,
)
from moorage_core.model.task import STOP_GRACE, Task
from moorage_core.routing import draining
from moorage_core.spec.secret_references import Unresolved


@dataclass(frozen=True, slots=True)
class Policy:
    """The gateway's timeouts, in seconds."""

    stuck_after: float
    assign_timeout: float
    start_timeout: float
    lease: float
    quarantine: float


class FailedStart(NamedTuple):
    """An attempt that was never sent to its agent, since its secrets could not be read."""

    task: str
    attempt: int
    problem: Unresolved


def has_ended(report: Report) -> bool:
    """Whether the attempt was refused or has stopped, so that it uses nothing on its host."""
    return not LIFECYCLE[report.state].holds_capacity


def advance(task: Task, report: Report, host: str, now: Instant, policy: Policy) -> Task | None:
    """The task's next version, or None if the report is a repeat or is out of date."""
    changes: dict[str, Any] = {
        "containers": report.containers or task.containers,
        "health": report.health,
        "listening": report.listening,
        "address": report.address or task.address,
    }
    if task.one_run and report.last_lines:
        changes["last_lines"] = report.last_lines
    if task.target_checks:
        if not has_ended(report):  # A stopped task keeps the result for which it was stopped.
            changes["target_health"] = report.target_health
            changes["target_failure"] = report.target_failure
        if not task.healthy_at and replace(task, **changes).overall_health is Health.HEALTHY:
            changes["healthy_at"] = now
    elif not task.healthy_at and Health.HEALTHY in (report.health, task.health):
        changes["healthy_at"] = now if task.health is not Health.HEALTHY else task.started_at
    if task.state is STOPPING:  # It keeps the reason for which it was first asked to stop.
        if has_ended(report):
            return task.enter(STOPPED, now, task.reason, **changes)
        stops_by_itself = task.deactivating and report.state is STOPPING
        return draining.deactivated(task, now, **changes) if stops_by_itself else None
    if report.state is WAITING and task.state is ASSIGNED:
        return _refused(task, f"{report.reason} (refused by {host})", now, policy)

    state = STOPPED if has_ended(report) else report.state
    reason = report.reason or _DEFAULT_REASONS[state]
    if state is task.state and state is not ASSIGNED:
        changes |= {"reason": reason, "unconfirmed": False}
        differs = any(getattr(task, name) != value for name, value in changes.items())
        if differs and state is STARTING:  # Each step of a start has its own deadline.
            changes["deadline"] = _deadline(task, report, state, now, policy)
        return task.revise(**changes) if differs else None
    if not may_move(task.state, state):
        return None
    if state is RUNNING:
        changes["started_at"] = now
    if state in ENDING:  # The control plane did not ask for this stop, so it is a failure.
        changes["fault"] = report.fault or Fault.PLATFORM
        changes["stop_code"] = report.stop_code or task.blameless_stop_code
    return task.enter(state, now, reason, _deadline(task, report, state, now, policy), **changes)


_DEFAULT_REASONS = {
    ASSIGNED: "",
    STARTING: "starting its containers",
    RUNNING: "its containers have started",
    STOPPING: "its agent is stopping it",
    STOPPED: "its agent stopped it",
}


def _deadline(task: Task, report: Report, state: State, now: Instant, policy: Policy) -> Instant:
    """The agent enforces these timeouts too. The grace lets its more exact reason arrive first."""
    to_start = max(policy.start_timeout, report.start_allowance)
    allowed = {STARTING: to_start, STOPPING: task.stop_timeout}.get(state)
    return 0 if allowed is None else after(now, allowed + STOP_GRACE)


def _refused(task: Task, reason: str, now: Instant, policy: Policy) -> Task:
    """Returns the task to placement, as a new attempt."""
    return task.enter(
        WAITING,
        now,
        reason,
        after(task.created_at, policy.stuck_after),
        attempt=task.attempt + 1,
        avoid=task.instance,
        instance="",
        zone="",
        simulated=False,
        fault=Fault.PLATFORM,
    )
