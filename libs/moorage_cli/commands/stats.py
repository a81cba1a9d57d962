"""`moorage stats`: what a service or a task's containers use, from their hosts' own accounting."""

import msgspec

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.ecs import Json
from moorage_core.model.agent_protocol import TaskUsage, Usage

MIB = 2**20


async def print_stats(reference: str, cluster: str | None, as_json: bool) -> None:
    """If a name is both a service's and the start of a task's id, the service wins."""
    endpoints = Endpoints.discover()
    request = {"service": reference, "cluster": cluster, "missingOk": True}
    if stats := await call(endpoints, "Moorage.GetServiceStats", request):
        _print_service(stats, as_json)
    else:
        request = {"task": reference, "cluster": cluster}
        reply = await call(endpoints, "Moorage.GetTaskStats", request)
        _print_task(msgspec.convert(reply, TaskUsage), as_json)


def _print_service(stats: Json, as_json: bool) -> None:
    if as_json:
        terminal.json_document(stats)
        return
    rate = stats["requestsPerSecond"]
    row = (
        stats["service"],
        f"{stats['measuredTasks']}/{stats['runningTasks']}",
        _utilization(stats["cpu"], "units"),
        _utilization(stats["memory"], "MiB"),
        "no data" if rate is None else f"{rate:.1f}/s",
    )
    terminal.table(("SERVICE", "MEASURED", "CPU", "MEMORY", "REQUESTS"), [row])
    for note in stats["notes"]:
        terminal.say(note)


def _utilization(amount: Json | None, unit: str) -> str:
    if amount is None:
        return "no data"
    if amount["percent"] is None:
        return f"{amount['used']:.0f} {unit}, none reserved"
    return f"{amount['percent']:.0f}% ({amount['used']:.0f}/{amount['reserved']} {unit})"


def _print_task(usage: TaskUsage, as_json: bool) -> None:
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
