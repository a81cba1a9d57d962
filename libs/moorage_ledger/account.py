"""What the API keeps that no service acts on: access keys, logins, tags, clusters' settings."""

import json
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from moorage_core.lifecycle import Instant
from moorage_ledger.connection import Connection

_PREFIX = "moorage:{the account}:"
ACCESS_KEYS, CREDENTIALS = f"{_PREFIX}keys", f"{_PREFIX}credentials"
REVOKED = f"{_PREFIX}revoked"
"""When each of those was last revoked, so that no restore brings it back."""
SESSIONS, TICKETS = f"{_PREFIX}session:", f"{_PREFIX}ticket:"
TOKEN_RETENTION = 24 * 3600
DELETED_CLUSTER_RETENTION = 24 * 3600


class AccessKey(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    secret: str
    """SigV4 needs the secret itself, and not a hash of it."""
    name: str = ""
    read_only: bool = False
    created_at: Instant = 0


async def revoke(redis: Connection, table: str, name: str) -> bool:
    """False if the table has no such name."""
    if not await redis.call("HEXISTS", table, name):
        return False
    await redis.at_once(("HDEL", table, name), ("HSET", REVOKED, name, redis.now()))
    return True


class Account:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def create_key(self, name: str, read_only: bool) -> AccessKey:
        key = AccessKey(
            id=f"MOOR{secrets.token_hex(8).upper()}",
            secret=secrets.token_hex(20),
            name=name,
            read_only=read_only,
            created_at=self._redis.now(),
        )
        await self._redis.call("HSET", ACCESS_KEYS, key.id, msgspec.msgpack.encode(key))
        return key

    async def key(self, key_id: str) -> AccessKey | None:
        blob = await self._redis.call("HGET", ACCESS_KEYS, key_id)
        return msgspec.msgpack.decode(blob, type=AccessKey) if blob else None

    async def keys(self) -> list[AccessKey]:
        blobs = await self._redis.call("HVALS", ACCESS_KEYS)
        keys = (msgspec.msgpack.decode(blob, type=AccessKey) for blob in blobs)
        return sorted(keys, key=lambda key: key.created_at)

    async def revoke_key(self, key_id: str) -> bool:
        return await revoke(self._redis, ACCESS_KEYS, key_id)

    async def spend_ticket(self, name: str, remember_seconds: int) -> bool:
        """False if it was spent before."""
        key = TICKETS + name
        return bool(await self._redis.call("SET", key, "", "NX", "EX", remember_seconds))

    async def open_session(self, name: str, seconds: int) -> None:
        await self._redis.call("SET", SESSIONS + name, "", "EX", seconds)

    async def has_session(self, name: str) -> bool:
        return bool(await self._redis.call("EXISTS", SESSIONS + name))

    async def end_session(self, name: str) -> None:
        await self._redis.call("DEL", SESSIONS + name)

    async def tags(self, arns: Sequence[str]) -> list[dict[str, str]]:
        replies = await self._redis.at_once(*(("HGETALL", f"{_PREFIX}tags:{arn}") for arn in arns))
        return [{key.decode(): value.decode() for key, value in each.items()} for each in replies]

    async def retag(self, arn: str, put: Mapping[str, str], remove: Collection[str] = ()) -> None:
        key = f"{_PREFIX}tags:{arn}"
        await self._redis.at_once(
            *(("HDEL", key, name) for name in remove),
            *(("HSET", key, name, value) for name, value in put.items()),
        )

    async def settings_of(self, cluster: str) -> dict[str, Any] | None:
        """None if the API has never created or updated the cluster, or deleted it long ago."""
        text = await self._redis.call("GET", f"{_PREFIX}cluster:{cluster}")
        return dict(json.loads(text)) if text else None

    async def set_settings(self, cluster: str, settings: Mapping[str, Any]) -> None:
        await self._redis.call("SET", f"{_PREFIX}cluster:{cluster}", json.dumps(settings))

    async def forget_cluster(self, cluster: str, arn: str) -> None:
        """For a while it is known to have existed."""
        await self._redis.at_once(
            ("SET", f"{_PREFIX}cluster:{cluster}", "{}", "EX", DELETED_CLUSTER_RETENTION),
            ("DEL", f"{_PREFIX}tags:{arn}"),
        )

    async def noted(self, token: str) -> bytes | None:
        note: bytes | None = await self._redis.call("GET", f"{_PREFIX}token:{token}")
        return note

    async def first_use(self, token: str, note: bytes) -> bytes:
        """What was noted when a client's token was first used; that is `note`, if it is new."""
        key = f"{_PREFIX}token:{token}"
        _, noted = await self._redis.at_once(
            ("SET", key, note, "NX", "EX", TOKEN_RETENTION), ("GET", key)
        )
        return bytes(noted)
