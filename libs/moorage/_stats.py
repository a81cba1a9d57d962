"""What a service uses, through the api service."""

from dataclasses import dataclass
from typing import NamedTuple

from moorage._api import call
from moorage_controller.settings import Endpoints


class Utilization(NamedTuple):
    """Summed over the measured tasks, in CPU units or MiB."""

    used: float
    reserved: int
    percent: float | None
    """None if they reserve none."""


@dataclass(frozen=True, kw_only=True)
class ServiceStats:
    """A figure that is not known is None."""

    running_tasks: int
    measured_tasks: int
    simulated_tasks: int
    """How many of the measured tasks have a simulated load."""
    cpu: Utilization | None
    memory: Utilization | None
    requests_per_second: float | None
    notes: tuple[str, ...]


async def read_stats(endpoints: Endpoints, service: str, cluster: str) -> ServiceStats:
    request = {"cluster": cluster, "service": service}
    reply = await call(endpoints, "Moorage.GetServiceStats", request)
    return ServiceStats(
        running_tasks=reply["runningTasks"],
        measured_tasks=reply["measuredTasks"],
        simulated_tasks=reply["simulatedTasks"],
        cpu=reply["cpu"] and Utilization(**reply["cpu"]),
        memory=reply["memory"] and Utilization(**reply["memory"]),
        requests_per_second=reply["requestsPerSecond"],
        notes=tuple(reply["notes"]),
    )
