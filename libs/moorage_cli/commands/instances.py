"""`moorage instances`: lists instances, and their free resources."""

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints


async def print_instances(name: str, everything: bool, as_json: bool) -> None:
    request = {"cluster": name, "includeDeparted": everything, "table": not as_json}
    reply = await call(Endpoints.discover(), "Moorage.GetInstanceList", request)
    if as_json:
        terminal.json_document(reply["items"])
    elif reply["items"]:
        terminal.table(reply["headings"], reply["items"])
        terminal.say("Amounts are free/total: CPU in units of 1/1024 core, memory in MiB.")
        for warning in reply["warnings"]:
            terminal.say(warning)
    else:
        terminal.say(f"No instances in cluster {name}. `moorage agent` joins one.")
