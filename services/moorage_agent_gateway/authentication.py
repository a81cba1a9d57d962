"""Authenticates agents, and the services that ask about them."""

import hmac
import logging
from collections.abc import Callable

from aiohttp import web

from moorage_agent_gateway.gateway import Gateway
from moorage_controller.join_token import JoinToken
from moorage_controller.replica import Replica
from moorage_controller.settings import read_secret
from moorage_controller.watch import Watch
from moorage_core.errors import Invalid
from moorage_core.model.agent_headers import CLUSTER_HEADER, KEY_HEADER
from moorage_core.model.agent_protocol import Hello, instance_id
from moorage_core.model.credential_kinds import Kind
from moorage_core.model.lifecycle import after

log = logging.getLogger(__name__)

RETRY_AFTER_GAP_SECONDS = 86_400
"""For this long after a recovery that lost commits, an unknown agent is told to try again."""


class Authenticator:
    """It accepts the tokens in the service's settings, and the join tokens that were issued."""

    def __init__(self, replica: Replica, watch: Watch[Gateway]) -> None:
        self._replica = replica
        self._watch = watch

    async def check_operator(self, request: web.Request) -> None:
        """Only the api service and the gateway's other replicas have this token."""
        if not _matches(_offered(request), self._replica.endpoints.operator_token):
            raise web.HTTPUnauthorized(text="The gateway refused the operator token")

    async def check_agent(self, request: web.Request) -> Callable[[Hello], bool]:
        """Returns the check that its hello must pass.

        A token is needed only to join. An instance reconnects with its own key, so revoking a token
        disconnects no host.
        """
        cluster, key = (request.headers.get(name, "") for name in (CLUSTER_HEADER, KEY_HEADER))
        if await self._has_join_token(request):
            return lambda hello: True
        if key.isascii() and await self._has_joined(cluster, instance_id(key)):
            return lambda hello: (hello.cluster, hello.key) == (cluster, key)
        await self._ask_to_retry_if_records_may_be_lost()
        raise web.HTTPUnauthorized(text="The gateway refused the join token")

    async def _ask_to_retry_if_records_may_be_lost(self) -> None:
        """An agent that is refused stops its tasks and exits, so a lost record must not do that."""
        ledger = self._replica.ledger
        generation = await ledger.generation()
        in_doubt = generation.gap and ledger.now() < after(generation.at, RETRY_AFTER_GAP_SECONDS)
        if generation.closed or in_doubt or not await ledger.exists():
            raise web.HTTPServiceUnavailable(
                text="The ledger may have lost this agent's token. If so, issue it again"
            )

    def _join_token(self) -> str:
        if path := self._replica.settings.join_token_file:
            try:
                return read_secret(path, "MOORAGE_JOIN_TOKEN_FILE")
            except Invalid as error:
                log.warning("%s", error)
                return ""
        return self._replica.endpoints.join_token

    async def _has_join_token(self, request: web.Request) -> bool:
        if not (offered := _offered(request)):
            return False
        issued = self._replica.ledger.credentials
        return _matches(offered, self._join_token()) or await issued.accepts(Kind.AGENT, offered)

    async def _has_joined(self, cluster: str, instance: str) -> bool:
        """An agent that is refused stops its tasks, so the cache is brought up to date first."""
        if not await self._replica.ledger.has_cluster(cluster):
            return False
        gateway = await self._watch.controller(cluster)
        await gateway.catch_up(await gateway.ledger.sequence())
        known = gateway.cluster.instances.get(instance)
        return known is not None and not known.deregistered


def _offered(request: web.Request) -> bytes:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return JoinToken.parse(token).secret.encode(errors="replace") if scheme == "Bearer" else b""


def _matches(offered: bytes, own: str) -> bool:
    return bool(offered) and hmac.compare_digest(offered, JoinToken.parse(own).secret.encode())
