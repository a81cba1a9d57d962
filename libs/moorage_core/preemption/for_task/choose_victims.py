"""Which tasks must stop for one preemptor to fit on a given instance.

1. Rank the tasks there that it may preempt, cheapest first.
2. Take them in that order until it fits. Skip a task that frees nothing which it lacks, or whose
   queue would fall below its guarantee.
3. Reprieve each victim that the later ones have made needless.
4. If it still lacks quota, do the same with the tasks of the whole cluster.
"""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from moorage_core.model.queue import NOTHING, keeps_guarantee, lineage
from moorage_core.model.task import Task
from moorage_core.preemption.for_task.eligibility import Entitlement
from moorage_core.preemption.for_task.projection import (
    Projection,
    Shortfall,
    lacking_resources,
    total_charge,
)
from moorage_core.preemption.victim_order import Harm, harm_of_losing_one, is_serving

ShortfallWithout = Callable[[Sequence[Task]], Shortfall]
"""What the preemptor would still lack if the given tasks stopped."""


class VictimCost(NamedTuple):
    """Compared field by field. The task with the lowest is preempted first."""

    priority: int
    harm: Harm
    skews_spread: bool
    """Whether its service has a more crowded zone, from which it should lose a task first."""
    newest_first: int
    tie_breaker: int


class VictimChooser:
    def __init__(self, projection: Projection, guaranteeing_queue: str | None) -> None:
        self.guaranteeing_queue = guaranteeing_queue
        self._projection, self._cluster = projection, projection.cluster
        self._entitlement = Entitlement.of(projection.service)
        self._own_group = projection.service.group

    def for_capacity(self, row: int) -> list[Task] | None:
        """Steps 1 to 3. None if no victims would free enough on that instance."""
        projection = self._projection
        there = self._cluster.tasks_on(projection.fleet.instances[row].id)
        return self._choose(
            self._cheapest_first(there), lambda stopped: projection.capacity_shortfall(row, stopped)
        )

    def for_capacity_and_quota(self, row: int) -> list[Task] | None:
        """All four steps. None if the preemptor cannot be made to fit there."""
        projection = self._projection

        def shortfall(stopped: Sequence[Task]) -> Shortfall:
            return projection.capacity_shortfall(row, stopped) + projection.quota_shortfall(stopped)

        victims = self.for_capacity(row)
        if victims is None or not any(projection.quota_shortfall(victims)):
            return victims
        return self._choose(self._candidates_anywhere(), shortfall, victims)

    def can_free_enough_quota(self) -> bool:
        victims = self._choose(self._candidates_anywhere(), self._projection.quota_shortfall)
        return victims is not None

    def cost(self, task: Task) -> VictimCost:
        harm, skews_spread = Harm.NOT_SERVING, False
        if task.gang:
            harm = Harm.STOPS_A_GANG
        elif is_serving(task):
            owner = self._cluster.owner_of(task)
            serving = self._projection.serving_tasks(owner)
            harm = harm_of_losing_one(serving.counts.total(), owner)
            skews_spread = not serving.is_most_crowded(serving.value_of(task))
        return VictimCost(task.priority, harm, skews_spread, -task.created_at, int(task.id, 16))

    def _choose(
        self, candidates: Iterable[Task], shortfall: ShortfallWithout, chosen: Sequence[Task] = ()
    ) -> list[Task] | None:
        contended = lacking_resources(shortfall(()))
        victims = take_until_it_fits(
            candidates, shortfall, lambda tasks: self._keeps_guarantees(tasks, contended), chosen
        )
        return None if victims is None else reprieve(victims, shortfall)

    def _candidates_anywhere(self) -> Iterator[Task]:
        already_chosen = self._projection.victims
        return (task for task in self._ranked_cluster if task.id not in already_chosen)

    @cached_property
    def _ranked_cluster(self) -> list[Task]:
        """Ranked once, since that reads every task of the cluster."""
        return self._cheapest_first(self._cluster.tasks.values())

    def _cheapest_first(self, tasks: Iterable[Task]) -> list[Task]:
        return sorted(filter(self._may_preempt, tasks), key=self.cost)

    def _may_preempt(self, task: Task) -> bool:
        if not (task.instance and task.live) or task.id in self._projection.victims:
            return False
        if not self._entitlement.outranks(task, self.guaranteeing_queue):
            return False
        owner = self._cluster.owner_of(task)
        return not owner.spec.daemon and owner.group != self._own_group

    def _keeps_guarantees(self, victims: Sequence[Task], contended: Collection[int]) -> bool:
        """A queue that holds both a victim and the preemptor loses only the difference.

        A gang counts as one large task, both as a victim and as the preemptor.
        """
        projection, gaining = self._projection, lineage(self._entitlement.queue)
        victims, spec = projection.with_their_gangs(victims), projection.service.spec
        to_place = spec.desired - int(projection.task_counts.sum()) if spec.gang else 1
        charge = tuple(amount * to_place for amount in self._entitlement.charge)
        for name in {name for task in victims for name in lineage(task.queue)}:
            if (guaranteed := self._cluster.queues[name].guaranteed) == NOTHING:
                continue
            lost = total_charge(task for task in victims if name in lineage(task.queue))
            gained = charge if name in gaining else NOTHING
            net_loss = list(map(operator.sub, lost, gained))
            left = list(map(operator.sub, projection.lasting_usage(name), net_loss))
            if not keeps_guarantee(guaranteed, left, net_loss, contended):
                return False
        return True


def take_until_it_fits(
    candidates: Iterable[Task],
    shortfall: ShortfallWithout,
    may_stop: Callable[[Sequence[Task]], bool],
    chosen: Sequence[Task] = (),
) -> list[Task] | None:
    """Step 2: adds candidates to those `chosen` already. None if they run out first."""
    victims = list(chosen)
    lacking = shortfall(victims)
    for task in candidates:
        if not any(lacking):
            break
        if task in victims:
            continue
        with_it = [*victims, task]
        lacking_then = shortfall(with_it)
        if lacking_then != lacking and may_stop(with_it):
            victims, lacking = with_it, lacking_then
    return None if any(lacking) else victims


def reprieve(victims: list[Task], shortfall: ShortfallWithout) -> list[Task]:
    """Step 3, costliest first. The last victim was what made the preemptor fit, so it stays."""
    for task in reversed(victims[:-1]):
        others = [each for each in victims if each is not task]
        if not any(shortfall(others)):
            victims = others
    return victims
