"""`moorage stats`: what a task's containers use, from their host's own accounting."""

import msgspec

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.model.agent_protocol import TaskUsage, Usage

MIB = 2**20


async def print_stats(reference: str, cluster: str | None, as_json: bool) -> None:
    request = {"task": reference, "cluster": cluster}
    reply = await call(Endpoints.discover(), "Moorage.GetTaskStats", request)
    usage = msgspec.convert(reply, TaskUsage)
    if as_json:
        terminal.json_document(msgspec.to_builtins(usage))
        return
    rows = [_row(name, each) for name, each in usage.containers.items()]
    headings = ("CONTAINER", "CPU", "SHARE", "THROTTLED", "MEMORY")
    terminal.table(headings, [*rows, _row("(task)", usage.task)])
    terminal.say("CPU is in units of 1/1024 core, over the last second; memory is used/limit.")
    if not usage.capped:
        terminal.say("The task states no cpu, so it has no cap, and shares are only weights.")


def _row(name: str, usage: Usage) -> tuple[str, ...]:
    limit = f"/{usage.memory_limit_bytes // MIB}" if usage.memory_limit_bytes else ""
    return (
        name,
        str(usage.cpu),
        str(usage.cpu_share),
        f"{usage.throttled_seconds:.1f}s",
        f"{usage.memory_bytes / MIB:.1f}{limit} MiB",
    )
