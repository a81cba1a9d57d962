"""Who asks for something, and the queues that its credential is bound to."""

import msgspec

from moorage_core.model.queue import DEFAULT_QUEUE, lineage

OTHER_TEAMS = "other teams"
"""Stands for the name of whatever is outside a caller's queues."""


class Caller(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str = ""
    """Its credential's. Empty if that cannot be proved, as on a topic that many may write."""
    queues: tuple[str, ...] = ()
    """With none, it is bound to nothing, and owns everything."""

    @property
    def is_bound(self) -> bool:
        return bool(self.queues)

    @property
    def default_queue(self) -> str:
        """Where its work goes if it names no queue."""
        return self.queues[0] if self.queues else DEFAULT_QUEUE

    def owns(self, queue: str) -> bool:
        """Whether it may see and change what is in that queue. "" is what belongs to no queue."""
        return not self.queues or any(each in self.queues for each in lineage(queue))


UNBOUND = Caller()
