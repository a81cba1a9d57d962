"""The record of issued credentials. It holds no password, and of a token only the hash."""

import hashlib

import msgspec

from moorage_core.kinds import Kind
from moorage_core.lifecycle import Instant
from moorage_ledger.connection import Connection

_KEY = "moorage:{the account}:credentials"


class Credential(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    issued_at: Instant = 0
    token_hash: str = ""
    """Of what it shows to the gateway, if its kind does."""


def hashed(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()


class Credentials:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def add(self, credential: Credential) -> bool:
        """False if its name is taken."""
        blob = msgspec.msgpack.encode(credential)
        return bool(await self._redis.call("HSETNX", _KEY, credential.name, blob))

    async def replace(self, credential: Credential) -> None:
        await self._redis.call("HSET", _KEY, credential.name, msgspec.msgpack.encode(credential))

    async def remove(self, name: str) -> None:
        await self._redis.call("HDEL", _KEY, name)

    async def all(self) -> dict[str, Credential]:
        """By name, oldest first."""
        blobs = await self._redis.call("HVALS", _KEY)
        found = (msgspec.msgpack.decode(blob, type=Credential) for blob in blobs)
        return {each.name: each for each in sorted(found, key=lambda each: each.issued_at)}

    async def accepts(self, kind: Kind, token: bytes) -> bool:
        wanted = kind, hashed(token)
        return any((each.kind, each.token_hash) == wanted for each in (await self.all()).values())
