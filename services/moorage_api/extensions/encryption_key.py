"""The three operations that `moorage secret rotate-key` calls."""

from typing import Annotated

import msgspec

from moorage_api.backend import Backend
from moorage_api.extensions.requests import Request, read, refuse_if_empty
from moorage_core.ecs import Json
from moorage_core.model.secret import PublicKey
from moorage_ledger.reencryption import Reencryption

SERVICES_TAKE_UP_A_KEY_WITHIN = 8
"""Seconds. It outlasts the lease of a replica that was killed."""


class _Key(Request, frozen=True, kw_only=True):
    number: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    raw: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


async def get_encryption_key(backend: Backend, request: Json) -> Json:
    """Only its public half."""
    read(request, Request)
    return dict(msgspec.to_builtins(await (await _steps(backend)).current()))


async def change_encryption_key(backend: Backend, request: Json) -> Json:
    asked = read(request, _Key)
    await (await _steps(backend)).change_to(PublicKey(asked.number, asked.raw))
    return {}


async def encrypt_again(backend: Backend, request: Json) -> Json:
    """If its time runs out, the next call goes on with what is left."""
    read(request, Request)
    return dict(msgspec.to_builtins(await (await _steps(backend)).encrypt_all()))


async def _steps(backend: Backend) -> Reencryption:
    await refuse_if_empty(backend)
    return Reencryption(backend.ledger, backend.encryption_keys, SERVICES_TAKE_UP_A_KEY_WITHIN)
