"""The shape in which the API and the dashboard give what a service uses. Unknown is None."""

from moorage_core.ecs import Json
from moorage_core.model.cluster import Cluster
from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.service import Service
from moorage_core.model.service_usage import ServiceUsage


def describe_stats(service: Service, cluster: Cluster, usage: ServiceUsage | None) -> Json:
    running = [task for task in cluster.tasks_of(service.group) if task.state is RUNNING]
    usage = usage or ServiceUsage(at=0, tasks=0)
    rate = usage.requests_per_second
    notes = []
    if usage.simulated:
        notes.append(f"The load of {usage.simulated} of the measured tasks is simulated.")
    if not running:
        notes.append("No task is running.")
    elif usage.tasks < len(running):
        why = (
            "A simulated task has figures only if SIM_CPU_UNITS or SIM_MEMORY_MIB gives it a load."
            if all(task.simulated for task in running)
            else "A task has none in its first seconds, or if its agent is disconnected, "
            "is of an earlier release, or cannot measure it."
        )
        notes.append(f"There are figures for {usage.tasks} of {len(running)} running tasks. {why}")
    return {
        "cluster": cluster.name,
        "service": service.name,
        "runningTasks": len(running),
        "measuredTasks": usage.tasks,
        "simulatedTasks": usage.simulated,
        "cpu": _amount(usage.cpu_used, usage.cpu_reserved) if usage.tasks else None,
        "memory": _amount(usage.memory_used, usage.memory_reserved) if usage.tasks else None,
        "requestsPerSecond": None if rate is None else round(rate, 2),
        "notes": notes,
    }


def _amount(used: float, reserved: int) -> Json:
    percent = round(100 * used / reserved, 1) if reserved else None
    return {"used": round(used, 1), "reserved": reserved, "percent": percent}
