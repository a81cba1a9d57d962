"""The latest records of who asked for what, in two Redis streams. The relay publishes them.

They are not commits, so they wake no service. Refusals have a stream of their own, so that they
displace no record of a change.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from moorage_core.model.request_record import RequestRecord, RequestResult
from moorage_ledger.connection import Command, Connection
from moorage_ledger.keys import ACCOUNT

REQUEST_LOG = f"{ACCOUNT}requests:"
CHANGES, REFUSALS = f"{REQUEST_LOG}changes", f"{REQUEST_LOG}refusals"
_PUBLISHED = f"{REQUEST_LOG}published"
"""By stream: the id of the last entry that the relay has published."""
KEPT = {CHANGES: 20_000, REFUSALS: 5_000}

_decode = msgspec.msgpack.Decoder(RequestRecord).decode


class Logged(NamedTuple):
    id: str
    record: RequestRecord


class RequestLog:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def add(self, *records: RequestRecord) -> None:
        await self._redis.at_once(*map(_append, records))

    async def latest(self, *, refused: bool, limit: int, before: str = "") -> list[Logged]:
        """Newest first. `before` is an entry's id."""
        stream, end = REFUSALS if refused else CHANGES, f"({before}" if before else "+"
        return _parse(await self._redis.call("XREVRANGE", stream, end, "-", "COUNT", limit))

    async def published(self) -> dict[str, str]:
        ids = await self._redis.call("HMGET", _PUBLISHED, *KEPT)
        return {stream: (last or b"0").decode() for stream, last in zip(KEPT, ids, strict=True)}

    async def wait_for_entries(
        self, after: Mapping[str, str], limit: int, wait: float
    ) -> dict[str, list[Logged]]:
        """By stream, oldest first."""
        streams = await self._redis.call(
            *("XREAD", "COUNT", limit, "BLOCK", round(wait * 1000), "STREAMS"),
            *(*after.keys(), *after.values()),
        )
        return {stream.decode(): _parse(entries) for stream, entries in streams or ()}

    async def mark_published(self, stream: str, through: str) -> None:
        await self._redis.call("HSET", _PUBLISHED, stream, through)


def _append(record: RequestRecord) -> Command:
    stream = REFUSALS if record.result is RequestResult.REFUSED else CHANGES
    blob = msgspec.msgpack.encode(record)
    return "XADD", stream, "MAXLEN", "~", KEPT[stream], "*", "record", blob


def _parse(entries: Sequence[tuple[bytes, dict[bytes, bytes]]]) -> list[Logged]:
    return [Logged(entry_id.decode(), _decode(fields[b"record"])) for entry_id, fields in entries]
