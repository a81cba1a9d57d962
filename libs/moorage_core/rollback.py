"""Makes a ledger that has lost its last commits agree with what was published of them.

Every task gets a version above any that was lost, in a state no earlier than the last that was
published. Every instance is closed, so its agent must connect again and say what it holds.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from moorage_core import cuts
from moorage_core.cluster import Cluster
from moorage_core.commit import Change, Commit
from moorage_core.instance import Instance
from moorage_core.lifecycle import ASSIGNED, STOPPED, WAITING, Instant, after
from moorage_core.queues import Queue, Tree
from moorage_core.task import Task

LOST = "the ledger was rolled back, and lost the record of where it was placed"

R = TypeVar("R")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollback:
    """A cluster's latest."""

    generation: int
    """Commits and versions go on from this number, which is above all that were ever used."""
    kept: int
    """The last commit that survived."""
    since: Instant
    """No lost commit is older."""
    at: Instant
    closed: bool
    """Until it is repaired, the ledger takes no other change."""

    def lost(self, commit: Commit) -> bool:
        return self.kept < commit.sequence < self.generation and commit.at >= self.since


@dataclass(slots=True)
class Published:
    """The last that the lost commits said of each record. They may be added in any order."""

    tasks: dict[str, Task] = field(default_factory=dict)
    instances: dict[str, Instance] = field(default_factory=dict)
    trees: dict[str, Tree] = field(default_factory=dict)
    _told_in: dict[str, int] = field(default_factory=dict)

    def add(self, commit: Commit) -> None:
        for task in commit.tasks:
            self._keep(self.tasks, task.id, task, commit)
        for instance in commit.instances:
            self._keep(self.instances, instance.id, instance, commit)
        for tree in commit.trees:
            self._keep(self.trees, "", tree, commit)

    def _keep(self, records: dict[str, R], name: str, record: R, commit: Commit) -> None:
        if commit.sequence >= self._told_in.get(name, 0):
            records[name], self._told_in[name] = record, commit.sequence


def repairs(
    cluster: Cluster, published: Published, generation: int, now: Instant, lease: float
) -> Iterator[Change]:
    """For the records that the ledger has, and for lost instances. Safe to make again."""
    for name, latest in (cluster.instances | published.instances).items():
        yield Change(instance=_closed(cluster.instances.get(name), latest, after(now, lease)))
    for tree in published.trees.values():
        yield cuts.apply(cluster, _as_stated(cluster, tree), now)
    for held in cluster.tasks.values():
        if held.version < generation:
            task = _renewed(_carried_on(held, published.tasks.get(held.id), now), generation)
            done = task.state is STOPPED and not task.awaits_its_service
            yield Change(tasks=[task], retire=[task.id] * done)


def burials(
    published: Published, known: Collection[str], generation: int, now: Instant
) -> Iterator[Change]:
    """For the tasks that were created in the lost commits. Their agents stop them as strays."""
    for task in published.tasks.values():
        if task.id not in known:
            stopped = task if task.state is STOPPED else task.written_off(now, LOST)
            yield Change(tasks=[_renewed(stopped, generation, heir_seat="")], retire=[task.id])


def _closed(held: Instance | None, latest: Instance, lease_ends: Instant) -> Instance:
    in_play = any(each and (each.connected or each.lease_ends) for each in (held, latest))
    return latest.amend(
        version=(held.version if held else 0) + 1,
        gateway="",
        gateway_url="",
        lease_ends=lease_ends if in_play else 0,
    )


def _as_stated(cluster: Cluster, tree: Tree) -> list[Queue]:
    """As if the file were applied now, so a cut has its whole grace. A removed queue is back."""
    queues = cluster.queues | {queue.name: queue for queue in tree.queues}
    return [
        Queue(name=name, max=queue.max, guaranteed=queue.guaranteed, delay=queue.delay)
        for name, queue in sorted(queues.items())
    ]


def _carried_on(held: Task, published: Task | None, now: Instant) -> Task:
    """A task lives on only if its agent has taken it, and the ledger still has its reservation.

    Any other may be on an agent that the ledger knows nothing of, under the claim that it would
    be given next.
    """
    latest = held
    if published and published.version > held.version:
        own = {name: getattr(held, name) for name in ("definition", "deployment", "priority")}
        latest = msgspec.structs.replace(published, **own)
    reserved = held.state is not WAITING and held.claim == latest.claim
    if latest.state is STOPPED or (reserved and latest.state not in (WAITING, ASSIGNED)):
        return latest
    return latest.written_off(now, LOST)


def _renewed(task: Task, generation: int, **changes: Any) -> Task:
    return msgspec.structs.replace(task, version=generation + 1, **changes)
