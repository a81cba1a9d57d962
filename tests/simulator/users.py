"""What the users do meanwhile: deploy, change quotas, and drain."""

import contextlib
import json
import random

from moorage_bus.kafka import DEPLOYMENTS
from moorage_cli.draining import set_draining
from moorage_core import cuts
from moorage_core.cluster import Cluster
from moorage_core.commit import Change
from moorage_core.errors import Unavailable
from moorage_core.quota_file import parse_quota
from moorage_ledger import Ledger
from tests.support import specs

REPLICATED = ("web", "api", "jobs")
NAMES = (*REPLICATED, "logs")


class Users:
    def __init__(self, run):
        self._run, self._chance = run, random.Random(run.chance.random())
        self._ledger = Ledger("simulated")
        self._delay = f"{run.chance.choice([0, 2, 5, 25, 25])}s"
        self._stated = {}
        self.events = {}
        """Those that Kafka acknowledged, by position."""

    async def act(self):
        [deed] = self._chance.choices(
            [self.deploy, self.rush, self.apply_quota, self.drain], [6, 1, 2, 1]
        )
        with contextlib.suppress(Unavailable):
            await deed()

    async def rush(self):
        """So that placers race. A daemon would make them wait for it."""
        for name in REPLICATED:
            await self.deploy(name)

    async def deploy(self, name=""):
        chance, name = self._chance, name or self._chance.choice(NAMES)
        event = self._stated.get(name)
        if event is None or chance.random() < 0.4:
            event = self._new(name)
        elif chance.random() < 0.15:
            event = specs.deletion(name)
        elif name != "logs":
            event = event | {"desiredCount": chance.randint(0, 6)} | self._rules()
        self._stated[name] = None if "action" in event else event
        event = event | {"id": f"event-{len(self.events)}"}
        for _ in range(1 + (chance.random() < 0.1)):
            record = self._run.broker.append(DEPLOYMENTS, json.dumps(event).encode())
            self.events[f"0:{record.offset}"] = event

    def _new(self, name):
        chance = self._chance
        options = {
            "image": f"app:{len(self.events)}",
            "env": {
                f"SIM_{each}_SECONDS": chance.choice([0, 0, 0.7]) for each in ("START", "STOP")
            },
        }
        if name == "logs":
            return specs.service(name, 0, 128, 128, network="host", fields=specs.DAEMON, **options)
        event = specs.member(
            *(name, chance.randint(1, 6), chance.choice([128, 256, 512]), 256),
            of=chance.choice("ab"),
            priority=chance.choice([0, 0, 5]),
            bounds=chance.choice([(100, 200), (50, 200), (50, 100), (0, 100)]),
            fields=self._rules(),
            **options | (specs.on_port(8080) if chance.random() < 0.15 else {}),
        )
        return specs.with_breaker(event) if name == "web" else event

    def _rules(self):
        spread = specs.spread(a=(share := self._chance.choice([25, 50, 75])), b=100 - share)
        return self._chance.choice([{}, {}, {}, specs.DISTINCT, spread])

    async def apply_quota(self, tight=False):
        chance = self._chance
        limits = [{}, {"cpu": 256 * chance.randint(2, 6)}, {"tasks": chance.randint(1, 5)}]
        if tight:
            limits = [{"cpu": 512}, {"tasks": 1}]
        queues = [
            specs.queue(
                "a", self._delay, chance.choice([None, {"cpu": 512}]), **chance.choice(limits)
            ),
            specs.queue("b", self._delay, **chance.choice(limits)),
        ]
        cluster = Cluster(await self._ledger.cluster("default").snapshot())
        _, stated = parse_quota({"queues": queues})
        await self._commit(cuts.apply(cluster, stated, self._ledger.now()))

    async def drain(self):
        machine, draining = self._chance.choice(self._run.machines), self._chance.random() < 0.5
        await set_draining(self._ledger, "default", [machine.id], draining=draining)

    async def _commit(self, change: Change):
        async for _ in self._ledger.cluster("default").commit([change]):
            pass
