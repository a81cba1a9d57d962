"""Runs commit.lua and reserve.lua for one cluster, and notices when Redis has lost commits."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from moorage_core.errors import Unavailable
from moorage_core.model.commit import FORMAT, Commit, Verdict, decode_commit
from moorage_core.model.queue import UNLIMITED
from moorage_core.model.resources import KINDS
from moorage_core.recovery.generation import LEDGER_CLOSED
from moorage_ledger import service_history, wire
from moorage_ledger.connection import Command, Connection
from moorage_ledger.keys import cluster_key
from moorage_ledger.sharded.commits import ShardedScripts
from moorage_ledger.sharded.connection import ShardedConnection
from moorage_ledger.sharded.lock import FOR_A_BACKUP

OUTBOX_LIMIT = 50_000
"""How many commits may wait for the relay before new deployments and new tasks have to."""
RECEIPT_RETENTION = 24 * 3600
GENERATION_JUMP = 10_000
"""The least by which a new generation raises a cluster's commit number."""

_RESOURCE_KINDS = tuple(KINDS)


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one run of a script did."""

    verdicts: list[Verdict]
    sequence: int
    """The cluster's latest commit. A cache that has reached it shows why a verdict was stale."""
    commit: Commit | None
    encoded: bytes = b""
    """That commit, as Kafka will have it."""


class SeenCommits:
    """The latest commit of each cluster that this process has seen in Redis.

    If Redis ever has an earlier one as its latest, it has lost data. A cluster that has made no
    commit takes no memory here.
    """

    def __init__(self, on_new_generation: Callable[[], None]) -> None:
        self._on_new_generation = on_new_generation
        self.latest = Counter[str]()
        self.generation_jumps = Counter[str]()

    def note(self, cluster: str, sequence: int) -> None:
        before = self.latest[cluster]
        if sequence > before:
            self.latest[cluster] = sequence
        if sequence >= before + GENERATION_JUMP:
            self.generation_jumps[cluster] += 1
            self._on_new_generation()


class ClusterScripts:
    def __init__(
        self, redis: Connection, cluster: str, seen: SeenCommits, stopped_retention: float
    ) -> None:
        self._redis, self._cluster, self._seen = redis, cluster, seen
        self._sequence_key = cluster_key(cluster, "sequence")
        self._stopped_retention = round(stopped_retention * 1000)
        self._sharded = ShardedScripts(redis) if isinstance(redis, ShardedConnection) else None

    async def commit(
        self, changes: list[wire.Change], *, seen: int | None = None, repairs: int | None = None
    ) -> Outcome:
        request = self._request()
        request.changes, request.seen, request.repairs = changes, seen, repairs
        return _outcome(await self._run("commit", request), len(changes))

    async def reserve(self, groups: list[wire.GroupReservation], seen: int | None) -> Outcome:
        request = self._request()
        request.groups, request.seen = groups, seen
        task_count = sum(len(group.tasks) for group in groups)
        return _outcome(await self._run("reserve", request), task_count)

    async def detect_loss(self) -> None:
        """Has Redis check whether it has lost commits. If so, a new generation begins."""
        if self._sharded:
            await self._sharded.check_primaries(self._request())
        await self._run("commit", self._request())

    async def refuse_if_closed(self) -> None:
        """Raises if the ledger awaits repair. It checks for a failover first, even at maxmemory."""
        request = self._request()
        request.even_if_full = True
        _outcome(await self._run("commit", request), 0)

    async def join_generation(self, witnessed: int = 0) -> None:
        """Like `detect_loss`. While the ledger is closed, it also gives this cluster a part in the
        new generation, even if all of its commits were lost.

        `witnessed` is a commit that the caller knows to have been made.
        """
        request = self._request()
        request.witnessed, request.joins = max(witnessed, request.witnessed), True
        await self._run("commit", request)

    async def reopen(self, generation: int, report: wire.RepairReport) -> bool:
        """False if the cluster is not closed in that generation."""
        request = self._request()
        request.repairs, request.reopens = generation, report
        _, _, refusal = await self._run("commit", request)
        return not refusal

    async def lock_for_backup(self, lease: int) -> int:
        """On Redis Cluster. Returns the lock's token, or 0 while the ledger is closed."""
        assert self._sharded
        beginning = wire.Beginning(cluster=FOR_A_BACKUP, lease=lease)
        return (await self._sharded.begin(self._request(), beginning, needs_lock=True)).token

    async def sequence(self) -> int:
        """The number of the cluster's latest commit."""
        seen_before = self._seen.latest[self._cluster]
        sequence = int(await self._redis.call("GET", self._sequence_key) or 0)
        if sequence < seen_before:
            await self.join_generation()
            return self._seen.latest[self._cluster]
        self._seen.note(self._cluster, sequence)
        return sequence

    async def read(self, commands: Sequence[Command]) -> tuple[int, list[Any]]:
        """Runs the commands in one transaction. Returns the latest commit's number, and their
        replies."""
        while True:
            seen_before = self._seen.latest[self._cluster]
            stored, *replies = await self._redis.at_once(("GET", self._sequence_key), *commands)
            if (sequence := int(stored or 0)) >= seen_before:
                self._seen.note(self._cluster, sequence)
                return sequence, replies
            await self.join_generation()

    def _request(self) -> wire.Request:
        return wire.Request(
            format=FORMAT,
            cluster=self._cluster,
            resource_kinds=_RESOURCE_KINDS,
            unlimited=UNLIMITED,
            generation_jump=GENERATION_JUMP,
            outbox_limit=OUTBOX_LIMIT,
            stopped_retention=self._stopped_retention,
            receipt_retention=RECEIPT_RETENTION * 1000,
            history_retention=service_history.RETENTION,
            recent_records=service_history.RECENT_RECORDS,
            max_records=service_history.MAX_RECORDS,
            witnessed=self._seen.latest[self._cluster],
            had_a_ledger=self._redis.had_a_ledger,
        )

    async def _run(self, script: str, request: wire.Request) -> list[Any]:
        if self._sharded:
            reply = await self._sharded.run(script, request)
        else:
            reply = await self._redis.script(script, self._sequence_key, wire.pack(request))
        self._seen.note(self._cluster, reply[0])
        return reply


def _outcome(reply: list[Any], verdict_count: int) -> Outcome:
    sequence, commit, verdicts = reply
    if verdicts == b"closed":
        raise Unavailable(LEDGER_CLOSED)
    if verdicts == b"outdated":  # The request was decided in an earlier generation.
        return Outcome([Verdict.STALE] * verdict_count, sequence, None)
    return Outcome(
        [Verdict(verdict.decode()) for verdict in verdicts],
        sequence,
        decode_commit(commit) if commit else None,
        commit,
    )
