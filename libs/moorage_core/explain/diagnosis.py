"""What holds one task up, judging only by its own record and its instance's.

The watchdog's reports of stuck tasks use this too.
"""

from typing import NamedTuple

from moorage_core.explain.situation import LEDGER, ControlPlaneHealth
from moorage_core.explain.why_stopped import advice_after
from moorage_core.model import words
from moorage_core.model.deactivation import DEACTIVATING, Deactivation
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import (
    ASSIGNED,
    LIFECYCLE,
    RUNNING,
    STARTING,
    STOPPED,
    WAITING,
    Health,
    Instant,
)
from moorage_core.model.task import HEALTH_CHECK, ContainerStatus, Task
from moorage_core.routing import draining


class Finding(NamedTuple):
    code: str
    cause: str
    advice: tuple[str, ...] = ()
    blames: str | None = None
    """The service whose outage is the cause, if any."""


def diagnose(
    task: Task, host: Instance | None, control_plane: ControlPlaneHealth, now: Instant
) -> Finding:
    if task.state is STOPPED:
        code = task.stop_code.value if task.stop_code else STOPPED.value
        return Finding(code, _reason_with_exit_codes(task), advice_after(task, host))
    if task.state is WAITING or host is None:
        if task.blocker:
            return Finding(task.blocker, task.reason)
        return waiting_without_blocker(task, control_plane, now)
    if "agent-gateway" in control_plane.down:
        return outage("agent-gateway", control_plane, now)
    if not host.connected:
        return _agent_disconnected(task, host)
    if host.impairment:
        return _impaired(host)
    if task.state is ASSIGNED:
        return _not_taken(task, host)
    if task.state is STARTING:
        return _starting(task, host)
    if task.state is RUNNING:
        return _running(task, host)
    if step := task.deactivating:
        return _deactivating(task, step, control_plane, now)
    return _stopping(task, host, now)


def outage(service: str, control_plane: ControlPlaneHealth, now: Instant) -> Finding:
    advice = (words.restart(service),) if service in control_plane.down else ()
    code = f"DOWN:{service.upper().replace('-', '_')}"
    return Finding(code, control_plane.outages(now)[service], advice, service)


def waiting_without_blocker(task: Task, control_plane: ControlPlaneHealth, now: Instant) -> Finding:
    """The scheduler has not said what blocks the task, so look for an outage that explains it."""
    for service in LEDGER, LIFECYCLE[WAITING].owner, "relay":
        if service in control_plane.outages(now):
            return outage(service, control_plane, now)
    return Finding("HELD" if task.held_until else "UNPLACED", task.reason)


def _reason_with_exit_codes(task: Task) -> str:
    """ECS's reason says that a container exited, but not which, or how."""
    if task.cause == HEALTH_CHECK and task.target_failure:
        return f"{task.reason}: {task.target_failure}"
    exited = (each for each in task.containers if each.exit_code is not None)
    exits = [] if task.cause else list(map(_describe_exit, exited))
    return f"{task.reason}: container {', '.join(exits)}" if exits else task.reason


def _describe_exit(container: ContainerStatus) -> str:
    exited = f"{container.name} exited with {container.exit_code}"
    return f"{exited} ({container.reason})" if container.reason else exited


def _read_agent_log(host: Instance) -> str:
    return f"Read the log of the agent on {host.hostname}"


def _drain(host: Instance) -> str:
    return f"Keep other tasks off that instance: `moorage drain {host.id[:8]}`"


def _agent_disconnected(task: Task, host: Instance) -> Finding:
    unknown = {
        ASSIGNED: "has not taken the task",
        STARTING: "has not said that the task started",
        RUNNING: "the task may or may not still run",
    }.get(task.state, "has not confirmed the stop")
    return Finding(
        "AGENT_SILENT",
        f"The agent on {host.hostname} is disconnected, and {unknown}",
        (f"Check that {host.hostname} is up, runs `moorage agent`, and can reach the gateway",),
    )


