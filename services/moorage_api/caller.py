"""Who sent the request that is being answered, for the few operations that need to know."""

from contextvars import ContextVar
from typing import NamedTuple, Self

from aiohttp import web

from moorage_ledger.account import AccessKey


class Caller(NamedTuple):
    key: AccessKey
    host: str
    """The API's host and port, as the caller names them."""
    secure: bool
    """Whether the caller uses TLS, to this service or to a proxy in front of it."""

    @classmethod
    def of(cls, key: AccessKey, request: web.Request) -> Self:
        secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        return cls(key, request.host, secure)


CALLER: ContextVar[Caller] = ContextVar("caller")
