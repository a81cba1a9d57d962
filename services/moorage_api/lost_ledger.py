"""Answers in the API's place while Redis has lost its data, so that each client is told why."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from moorage_api.errors import ApiError
from moorage_controller import tls
from moorage_controller.listening import listen
from moorage_controller.settings import Settings

_MESSAGE = "Redis holds no ledger: it has lost its data, and needs `moorage restore`."


@contextlib.asynccontextmanager
async def refusing_requests(settings: Settings) -> AsyncIterator[None]:
    """It checks no signature, since the access keys are lost too."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", _refuse)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await listen(runner, settings.api_listen, tls.for_listener(settings, "api_listen"))
        yield
    finally:
        await runner.cleanup()


async def _refuse(_: web.Request) -> web.Response:
    body = ApiError("ServiceUnavailableException", _MESSAGE).body
    return web.json_response(body, status=503, content_type="application/x-amz-json-1.1")
