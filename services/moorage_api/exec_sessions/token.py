"""A session's token. It holds the whole session, so any replica can open it."""

import base64
import hmac
from typing import Annotated, Self

import msgspec

from moorage_api.dashboard.tickets import sign
from moorage_core.errors import Invalid
from moorage_core.model.exec_protocol import Start
from moorage_core.model.lifecycle import Instant

VALID_SECONDS = 60
NOT_VALID = "The session's token is not valid, or its access key has been revoked"


class Session(msgspec.Struct, frozen=True, kw_only=True):
    """It is signed with the caller's key, and so proves only who asks, not that they may."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9-]{1,64}\Z")]
    key_id: str
    made_at: Instant
    cluster: str
    task: str
    start: Start

    def token(self, secret: str) -> str:
        body = base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode()
        return f"{body}.{sign(secret, 'exec', body)}"

    @classmethod
    def read(cls, token: str) -> Self:
        """It does not check the signature."""
        try:
            body = base64.urlsafe_b64decode(token.partition(".")[0])
            return msgspec.msgpack.decode(body, type=cls)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise Invalid(NOT_VALID) from None

    def is_signed(self, token: str, secret: str) -> bool:
        return token.isascii() and hmac.compare_digest(token, self.token(secret))
