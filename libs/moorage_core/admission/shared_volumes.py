"""What a service whose tasks mount shared Docker volumes may ask for, and what it is told."""

from collections.abc import Iterable, Iterator

import msgspec

from moorage_core.errors import Invalid
from moorage_core.model import volumes
from moorage_core.model.caller import UNBOUND, Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.resources import Demand
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.team_records import owns_service
from moorage_core.spec.task_definition import TaskDefinition


def demand_of(definition: TaskDefinition, *, daemon: bool) -> Demand:
    """A daemon has a volume of its own on each instance, so none of them ties its tasks."""
    demand = definition.demand
    return msgspec.structs.replace(demand, tied_volumes=()) if daemon else demand


def check(wanted: Service, services: Iterable[Service], caller: Caller = UNBOUND) -> None:
    """Refuses a second writer, which would take the data over whenever the first stopped."""
    if not (written := _written_by(wanted)):
        return
    if wanted.spec.desired > 1 and not wanted.spec.daemon:
        raise Invalid(
            f"desiredCount: must be 0 or 1, since only one task at a time can write "
            f"{volumes.named(sorted(written))}. For a volume on each instance, use a DAEMON service"
        )
    for other in services:
        if other.name != wanted.name and (both := written & _written_by(other)):
            writer = f"service {other.name}" if owns_service(caller, other) else "another service"
            raise Invalid(
                f"taskDefinition.volumes: {writer} writes {volumes.named(sorted(both))}"
                ", and a name means the same volume throughout a cluster. Choose another name, or "
                "mount it with readOnly"
            )


def warnings(wanted: Service, before: Service | None, cluster: Cluster) -> Iterator[str]:
    """For an event that replaces a service's tasks."""
    target = wanted.spec.target
    if before is None or before.spec.target.template_hash == target.template_hash:
        return
    if wanted.spec.stops_first and wanted.spec.desired and before.spec.desired:
        yield (
            f"taskDefinition.volumes: only one task can write "
            f"{volumes.named(target.demand.written_volumes)}, so the old task stops before the "
            "new one starts, whatever minimumHealthyPercent is"
        )
    dropped = sorted(_mounted(before.spec.target.demand) - _mounted(target.demand))
    if not dropped:
        return
    known = {name for each in cluster.instances.values() for name in each.volumes}
    if new := sorted(set(target.demand.tied_volumes) - known):
        yield (
            f"taskDefinition.volumes: no task has mounted {volumes.named(new)} before. "
            f"The data in {volumes.named(dropped)} is kept, but is not copied"
        )
    else:
        yield (
            f"taskDefinition.volumes: the new tasks do not mount {volumes.named(dropped)}, so they "
            "start without that data. It is kept on its host"
        )


def _mounted(demand: Demand) -> set[str]:
    """A daemon's are known only if it writes them."""
    return {*demand.tied_volumes, *demand.written_volumes}


def _written_by(service: Service) -> set[str]:
    spec = service.spec
    runs = service.state is ServiceState.ACTIVE and (spec.desired or spec.daemon)
    return set(spec.target.demand.written_volumes) if runs else set()
