"""Who stopped a task, and what its owner can do about that."""

from moorage_core.model.gang import GANG
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import Fault, StopCode
from moorage_core.model.task import PREEMPTION, TIME_LIMIT, Task
from moorage_core.recovery.repair import LOST


def stopped_by(task: Task) -> str:
    if task.cause == PREEMPTION:
        return "the preemption service"
    if task.cause == GANG:
        return "the deployment service, with the rest of its gang"
    if task.cause == TIME_LIMIT:
        return "the deployment service, for its time limit"
    if task.schedule and not task.instance and task.fault and task.reason != LOST:
        return "the deployment service, for its schedule's startWithin"
    if task.stop_code is StopCode.USER_INITIATED:
        return "a user, with StopTask"
    if task.stop_code is StopCode.ESSENTIAL_CONTAINER_EXITED:
        return "its own container's exit"
    if task.fault is Fault.USER:
        for_health = task.stop_code is StopCode.SCHEDULER_INITIATED
        return "the deployment service, for its health checks" if for_health else "its agent"
    if task.fault is Fault.PLATFORM:
        if task.reason == LOST:
            return "the deployment service, as it repaired the ledger"
        if not task.instance:
            return "the placement service"
        as_lost = task.reason.startswith("the agent on ")
        return "the agent-gateway service" if as_lost else "its agent"
    return f"the deployment service, for {task.cause}" if task.cause else "an operator"


def advice_after(task: Task, host: Instance | None) -> tuple[str, ...]:
    if task.cause == PREEMPTION:
        return (
            f"To keep such tasks, raise their priority, or the max or guarantee of {task.queue}. "
            "`moorage quota show` has the queues",
        )
    if task.cause == TIME_LIMIT:
        return (f"See how far it got, with `moorage logs {task.id[:8]}`", "Raise its time limit")
    if task.fault is Fault.USER:
        if any(each.reason.startswith("OutOfMemory") for each in task.containers):
            return ("Raise the container's memory",)
        if any(each.exit_code is not None for each in task.containers):
            return (f"See its output: `moorage logs {task.id[:8]}`",)
        if task.demand.tied_volumes and "is gone from this host" in task.reason:
            return ("Restore the volume on that host, from a backup",)
        return (f"Correct the task definition {task.definition}",)
    if task.fault is Fault.PLATFORM and host and task.reason != LOST:
        return (f"Check {host.hostname}, and the log of its agent",)
    return ()
