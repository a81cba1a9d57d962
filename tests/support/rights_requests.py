"""Sends a row of the table of rights, with a given key or with none."""

import asyncio
import functools
import json
import logging
import os
import re
import secrets
from string import Template
from typing import NamedTuple
from unittest.mock import patch

import aiohttp
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.serialize import create_serializer
from typer.main import get_command
from typer.testing import CliRunner

from moorage_api import shapes
from moorage_api.exec_sessions.token import Session
from moorage_cli.main import app
from moorage_core.errors import MoorageError
from moorage_core.model.exec_protocol import CLIENT_ROUTE, Ended, Output, Start, from_agent
from tests.support.dashboard import Viewer, ticket

_parser = functools.cache(get_command)
"""Building it takes longer than most commands do."""


class Reply(NamedTuple):
    ok: bool
    text: str


def filled(value, ids):
    return json.loads(Template(json.dumps(value)).substitute(ids))


async def send(plane, row, key, ids):
    senders = {
        "dashboard": _page,
        "dashboard action": _action,
        "stream": _exec,
        "command": _command,
    }
    return await senders.get(row.api, _operation)(plane, row, key, filled(row.request, ids))


async def _operation(plane, row, key, request):
    headers, body = {"X-Amz-Target": f"{row.api}.{row.name}"}, json.dumps(request)
    method, url = "POST", plane.endpoints.api_url
    model = shapes.model("ecs" if row.api == "Moorage" else row.api)
    if row.api != "Moorage":
        serializer = create_serializer(model.resolved_protocol)
        sent = serializer.serialize_to_request(request, model.operation_model(row.name))
        headers, body = sent["headers"], sent["body"]
        if model.resolved_protocol == "rest-json":
            method, url = sent["method"], url + sent["url_path"]
    signed = AWSRequest(method, url, headers, body)
    if key:
        SigV4Auth(Credentials(key.id, key.secret), model.signing_name, "x").add_auth(signed)
    async with aiohttp.request(method, url, data=signed.body, headers=dict(signed.headers)) as got:
        assert got.status < 500, (row, await got.text())
        text = got.headers.get("x-amzn-ErrorType", "") + await got.text()
        return Reply(got.status == 200, re.sub("<RequestId>.*?<", "<", text))


async def _ask(plane, key, path, method="GET", **options):
    viewer = Viewer(plane.endpoints.api_url)
    if key:
        assert await viewer.log_in(ticket(plane, key)) is None
    status, body = await viewer.ask(path, method, **options)
    return Reply(status == 200, json.dumps(body, separators=(",", ":")))


async def _page(plane, row, key, request):
    if row.name == "log-in":
        return await _ask(plane, None, "session", "POST", data=ticket(plane, key) if key else "")
    if row.name == "log-out":
        return await _ask(plane, key, "session", "DELETE")
    path = row.name.format(name=request.pop("name", ""))
    where = path if path == "status" else f"clusters/default/{path}"
    return await _ask(plane, key, where, params=request)


async def _action(plane, row, key, request):
    return await _ask(plane, key, f"actions/{row.name}", "POST", json=request)


async def _command(plane, row, key, arguments):
    """In this process, with the API's address and that key, and no other credential."""
    environ = dict.fromkeys(name for name in os.environ if name.startswith("MOORAGE_"))
    environ |= {"MOORAGE_HOME": str(plane.directory), "MOORAGE_API_URL": plane.endpoints.api_url}
    environ["MOORAGE_ENCRYPTION_KEY_FILE"] = str(plane.directory / "no-such-file")
    if key:
        environ |= {"MOORAGE_ACCESS_KEY_ID": key.id, "MOORAGE_SECRET_ACCESS_KEY": key.secret}
    words = [*row.name.split(), *arguments.split()]
    with (
        patch.object(logging.getLogger("moorage"), "handlers", []),  # Each command adds one.
        patch("typer.testing._get_command", _parser),
    ):
        result = await asyncio.to_thread(CliRunner().invoke, app, words, env=environ)
    if isinstance(result.exception, MoorageError):
        return Reply(False, f"{result.output}{result.exception}")
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Reply(result.exit_code == 0, result.output)


async def _exec(plane, _, key, request):
    """Whoever has a key can sign a session, so the stream cannot rely on StartExec's checks."""
    session = Session(
        id=secrets.token_hex(8),
        key_id=key.id if key else "",
        made_at=plane.ledger.now(),
        cluster="default",
        task=request["task"],
        start=Start("app", tuple(request["command"])),
    )
    url, output = plane.endpoints.api_url + CLIENT_ROUTE, ""
    async with aiohttp.ClientSession() as client, client.ws_connect(url) as socket:
        await socket.send_json({"TokenValue": session.token(key.secret if key else "")})
        async for frame in socket:
            match from_agent(frame.data):
                case Output(data):
                    output += data.decode()
                case Ended(exit_code, error):
                    return Reply(exit_code == 0, output + error)
    raise AssertionError("The stream closed with no end")
