"""`moorage routes`: each service's addresses and names, and its targets with their health."""

from typing import Any

import msgspec

from moorage_cli import terminal
from moorage_cli.traffic import describe_traffic
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.model.explanation import Traffic

MOST_TARGETS = 10
"""Of each service, when all services are listed in words."""
_LABEL_WIDTH = 11


async def print_routes(service: str | None, name: str, as_json: bool) -> None:
    most = None if service or as_json else MOST_TARGETS
    request = {"cluster": name, "service": service, "maxTargets": most}
    reply = await call(Endpoints.discover(), "Moorage.GetRoutes", request)
    if as_json:
        terminal.json_document(reply)
        return
    if not reply["services"]:
        terminal.say(f"No services in cluster {name}. `moorage deploy FILE` creates one.")
    for index, traffic in enumerate(msgspec.convert(reply["services"], list[Traffic])):
        if index:
            terminal.say()
        terminal.say(traffic.service)
        for label, lines in describe_traffic(traffic):
            terminal.section(f"  {label}", lines, _LABEL_WIDTH)
    if rules := reply["listenerRules"]:
        terminal.say()
        terminal.table(("LOAD BALANCER", "LISTENER", "IF", "THEN"), list(map(_row, rules)))


def _row(rule: dict[str, Any]) -> tuple[str, ...]:
    conditions = " and ".join(" or ".join(each) for each in (rule["hosts"], rule["paths"]) if each)
    listener = f"{rule['protocol']}:{rule['port']}"
    return rule["loadBalancer"], listener, conditions or "default", rule["action"]
