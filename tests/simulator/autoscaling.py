"""An autoscaled service whose load keeps changing during the storm, and the checks on its count."""

import asyncio
import random

from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.service_usage import ServiceUsage
from tests.support import specs

NAME, CPU, TARGET, MOST = "elastic", 64, 50, 5
SHORT_TIMES = {
    "decide.SCALE_OUT_AFTER": 2,
    "decide.SCALE_IN_AFTER": 4,
    "decide.SCALE_OUT_COOLDOWN": 2,
    "decide.SCALE_IN_COOLDOWN": 4,
    "decide.IMPAIRMENT_SECONDS": 4,
    "readings.WARM_UP_SECONDS": 1,
}
AT_REST_SECONDS = 20
MOST_CHANGES = 5
"""Under a constant load: one that was due already, and the steps from one limit to the other."""


class ScalingUsers:
    def __init__(self, run, seed):
        self._run, self._chance = run, random.Random(f"autoscaling {seed}")
        self._queue = self._chance.choice(["root.a", "root.b"])
        self._load, self._blind, self._version = 3.0, False, 0
        """The load is in tasks at the target."""
        self._counts = []

    def stand_ins(self):
        times = {f"moorage_core.autoscaling.{name}": it for name, it in SHORT_TIMES.items()}
        return times | {"moorage_ledger.service_usage.UsageStore.read": self._read_usage}

    async def _read_usage(self, _services):
        await asyncio.sleep(self._run.latency())
        if self._blind or not (count := len(self._running())):
            return {}
        used = self._load * CPU * TARGET / 100 * self._chance.uniform(0.97, 1.03)
        at = self._run.loop.instant
        return {NAME: ServiceUsage(at=at, tasks=count, cpu_used=used, cpu_reserved=CPU * count)}

    def _running(self):
        tasks = self._run.referee.cluster.tasks_of(f"service:{NAME}")
        return [task for task in tasks if task.state is RUNNING]

    async def work(self):
        chance = self._chance
        self._deploy()
        while True:
            await asyncio.sleep(chance.expovariate(0.4 / self._run.pace))
            self._load = chance.choice([0.2, 1.5, 2, 2.7, 3, 9])
            self._blind = self._run.stormy and chance.random() < 0.2
            if not self._run.stormy:
                self._load = chance.choice([1.5, 2, 2.7, 3, 4.4])
                return
            if chance.random() < 0.4:
                self._version += chance.random() < 0.5
                self._deploy()

    def _deploy(self):
        fields = {"autoscaling": {"max": MOST, "cpu": TARGET}, "queue": self._queue}
        image = f"{NAME}:{self._version}"
        event = specs.service(NAME, 2, CPU, 64, network="bridge", image=image, fields=fields)
        self._run.users._publish(event)

    def check(self, commit, before):
        old = before.services.get(NAME)
        for new in (each for each in commit.services if old and each.name == NAME):
            if (count := new.spec.desired) == old.spec.desired:
                continue
            assert new.autoscaling.last_scaling.after == count, "a deployment undid a scaling"
            assert 1 <= count <= MOST, f"it has scaled to {count}"
            assert count > old.spec.desired or not old.is_releasing, "it scales in during a release"
            self._run.counts["scaled out" if count > old.spec.desired else "scaled in"] += 1
            self._counts.append(count)

    async def check_count_comes_to_rest(self):
        self._deploy()  # The storm may have lost it.
        self._counts, seen = [], None
        while seen != len(self._counts):
            seen = len(self._counts)
            assert seen <= MOST_CHANGES, f"the count does not come to rest: {self._counts}"
            await asyncio.sleep(AT_REST_SECONDS)
        service = self._run.referee.cluster.services.get(NAME)
        if service and service.status.steady and not service.status.hold:
            count, load = service.spec.desired, self._load
            enough = count * 1.15 >= load or service.autoscaling.impairment
            assert enough, f"it stays at {count} under a load of {load}, and does not say why"
            assert count - 1 <= load / 0.85, f"it stays at {count} under a load of {load}"
            self._run.counts["counts at rest"] += 1
