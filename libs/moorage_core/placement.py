"""Where a group's next task goes, and which of its tasks go first when it shrinks."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from moorage_core.fleet import Fleet
from moorage_core.instance import ZONE
from moorage_core.lifecycle import RUNNING, WAITING
from moorage_core.resources import Demand
from moorage_core.task import Task


def choose(
    fleet: Fleet, demand: Demand, siblings: Collection[Task], count: int, avoid: str = ""
) -> Iterator[int]:
    """Rows for up to `count` tasks, taking their room in `fleet` as it goes.

    Each goes to the zone with the fewest siblings, and there to the instance with the fewest.
    Ties go to the instance with the fewest tasks of any kind. `avoid` is the last resort.
    """
    rows = np.flatnonzero(fleet.fits(demand))
    zones = fleet.column(ZONE)
    placed = [fleet.row[task.instance] for task in siblings]
    on_instance = np.bincount(placed, minlength=len(fleet.instances))
    in_zone = np.bincount(zones.codes[placed], minlength=len(zones.values)).tolist()
    avoided = rows == fleet.row.get(avoid, -1)

    # Only the best `count` of each zone can be chosen, so only they are ranked one by one.
    order = np.lexsort((fleet.load[rows], on_instance[rows], avoided))
    ranked = np.column_stack((avoided, on_instance[rows], fleet.load[rows], rows))[order]
    zone_of = zones.codes[rows][order]
    heaps = {zone: ranked[zone_of == zone][:count].tolist() for zone in set(zone_of.tolist())}

    for _ in range(count):
        if not heaps:
            return
        zone = min(heaps, key=lambda zone: (heaps[zone][0][0], in_zone[zone], heaps[zone][0]))
        shunned, kin, load, row = heapq.heappop(heaps[zone])
        in_zone[zone] += 1
        if fleet.take(row, demand):
            heapq.heappush(heaps[zone], [shunned, kin + 1, load + 1, row])
        elif not heaps[zone]:
            del heaps[zone]
        yield row


def first_to_stop(tasks: Collection[Task], count: int) -> list[Task]:
    """Those not yet running, newest first; then from the fullest zone and its fullest instance."""
    unready = sorted(
        (task for task in tasks if task.state is not RUNNING),
        key=lambda task: (task.state is not WAITING, -task.created_at),
    )
    chosen = unready[:count]

    zones: dict[str, list[tuple[int, int, str, Task]]] = {}
    on_instance = Counter[str]()
    for task in sorted(tasks, key=lambda task: task.created_at):
        if task.state is RUNNING:
            on_instance[task.instance] += 1
            rank = on_instance[task.instance], task.created_at, task.id, task
            zones.setdefault(task.zone, []).append(rank)
    for ranked in zones.values():
        ranked.sort()
    while len(chosen) < min(count, len(tasks)):
        fullest = max(filter(None, zones.values()), key=lambda ranked: (len(ranked), ranked[-1]))
        chosen.append(fullest.pop()[-1])
    return chosen
