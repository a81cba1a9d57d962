"""`moorage logs`: finds the task that a user means, and prints what its agent has kept."""

import asyncio
import re
from collections import defaultdict

from moorage_bus.gateway_client import GatewayClient
from moorage_bus.settings import Endpoints
from moorage_cli import terminal
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.lifecycle import NOT_YET_RUNNING, STOPPED
from moorage_core.protocol import MAX_LOG_BYTES
from moorage_ledger import Ledger

_TASK = re.compile(r"(?:arn:[^/]*:task/(?:(?P<cluster>[^/]+)/)?)?(?P<id>[0-9a-fA-F]{1,32})")
FOLLOW_SECONDS = 0.5


def gateway_client(endpoints: Endpoints) -> GatewayClient:
    return GatewayClient(endpoints.require("gateway_url"), endpoints.require("operator_token"))


async def print_logs(
    reference: str, cluster: str | None, container: str, lines: int, as_json: bool
) -> None:
    endpoints = Endpoints.discover()
    cluster, task = await find_task(endpoints, reference, cluster)
    output = await gateway_client(endpoints).logs(cluster, task, container, lines)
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


async def follow_logs(
    reference: str, cluster: str | None, container: str, lines: int, as_json: bool
) -> None:
    """Until the task has stopped. It outlasts a restart of the agent or of the gateway."""
    endpoints = Endpoints.discover()
    cluster, task = await find_task(endpoints, reference, cluster)
    gateway = gateway_client(endpoints)
    async with Ledger(endpoints.require("redis_url")) as ledger:
        records = ledger.cluster(cluster)
        printer = _LinePrinter(as_json)
        after: dict[str, int] | None = None
        away = False
        while found := await records.tasks([task]):
            record = found[0].record  # Read first, so that no output can follow the last asking.
            printer.names = [each.name for each in record.containers if not container]
            try:
                logs = await gateway.output(cluster, task, container, lines, after)
            except MoorageError as error:
                passing = isinstance(error, Unavailable) or record.state in NOT_YET_RUNNING
                if record.state is STOPPED or not passing:
                    raise
                if not away:
                    terminal.aside(f"{error}. Waiting.")
                away = True
            else:
                after, away = logs.ends, False
                for name, text in logs.output.items():
                    printer.feed(name, text)
                if any(len(text) >= MAX_LOG_BYTES // 10 for text in logs.output.values()):
                    continue  # It may have been cut short.
                if record.state is STOPPED:
                    break
            await asyncio.sleep(FOLLOW_SECONDS)
        printer.finish()


class _LinePrinter:
    """Holds back the start of a line until its end has come."""

    def __init__(self, as_json: bool) -> None:
        self.names: list[str] = []
        self._as_json = as_json
        self._unended: defaultdict[str, bytes] = defaultdict(bytes)

    def feed(self, name: str, text: bytes) -> None:
        *lines, self._unended[name] = (self._unended[name] + text).split(b"\n")
        if len(self._unended[name]) > MAX_LOG_BYTES:
            lines.append(self._unended.pop(name))
        for line in lines:
            self._print(name, line.decode(errors="replace"))

    def finish(self) -> None:
        for name, rest in self._unended.items():
            if rest:
                self._print(name, rest.decode(errors="replace"))

    def _print(self, name: str, line: str) -> None:
        if self._as_json:
            terminal.json_line({"container": name, "line": line})
        else:
            lead = f"{name:{max(map(len, self.names))}} | " if len(self.names) > 1 else ""
            terminal.say(lead + line.removesuffix("\r"))


async def find_task(endpoints: Endpoints, reference: str, cluster: str | None) -> tuple[str, str]:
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
