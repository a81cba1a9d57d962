"""Gangs that compete with each other and with the other work, and the checks on them."""

import asyncio
import contextlib
import random
from collections import Counter

from moorage_api.errors import ApiError
from moorage_api.operations import run_task, task_definitions
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, WAITING
from tests.support import specs

NAMES = ("train", "solve")


class GangUsers:
    def __init__(self, run, seed):
        self._run, self._chance, self._stated = run, random.Random(f"gangs {seed}"), {}

    async def work(self):
        for name in NAMES:
            self._deploy(name)
        while True:
            await asyncio.sleep(self._chance.expovariate(1.5 / self._run.pace))
            if not self._run.stormy:
                return
            self._deploy(self._chance.choice(NAMES))
            if self._chance.random() < 0.6:  # So that the API and placement race for capacity.
                await asyncio.sleep(self._chance.uniform(0, 0.03))
                self._run_gang()

    def _deploy(self, name):
        chance, users = self._chance, self._run.users
        if name not in self._stated or chance.random() < 0.4:
            self._stated[name] = specs.member(
                *(name, 0, chance.choice([128, 256, 512]), 256),
                of=chance.choice("ab"),
                priority=chance.choice([0, 5, 9]),
                image=f"{name}:{len(users.gang_events)}",
                env={"SIM_STOP_SECONDS": chance.choice([0, 0.7])},
                network=chance.choice(["awsvpc", "bridge"]),
                fields={"gang": True} | chance.choice([{}, {}, specs.DISTINCT]),
            )
        event = self._stated[name] | {"desiredCount": chance.choice([0, 2, 2, 3, 4])}
        users.gang_events.append(users._publish(event))

    def _run_gang(self):
        env = {"SIM_EXIT_AFTER_SECONDS": 2, "SIM_EXIT_CODE": self._chance.randint(0, 1)}
        job = specs.definition("step", 256, 128, env=env, network="bridge")
        tags = [{"key": "moorage:gang", "value": "true"}]
        request = {"taskDefinition": "step", "count": self._chance.randint(2, 5), "tags": tags}

        async def register_and_run(backend):
            await task_definitions.register_task_definition(backend, job)
            with contextlib.suppress(ApiError):
                await run_task.run_task(backend, request)

        self._run.users._ask_the_api(register_and_run)


def check_reservations(run, commit):
    """For a commit of reserve.lua."""
    reserved = Counter(
        (task.gang.id, task.gang.size)
        for task in commit.tasks
        if task.gang and task.state is ASSIGNED
    )
    for (_, size), count in reserved.items():
        assert count == size, f"a gang is partly reserved: {count} of {size}"
        run.counts["gangs reserved"] += 1


def check_rest(cluster):
    """A service's gang runs whole, or waits whole."""
    for service in cluster.services.values():
        if service.spec.gang and not service.status.hold:
            live = [task for task in cluster.tasks_of(service.group) if task.live]
            states = Counter((task.gang and task.gang.size, task.state) for task in live)
            whole = [{}, {(len(live), RUNNING): len(live)}, {(len(live), WAITING): len(live)}]
            assert states in whole, f"{service.name} is left with part of a gang: {states}"
