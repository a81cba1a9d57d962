"""`moorage status`: the health of each process of the stack, and of its clusters."""

import asyncio
import json

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.home import home_dir
from moorage_controller.settings import Endpoints, WithOwnKey
from moorage_core.errors import MoorageError
from moorage_stack.home import Home
from moorage_stack.status import Row, environment, rows

_API_SECONDS = 8
"""While Kafka is down, the API takes a few seconds to catch up with the ledger."""


def print_status(as_json: bool, targets: bool) -> None:
    home = Home(home_dir())
    found = rows(home)
    if not targets and all(row.healthy for row in found if row.name == "redis"):
        found += asyncio.run(cluster_rows(WithOwnKey.from_env(environment(home))))
    if targets:
        print(json.dumps([row.as_target() for row in found if row.metrics], indent=2))
    elif as_json:
        print(json.dumps([row.as_json() for row in found], indent=2))
    else:
        width = max(15, *(len(row.name) + 1 for row in found))
        print(f"{'NAME':{width}}{'PID':9}{'RESTARTS':10}HEALTH")
        for row in found:
            health = "healthy" if row.healthy else f"unhealthy: {row.problem}"
            print(
                terminal.printable(
                    f"{row.name:{width}}{row.pid or '-':<9}{row.restarts:<10}{health}"
                )
            )
            if row.log and not row.healthy:
                print(f"{'':{width + 19}}its log is {row.log}")


async def cluster_rows(endpoints: Endpoints) -> list[Row]:
    """A row for each cluster in which the state of some tasks is unknown, and for a lost key."""
    try:
        reply = await call(endpoints, "Moorage.GetProblems", {}, timeout=_API_SECONDS)
    except MoorageError as error:
        return [Row("clusters", None, f"the state of their tasks cannot be read: {error}")]
    return [Row(each["name"], None, each["problem"]) for each in reply["items"]]
