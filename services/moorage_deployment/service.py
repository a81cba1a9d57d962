"""Reads deployment events, and reconciles the services that it owns."""

import asyncio
import secrets

from moorage_bus import kafka
from moorage_bus.feed import Feed
from moorage_bus.mirror import Mirror
from moorage_bus.replica import Replica, patiently
from moorage_core.commit import Change, Commit
from moorage_core.lifecycle import Instant
from moorage_deployment.intake import Intake
from moorage_deployment.reconcile import TASKS_PER_STEP, Policy, reconcile

PARTITION_POLL_SECONDS = 30


class Deployer(Mirror):
    def __init__(self, replica: Replica, snapshot: Commit) -> None:
        super().__init__(replica, snapshot)
        settings = self.settings
        self._policy = Policy(
            settings.healthy_after, settings.stuck_after, settings.restart_backoff
        )
        self._due: dict[str, None] = {}
        """Names of services, in the order in which they fell due."""
        self._again_at: dict[str, Instant] = {}

    def reconsider(self) -> None:
        self._due = dict.fromkeys(self.cluster.services)

    def notice(self, commit: Commit) -> None:
        self._due |= dict.fromkeys(service.name for service in commit.services)
        self._due |= dict.fromkeys(task.service for task in commit.tasks)

    async def work(self) -> None:
        now = self.replica.ledger.now()
        self._due |= dict.fromkeys(name for name, at in self._again_at.items() if at <= now)
        changes: list[Change] = []
        size = 0
        while self._due and size < TASKS_PER_STEP:
            name = next(iter(self._due))
            del self._due[name]
            if change := self._step(name, now):
                changes.append(change)
                size += max(len(change.tasks), 1)
        await self.commit(changes)
        # Done or stale, each needs another look.
        self._due |= dict.fromkeys(change.service.name for change in changes if change.service)
        if self._due:
            self.wake()

    def _step(self, name: str, now: Instant) -> Change | None:
        self._again_at.pop(name, None)
        service = self.cluster.services.get(name)
        if service is None or not self.replica.owns(name):
            return None
        tasks = self.cluster.tasks_of(service.group)
        step = reconcile(service, tasks, now, self._policy, lambda: secrets.token_hex(16))
        if step.again_at:
            self._again_at[name] = step.again_at
        return step.change


async def serve(replica: Replica) -> None:
    feed = Feed(replica, Deployer)
    async with asyncio.TaskGroup() as group:
        group.create_task(feed.run())
        await feed.started.wait()
        started: set[object] = set()
        while True:
            for partition in set(await patiently(lambda: _partitions(replica))) - started:
                started.add(partition)
                group.create_task(Intake(replica, feed, partition).run())
            replica.ready = True
            await asyncio.sleep(PARTITION_POLL_SECONDS)


async def _partitions(replica: Replica) -> list[object]:
    async with kafka.consumer(replica.endpoints) as consumer:
        with kafka.as_unavailable(replica.endpoints):
            return await kafka.partitions_of(consumer, kafka.DEPLOYMENTS)