def _impaired(host: Instance) -> Finding:
    cause = f"The task's state is unknown, since {host.hostname} is impaired: {host.impairment}"
    return Finding("HOST_IMPAIRED", cause, (f"Check the container engine on {host.hostname}",))


def _not_taken(task: Task, host: Instance) -> Finding:
    """An agent says nothing of a task until its network is attached."""
    code, step = "NOT_TAKEN", "taken the task"
    if task.demand.eni:
        code, step = "ATTACHING", "attached the task's network interface"
    cause = f"The agent on {host.hostname} is connected, but has not {step}"
    return Finding(code, cause, (_read_agent_log(host), _drain(host)))


def _starting(task: Task, host: Instance) -> Finding:
    match task.reason.split():
        case ["Container", waiter, "waits", "for", target, "to", "reach", condition]:
            advice = (
                f"See what {target} is doing: `moorage logs {task.id[:8]} --container {target}`",
                f"If {waiter} need not wait for {condition}, change its dependsOn",
            )
            return Finding("DEPENDENCY", task.reason, advice)
    if "is still being pulled" in task.reason:
        wait = "Wait: a pull is not cut short for as long as it makes progress"
        return Finding("STARTING", task.reason, (wait,))
    return Finding("STARTING", task.reason, (f"{_read_agent_log(host)}: a pull may be slow",))


def _running(task: Task, host: Instance) -> Finding:
    running = f"It runs on {host.hostname}"
    advice = (f"See its output: `moorage logs {task.id[:8]}`",)
    why = f": {task.target_failure}" if task.target_failure else ""
    if task.overall_health is Health.UNHEALTHY:
        return Finding("UNHEALTHY", f"{running}, but fails its health check{why}", advice)
    if task.is_checked and task.overall_health is not Health.HEALTHY:
        cause = f"{running}, but has not passed its health check{why}"
        return Finding("NOT_HEALTHY", cause, advice)
    cause = f"{running}, and is healthy" if task.is_checked else running
    warnings = (each.reason for each in task.containers if each.status == "RUNNING" and each.reason)
    return Finding(RUNNING.value, ". ".join((cause, *warnings)))


def _deactivating(
    task: Task, step: Deactivation, control_plane: ControlPlaneHealth, now: Instant
) -> Finding:
    if now >= task.deadline:
        cause = "Its SIGTERM is due, and the agent-gateway service has not ordered the stop"
        advice = "Read the agent-gateway service's log. `moorage status` shows where it is"
        return Finding("DEACTIVATION_OVERDUE", cause, (advice,))
    waits = "so it waits for requests in flight to finish, and for DNS caches to expire"
    if task.still_serves:
        progress = "It is its service's last ready task, so it serves while its replacement starts"
    elif draining.is_unconfirmed(step, now):
        progress = f"It is out of rotation, but {draining.UNCONFIRMED}. The wait goes on regardless"
    elif step.confirmed_at:
        progress = f"The proxies and name servers have dropped it, {waits}"
    else:
        progress = "The proxies and name servers are dropping it"
    is_down = draining.awaits_confirmation(task) and "ingress" in control_plane.down
    restart = (words.restart("ingress"),) if is_down else ()
    return Finding(DEACTIVATING, f"{task.reason}. {progress}", restart)


def _stopping(task: Task, host: Instance, now: Instant) -> Finding:
    if now < task.deadline:
        return Finding("STOPPING", _reason_with_exit_codes(task))
    cause = (
        f"The agent on {host.hostname} has not confirmed the stop, though the stopTimeout of "
        f"{task.stop_timeout} s has passed. Its capacity stays reserved"
    )
    advice = f"{_read_agent_log(host)}: a process may be unkillable, or its network may not detach"
    return Finding("STOP_OVERDUE", cause, (advice, _drain(host)))
