"""The operations of `moorage keys`."""

from typing import Annotated

import msgspec

from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.extensions.requests import Request, read
from moorage_core.ecs import Json, timestamp
from moorage_ledger.account import AccessKey
from moorage_ledger.bindings import checked_queues

Name = Annotated[str, msgspec.Meta(max_length=255)]


class _Create(Request, frozen=True, kw_only=True):
    name: Name = ""
    read_only: bool = False
    queues: tuple[str, ...] = ()


class _Revoke(Request, frozen=True, kw_only=True):
    access_key_id: Name


async def create_access_key(backend: Backend, request: Json) -> Json:
    """The new key cannot manage keys, so whoever holds it cannot outlast its revocation."""
    asked, warnings = read(request, _Create), list[str]()
    if not asked.name.isprintable():
        raise invalid("name: must be one line of printable text")
    queues = await checked_queues(backend.ledger, asked.queues, warnings.append)
    key = await backend.ledger.account.create_key(asked.name, asked.read_only, queues)
    return {"key": _describe(key) | {"secretAccessKey": key.secret}, "warnings": warnings}


async def list_access_keys(backend: Backend, request: Json) -> Json:
    read(request, Request)
    return {"items": [_describe(key) for key in await backend.ledger.account.keys()]}


async def revoke_access_key(backend: Backend, request: Json) -> Json:
    key_id, account = read(request, _Revoke).access_key_id, backend.ledger.account
    if (key := await account.key(key_id)) and key.of_credential:
        raise invalid(
            f"{key_id} is part of a credential, whose secret also logs in to Kafka. Have the "
            f"administrator run `moorage credentials revoke {key.name}`."
        )
    if not await account.revoke_key(key_id):
        raise invalid(
            f"No key {key_id} was created. To replace the stack's own, delete "
            "credentials/secret-access-key in its home while it is down."
        )
    return {}


def _describe(key: AccessKey) -> Json:
    return {
        "accessKeyId": key.id,
        "name": key.name,
        "readOnly": key.read_only,
        "queues": key.queues,
        "managesKeys": key.manages_keys,
        "ofCredential": key.of_credential,
        "createdAt": timestamp(key.created_at),
    }
