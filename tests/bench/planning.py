"""Planning changes to a service of 5,000 tasks on 5,000 instances, in a real ledger.

The instances and tasks are records only: `plan` reads the ledger, and talks to no agent.
"""

import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import ASSIGNED, RUNNING
from moorage_ledger import Ledger
from moorage_stack.servers import RedisServer
from tests.support.api import api_without_kafka
from tests.support.records import instance
from tests.support.specs import affinity, member_of, service, spread
from tests.support.stack import MOORAGE
from tests.support.world import World

SIZE = 5000
EVEN = spread(a=50, b=50)


def web(rules, **options):
    return service("web", SIZE, 128, 256, fields=rules, **options)


CHANGES = {
    "spread 50/50 to 49/51": web(spread(a=49, b=51)),
    "spread 50/50 to 0/100": web(spread(a=0, b=100)),
    "a constraint that bars half": web(EVEN | member_of("attribute:disk == ssd")),
    "an affinity for a tenth": web(EVEN | affinity("attribute:rack =~ r[0-9]*0")),
    "a new image at 100/200": web(EVEN, image="app:2"),
    "a new image at 50/100": web(EVEN, image="app:2", bounds=(50, 100)),
}


class Crowd(World):
    """Its agents all report at once, which would take a `World` an hour."""

    async def _agents(self):
        assigned = self.tasks(state=ASSIGNED)
        running = [task.enter(RUNNING, self.now, "", started_at=self.now) for task in assigned]
        return bool(running) and await self.commit(Change(tasks=running))


async def populate(ledger):
    world = await Crowd.create(ledger)
    hosts = [
        instance(
            f"{number:032x}",
            "ab"[number % 2],
            attributes={"disk": ("ssd", "hdd")[number // 2 % 2], "rack": f"r{number // 20}"},
        )
        for number in range(SIZE)
    ]
    await world.follow(world.cluster_ledger.commit(Change(instance=host) for host in hosts))
    assert await world.deploy(web(EVEN)) == "completed"
    return world


async def measure(redis):
    async with Ledger(redis.url) as ledger, api_without_kafka(redis) as api:
        world = await populate(ledger)
        print(f"Planning a change to {SIZE:,} tasks on {SIZE:,} instances; the median of three")
        for name, event in CHANGES.items():
            times = []
            for _ in range(3):
                began = time.perf_counter()
                plan = await world.plan(event)
                times.append(time.perf_counter() - began)
            assert plan.result == "completed"
            starts = len(plan.forecast.start) + len(plan.forecast.move)
            whole = await asyncio.to_thread(time_command, api, event | {"cluster": world.name})
            print(
                f"  {statistics.median(times):.2f} s ({whole:.2f} s as a command)  "
                f"{name}: {starts:,} to start or move"
            )


def time_command(api, event):
    began = time.perf_counter()
    subprocess.run(
        [*MOORAGE, "plan", "-"],
        env=os.environ | api.as_env(),
        input=json.dumps(event).encode(),
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory)) as redis:
        asyncio.run(measure(redis))


if __name__ == "__main__":
    main()
