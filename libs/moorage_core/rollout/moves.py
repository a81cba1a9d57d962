"""Finds the fewest moves that bring a service's tasks in line with its placement rules."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from moorage_core.model.lifecycle import Instant, after
from moorage_core.model.placement_rules import INSTANCE_ID, Spread
from moorage_core.model.service import Recheck
from moorage_core.model.task import Task
from moorage_core.rollout import messages
from moorage_core.rollout.move_goals import NO_GOALS, Goals, goals_of
from moorage_core.rollout.stop_order import Misplaced, by_instance, take_misplaced
from moorage_core.rollout.view import ServiceView
from moorage_core.scheduler.costs import Targets
from moorage_core.scheduler.feasibility import Fit
from moorage_core.scheduler.fleet import Ints
from moorage_core.scheduler.scoring import Kind, Ranking


class Move(NamedTuple):
    task: Task
    destination: str
    cause: str


class UnmetSpread(NamedTuple):
    reason: str
    blocks_deployment: bool = False
    """It does if this deployment changed the spread's targets."""
    lacks_capacity: bool = False


@dataclass(slots=True)
class Moves:
    possible: list[Move] = field(default_factory=list)
    stranded: list[Misplaced] = field(default_factory=list)
    """Tasks that may not stay, and have nowhere to go."""
    unmet_spread: UnmetSpread | None = None
    wants_capacity: bool = False
    """Whether more capacity or quota could make more moves possible."""
    retry_at: Instant | None = None


def find_moves(view: ServiceView, tasks: Collection[Task], *, improving: bool) -> Moves:
    """`tasks` are those that count towards the desired ones.

    Tasks that may not stay move to the best instances that have capacity. If there are none, and
    with `improving`, other tasks move wherever that is strictly better by one of the goals.
    """
    spec, moves, goals = view.service.spec, Moves(), NO_GOALS
    if improving:
        has_quota = view.left_in_quota > 0
        moves.wants_capacity = spec.rebalances and not has_quota
        goals = goals_of(view.service, may_start_first=spec.ceiling > spec.desired and has_quota)
    rechecks_constraints = Recheck.CONSTRAINTS in view.service.status.recheck
    if not (goals.causes or rechecks_constraints or view.fleet.draining.any()):
        return moves

    fit, may_stay = view.fit(), by_instance(view, tasks)
    misplaced = take_misplaced(view, may_stay, fit if rechecks_constraints else None)
    if not (misplaced or goals.causes):
        return moves
    search = _Search(view, fit, goals, may_stay, [task for task in tasks if not task.instance])

    if misplaced:
        moves.wants_capacity = True
        moves.possible, moves.stranded = search.relocate(misplaced)
        return moves
    if protected := _left_in_place(view, tasks):
        moves.retry_at = min(task.protected_until for task in protected)
    if search.could_improve_with_capacity():
        moves.wants_capacity = True
        improvements = search.improve()
        if (until := _wait_for_more_instances(view, improvements)) is None:
            moves.possible = improvements
        else:
            moves.retry_at = until
    if not moves.possible and (unmet := _find_unmet_spread(view, fit, search.counts)):
        moves.unmet_spread = unmet
        moves.wants_capacity |= unmet.lacks_capacity
    return moves


def _left_in_place(view: ServiceView, tasks: Collection[Task]) -> list[Task]:
    """Protected tasks are not moved for balance alone. A change of the rules waits for them."""
    protected = [task for task in tasks if task.protected_until and view.is_protected(task)]
    if view.service.status.recheck - {Recheck.DRIFT}:
        return []
    return [task for task in protected if task.id in view.tasks.healthy]


