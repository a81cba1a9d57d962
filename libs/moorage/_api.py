"""Standalone tasks, through the api service. Its reply says at once whether a task was placed."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import aiohttp
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from moorage._events import Launch
from moorage._publisher import as_json
from moorage_controller import tls
from moorage_controller.settings import Endpoints
from moorage_core import ecs
from moorage_core.errors import Invalid, Unavailable

_TIMEOUT_SECONDS = 30
_ECS = "AmazonEC2ContainerServiceV20141113"


async def call(endpoints: Endpoints, operation: str, request: Mapping[str, Any]) -> dict[str, Any]:
    """`operation` is one of ECS's, or a whole target such as "Moorage.GetHistory"."""
    url, body = endpoints.require("api_url"), as_json(request, "request")
    headers = {
        "Content-Type": "application/x-amz-json-1.1",
        "X-Amz-Target": operation if "." in operation else f"{_ECS}.{operation}",
    }
    key = Credentials(*endpoints.signing_key())
    SigV4Auth(key, "ecs", ecs.REGION).add_auth(signed := AWSRequest("POST", url, headers, body))
    trust = tls.trusting(endpoints.ca_file, endpoints.ca_certificate)
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS, connect=3)
    try:
        async with (
            aiohttp.ClientSession(headers=dict(signed.headers), timeout=timeout) as session,
            session.post(url, data=body, ssl=trust) as response,
        ):
            reply: dict[str, Any] = json.loads(await response.read())
    except aiohttp.ClientSSLError as error:
        raise Unavailable(f"TLS to the API at {url} failed: {error}") from None
    except (aiohttp.ClientError, TimeoutError, ValueError):
        raise Unavailable(f"The API at {url} does not answer. Is Moorage up?") from None
    if response.status != 200:
        raise (Invalid if response.status < 500 else Unavailable)(reply.get("message", ""))
    return reply


async def run_task(endpoints: Endpoints, spec: Mapping[str, Any]) -> Launch:
    request = {"clientToken": str(uuid.uuid4()), **spec}
    warnings = []
    if isinstance(definition := request.get("taskDefinition"), Mapping):
        registered = await call(endpoints, "RegisterTaskDefinition", definition)
        request["taskDefinition"] = registered["taskDefinition"]["taskDefinitionArn"]
        warnings += ecs.warnings_in(registered["taskDefinition"].get("requiresAttributes", ()))
    reply = await call(endpoints, "RunTask", request)
    if reply["tasks"]:
        warnings += ecs.warnings_in(reply["tasks"][0].get("attributes", ()))
    return Launch(
        task_ids=tuple(task["taskArn"].rpartition("/")[2] for task in reply["tasks"]),
        failures=tuple(f"{each['reason']}: {each['detail']}" for each in reply["failures"]),
        raw=reply,
        warnings=tuple(dict.fromkeys(warnings)),
    )
