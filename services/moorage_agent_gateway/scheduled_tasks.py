"""Holds back a schedule's task until Kafka has its placement.

If a failover lost the firing of a task that had run, the firing would be decided, and run, again.
"""

from collections.abc import Collection

from moorage_controller.controller import Controller
from moorage_core.model.lifecycle import ASSIGNED, Instant
from moorage_core.model.task import Task
from moorage_ledger.scripts import GENERATION_JUMP


class UnpublishedPlacements:
    def __init__(self, gateway: Controller) -> None:
        self._gateway = gateway
        self._seen_at: dict[tuple[str, int], Instant] = {}
        """By task and attempt. The placement was committed before that time."""

    @property
    def task_ids(self) -> set[str]:
        return {task for task, _ in self._seen_at}

    async def hold_back(self, tasks: Collection[Task]) -> set[str]:
        """The ids of those that must wait. `tasks` includes those that were held back before."""
        gateway, now = self._gateway, self._gateway.replica.ledger.now()
        placed = [
            (each.id, each.attempt) for each in tasks if each.schedule and each.state is ASSIGNED
        ]
        self._seen_at = {each: self._seen_at.get(each, now) for each in placed}
        if not placed:
            return set()
        seen = gateway.cluster.sequence
        waiting_since = await gateway.ledger.outbox.waiting_since()
        # The outbox is also empty if the ledger has just lost those commits.
        if seen <= await gateway.ledger.sequence() < seen + GENERATION_JUMP // 2:
            self._seen_at = {
                each: at
                for each, at in self._seen_at.items()
                if waiting_since is not None and waiting_since <= at
            }
        return self.task_ids
