"""A World with an autoscaler, whose service `web` has a load that its running tasks share."""

from moorage_core.autoscaling.decide import decide
from moorage_core.autoscaling.trend import Trend
from moorage_core.model.autoscaling import NOT_SCALED, SCALED
from moorage_core.model.events import ServiceAction
from moorage_core.model.lifecycle import after
from moorage_core.model.service_usage import ServiceUsage
from moorage_deployment.autoscaler import POLL_SECONDS
from tests.support.specs import service
from tests.support.world import World

CPU = 100


def autoscaled(count=None, fields=None, options=None, **autoscaling):
    stated = {"autoscaling": {"min": 2, "max": 20, "cpu": 50} | autoscaling} | (fields or {})
    return service("web", count, CPU, 100, fields=stated, **options or {})


class ScalingWorld(World):
    def __init__(self):
        self.cpu, self.memory_of_each, self.requests = 0, 10, None
        """`cpu` is for all the tasks together. Each reserves 100 units, and 100 MiB."""
        self.reports = lambda task: True
        self.extra_cpu = lambda task: 0
        self.trend = Trend()

    def usage(self):
        running = self.tasks()
        if not (reported := list(filter(self.reports, running))):
            return None
        return ServiceUsage(
            at=self.now,
            tasks=len(reported),
            cpu_used=sum(self.cpu / len(running) + self.extra_cpu(each) for each in reported),
            cpu_reserved=CPU * len(reported),
            memory_used=self.memory_of_each * len(reported),
            memory_reserved=100 * len(reported),
            requests_per_second=self.requests,
        )

    async def run(self, seconds):
        """Returns each count that the service is given meanwhile."""
        counts = [self.service().spec.desired]
        is_idle = False
        for _ in range(seconds // POLL_SECONDS):
            if is_idle:  # Only for speed.
                self.now = after(self.now, POLL_SECONDS)
            else:
                await self.wait(POLL_SECONDS)
            change, self.trend = decide(
                self.service(), self.cluster, self.usage(), self.trend, self.now
            )
            is_idle = not (change or self._again_at)
            if change:
                await self.commit(change)
            if self.service().spec.desired != counts[-1]:
                counts.append(self.service().spec.desired)
        return counts[1:]

    def said(self, name=SCALED):
        actions = (each for each in self.events if isinstance(each, ServiceAction))
        return [each.reason for each in actions if each.name == name]

    def warned(self):
        return self.said(NOT_SCALED)
