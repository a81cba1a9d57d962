"""When a rollout cannot start a task first: which old tasks to stop, so that a new one fits."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from moorage_core.model.task import Task
from moorage_core.rollout.pull_first import last_failed, ranking_seed
from moorage_core.rollout.stop_order import by_instance, in_stop_order
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.feasibility import Fit
from moorage_core.scheduler.fleet import Ints
from moorage_core.scheduler.scoring import Ranking


class Opening(NamedTuple):
    """An instance for one new task, and the old tasks that must stop before it can start."""

    instance: str
    old_tasks: list[Task]


class StopFirstSearch:
    def __init__(self, view: ServiceView) -> None:
        self._view = view
        self._old = by_instance(view, view.tasks.outdated.values())
        self._new = view.fleet.count(view.tasks.current.values()) + view.reserved_by_instance()
        self._more_places = self._places_as_old_tasks_stop()
        self._places: list[Ints] = []

    def fit_without_old_tasks(self) -> Fit:
        view, draft = self._view, self._view.fleet.draft()
        old = [task for tasks in self._old.values() for task in tasks]
        draft.vacate(old)
        return Fit(draft, view.need, own=draft.holding(view.service.group) - draft.count(old))

    def openings(self, for_capacity: int, for_ceiling: int) -> Iterator[Opening]:
        """The best instances first, for as long as the floor lets their old tasks stop.

        `for_capacity` new tasks lack capacity or quota. `for_ceiling` more need any old task to
        stop, to stay within maximumPercent. The caller stops each opening's tasks before it asks
        for the next, or else stops none from then on.
        """
        view, service, outdated = self._view, self._view.service, self._view.tasks.outdated
        fit = self.fit_without_old_tasks()
        avoid = failed.instance if (failed := last_failed(service)) else service.status.avoid
        ranking = Ranking(fit.fleet, service, self._new, ranking_seed(service), avoid)
        layout = ranking.layout(fit.slots(), fit.fleet.size)
        anywhere = in_stop_order(view, list(outdated.values()), view.tasks.current.values())
        wanted = min(for_capacity + for_ceiling, fit.quota())
        short_of_quota = view.left_in_quota < wanted
        found, stopped = 0, list[Task]()

        def is_enough(chosen: list[Task]) -> bool:
            if found >= for_capacity and not chosen:
                return False
            return not short_of_quota or view.left_in_quota_without(stopped + chosen) > found

        while found < wanted and view.left_in_batch > 0 and self._any_may_stop():
            if (row := layout.add()) is None:
                return
            here = self._old.get(row, [])[::-1]
            stops = self._stops_needed(row, layout.count[row] - self._new[row])
            chosen = [task for task in here[:stops] if task.id in outdated]
            further = (
                task
                for task in chain(here, anywhere)
                if task.id in outdated and task not in chosen and not view.is_protected(task)
            )
            while not is_enough(chosen):
                if (task := next(further, None)) is None:
                    return
                chosen.append(task)
            if view.can_stop_above_floor(*chosen) and not any(map(view.is_protected, chosen)):
                found += 1
                stopped += chosen
                yield Opening(fit.fleet.instances[row].id, chosen)
            else:
                layout.close(row)

    def fewest_stops(self) -> int:
        """To fit one new task anywhere, whatever the floor. It must fit once all have stopped."""
        stops = 0
        while not self._places_after(stops).any():
            stops += 1
        return max(stops, 1)

    def _stops_needed(self, row: int, new_tasks: int) -> int:
        """How many of an instance's old tasks must stop for that many new ones to fit on it."""
        stops = 0
        while self._places_after(stops)[row] < new_tasks:
            stops += 1
        return stops

    def _places_after(self, stops: int) -> Ints:
        """How many new tasks fit on each instance, once that many old ones have stopped on it."""
        if stops == len(self._places):
            self._places.append(next(self._more_places))
        return self._places[stops]

    def _places_as_old_tasks_stop(self) -> Iterator[Ints]:
        view, draft = self._view, self._view.fleet.draft()
        own = draft.holding(view.service.group)
        left = {row: list(tasks) for row, tasks in self._old.items()}
        while True:
            yield Fit(draft, view.need, own=own).slots()
            stopping = [tasks.pop() for tasks in left.values() if tasks]
            draft.vacate(stopping)
            own = own - draft.count(stopping)

    def _any_may_stop(self) -> bool:
        tasks = self._view.tasks
        serving = len(tasks.healthy) + len(tasks.unconfirmed)
        above_floor = bool(tasks.outdated) and serving > self._view.service.spec.floor
        return above_floor or not tasks.outdated.keys().isdisjoint(tasks.failing)
