"""The API's address as a client names it, which a proxy in between may have changed."""

import re
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from moorage_api.errors import ApiError

_PREFIX = re.compile(r"(/[\w.~%-]+)+", re.ASCII)


class Address(NamedTuple):
    host: str
    """With its port."""
    path: str


def candidates(request: web.Request) -> list[Address]:
    """The headers need no trust, since one counts only if the client's signature covers it."""
    forwarded = request.headers.get("X-Forwarded-Host", "").partition(",")[0].strip()
    hosts = dict.fromkeys([request.headers.get("Host", ""), *filter(None, [forwarded])])
    prefix = "".join(each.rstrip("/") for each in request.headers.getall("X-Forwarded-Prefix", ()))
    paths = [prefix, f"{prefix}/", "/"] if _PREFIX.fullmatch(prefix) else ["/"]
    if request.path != "/":  # A REST operation, whose path and query are signed too.
        paths = list(dict.fromkeys(each.rstrip("/") + request.raw_path for each in paths))
    return [Address(host, path) for host in hosts for path in paths]


@web.middleware
async def explain_unstripped_path(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A signed request to any path but the root would otherwise get a bare 404."""
    if request.match_info.http_exception is None or "X-Amz-Date" not in request.headers:
        return await handler(request)
    error = ApiError(
        "UnknownOperationException",
        f"The API takes POST /, and got {request.method} {ascii(request.path[:200])[1:-1]}. A "
        "proxy that serves it under a path must strip that path, and name it in X-Forwarded-Prefix",
    )
    return web.json_response(error.body, status=404, content_type="application/x-amz-json-1.1")
