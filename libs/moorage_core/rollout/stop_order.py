"""Which of a service's tasks may not stay where they are, and which stop first when some must."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.task import Task
from moorage_core.rollout import causes
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit
from moorage_core.scheduler.scoring import Ranking


class Misplaced(NamedTuple):
    """A task whose instance is draining, or no longer satisfies its constraints."""

    task: Task
    cause: str


def by_instance(view: ServiceView, tasks: Iterable[Task]) -> dict[int, list[Task]]:
    """The placed tasks, by their instance's row in the fleet.

    The last of each list should stop first: one that is not healthy yet, or else the newest.
    Those with scale-in protection are at its start.
    """
    rows: dict[int, list[Task]] = {}
    healthy, row_of = view.tasks.healthy, view.fleet.row
    for task in tasks:
        if task.instance:
            rows.setdefault(row_of[task.instance], []).append(task)
    for own in rows.values():
        if len(own) > 1:
            own.sort(
                key=lambda t: (t.state is not RUNNING, t.id not in healthy, t.created_at, t.id)
            )
            own.sort(key=view.is_protected, reverse=True)
    return rows


def take_misplaced(
    view: ServiceView, rows: dict[int, list[Task]], fit: Fit | None
) -> list[Misplaced]:
    """Removes from `rows` the tasks on draining instances, and those that `fit` does not permit."""
    misplaced = [
        Misplaced(task, causes.DRAIN)
        for row in np.flatnonzero(view.fleet.draining).tolist()
        for task in rows.pop(row, ())
    ]
    if fit:
        permitted = fit.max_tasks.tolist()
        for row in sorted(rows):
            while len(rows[row]) > permitted[row]:
                misplaced.append(Misplaced(rows[row].pop(), causes.CONSTRAINTS))
    return misplaced


def in_stop_order(
    view: ServiceView, candidates: Collection[Task], others: Iterable[Task]
) -> Iterator[Task]:
    """The placed candidates: first the misplaced, then whichever leaves the rules best met.

    `others` are tasks of the service that stay in any case. Protected candidates come last.
    """
    if protected := [task for task in candidates if view.is_protected(task)]:
        rest = [task for task in candidates if not view.is_protected(task)]
        yield from in_stop_order(view, rest, [*others, *protected])
        yield from protected
        return
    fleet, rows = view.fleet, by_instance(view, candidates)
    yield from (each.task for each in take_misplaced(view, rows, view.fit()))
    left = [task for own in rows.values() for task in own]
    fixed = fleet.count(others)
    healthy = fixed + fleet.count(task for task in left if task.id in view.tasks.healthy)
    counts = fixed + fleet.count(left)
    ranking = Ranking(fleet, view.service, counts, view.service.version, healthy=healthy)
    layout = ranking.layout(np.zeros_like(fixed), 0, least=fixed)
    while (row := layout.drop()) is not None:
        yield rows[row].pop()
