"""The ways in which an attempt ends: the words for each, and whose fault it is."""

from typing import NamedTuple

from moorage_core.lifecycle import Fault, StopCode

MAX_REASON = 254
"""ECS's `stoppedReason` and a container's `reason` stay under 255 characters."""


class Ending(NamedTuple):
    reason: str
    fault: Fault | None = None
    stop_code: StopCode | None = None


def clip(reason: str) -> str:
    return reason if len(reason) <= MAX_REASON else reason[: MAX_REASON - 3] + "..."


def user_failed_start(reason: str) -> Ending:
    return Ending(reason, Fault.USER, StopCode.FAILED_TO_START)


def platform_failed_start(reason: str) -> Ending:
    return Ending(reason, Fault.PLATFORM, StopCode.FAILED_TO_START)


def agent_failed(error: BaseException, started: bool) -> Ending:
    code = StopCode.INFRASTRUCTURE_HEALTH if started else StopCode.FAILED_TO_START
    return Ending(f"The agent failed: {type(error).__name__}: {error}", Fault.PLATFORM, code)


# Whoever orders a stop knows why, and the ledger has the reason already.
ORDERED = Ending("The agent was told to stop the task")
NOT_HERE = Ending("The task is not on this instance")
ALREADY_ENDED = platform_failed_start("This attempt has already ended on this instance")
SHUT_DOWN = Ending(
    "Stopped because the agent was shut down", Fault.PLATFORM, StopCode.INFRASTRUCTURE_HEALTH
)
LOST = Ending(
    "A container was gone when the agent came back", Fault.PLATFORM, StopCode.INFRASTRUCTURE_HEALTH
)

# These three are ECS's words exactly, since users' event rules match on them.
ESSENTIAL_EXITED = Ending(
    "Essential container in task exited", Fault.USER, StopCode.ESSENTIAL_CONTAINER_EXITED
)
UNHEALTHY = Ending("Task failed container health checks", Fault.USER, StopCode.SCHEDULER_INITIATED)
OUT_OF_MEMORY = "OutOfMemoryError: Container killed due to memory usage"
"""A container's reason."""
