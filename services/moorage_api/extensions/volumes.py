"""Moorage.TieVolume: changes the instance to which a shared volume is tied."""

from moorage_api.backend import Backend
from moorage_api.extensions.drain import find_instance
from moorage_api.extensions.requests import InCluster, read
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Verdict
from moorage_core.model.instance import Instance
from moorage_core.scheduler import volume_ties
from moorage_core.spec.volume_fields import DockerVolumeConfiguration, shared_volume_fault
from moorage_ledger import Ledger


class _Tie(InCluster, frozen=True, kw_only=True):
    volume: str
    instance: str | None
    """Null releases the volume."""


async def tie_volume(backend: Backend, request: Json) -> Json:
    asked = read(request, _Tie)
    left = await set_tie(backend.ledger, asked.cluster, asked.volume, asked.instance)
    return {"formerHosts": [each.hostname for each in left]}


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
