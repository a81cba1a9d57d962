"""Calls the api service, for the SDK and the commands."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from moorage_controller import tls
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid, Unavailable

T = TypeVar("T")

TIMEOUT_SECONDS = 30
LONG_TIMEOUT_SECONDS = 130
"""For the operations to which the API gives two minutes."""
_ECS = "AmazonEC2ContainerServiceV20141113"
REGION = "us-east-1"
"""The API accepts any."""
_PAUSES_WHEN_THROTTLED = (0.1, 0.3, 1, 3)


class _Page(msgspec.Struct, Generic[T], rename="camel"):
    items: list[T]
    next_token: str | None = None


class _Failure(msgspec.Struct):
    kind: str = msgspec.field(default="", name="__type")
    message: str = ""


async def call(
    endpoints: Endpoints,
    operation: str,
    request: Mapping[str, Any],
    *,
    timeout: float = TIMEOUT_SECONDS,
) -> dict[str, Any]:
    """`operation` is one of ECS's, or a whole target such as "Moorage.GetServiceHistory"."""
    return await _call(endpoints, operation, request, dict[str, Any], timeout)


async def pages(
    endpoints: Endpoints, operation: str, request: Mapping[str, Any], item_type: type[T]
) -> AsyncIterator[list[T]]:
    """For an operation whose reply has `items`, and a `nextToken` if there are more."""
    page_type: Any = _Page[item_type]  # type: ignore[valid-type]
    while True:
        page = await _call(endpoints, operation, request, page_type, TIMEOUT_SECONDS)
        yield page.items
        if page.next_token is None:
            return
        request = {**request, "nextToken": page.next_token}


async def _call(
    endpoints: Endpoints,
    operation: str,
    request: Mapping[str, Any],
    reply_type: type[T],
    timeout: float,
) -> T:
    url, body = endpoints.require("api_url"), json.dumps(request, separators=(",", ":")).encode()
    pauses = iter(_PAUSES_WHEN_THROTTLED)
    while True:
        try:
            status, reply = await _post(endpoints, operation, body, timeout)
            if status == 200:
                return msgspec.json.decode(reply, type=reply_type)
            failure = msgspec.json.decode(reply, type=_Failure)
        except aiohttp.ClientSSLError as error:
            raise Unavailable(f"TLS to the API at {url} failed: {error}") from None
        except msgspec.DecodeError:
            raise _answered_by_another(url, status) from None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise Unavailable(f"The API at {url} does not answer. Is Moorage up?") from None
        if not failure.kind:
            raise _answered_by_another(url, status)
        if failure.kind != "ThrottlingException":
            raise (Invalid if status < 500 else Unavailable)(failure.message)
        if (pause := next(pauses, None)) is None:
            raise Unavailable(f"The API at {url} throttles this key: {failure.message}")
        await asyncio.sleep(pause)


def _answered_by_another(url: str, status: int) -> Unavailable:
    return Unavailable(
        f"The API at {url} does not answer: a proxy or another server did, with status {status}. "
        "Is Moorage up, and is that its address?"
    )


async def _post(
    endpoints: Endpoints, operation: str, body: bytes, timeout: float
) -> tuple[int, bytes]:
    headers = {
        "Content-Type": "application/x-amz-json-1.1",
        "X-Amz-Target": operation if "." in operation else f"{_ECS}.{operation}",
    }
    signed = AWSRequest("POST", endpoints.api_url, headers, body)
    SigV4Auth(Credentials(*endpoints.signing_key()), "ecs", REGION).add_auth(signed)
    trust = tls.trusting(endpoints.ca_file, endpoints.ca_certificate)
    limits = aiohttp.ClientTimeout(total=timeout, connect=3)
    async with (
        aiohttp.ClientSession(headers=dict(signed.headers), timeout=limits) as session,
        session.post(endpoints.api_url, data=body, ssl=trust, allow_redirects=False) as response,
    ):
        return response.status, await response.read()
