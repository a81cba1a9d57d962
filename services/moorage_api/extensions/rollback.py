"""Moorage.RollBackService. Unlike StopServiceDeployment, it can undo a release that completed."""

from moorage_api.arns import name_in
from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.operations.services import act_on_service
from moorage_core.ecs import Json

_OF_EVENT = "taskDefinition", "deploymentId"


async def roll_back_service(backend: Backend, request: Json) -> Json:
    for field, value in request.items():
        if field not in ("cluster", "service", *_OF_EVENT):
            raise invalid(f"{field[:100]}: is not a field of this operation")
        if not isinstance(value, str):
            raise invalid(f"{field}: must be text")
    if not (name := name_in(request.get("service", ""))):
        raise invalid("service: is required")
    cluster = (await backend.view(request)).cluster.name
    event = {field: request[field] for field in _OF_EVENT if field in request}
    return await act_on_service(backend, cluster, name, event | {"action": "rollback"})
