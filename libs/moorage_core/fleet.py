"""A cluster's instances as columns, so that one question is put to all of them at once."""

import copy
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from moorage_core.instance import Instance, Room
from moorage_core.resources import COUNTED, Demand, Resource

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]

NO_INSTANCE = "NO_INSTANCE"
AGENT = "AGENT"


class Blocker(NamedTuple):
    """Why a task cannot be placed. It has no figure that changes while the cause does not."""

    code: str
    words: str

    def __str__(self) -> str:
        return f"{self.code}: {self.words}"


class Column(NamedTuple):
    """One attribute of every instance. Instances that lack it share the value None."""

    codes: Ints
    values: list[str | None]


class Fleet:
    """Row `i` of every array is `instances[i]`."""

    def __init__(self, instances: Iterable[Instance], rooms: Iterable[Room]) -> None:
        self.instances = list(instances)
        self.row = {instance.id: row for row, instance in enumerate(self.instances)}
        size = len(self.instances)
        amounts = [instance.capacity.amounts for instance in self.instances]
        self.capacity: Ints = np.array(amounts, np.int64).reshape(size, len(COUNTED)).T.copy()
        self.free: Ints = np.zeros_like(self.capacity)
        self.open: Mask = np.zeros(size, np.bool_)
        self.load: Ints = np.zeros(size, np.int64)
        self.ports: list[tuple[str, ...]] = [()] * size
        self._columns: dict[str, Column] = {}
        self.update(rooms)

    def update(self, rooms: Iterable[Room]) -> None:
        rooms = list(rooms)
        if not rooms:
            return
        rows = [self.row[room.instance] for room in rooms]
        self.free[:, rows] = np.array([room.amounts for room in rooms]).clip(min=0).T
        self.open[rows] = [room.open for room in rooms]
        self.load[rows] = [room.reservations for room in rooms]
        for row, room in zip(rows, rooms, strict=True):
            self.ports[row] = room.ports

    def draft(self) -> Self:
        """A copy in which to take room that the ledger has yet to grant."""
        draft = copy.copy(self)
        draft.free, draft.load, draft.ports = self.free.copy(), self.load.copy(), self.ports.copy()
        return draft

    def column(self, attribute: str) -> Column:
        if attribute not in self._columns:
            codes: dict[str | None, int] = {}
            rows = [
                codes.setdefault(instance.attributes.get(attribute), len(codes))
                for instance in self.instances
            ]
            self._columns[attribute] = Column(np.array(rows, np.int64), list(codes))
        return self._columns[attribute]

    def _lacking(self, demand: Demand) -> dict[Resource, Mask]:
        lacking = {
            resource: free < wanted
            for resource, free, wanted in zip(COUNTED, self.free, demand.amounts, strict=True)
            if wanted
        }
        if demand.ports:
            wanted_ports = set(demand.ports)
            clashes = [not wanted_ports.isdisjoint(taken) for taken in self.ports]
            lacking[Resource.PORTS] = np.array(clashes, np.bool_)
        return lacking

    def fits(self, demand: Demand) -> Mask:
        fits = self.open.copy()
        for lacks in self._lacking(demand).values():
            fits &= ~lacks
        return fits

    def take(self, row: int, demand: Demand) -> bool:
        """Whether another of the same would still fit there."""
        again = not demand.ports
        for resource, wanted in enumerate(demand.amounts):
            if wanted:
                left = self.free.item(resource, row) - wanted
                self.free[resource, row] = left
                again = again and left >= wanted
        self.load[row] += 1
        self.ports[row] += demand.ports
        return again

    def blocker(self, demand: Demand) -> Blocker:
        """For a demand that fits nowhere: what the instances that come closest lack."""
        if not self.instances:
            return Blocker(NO_INSTANCE, "no instance has joined the cluster; start `moorage agent`")
        for resource, sizes, wanted in zip(COUNTED, self.capacity, demand.amounts, strict=True):
            if wanted > sizes.max():
                need = demand.describe(resource)
                return Blocker(resource, f"needs {need}; the largest instance has {sizes.max()}")
        large_enough = (np.array(demand.amounts) <= self.capacity.T).all(axis=1)
        if not self.open.any() or (large_enough.any() and not (large_enough & self.open).any()):
            return Blocker(AGENT, "every instance large enough is disconnected or quarantined")
        lacking = self._lacking(demand)
        closest = large_enough & self.open if large_enough.any() else self.open
        table = np.array(list(lacking.values())).T[closest]
        misses = table.sum(axis=1)
        [(commonest, _)] = Counter(map(bytes, table[misses == misses.min()])).most_common(1)
        short = [resource for resource, lacks in zip(lacking, commonest, strict=True) if lacks]
        needs = " and ".join(demand.describe(resource) for resource in short)
        return Blocker(",".join(short), f"no instance that could run it has {needs} free")
