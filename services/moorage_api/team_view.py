"""A cluster as a key that is bound to queues finds it: what is another team's is missing.

So an operation needs no check of its own. One that must weigh everything, such as admission or
placement, asks for `view.whole`, and must then keep other teams' names out of its answer.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from moorage_api.view import Filter, View
from moorage_core.model.caller import Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, ReservationRequest, Verdict
from moorage_core.model.team_records import TeamCache
from moorage_core.scheduler.cache import SchedulerCache
from moorage_ledger.team_ledger import TeamLedger


class TeamView(View):
    """For one request. It follows no commits, and passes its own on to the whole view."""

    def __init__(self, whole: View, caller: Caller) -> None:
        self._whole, self._caller = whole, caller
        self.replica, self.settings, self.placing = whole.replica, whole.settings, whole.placing
        self.ledger = TeamLedger(whole.ledger, caller)

    @property
    def whole(self) -> View:
        return self._whole

    @cached_property
    def cluster(self) -> Cluster:  # type: ignore[override]
        known, queues = self._whole.team_caches, self._caller.queues
        if queues not in known:
            known[queues] = TeamCache(self._caller, self._whole.cluster)
        return known[queues].cluster()

    @cached_property
    def scheduler_cache(self) -> SchedulerCache:  # type: ignore[override]
        return SchedulerCache(self.cluster)

    def task_ids(self, wanted: frozenset[Filter], after: str) -> Iterator[str]:
        return (each for each in self._whole.task_ids(wanted, after) if each in self.cluster.tasks)

    async def commit(self, changes: Sequence[Change]) -> list[Verdict]:
        return await self._whole.commit(changes)

    async def commit_events(self, changes: Sequence[Change]) -> list[Verdict]:
        return await self._whole.commit_events(changes)

    async def reserve(self, reservation_requests: Sequence[ReservationRequest]) -> list[Verdict]:
        raise TypeError("Tasks must be placed on `view.whole`")
