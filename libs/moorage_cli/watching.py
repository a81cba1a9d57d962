"""`moorage watch`: a line for each change to a task."""

from typing import Any

from moorage import Client, TaskChange
from moorage_cli import terminal
from moorage_cli.standing import describe_exits, service_label


async def print_changes(as_json: bool, **options: Any) -> None:
    """`options` are those of `Client.task_changes`."""
    async with Client().task_changes(**options) as changes:
        terminal.aside("Watching for changes to tasks. Ctrl-C stops.")
        if options.get("snapshot") and not changes.snapshot_size:
            terminal.aside("No task matches at present.")
        async for change in changes:
            if as_json:
                terminal.json_line(change.raw)
            else:
                print_change(change)


def print_change(change: TaskChange) -> None:
    whose = change.service or change.task_definition
    lead = (
        f"{change.updated_at.astimezone():%H:%M:%S}  {terminal.short(change.task_id)}  "
        f"{service_label(change.cluster, whose):12}  {change.state:8}  "
    )
    detail = [change.reason]
    if change.fault:
        detail += describe_exits((each.name, each.exit_code) for each in change.containers)
        detail.append(f"{change.fault} fault")
    if change.simulated:
        detail.append("simulated")
    terminal.explain(lead, "; ".join(detail))
