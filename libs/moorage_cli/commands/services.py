"""`moorage services`: lists services, and what blocks them."""

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints


async def print_services(name: str, as_json: bool) -> None:
    request = {"cluster": name, "table": not as_json}
    services = (await call(Endpoints.discover(), "Moorage.GetServiceList", request))["items"]
    if as_json:
        terminal.json_document(services)
    elif services:
        terminal.table(("SERVICE", "DEFINITION", "RUNNING", "STATUS"), services)
    else:
        terminal.say(f"No services in cluster {name}. `moorage deploy FILE` creates one.")
