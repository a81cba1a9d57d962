"""Polls the ledger's alarms. Finding a stuck task needs Redis, and nothing else."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from moorage_bus.replica import Replica, patiently
from moorage_core.lifecycle import STOPPING
from moorage_ledger import ClusterLedger
from moorage_watchdog.stuck import LONGEST_GAP, Report, Told, is_stuck

POLL_SECONDS = 0.5
BATCH = 1000

Outlet = Callable[[Sequence[Report]], Awaitable[bool]]
"""Delivers reports within a deadline, and says whether it did."""


class Alarms:
    def __init__(self, replica: Replica, outlets: Sequence[Outlet]) -> None:
        self._replica = replica
        self._told = {outlet: Told() for outlet in outlets}

    async def watch(self) -> None:
        while True:
            more = await patiently(self._poll)
            # The tracer is not waited for. After a crash it sits out the dead process's time in
            # its consumer group, and then catches up.
            self._replica.ready = True
            if not more:
                await asyncio.sleep(POLL_SECONDS)

    async def _poll(self) -> bool:
        owned = filter(self._replica.owns, self._replica.clusters)
        return any([await self._answer(self._replica.ledger.cluster(name)) for name in owned])

    async def _answer(self, ledger: ClusterLedger) -> bool:
        """Whether to go straight on: more alarms may be due, and the outlets are taking them."""
        due = await ledger.due_alarms(self._replica.ledger.now(), BATCH)
        if not due:
            return False
        tasks = [stored.record for stored in await ledger.tasks(due)]
        outbox_since = await ledger.outbox_since()
        now = self._replica.ledger.now()
        reports = [Report(ledger.name, t, now, outbox_since) for t in tasks if is_stuck(t, now)]

        delivered = await asyncio.gather(*(self._deliver(reports, to) for to in self._told))

        # An alarm with no report is put off too, or it would keep its place at the front.
        until = dict.fromkeys(due, now + LONGEST_GAP)
        for report in reports:
            until[report.task.id] = min(told.wants_next_at(report) for told in self._told.values())
        await ledger.snooze_alarms(until)
        await self._restore_stop_deadlines(ledger, due, reports)
        return len(due) == BATCH and all(delivered)

    async def _deliver(self, reports: Sequence[Report], outlet: Outlet) -> bool:
        told = self._told[outlet]
        wanted = list(filter(told.wants, reports))
        if wanted and not await outlet(wanted):
            return False
        for report in wanted:
            told.took(report)
        return True

    @staticmethod
    async def _restore_stop_deadlines(
        ledger: ClusterLedger, snoozed: Sequence[str], reports: Sequence[Report]
    ) -> None:
        """A task told to stop since its alarm was read got a new one, which the snooze replaced."""
        overdue = {report.task.id for report in reports if report.task.state is STOPPING}
        tasks = (stored.record for stored in await ledger.tasks(list(set(snoozed) - overdue)))
        await ledger.snooze_alarms({t.id: t.deadline for t in tasks if t.state is STOPPING})
