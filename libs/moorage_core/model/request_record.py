"""The record of who asked for a change, and of who was refused."""

from enum import StrEnum

import msgspec

from moorage_core.model.lifecycle import Instant

MAX_REASON = 400


class RequestResult(StrEnum):
    """The values are public."""

    ACCEPTED = "accepted"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    """It timed out, or a server failed. The change may or may not have been made."""


class Channel(StrEnum):
    """The values are public."""

    API = "api"
    DASHBOARD = "dashboard"
    KAFKA = "kafka"
    LEDGER = "ledger"
    """A command that an administrator ran with a login for Redis."""


class RequestRecord(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    at: Instant
    by: str = ""
    """The credential's name. Empty if the sender cannot be proved."""
    queues: tuple[str, ...] = ()
    """Those to which the credential is bound."""
    via: Channel
    operation: str
    """Such as ecs:StopTask."""
    request: dict[str, str] = {}
    """The request's fields that name something. Never a value that could be a secret."""
    resources: tuple[str, ...] = ()
    """The ARNs in the reply, or a new access key's id."""
    result: RequestResult = RequestResult.ACCEPTED
    error: str = ""
    reason: str = ""
    """It may name what the sender was not told of, so no bound credential may read it."""
    count: int = 1
    """Above 1, it is the last of that many refusals with this error, and stands for them all."""
