"""Drops deleted services, gone instances and the rounds of empty groups, once they are old."""

import asyncio
from typing import Any

from moorage_bus.feed import Feed
from moorage_bus.replica import Replica, patiently
from moorage_core import ecs
from moorage_core.commit import Change, Verdict
from moorage_core.expiry import expired
from moorage_core.lifecycle import after

SWEEPS_PER_RETENTION = 4


async def keep_tidy(replica: Replica, feed: Feed[Any]) -> None:
    async def sweep_all() -> None:
        for name in filter(replica.owns, replica.clusters):
            await _sweep(replica, feed, name)

    while True:
        await patiently(sweep_all)
        await asyncio.sleep(max(replica.settings.stopped_retention / SWEEPS_PER_RETENTION, 1))


async def _sweep(replica: Replica, feed: Feed[Any], name: str) -> None:
    mirror, retention = await feed.mirror(name), replica.settings.stopped_retention
    records = await mirror.ledger.last_written()
    await mirror.catch_up(await mirror.ledger.sequence())
    now = replica.ledger.now()
    if unpublished := await mirror.ledger.outbox_since():  # The relay reads what those speak of.
        now = min(now, after(unpublished, retention) - 1)
    due = list(expired(mirror.cluster, records, now, retention))
    verdicts = await mirror.commit([Change(expire=each) for each in due])
    for each, verdict in zip(due, verdicts, strict=True):
        if each.table == "instances" and verdict is Verdict.DONE:
            account, arn = replica.ledger.account, ecs.instance_arn(name, each.name)
            await account.retag(arn, {}, (await account.tags([arn]))[0])
