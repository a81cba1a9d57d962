"""`moorage logs`: finds the task that a user means, and prints what its agent has kept."""

import re

from moorage_bus.gateway_client import GatewayClient
from moorage_bus.settings import Endpoints
from moorage_cli import terminal
from moorage_core.errors import Invalid, MoorageError
from moorage_ledger import Ledger

_TASK = re.compile(r"(?:arn:[^/]*:task/(?:(?P<cluster>[^/]+)/)?)?(?P<id>[0-9a-fA-F]{1,32})")


async def print_logs(
    reference: str, cluster: str | None, container: str, lines: int, as_json: bool
) -> None:
    endpoints = Endpoints.discover()
    cluster, task = await _find_task(endpoints, reference, cluster)
    gateway = GatewayClient(endpoints.require("gateway_url"), endpoints.require("operator_token"))
    output = await gateway.logs(cluster, task, container, lines)
    if as_json:
        terminal.json_document(output)
        return
    if not any(output.values()):
        terminal.aside(f"Task {terminal.short(task)} has written nothing.")
    width = max(map(len, output), default=0)
    for name, text in output.items():
        lead = f"{name:{width}} | " if len(output) > 1 else ""
        for line in text.removesuffix("\n").split("\n") if text else ():
            terminal.say(lead + line.removesuffix("\r"))


async def _find_task(endpoints: Endpoints, reference: str, cluster: str | None) -> tuple[str, str]:
    """Its cluster and its id."""
    if not (match := _TASK.fullmatch(reference.strip())):
        raise Invalid(f"{reference} is not a task's id or ARN. `moorage tasks` lists them.")
    prefix, cluster = match["id"].lower(), match["cluster"] or cluster
    found: list[tuple[str, str]] = []
    async with Ledger(endpoints.require("redis_url")) as ledger:
        for name in [cluster] if cluster else await ledger.clusters():
            records = await ledger.existing_cluster(name)
            whole = len(prefix) == 32
            tasks = await (records.tasks([prefix]) if whole else records.all_tasks(stopped=True))
            found += [(name, each.record.id) for each in tasks if each.record.id.startswith(prefix)]
    if not found:
        raise MoorageError(f"There is no task {prefix}, or it stopped too long ago.")
    if len(found) > 1:
        some = ", ".join(task for _, task in found[:3])
        raise MoorageError(f"The ids of {len(found)} tasks begin with {prefix}, such as {some}.")
    return found[0]
