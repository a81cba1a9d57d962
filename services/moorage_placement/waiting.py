"""The groups that have waiting tasks: those due a look, and those parked until room appears."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from moorage_core.fit import Blocker, Fit, Need
from moorage_core.fleet import Fleet
from moorage_placement.decide import Wait

Turn = tuple[int, int]


@dataclass(slots=True)
class _Shape:
    blocker: Blocker
    groups: set[str] = field(default_factory=set)


class WaitingGroups:
    """Groups are parked by what they need, so a wake-up costs by shapes, not by tasks."""

    def __init__(self) -> None:
        self._turns: dict[str, Turn] = {}
        self._due: set[str] = set()
        self._parked: dict[Need, _Shape] = {}
        self._by_seat: dict[str, set[str]] = {}

    def add(self, group: str, turn: Turn) -> None:
        self._turns[group] = min(turn, self._turns.get(group, turn))
        self._due.add(group)

    def due(self) -> list[str]:
        return sorted(self._due, key=self._turns.__getitem__)

    def settle(self, group: str, wait: Wait) -> None:
        self._due.discard(group)
        if wait.anywhere:
            need, blocker = wait.anywhere
            self._parked.setdefault(need, _Shape(blocker)).groups.add(group)
        elif not wait.seats:
            self._turns.pop(group, None)
        for seat in wait.seats:
            self._by_seat.setdefault(seat, set()).add(group)

    def wake_those_seated_on(self, instances: Iterable[str]) -> None:
        for instance in instances if self._by_seat else ():
            self._wake(self._by_seat.pop(instance, set()))

    def wake_those_that_fit(self, fleet: Fleet) -> None:
        for need in [need for need in self._parked if Fit(fleet, need).places().any()]:
            self._wake(self._parked.pop(need).groups)

    def wake_those_misinformed(self, fleet: Fleet) -> None:
        """Those that still fit nowhere, but for another reason than they were given."""
        for need, shape in list(self._parked.items()):
            if (fit := Fit(fleet, need)).places().any() or fit.blocker() != shape.blocker:
                self._wake(self._parked.pop(need).groups)

    def _wake(self, groups: set[str]) -> None:
        self._due |= groups & self._turns.keys()
