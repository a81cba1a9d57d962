"""The gateway's HTTP routes: the agents' WebSocket, and operators' requests for logs and stats."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage_agent_gateway.authentication import Authenticator
from moorage_agent_gateway.connection import serve_agent
from moorage_agent_gateway.exec_streams import ExecStreams
from moorage_agent_gateway.gateway import Gateway
from moorage_agent_gateway.heartbeat import AgentSocket, Heartbeat
from moorage_controller import exec_stream
from moorage_controller.gateway_client import (
    CENSUS_ROUTE,
    LOGS_ROUTE,
    STATS_ROUTE,
    GatewayClient,
)
from moorage_controller.replica import Replica
from moorage_controller.watch import Watch
from moorage_core.errors import MoorageError, Unavailable
from moorage_core.model import agent_protocol, exec_protocol
from moorage_core.model.agent_headers import CLUSTER_HEADER
from moorage_core.model.agent_protocol import Census, FromGateway, Logs, Stats
from moorage_core.model.log_requests import MAX_LINES
from moorage_core.model.task import Task
from moorage_ledger import queries

Positions = dict[agent_protocol.Name, Annotated[int, msgspec.Meta(ge=0, le=2**62)]]


class Routes:
    def __init__(self, replica: Replica, watch: Watch[Gateway], heartbeat: Heartbeat) -> None:
        self._replica = replica
        self._watch = watch
        self._heartbeat = heartbeat
        self._authenticator = Authenticator(replica, watch)
        self._exec_streams = ExecStreams(replica)
        self._operator_token = replica.endpoints.require("operator_token")

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_text])
        app.router.add_get(agent_protocol.AGENT_ROUTE, self._agent)
        app.router.add_get(LOGS_ROUTE, self._logs)
        app.router.add_get(STATS_ROUTE, self._stats)
        app.router.add_get(CENSUS_ROUTE, self._census)
        app.router.add_get(exec_protocol.GATEWAY_ROUTE, self._exec)
        app.router.add_get(exec_protocol.AGENT_ROUTE, self._exec_agent)
        return app

    async def _agent(self, request: web.Request) -> web.WebSocketResponse:
        expected = await self._authenticator.check_agent(request)
        socket, transport = AgentSocket(), request.transport
        if transport is None or transport.is_closing():
            raise web.HTTPRequestTimeout  # The agent gave up while it was being authenticated.
        await socket.prepare(request)
        with self._heartbeat.watching(socket, transport):
            with contextlib.suppress(TimeoutError, ConnectionError, Unavailable):
                await serve_agent(socket, self._gateway_of, expected, request.remote or "")
            await socket.close()
        return socket

    async def _gateway_of(self, cluster: str) -> Gateway:
        """The first agent to name a cluster creates it."""
        if not await self._replica.ledger.has_cluster(cluster):
            await self._replica.ledger.create_cluster(cluster)
        return await self._watch.controller(cluster)

    async def _gateway_for_operator(self, request: web.Request) -> Gateway:
        await self._authenticator.check_operator(request)
        ledger = await self._replica.ledger.existing_cluster(request.match_info["cluster"])
        return await self._watch.controller(ledger.name)

    def _peer(self, url: str) -> GatewayClient:
        own = self._replica.endpoints
        return GatewayClient(
            url,
            self._operator_token,
            local=True,
            ca_file=own.ca_file,
            ca_certificate=own.ca_certificate,
        )

    async def _logs(self, request: web.Request) -> web.Response:
        gateway = await self._gateway_for_operator(request)
        container, lines = request.query.get("container", ""), request.query.get("lines", "100")
        if not (lines.isascii() and lines.isdigit() and 0 < int(lines[:9]) <= MAX_LINES):
            raise MoorageError(f"lines: must be from 1 to {MAX_LINES}")
        try:
            after = msgspec.json.decode(request.query.get("after", "null"), type=Positions | None)
        except msgspec.DecodeError as error:
            raise MoorageError(f"after: {error}") from None
        since = request.query.get("since", "0")
        if not (since.isascii() and since.isdigit() and len(since) <= 16):
            raise MoorageError("since: must be a time in milliseconds")
        return await self._ask_agent(
            gateway,
            request,
            lambda task, number: agent_protocol.ReadLogs(
                request=number,
                task=task.id,
                container=container,
                lines=int(lines),
                after=after,
                since=int(since),
            ),
        )

    async def _stats(self, request: web.Request) -> web.Response:
        return await self._ask_agent(
            await self._gateway_for_operator(request),
            request,
            lambda task, number: agent_protocol.ReadStats(
                request=number, task=task.id, attempt=task.attempt
            ),
        )

    async def _ask_agent(
        self, gateway: Gateway, request: web.Request, question: Callable[[Task, int], FromGateway]
    ) -> web.Response:
        """Asks the task's agent, through another replica if that one has its connection."""
        task = await queries.task(gateway.ledger, request.match_info["task"])
        if task is None:
            raise web.HTTPNotFound(text="There is no such task, or it stopped too long ago")
        instance = gateway.cluster.instances.get(task.instance)
        if instance is None and task.instance:
            raise MoorageError("The task's instance has left the cluster")
        if instance is None:
            raise MoorageError(f"The task was never placed: {task.reason}")
        if session := gateway.sessions.get(instance.id):
            reply = await session.ask(lambda number: question(task, number))
            if not isinstance(reply, Logs | Stats):
                raise Unavailable(f"The agent on {instance.hostname} did not answer")
            if reply.error:
                raise MoorageError(reply.error)
            return _json(reply)
        if not instance.connected or "local" in request.query:
            raise Unavailable(f"The task is on {instance.hostname}, whose agent is not connected")
        peer = self._peer(instance.gateway_url)
        return _json(await peer.get(request.path, request.query, msgspec.Raw))

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        gateway = await self._gateway_for_operator(request)
        await gateway.catch_up(await gateway.ledger.sequence())
        async with exec_stream.accept(request) as client:
            try:
                await self._exec_streams.serve_client(gateway, request, client)
            except MoorageError as error:
                await exec_stream.fail(client, error)
        return client

    async def _exec_agent(self, request: web.Request) -> web.StreamResponse:
        await self._authenticator.check_agent(request)
        name = request.headers.get(CLUSTER_HEADER, "")
        ledger = await self._replica.ledger.existing_cluster(name)
        gateway = await self._watch.controller(ledger.name)
        await gateway.catch_up(await gateway.ledger.sequence())
        async with exec_stream.accept(request) as agent:
            with contextlib.suppress(MoorageError):  # The client's side reports what is missing.
                await self._exec_streams.serve_agent(gateway, request, agent)
        return agent

    async def _census(self, request: web.Request) -> web.Response:
        gateway = await self._gateway_for_operator(request)
        sessions = list(gateway.sessions.values())
        replies = await asyncio.gather(
            *(session.ask(agent_protocol.TakeCensus) for session in sessions)
        )
        census = {
            session.instance: reply
            for session, reply in zip(sessions, replies, strict=True)
            if isinstance(reply, Census)
        }
        others = {
            instance.gateway_url
            for instance in gateway.cluster.instances.values()
            if instance.connected and instance.gateway != self._replica.id
        }
        for url in others if "local" not in request.query else ():
            with contextlib.suppress(MoorageError):  # The audit names the agents that are missing.
                census |= await self._peer(url).census(gateway.cluster.name)
        return _json(census)


def _json(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


@web.middleware
async def _errors_as_text(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except MoorageError as error:
        return web.Response(status=503 if isinstance(error, Unavailable) else 400, text=str(error))
