"""What a page may change. Each action is an operation of the API, called with the login's key."""

from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from moorage_api.errors import ApiError, invalid
from moorage_core.ecs import Json
from moorage_ledger.account import AccessKey

MAX_BODY_BYTES = 4096

OPERATIONS = {
    "UpdateService": {"cluster", "service", "desiredCount"},
    "ContinueServiceDeployment": {"serviceDeploymentArn", "hookId", "action"},
    "Moorage.RollBackService": {"cluster", "service", "deploymentId", "taskDefinition"},
    "StopTask": {"cluster", "task", "reason"},
    "UpdateContainerInstancesState": {"cluster", "containerInstances", "status"},
}
"""With the fields that a page may send, so that a login can do less than its key."""

Call = Callable[[AccessKey, str, bytes], Awaitable[Json]]
"""`Dispatcher.call`, which checks the key's rights."""


async def carry_out(call: Call, key: AccessKey, request: web.Request) -> Json:
    # Another site's page cannot send the login's header at all. This is a second guard.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise ApiError("AccessDeniedException", "Only the dashboard's own pages may act.", 403)
    if (fields := OPERATIONS.get(name := request.match_info["operation"])) is None:
        raise ApiError("UnknownAction", "The dashboard has no such action.", 404)
    try:
        body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        stated = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except (web.HTTPRequestEntityTooLarge, web.RequestPayloadError, ConnectionError, ValueError):
        raise invalid(f"The body must be a JSON object of at most {MAX_BODY_BYTES} bytes") from None
    if others := sorted(stated.keys() - fields):
        raise invalid(f"{others[0]}: cannot be set from the dashboard")
    await call(key, name, body)
    return {}
