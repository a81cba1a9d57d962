"""Continuous deployments and a subscriber to run during faults, and the checks made afterwards."""

import asyncio
import contextlib
import itertools
import json
import random
from collections import defaultdict

from moorage import Client, Unavailable
from moorage_controller import kafka
from moorage_ledger import Ledger
from tests.support.api import api_options
from tests.support.plane import Plane, until
from tests.support.specs import service

PATIENCE = 150
STREAMED = [f"stream-{number}" for number in range(8)]
PROBES = [f"probe-{number}" for number in range(5)]
ANCHORED = 6
PAUSE = 0.4


class Traffic:
    """Keeps releasing and scaling several services, which need 60 ENI slots in all.

    One service, "anchor", is never changed, so none of its tasks may be disturbed.
    """

    def __init__(self, endpoints, seed=0):
        self.endpoints = endpoints
        self.acknowledged = []
        """Each event that Kafka acknowledged, with its handle."""
        self.latest = {}
        """The last change that the subscriber received for each task."""
        self._random = random.Random(seed)
        self._steps = itertools.count(1)
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        at, enter = self.endpoints, self._stack.enter_async_context
        login = {"username": at.kafka_username, "password": at.kafka_password}
        async with self._stack:
            self.client = await enter(Client(at.kafka_bootstrap, **api_options(at), **login))
            self.ledger = (await enter(Ledger(at.redis_url))).cluster("default")
            self._subscriber = self._start(self._subscribe(await enter(self.client.task_changes())))
            await self.complete(lambda: service("anchor", ANCHORED, 64, 64))
            await until(lambda: len(self.tasks("anchor", "RUNNING")) == ANCHORED)
            self._anchored = self._anchor()
            self._stream = self._start(self._keep_deploying())
            self._stack = self._stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def _start(self, coroutine):
        self._stack.push_async_callback(_end, task := asyncio.create_task(coroutine))
        return task

    async def _subscribe(self, changes):
        async for change in changes:
            self.latest[change.task_id] = change

    async def _keep_deploying(self):
        while True:
            name, count = self._random.choice(STREAMED), self._random.randint(0, 2)
            await self.offer(self._revision(name, count))
            await asyncio.sleep(PAUSE)

    def _revision(self, name, count):
        return service(name, count, 64, 64, env={"STEP": next(self._steps)})

    async def offer(self, event):
        """Publishes the event. Returns its handle, or None if Kafka did not acknowledge it."""
        with contextlib.suppress(Unavailable):
            self.acknowledged.append((event, handle := await self.client.deploy(event)))
            return handle

    async def complete(self, make_event):
        handle = await until(lambda: self.offer(make_event()), PATIENCE)
        answer = await handle.wait(PATIENCE)
        assert answer.ok, answer

    async def roll(self):
        """Replaces the tasks of enough services that every replica is likely to handle one."""
        await asyncio.gather(
            *(self.complete(lambda name=name: self._revision(name, 2)) for name in PROBES)
        )

    def tasks(self, name, *states):
        own = (task for task in self.latest.values() if task.service == name)
        return [task for task in own if not states or task.state in states]

    def check_anchor(self):
        assert not self._subscriber.done(), self._subscriber.exception()
        assert self._anchor() == self._anchored, self.tasks("anchor")

    def _anchor(self):
        return {task.task_id: task.state for task in self.tasks("anchor")}

    async def settle(self):
        """Stops deploying. Every event must be answered, and each service match its last event."""
        await _end(self._stream)
        await self.roll()  # It follows any event that was still on its way to Kafka.
        async with asyncio.timeout(PATIENCE):
            answers = [await handle.wait() for _, handle in self.acknowledged]
        assert {each.result for each in answers} <= {"completed", "unchanged", "superseded"}
        published = await self._published()
        for event, handle in self.acknowledged:
            assert published[handle.position] == event
        last = {event["serviceName"]: event for event in published.values()}
        wanted = {name: _asked_for(last[name]) for name in (*STREAMED, *PROBES) if name in last}

        async def as_last_asked():
            running = await self._running()
            return all(running[name] == steps for name, steps in wanted.items())

        await until(as_last_asked, PATIENCE)
        await until(self._subscriber_is_current, PATIENCE)
        self.check_anchor()

    async def _published(self):
        """The topic's events by position, oldest first, without the malformed ones."""
        events = {}
        async with kafka.consumer(self.endpoints, timeout=30) as consumer:
            consumer.assign(partitions := await kafka.partitions_of(consumer, kafka.DEPLOYMENTS))
            [(partition, end)] = (await consumer.end_offsets(partitions)).items()
            while await consumer.position(partition) < end:
                for record in (await consumer.getmany(timeout_ms=500)).get(partition, ()):
                    if (record.value or b"").startswith(b'{"serviceName"'):
                        events[f"{record.partition}:{record.offset}"] = json.loads(record.value)
        return events

    async def _running(self):
        """For each service, the state and the step of each task that has not stopped."""
        tasks = [each.record for each in await self.ledger.all_tasks(stopped=False)]
        revisions = await self.ledger.task_definitions.revisions(task.definition for task in tasks)
        running = defaultdict(list)
        for task in tasks:
            [container] = json.loads(revisions[task.definition].text)["containerDefinitions"]
            running[task.service].append((task.state, container.get("environment")))
        return running

    async def _subscriber_is_current(self):
        """Whether it agrees with the ledger on every task, and knows that the rest stopped."""
        tasks = [each.record for each in await self.ledger.all_tasks(stopped=True)]
        stored = {task.id: (task.version, task.state) for task in tasks}
        heard = {
            name: (task.version, task.state)
            for name, task in self.latest.items()
            if name in stored or task.state != "STOPPED"
        }
        return heard == stored


@contextlib.asynccontextmanager
async def busy_plane(redis, kafka_server, directory, **settings):
    async with Plane(redis, kafka_server, directory, **settings) as plane:
        await plane.up()
        for _ in range(5):
            await plane.join(trunking=True)
        async with Traffic(plane.endpoints) as traffic:
            await traffic.roll()
            yield plane, traffic


def _asked_for(event):
    [container] = event["taskDefinition"]["containerDefinitions"]
    return [("RUNNING", container["environment"])] * event["desiredCount"]


async def _end(task):
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
