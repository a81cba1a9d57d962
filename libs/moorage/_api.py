"""The SDK's calls to the api service."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from moorage._events import Launch
from moorage._publisher import as_json
from moorage_controller.settings import Endpoints
from moorage_core import ecs


async def call(
    endpoints: Endpoints, operation: str, request: Mapping[str, Any], *, long: bool = False
) -> dict[str, Any]:
    """Raises `Invalid` for a request that cannot be written as JSON."""
    # Not at the top, where every program that only deploys would pay for loading it.
    from moorage_controller import api_client

    timeout = api_client.LONG_TIMEOUT_SECONDS if long else api_client.TIMEOUT_SECONDS
    plain = json.loads(as_json(request, "request"))
    return await api_client.call(endpoints, operation, plain, timeout=timeout)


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
