"""One round of placement: which waiting tasks go where, and what blocks the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from moorage_core.cluster import Cluster
from moorage_core.commit import Booking
from moorage_core.fleet import Blocker, Fleet
from moorage_core.lifecycle import ASSIGNED, WAITING, Instant
from moorage_core.placement import choose
from moorage_core.resources import Demand
from moorage_core.task import Task

TASKS_PER_ROUND = 500


@dataclass(slots=True)
class Decision:
    bookings: list[Booking] = field(default_factory=list)
    reworded: list[Task] = field(default_factory=list)
    """Next versions of the waiting tasks whose blocker is new."""
    settled: dict[str, dict[Demand, Blocker]] = field(default_factory=dict)
    """The groups that need no further look until something changes, with what they wait for."""


def turn(task: Task) -> tuple[int, Instant]:
    """Higher priority first, then the older."""
    return -task.priority, task.created_at


def decide(
    cluster: Cluster, fleet: Fleet, groups: Iterable[str], now: Instant, deadline: Instant
) -> Decision:
    """Takes `groups` in the order given, until the round is full. `fleet` is left as it was.

    A task that fits nowhere is passed over, so it blocks no other. It is told why only when that
    is so in the ledger's own figures, not merely after this round's bookings.
    """
    decision, draft, budget = Decision(), fleet.draft(), TASKS_PER_ROUND
    for group in groups:
        tasks = cluster.tasks_of(group)
        waiting = sorted((task for task in tasks if task.state is WAITING), key=turn)
        blockers = {
            demand: fleet.blocker(demand)
            for demand in {task.demand for task in waiting}
            if not fleet.fits(demand).any()
        }
        placeable = [task for task in waiting if task.demand not in blockers]
        if placeable:
            placed = [task for task in tasks if task.instance and task.live]
            if booked := _assign(draft, placeable[:budget], placed, now, deadline):
                decision.bookings.append(Booking(group, cluster.rounds.get(group, 0) + 1, booked))
                budget -= len(booked)
        else:
            untold = [task for task in waiting if task.reason != str(blockers[task.demand])]
            if len(untold) <= budget:
                decision.settled[group] = blockers
            told = [_block(task, blockers[task.demand]) for task in untold[:budget]]
            decision.reworded += told
            budget -= len(told)
        if budget == 0:
            break
    return decision


def _assign(
    draft: Fleet, waiting: Sequence[Task], placed: Sequence[Task], now: Instant, deadline: Instant
) -> list[Task]:
    booked: list[Task] = []
    for (template, avoid), run in groupby(waiting, key=lambda task: (task.template, task.avoid)):
        alike = list(run)
        # Tasks that a rollout will stop do not count towards the spread of those it starts.
        siblings = [task for task in (*placed, *booked) if task.template == template]
        rows = choose(draft, alike[0].demand, siblings, len(alike), avoid)
        for task, row in zip(alike, rows, strict=False):
            host = draft.instances[row]
            booked.append(
                task.enter(
                    ASSIGNED,
                    now,
                    f"waiting for the agent on {host.hostname} to take it",
                    deadline,
                    instance=host.id,
                    zone=host.zone,
                    simulated=host.simulated,
                    fault=None,
                )
            )
    return booked


def _block(task: Task, blocker: Blocker) -> Task:
    return task.revise(blocker=str(blocker.code), reason=str(blocker), fault=None)
