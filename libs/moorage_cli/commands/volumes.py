"""`moorage volume`: shows and changes the instance to which each shared volume is tied."""

from moorage_cli import terminal
from moorage_cli.commands.drain import find_instance
from moorage_cli.ledger_access import open_ledger
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Verdict
from moorage_core.model.instance import Instance
from moorage_core.scheduler import volume_ties
from moorage_core.spec.volume_fields import DockerVolumeConfiguration, shared_volume_fault
from moorage_ledger import Ledger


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
    async with open_ledger() as ledger:
        left = await set_tie(ledger, cluster, volume, instance)
    if instance:
        terminal.say(f"Tasks that mount {volume} now run on {instance}. It must have that volume.")
    else:
        terminal.say(f"The next task that mounts {volume} may start on any instance.")
    for host in left:
        terminal.say(f"Nothing was copied from {host.hostname}, or deleted there.")


async def set_tie(
    ledger: Ledger, cluster: str, volume: str, instance: str | None
) -> list[Instance]:
    """With no instance it releases the volume. Returns the instances that no longer hold it."""
    if fault := shared_volume_fault(volume, DockerVolumeConfiguration()):
        raise Invalid(fault)
    cluster_ledger = await ledger.existing_cluster(cluster)
    while True:
        ids = [each.id for each in (await cluster_ledger.snapshot()).instances]
        snapshot, reservations = await cluster_ledger.snapshot_with_reservations(ids)
        state = Cluster(snapshot)
        to = None if instance is None else find_instance(instance, snapshot.instances, cluster)
        left = [each for each in volume_ties.holders(state, volume) if each is not to]
        if not (to or left):
            raise Invalid(f"No instance holds {volume}. `moorage volume list` has the volumes.")
        # One at a time: the old tie must stay if the new one could not be written.
        for change in volume_ties.retie(state, reservations, volume, to):
            outcomes = [outcome async for outcome in cluster_ledger.commit([change])]
            if any(Verdict.STALE in outcome.verdicts for outcome in outcomes):
                break
        else:
            return left
