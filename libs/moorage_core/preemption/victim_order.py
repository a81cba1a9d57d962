"""How much it harms a service to lose a task, and which of its tasks it should lose first."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from operator import attrgetter

from moorage_core.model.cluster import Cluster
from moorage_core.model.instance import ZONE
from moorage_core.model.lifecycle import RUNNING, Health
from moorage_core.model.placement_rules import INSTANCE_ID, WHOLE
from moorage_core.model.service import Service
from moorage_core.model.task import Task
from moorage_core.model.task_owner import TaskOwner

_OLDEST_FIRST = attrgetter("created_at", "id")


class Harm(IntEnum):
    """What stopping one task does to its service. Lower is preferred."""

    NOT_SERVING = 0
    """The task is still starting, or is not healthy."""
    KEEPS_MINIMUM_HEALTHY = 1
    BREAKS_MINIMUM_HEALTHY = 2
    """The service would have fewer healthy tasks than its `minimumHealthyPercent` asks for.

    Losing a standalone task counts as this too, since nothing replaces it.
    """
    STOPS_A_GANG = 3
    """All the other tasks of its gang would stop too."""


def is_serving(task: Task) -> bool:
    return task.state is RUNNING and (not task.is_checked or task.overall_health is Health.HEALTHY)


def harm_of_losing_one(serving: int, owner: TaskOwner) -> Harm:
    """The harm of stopping a serving task, when its owner has `serving` of them."""
    if isinstance(owner, Service) and owner.spec.gang:
        return Harm.STOPS_A_GANG
    if isinstance(owner, Service) and serving > owner.spec.minimum_healthy:
        return Harm.KEEPS_MINIMUM_HEALTHY
    return Harm.BREAKS_MINIMUM_HEALTHY


class SpreadCounts:
    """Counts a service's tasks by the attribute that it spreads over, or else by zone."""

    def __init__(self, cluster: Cluster, owner: TaskOwner, tasks: Iterable[Task]) -> None:
        spreads = owner.spec.target.rules.spreads
        spread = next((each for each in spreads if each.attribute != INSTANCE_ID), None)
        self.attribute = spread.attribute if spread else ZONE
        self._targets = dict(spread.targets) if spread else {}
        self._instances = cluster.instances
        self.counts = Counter(map(self.value_of, tasks))

    def value_of(self, task: Task) -> str:
        """The attribute's value on the task's instance. Values with no target all count as ""."""
        value = self._instances[task.instance].attributes.get(self.attribute, "")
        return value if not self._targets or value in self._targets else ""

    def crowding(self, value: str, count: int) -> float:
        """How full a value is with `count` tasks, for its target. The fullest loses one first."""
        if not self._targets:
            return count
        share = self._targets.get(value, WHOLE - sum(self._targets.values()))
        return (count - 0.5) / share if share else float("inf")

    def is_most_crowded(self, value: str) -> bool:
        most = max(self.crowding(each, count) for each, count in self.counts.items())
        return self.crowding(value, self.counts[value]) >= most

    @property
    def is_skewed(self) -> bool:
        """Whether moving one task would make the spread more even."""
        counts = self.counts.items()
        most = max((self.crowding(value, count) for value, count in counts if count), default=0)
        return any(self.crowding(value, count + 1) < most for value, count in counts)


def in_victim_order(cluster: Cluster, owner: TaskOwner, tasks: Collection[Task]) -> Iterator[Task]:
    """One service's tasks, in the order in which it should lose them.

    Tasks that are not serving go first. Each of the rest comes from the most crowded zone (or
    other spread value); within that, from the instance that has the most; and there, the newest.
    """
    serving = []
    for task in sorted(tasks, key=_OLDEST_FIRST):
        if is_serving(task):
            serving.append(task)
        else:
            yield task

    spread, on_instance = SpreadCounts(cluster, owner, ()), dict[str, int]()
    by_value: dict[str, list[tuple[int, int, Task]]] = {}
    for position, task in enumerate(serving):
        nth_there = on_instance[task.instance] = on_instance.get(task.instance, 0) + 1
        by_value.setdefault(spread.value_of(task), []).append((nth_there, position, task))

    heap = [
        (-spread.crowding(value, len(left)), value, sorted(left))
        for value, left in by_value.items()
    ]
    heapq.heapify(heap)
    while heap:
        _, value, left = heapq.heappop(heap)
        yield left.pop()[-1]
        if left:
            heapq.heappush(heap, (-spread.crowding(value, len(left)), value, left))
