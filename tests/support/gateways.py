"""Replicas of the agent gateway on Redis alone, for a `World` whose agents are real."""

import asyncio
import contextlib

from aiohttp import web

from moorage_agent_gateway.connection import serve_agent
from moorage_agent_gateway.gateway import Gateway
from moorage_controller.replica import Replica
from moorage_controller.settings import Endpoints, Settings
from moorage_core.model.agent_protocol import AGENT_ROUTE


@contextlib.asynccontextmanager
async def gateway_without_kafka(redis, cluster):
    """Yields the controller, and its address for an agent. It polls for others' commits."""
    replica = Replica("agent-gateway", Endpoints(redis_url=redis.url), Settings())

    async def gateway_of(_):
        return gateway

    async def accept(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await serve_agent(socket, gateway_of, lambda hello: True)
        return socket

    async def follow():
        while True:
            if await gateway.ledger.sequence() > gateway.cluster.sequence:
                await gateway.reload()
            await asyncio.sleep(0.02)

    application = web.Application()
    application.router.add_get(AGENT_ROUTE, accept)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    async with replica.ledger as ledger:
        await ledger.create_if_missing()
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        gateway = Gateway(replica, await ledger.cluster(cluster).snapshot(), url)
        running = asyncio.gather(gateway.run(), follow())
        try:
            yield gateway, url
        finally:
            await runner.cleanup()
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running
