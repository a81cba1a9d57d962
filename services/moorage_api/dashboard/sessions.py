"""Logins. They are kept in Redis, so every replica knows them.

A session is a bearer token and not a cookie. A browser sends a cookie to every port of its host,
so any task that serves HTTP there would be handed it.
"""

import re
import secrets

from moorage_api import rights
from moorage_api.backend import Backend
from moorage_api.dashboard.tickets import LINK_SECONDS, Ticket, sign
from moorage_api.signature import MAX_SKEW_SECONDS
from moorage_ledger.account import AccessKey

SESSION_SECONDS = 12 * 3600

_TOKEN = re.compile(r"(\w{1,128})\.([0-9a-f]{48})", re.ASCII)


class NotLoggedIn(Exception):
    """Its message is for the person at the browser."""


async def log_in(backend: Backend, text: str) -> str:
    """Exchanges a ticket, once only, for a session's token."""
    if (ticket := Ticket.read(text)) is None:
        raise NotLoggedIn("This link is not complete. Copy all of it.")
    key = await backend.key(ticket.key_id)
    if key is None or not ticket.is_signed_with(key.secret):
        raise NotLoggedIn("This link was made with an access key that is unknown, or revoked.")
    rights.check(key, "dashboard", "log-in")
    age = backend.now() / 1000 - ticket.made_at
    if age > LINK_SECONDS:
        raise NotLoggedIn(f"This link has expired: it is good for {LINK_SECONDS // 60} minutes.")
    if age < -MAX_SKEW_SECONDS:
        raise NotLoggedIn("This link was made on a machine whose clock is ahead of the server's.")
    account, random = backend.ledger.account, secrets.token_hex(24)
    if not await account.spend_ticket(ticket.signature, LINK_SECONDS + MAX_SKEW_SECONDS + 1):
        raise NotLoggedIn("This link has been used: each one logs in once.")
    await account.open_session(_name(key, random), SESSION_SECONDS)
    return f"{key.id}.{random}"


async def session_of(backend: Backend, token: str) -> tuple[AccessKey, str]:
    """The session's access key, and its name in Redis."""
    if not (match := _TOKEN.fullmatch(token)):
        raise NotLoggedIn("You are not logged in.")
    if (key := await backend.key(match[1])) is None:
        raise NotLoggedIn("The access key of this login was revoked.")
    if not await backend.ledger.account.has_session(name := _name(key, match[2])):
        raise NotLoggedIn("This login has ended.")
    return key, name


def _name(key: AccessKey, random: str) -> str:
    """An HMAC, so that Redis holds no token, and a new secret ends the key's sessions."""
    return sign(key.secret, "session", key.id, random)
