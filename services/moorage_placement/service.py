"""Follows the ledger's commits, and places the waiting tasks of the groups that it owns."""

import asyncio

from moorage_bus.feed import Feed
from moorage_bus.mirror import Mirror
from moorage_bus.replica import Replica
from moorage_core.commit import Change, Commit, Verdict
from moorage_core.fleet import Fleet
from moorage_core.lifecycle import WAITING, after
from moorage_core.task import Task
from moorage_placement.decide import decide, turn
from moorage_placement.waiting import WaitingGroups

REWORD_SECONDS = 1
"""How often at most a changed blocker is written to the tasks that wait."""


class Placer(Mirror):
    def __init__(self, replica: Replica, snapshot: Commit) -> None:
        super().__init__(replica, snapshot)
        self._waiting = WaitingGroups()
        self._fleet: Fleet | None = None
        self._changed_rooms: set[str] = set()
        self._reword_at: int | None = None

    def reconsider(self) -> None:
        self._waiting, self._fleet = WaitingGroups(), None
        for task in self.cluster.tasks.values():
            self._note(task)

    def notice(self, commit: Commit) -> None:
        for task in commit.tasks:
            self._note(task)
        if commit.instances:
            self._fleet = None
        self._changed_rooms.update(room.instance for room in commit.rooms)

    def _note(self, task: Task) -> None:
        if task.state is WAITING and self.replica.owns(task.group):
            self._waiting.add(task.group, turn(task))

    async def work(self) -> None:
        now = self.replica.ledger.now()
        fleet = self._current_fleet(now)
        if not (groups := self._waiting.due()):
            return
        deadline = after(now, self.settings.assign_timeout)
        decision = decide(self.cluster, fleet, groups, now, deadline)
        for group, blockers in decision.settled.items():
            self._waiting.settle(group, blockers)
        await self.reserve(decision.bookings)
        if decision.reworded:
            [verdict] = await self.commit([Change(tasks=decision.reworded)])
            if verdict is not Verdict.DONE:
                for task in decision.reworded:
                    self._note(task)
        self.wake()

    def _current_fleet(self, now: int) -> Fleet:
        """Also wakes the groups to which its changes matter."""
        rooms, fleet = self.cluster.rooms, self._fleet
        if fleet is None or self._changed_rooms:
            if fleet is None:
                fleet = self._fleet = Fleet(self.cluster.instances.values(), rooms.values())
            else:
                fleet.update(rooms[instance] for instance in self._changed_rooms)
            self._changed_rooms.clear()
            self._waiting.wake_those_that_fit(fleet)
            self._reword_at = self._reword_at or after(now, REWORD_SECONDS)
        if self._reword_at and now >= self._reword_at:
            self._reword_at = None
            self._waiting.wake_those_misinformed(fleet)
        return fleet


async def serve(replica: Replica) -> None:
    feed = Feed(replica, Placer)
    async with asyncio.TaskGroup() as group:
        group.create_task(feed.run())
        await feed.started.wait()
        replica.ready = True
