"""The operations on the tags of scalable targets."""

from msgspec.structs import replace

from moorage_api.autoscaling import requests
from moorage_api.autoscaling.requests import Resource
from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.tag_lists import MAX_TAGS
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import Autoscaling
from moorage_core.model.service import Service


async def list_tags_for_resource(backend: Backend, request: Json) -> Json:
    _, scaling = await _find(backend, request)
    return {"Tags": scaling.tags}


async def tag_resource(backend: Backend, request: Json) -> Json:
    return await _change(backend, request)


async def untag_resource(backend: Backend, request: Json) -> Json:
    return await _change(backend, request)


def with_tags(tags: dict[str, str], more: dict[str, str]) -> dict[str, str]:
    if not all(0 < len(key) <= 128 for key in more):
        raise Invalid("Tags: a key must have 1 to 128 characters")
    if len(tags := tags | more) > MAX_TAGS:
        raise ApiError("TooManyTagsException", f"A resource may have at most {MAX_TAGS} tags")
    return tags


async def _change(backend: Backend, request: Json) -> Json:
    resource, _ = await _find(backend, request)

    def retagged(service: Service | None) -> Autoscaling:
        known = requests.target_of(resource, service)
        kept = {key: it for key, it in known.tags.items() if key not in request.get("TagKeys", ())}
        return replace(known, tags=with_tags(kept, request.get("Tags", {})))

    await requests.change_target(backend, resource, retagged, may_add_tasks=False)
    return {}


async def _find(backend: Backend, request: Json) -> tuple[Resource, Autoscaling]:
    for resource, scaling in await requests.registered(backend, {}):
        if resource.arn == request["ResourceARN"]:
            return resource, scaling
    raise ApiError("ResourceNotFoundException", f"{request['ResourceARN'][:300]} was not found")
