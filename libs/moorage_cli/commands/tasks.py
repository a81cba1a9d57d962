"""`moorage tasks`: lists tasks, each with the reason for its state."""

from typing import Any

import msgspec

from moorage_cli import terminal
from moorage_controller.api_client import pages
from moorage_controller.settings import Endpoints


class ListedTask(msgspec.Struct, rename="camel"):
    id: str
    service: str
    created_at: int
    shown: Any
    """Its row in the table, or else ECS's Task."""


async def list_tasks(
    cluster: str, service: str | None, *, stopped: bool = False, table: bool = False
) -> list[ListedTask]:
    """Oldest first."""
    request = {"cluster": cluster, "service": service, "includeStopped": stopped, "table": table}
    latest: dict[str, ListedTask] = {}
    async for page in pages(Endpoints.discover(), "Moorage.GetTaskList", request, ListedTask):
        latest |= {each.id: each for each in page}
    return sorted(latest.values(), key=lambda each: (each.created_at, each.id))


async def print_tasks(cluster: str, service: str | None, stopped: bool, as_json: bool) -> None:
    found = await list_tasks(cluster, service, stopped=stopped, table=not as_json)
    if as_json:
        terminal.json_document([each.shown for each in found])
    elif found:
        found.sort(key=lambda each: each.service)
        headings = ("TASK", "SERVICE", "STATE", "FOR", "INSTANCE", "DETAIL")
        terminal.table(headings, [each.shown for each in found])
    else:
        whose = f" of service {service}" if service else ""
        hint = "" if stopped else " --all shows stopped ones too."
        terminal.say(f"No tasks{whose} in cluster {cluster}.{hint}")
