"""Tells a task's new states from repeats and stale ones."""

from collections import OrderedDict
from collections.abc import Mapping


class Versions:
    """The highest version seen of each of the tasks that were heard of last.

    Repeats follow their originals closely: they come from a relay that resends its last batch.
    """

    def __init__(self, capacity: int = 100_000) -> None:
        self._capacity = capacity
        self._highest: OrderedDict[str, int] = OrderedDict()

    def start_from(self, versions: Mapping[str, int]) -> None:
        self._capacity += len(versions)
        self._highest.update(versions)

    def advance(self, task: str, version: int) -> bool:
        """Whether this version is news."""
        if version <= self._highest.get(task, -1):
            return False
        self._highest[task] = version
        self._highest.move_to_end(task)
        if len(self._highest) > self._capacity:
            self._highest.popitem(last=False)
        return True
