"""Reads the commits that the ledger has lost: from its outboxes, and from Kafka's two logs."""

from typing import Any

from moorage_controller import kafka, published_commits
from moorage_core.model.commit import FORMAT, Commit
from moorage_core.model.lifecycle import Instant, after
from moorage_core.recovery.account import PublishedAccount
from moorage_core.recovery.generation import Cause, Generation
from moorage_core.recovery.lost_commits import LostCommits, LostInCluster
from moorage_core.recovery.published import Published
from moorage_ledger import Ledger
from moorage_ledger.account_writes import TOKEN_RETENTION
from moorage_ledger.scripts import RECEIPT_RETENTION

CLOCKS_DIFFER_BY = 300
"""Seconds at most, between Redis's clock and the one with which the relay stamps its records."""


class LostCommitReader:
    def __init__(
        self, ledger: Ledger, consumer: Any, generation: Generation, stopped_retention: float
    ) -> None:
        self._ledger, self._consumer, self._retention = ledger, consumer, stopped_retention
        self._now = ledger.now()
        account = PublishedAccount(tokens_since=after(self._now, -TOKEN_RETENTION))
        self._lost = LostCommits(generation, generation.founded, account, sharded=ledger.is_sharded)
        self._with_kept_commits = {topic: set[str]() for topic in published_commits.TOPICS}
        """The clusters of which each topic has a kept commit that shows how far back it goes."""
        self._some_were_published = False
        """Whether any commit that the ledger kept has left its outbox."""
        self._in_outboxes: set[tuple[str, int]] = set()
        """By cluster and number. The relay may have sent these again since the loss, so they show
        how far back a topic goes only if no other commit can."""

    async def read(self) -> LostCommits:
        """Outboxes first: a commit leaves its outbox only once both topics have it."""
        lost, generation = self._lost, self._lost.generation
        if generation.cause is Cause.NO_BACKUP:
            lost.founded = await self._last_ledger()
        for name in await self._ledger.stored_clusters():
            cluster = await self._cluster(name)
            waiting = await self._ledger.cluster(name).outbox.entries()
            self._some_were_published |= cluster.generation.kept > len(waiting)
            for _, record in waiting:
                if (commit := published_commits.readable(record)) and lost.is_own(commit):
                    lost.add(commit)
                    self._in_outboxes.add((name, commit.sequence))
        for topic in published_commits.TOPICS:
            start = after(generation.since, -CLOCKS_DIFFER_BY)
            async for commit, record in published_commits.since(self._consumer, topic, start):
                await self._add(commit, record, topic)
        await self._measure_reach()
        return lost

    async def _add(self, commit: Commit, record: bytes, topic: str) -> None:
        lost = self._lost
        if not lost.is_own(commit):
            lost.add_foreign(commit)
            return
        if commit.cluster not in lost.clusters and commit.at < lost.generation.since:
            return
        cluster = await self._cluster(commit.cluster)
        may_be_resent = (commit.cluster, commit.sequence) in self._in_outboxes
        is_proof = not (may_be_resent and self._some_were_published)
        if is_proof and commit.sequence <= cluster.generation.kept:
            self._with_kept_commits[topic].add(commit.cluster)
        # The relay writes a commit to the commit log once its public events have been sent.
        if lost.add(commit) and topic == kafka.TRANSITIONS and commit.format == FORMAT:
            cluster.unannounced.append(record)

    async def _cluster(self, name: str) -> LostInCluster:
        if name not in self._lost.clusters:
            ledger = self._ledger.cluster(name)
            if (cluster_generation := await ledger.recovery.cluster_generation()) is None:
                raise AlreadyRepaired
            published = Published(
                held={task.id for task in (await ledger.snapshot()).tasks},
                stopped_since=after(self._now, -self._retention),
                answered_since=after(self._now, -RECEIPT_RETENTION),
            )
            self._lost.clusters[name] = LostInCluster(cluster_generation, published)
        return self._lost.clusters[name]

    async def _last_ledger(self) -> Instant:
        """When the ledger that published last was founded."""
        last: Commit | None = None
        for topic in published_commits.TOPICS:
            start = after(last.at, -CLOCKS_DIFFER_BY) if last else 0
            async for commit, _ in published_commits.since(self._consumer, topic, start):
                if not last or commit.at >= last.at:
                    last = commit
        return last.founded if last else self._lost.founded

    async def _measure_reach(self) -> None:
        """Notes whether Kafka still has every commit since the last one that the ledger kept."""
        lost, generation = self._lost, self._lost.generation
        extents = {
            topic: await published_commits.extent(self._consumer, topic, self._now)
            for topic in published_commits.TOPICS
        }
        log = extents[kafka.COMMIT_LOG]
        oldest = min((each.oldest_at for each in extents.values() if each.oldest_at), default=None)
        nothing_kept = not any(each.generation.kept for each in lost.clusters.values())
        lost.reaches_back = (nothing_kept and log.whole) or any(
            extent.reaches(generation.since, generation.at, self._with_kept_commits[topic])
            for topic, extent in extents.items()
        )
        none_expired = all(each.whole for each in extents.values())
        lost.log_was_lost = self._some_were_published and none_expired and not lost.reaches_back
        if lost.clusters_with_a_gap() or (generation.cause is Cause.AFRESH and not log.whole):
            lost.decided_until = max(lost.decided_until, oldest or generation.at)


class AlreadyRepaired(Exception):
    """By another replica, while this one was reading."""