class _Search:
    """Asks the scheduler's solver where the service's tasks would best be."""

    def __init__(
        self,
        view: ServiceView,
        fit: Fit,
        goals: Goals,
        may_stay: dict[int, list[Task]],
        waiting: list[Task],
    ) -> None:
        service, fleet = view.service, view.fleet
        self._view, self._fit, self._may_stay = view, fit, may_stay
        placed = [task for tasks in may_stay.values() for task in tasks]
        self.counts = fleet.count(placed) + fleet.count(waiting) + view.reserved_by_instance()
        """The tasks that each instance has, or is about to get."""
        healthy = fleet.count(task for task in placed if task.id in view.tasks.healthy)
        self._unmovable = self.counts - healthy + fleet.count(_left_in_place(view, placed))
        self._ranking = Ranking(
            fleet,
            service,
            self.counts,
            service.version,
            service.status.avoid,
            goals.spread_strategies,
            healthy,
        )
        # The ranking compares costs in order. Those up to STAY_PUT, which makes a task prefer to
        # stay, decide whether to move. The later ones only choose between destinations.
        kinds = [kind for kind, _ in self._ranking.costs]
        stay_put = kinds.index(Kind.STAY_PUT)
        self._cause_by_cost = {
            index: goals.causes[kind] for index, kind in enumerate(kinds) if kind in goals.causes
        }
        self._deciding_costs = stay_put + 1
        self._costs_to_lower = [*self._cause_by_cost, stay_put]

    def relocate(self, misplaced: list[Misplaced]) -> tuple[list[Move], list[Misplaced]]:
        """The moves, and the tasks that have nowhere to go."""
        view, moves, stranded = self._view, [], []
        layout = self._ranking.layout(self._fit.slots(), view.service.spec.desired, self._unmovable)
        for each in misplaced:
            if (row := layout.add()) is None:
                stranded.append(each)
            else:
                moves.append(Move(each.task, view.fleet.instances[row].id, each.cause))
        return moves, stranded

    def could_improve_with_capacity(self) -> bool:
        """A quick test: whether a move would help if every open instance had capacity."""
        permitted = (self._fit.max_tasks - self.counts).clip(min=0)
        layout = self._ranking.layout(self._view.fleet.open * permitted, 1, self._unmovable)
        return layout.could_improve(self._deciding_costs, self._costs_to_lower)

    def improve(self) -> list[Move]:
        view, causes = self._view, self._cause_by_cost
        if not causes:
            return []
        layout = self._ranking.layout(self._fit.slots(), view.service.spec.desired, self._unmovable)
        return [
            Move(
                task=self._may_stay[shift.source].pop(),
                destination=view.fleet.instances[shift.destination].id,
                cause=causes.get(shift.cost) or next(iter(causes.values())),
            )
            for shift in layout.improve(self._deciding_costs, self._costs_to_lower)
        ]


def _wait_for_more_instances(view: ServiceView, moves: list[Move]) -> Instant | None:
    """A zone comes back one instance at a time, and the first must not get its whole share."""
    if not moves or view.service.status.recheck:
        return None
    opened_at = max(view.instances[move.destination].opened_at for move in moves)
    until = after(opened_at, view.policy.rebalance_after)
    return until if view.now < until else None


def _find_unmet_spread(view: ServiceView, fit: Fit, counts: Ints) -> UnmetSpread | None:
    """The spreads whose targets this deployment changed are looked at first."""
    status, spreads = view.service.status, view.service.spec.target.rules.spreads
    if Recheck.SPREAD in status.recheck:
        before = status.last_good.rules.spreads if status.last_good else ()
        for spread in spreads:
            changed = spread.targets and spread not in before
            if changed and (unmet := _check_spread(view, fit, counts, spread)):
                return unmet._replace(blocks_deployment=True)
    unmet_ones = (_check_spread(view, fit, counts, spread) for spread in spreads)
    return next(filter(None, unmet_ones), None)


def _check_spread(view: ServiceView, fit: Fit, counts: Ints, spread: Spread) -> UnmetSpread | None:
    attribute = spread.attribute
    if not spread.targets:
        if attribute != INSTANCE_ID and view.fleet.attribute(attribute).values == [None]:
            return UnmetSpread(f"no instance has the attribute {attribute}")
        return None
    targets = Targets(view.fleet, spread, view.service.spec.desired)
    for code, value in enumerate(targets.names):
        among = targets.column.codes == code
        if (has := int(counts[among].sum())) >= targets.due[code]:
            continue
        if not among.any():
            why = "no instance has that value"
        elif np.any(fit.slots()[among]):
            why = "no task can be moved there now"
        else:
            why = f"among its instances, {fit.capacity_blocker(among)}"
        due = messages.tasks(targets.due[code])
        reason = f"{attribute} {value} has {has} of the {due} that it should, and {why}"
        return UnmetSpread(reason, lacks_capacity=True)
    return None
