"""The groups that have waiting tasks: those due a look, and those parked until room appears."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from moorage_core.fleet import Blocker, Fleet
from moorage_core.resources import Demand

Turn = tuple[int, int]


@dataclass(slots=True)
class _Shape:
    blocker: Blocker
    groups: set[str] = field(default_factory=set)


class WaitingGroups:
    """Groups are parked by the shape of their tasks, so a wake-up costs by shapes, not by tasks."""

    def __init__(self) -> None:
        self._turns: dict[str, Turn] = {}
        self._due: set[str] = set()
        self._parked: dict[Demand, _Shape] = {}

    def add(self, group: str, turn: Turn) -> None:
        self._turns[group] = min(turn, self._turns.get(group, turn))
        self._due.add(group)

    def due(self) -> list[str]:
        return sorted(self._due, key=self._turns.__getitem__)

    def settle(self, group: str, blockers: Mapping[Demand, Blocker]) -> None:
        """With no blockers, the group has nothing left waiting."""
        self._due.discard(group)
        if not blockers:
            self._turns.pop(group, None)
        for demand, blocker in blockers.items():
            self._parked.setdefault(demand, _Shape(blocker)).groups.add(group)

    def wake_those_that_fit(self, fleet: Fleet) -> None:
        for demand in [demand for demand in self._parked if fleet.fits(demand).any()]:
            self._wake(demand)

    def wake_those_misinformed(self, fleet: Fleet) -> None:
        """Those that still fit nowhere, but for another reason than they were given."""
        for demand, shape in list(self._parked.items()):
            if fleet.fits(demand).any() or fleet.blocker(demand) != shape.blocker:
                self._wake(demand)

    def _wake(self, demand: Demand) -> None:
        self._due |= self._parked.pop(demand).groups & self._turns.keys()
