"""Keeps a team from mounting another's shared volume, even to read it or once its service is gone.

A name is taken by writing the first version of its `VolumeOwner`, so only one team can succeed.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from moorage_core.model.caller import Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.ownership import NameTaken, VolumeOwner, first_queue
from moorage_core.model.queue import lineage
from moorage_core.model.resources import Demand
from moorage_core.model.service import Service, Target
from moorage_core.spec.task_definition import parse_definition


@dataclass(frozen=True, slots=True)
class Volumes:
    """The methods return the records to commit with the change, or raise `Invalid`."""

    cluster: Cluster
    services: Mapping[str, Service]
    owners: Mapping[str, VolumeOwner]

    def take(self, caller: Caller, wanted: Demand, had: Demand | None = None) -> list[VolumeOwner]:
        """A service keeps what an administrator gave it, but cannot begin to write that."""
        taken = []
        for name in wanted.tied_volumes:
            owner = self.owners.get(name)
            if caller.owns(owner.queue) if owner else self._is_free_for(caller, name):
                if not owner:
                    is_new = not any(self._queues_mounting(name))
                    taken.append(
                        VolumeOwner(
                            name=name, version=1, queue=first_queue(caller), made_by_team=is_new
                        )
                    )
            elif not (had and _mounts_as_before(name, wanted, had)):
                raise NameTaken("taskDefinition.volumes", name)
        return taken

    def reserve(self, names: Iterable[str]) -> list[VolumeOwner]:
        """For an administrator's daemon, since no instance records the volumes of one."""
        return [VolumeOwner(name=name, version=1) for name in names if name not in self.owners]

    def move(self, names: Iterable[str], before: str, after: str) -> list[VolumeOwner]:
        """Its team's volumes go with a service that an administrator moves to another team."""
        return [
            replace(owner, version=owner.version + 1, queue=after)
            for owner in filter(None, map(self.owners.get, names))
            if owner.queue in lineage(before) and owner.queue not in lineage(after)
        ]

    def _is_free_for(self, caller: Caller, name: str) -> bool:
        """One with no owner is an administrator's, unless only the caller's queues mount it."""
        if queues := set(self._queues_mounting(name)):
            return all(map(caller.owns, queues))
        return not any(name in each.volumes for each in self.cluster.instances.values())

    def _queues_mounting(self, name: str) -> Iterator[str]:
        targets = (target for each in self.services.values() for target in each.targets)
        yield from (each.queue for each in targets if _mounts(name, each.demand))
        yield from (t.queue for t in self.cluster.tasks.values() if _mounts(name, t.demand))


def volume_warnings(caller: Caller, target: Target, owners: Mapping[str, VolumeOwner]) -> list[str]:
    """For an administrator, who may not know that a team has taken the name."""
    mounted = sorted({*target.demand.tied_volumes, *target.demand.written_volumes})
    return [
        f"taskDefinition.volumes: the shared volume {each.name} belongs to {each.queue}, "
        "whose tasks can read and write it"
        for each in filter(None, map(owners.get, mounted))
        if each.queue and each.queue not in lineage(target.queue) and not caller.is_bound
    ]


def team_volumes(definition: str, owners: Mapping[str, VolumeOwner]) -> tuple[str, ...]:
    """Those of its shared volumes that a team was the first to name."""
    if not (owners and "dockerVolumeConfiguration" in definition):
        return ()
    mounted = parse_definition(definition).demand.tied_volumes
    return tuple(name for name in mounted if name in owners and owners[name].made_by_team)


def _mounts(name: str, demand: Demand) -> bool:
    return name in demand.tied_volumes or name in demand.written_volumes


def _mounts_as_before(name: str, wanted: Demand, had: Demand) -> bool:
    return name in had.written_volumes if name in wanted.written_volumes else _mounts(name, had)
