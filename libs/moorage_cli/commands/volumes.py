"""`moorage volume`: shows and changes the instance to which each shared volume is tied."""

from moorage_cli import terminal
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints


async def print_volumes(cluster: str, as_json: bool) -> None:
    request = {"cluster": cluster, "table": not as_json}
    ties = (await call(Endpoints.discover(), "Moorage.GetVolumes", request))["items"]
    if as_json:
        terminal.json_document(ties)
    elif ties:
        terminal.table(("VOLUME", "INSTANCE", "HOST", "TASKS"), ties)
    else:
        terminal.say(f"No shared volume is tied to an instance of cluster {cluster}.")


async def change_tie(cluster: str, volume: str, instance: str | None) -> None:
    request = {"cluster": cluster, "volume": volume, "instance": instance}
    reply = await call(Endpoints.discover(), "Moorage.TieVolume", request)
    if instance:
        terminal.say(f"Tasks that mount {volume} now run on {instance}. It must have that volume.")
    else:
        terminal.say(f"The next task that mounts {volume} may start on any instance.")
    for host in reply["formerHosts"]:
        terminal.say(f"Nothing was copied from {host}, or deleted there.")
