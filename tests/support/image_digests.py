"""Hosts of a `World` that report which digest of an image they run."""

import msgspec

from moorage_core.model.lifecycle import ASSIGNED
from moorage_core.model.task import ContainerStatus
from moorage_core.spec.images import image_orders

ONE, TWO, THREE = (f"sha256:{digit * 64}" for digit in "123")


class Hosts:
    """Each runs the digest that it is sent, or else the one that the tag has now."""

    def __init__(self, world):
        self.tag = lambda task: ONE
        self.stale_image = None
        self.warning = ""
        self._world = world
        self._usual, world._report = world._report, self._report

    def _report(self, task):
        report = self._usual(task)
        if not report or task.state is not ASSIGNED:
            return report
        digests, self.stale_image = image_orders(task, self._world.service(task.service))
        status = ContainerStatus("app", "RUNNING", image_digest=digests.get("app", self.tag(task)))
        status = msgspec.structs.replace(status, reason=self.warning)
        return msgspec.structs.replace(report, containers=(status,))

    def push(self, digest):
        self.tag = lambda task: digest

    def running(self):
        return sorted(task.containers[0].image_digest for task in self._world.tasks())
