"""Who sent the request that is being answered, for the few operations that need to know."""

from contextvars import ContextVar
from typing import NamedTuple, Self

from aiohttp import web

from moorage_api.client_address import Address
from moorage_ledger.account import AccessKey


class SignedRequest(NamedTuple):
    key: AccessKey
    address: Address
    """The API's, as the caller names it."""
    secure: bool
    """Whether the caller uses TLS, to this service or to a proxy in front of it."""

    @classmethod
    def of(cls, key: AccessKey, request: web.Request, address: Address) -> Self:
        secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        return cls(key, address, secure)


CURRENT_REQUEST: ContextVar[SignedRequest] = ContextVar("current request")
