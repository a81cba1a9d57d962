"""Joins each exec stream from the api service to a connection that the task's agent opens for it.

The agent's own connection carries only the order to open one, so no stream can delay its tasks.
Either side may reach any replica, which passes it on to the one that holds the agent's connection.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from moorage_agent_gateway.gateway import Gateway
from moorage_agent_gateway.session import Session
from moorage_controller import exec_stream, tls
from moorage_controller.exec_stream import Socket
from moorage_controller.replica import Replica
from moorage_core.errors import MoorageError, Unavailable
from moorage_core.model.agent_headers import CLUSTER_HEADER, KEY_HEADER
from moorage_core.model.agent_protocol import OpenExec, instance_id
from moorage_core.model.exec_access import check_may_exec
from moorage_core.model.exec_protocol import STREAM_HEADER
from moorage_core.model.instance import Instance
from moorage_core.model.task import Task

MAX_STREAMS_PER_INSTANCE = 32
SESSION_CHECK_SECONDS = 1
_PASSED_ON = ("Authorization", CLUSTER_HEADER, KEY_HEADER, STREAM_HEADER)


class _Awaited(NamedTuple):
    socket: asyncio.Future[Socket]
    finished: asyncio.Event


class ExecStreams:
    def __init__(self, replica: Replica) -> None:
        self._idle_seconds = replica.settings.exec_idle_timeout
        self._trust = tls.trusting(replica.endpoints.ca_file, replica.endpoints.ca_certificate)
        self._awaited: dict[tuple[str, str], _Awaited] = {}
        """By instance and stream: those whose agent has yet to connect."""
        self._open: Counter[str] = Counter()
        """By instance."""

    async def serve_client(self, gateway: Gateway, request: web.Request, client: Socket) -> None:
        cluster = gateway.cluster
        if (task := cluster.tasks.get(request.match_info["task"])) is None:
            raise MoorageError("There is no such task, or it has stopped")
        check_may_exec(cluster, task)
        if session := gateway.sessions.get(task.instance):
            await self._join(client, session, task, cluster.instances[task.instance].hostname)
        else:
            await self._pass_on(request, client, cluster.instances[task.instance])

    async def serve_agent(self, gateway: Gateway, request: web.Request, agent: Socket) -> None:
        instance = instance_id(request.headers.get(KEY_HEADER, ""))
        if awaited := self._awaited.pop((instance, request.headers.get(STREAM_HEADER, "")), None):
            if not awaited.socket.done():
                awaited.socket.set_result(agent)
                await awaited.finished.wait()
        elif instance not in gateway.sessions and instance in gateway.cluster.instances:
            await self._pass_on(request, agent, gateway.cluster.instances[instance])

    async def _join(self, client: Socket, session: Session, task: Task, hostname: str) -> None:
        if self._open[session.instance] >= MAX_STREAMS_PER_INSTANCE:
            raise MoorageError(
                f"{hostname} is running {MAX_STREAMS_PER_INSTANCE} commands, which is the limit"
            )
        stream = secrets.token_hex(16)
        awaited = _Awaited(asyncio.get_running_loop().create_future(), asyncio.Event())
        self._awaited[session.instance, stream] = awaited
        self._open[session.instance] += 1
        try:
            session.send(OpenExec(stream, task.id, task.attempt, self._idle_seconds))
            try:
                agent = await asyncio.wait_for(awaited.socket, exec_stream.CONNECT_SECONDS)
            except TimeoutError:
                raise Unavailable(f"The agent on {hostname} did not answer") from None
            await exec_stream.until_first(
                exec_stream.relay(client, agent, self._idle_seconds), _watch(session, hostname)
            )
        finally:
            self._awaited.pop((session.instance, stream), None)
            self._open -= Counter([session.instance])
            awaited.finished.set()

    async def _pass_on(self, request: web.Request, socket: Socket, instance: Instance) -> None:
        if not instance.connected or "local" in request.query:
            raise Unavailable(f"The task is on {instance.hostname}, whose agent is not connected")
        url = f"{instance.gateway_url}{request.path}?local=1"
        async with exec_stream.connect([url], _credentials(request), self._trust) as peer:
            await exec_stream.relay(socket, peer, self._idle_seconds)


def _credentials(request: web.Request) -> Mapping[str, str]:
    return {name: request.headers[name] for name in _PASSED_ON if name in request.headers}


async def _watch(session: Session, hostname: str) -> None:
    """A stream has no heartbeat, since a slow reader would fail it. The agent's session has."""
    while not session.closed:  # noqa: ASYNC110
        await asyncio.sleep(SESSION_CHECK_SECONDS)
    raise Unavailable(f"The agent on {hostname} has disconnected")
