"""The record of issued credentials. It holds no password, and of a token only the hash."""

import hashlib

import msgspec

from moorage_core.model.credential_kinds import Kind
from moorage_core.model.lifecycle import Instant
from moorage_ledger.account import CREDENTIALS, revoke
from moorage_ledger.connection import Connection


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    queues: tuple[str, ...] = ()
    """Those that it is bound to."""
    issued_at: Instant = 0
    token_hash: str = ""
    """Of the token that it presents to the gateway. Empty if its kind has none."""


def hashed(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


class Credentials:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def add(self, credential: Credential) -> bool:
        """False if its name is taken."""
        blob = msgspec.msgpack.encode(credential)
        return bool(await self._redis.call("HSETNX", CREDENTIALS, credential.name, blob))

    async def replace(self, credential: Credential) -> None:
        blob = msgspec.msgpack.encode(credential)
        await self._redis.call("HSET", CREDENTIALS, credential.name, blob)

    async def remove(self, name: str) -> None:
        await revoke(self._redis, CREDENTIALS, name)

    async def all(self) -> dict[str, Credential]:
        """By name, oldest first."""
        blobs = await self._redis.call("HVALS", CREDENTIALS)
        found = (msgspec.msgpack.decode(blob, type=Credential) for blob in blobs)
        return {each.name: each for each in sorted(found, key=lambda each: each.issued_at)}

    async def accepts(self, kind: Kind, token: bytes) -> bool:
        wanted = kind, hashed(token)
        return any((each.kind, each.token_hash) == wanted for each in (await self.all()).values())
