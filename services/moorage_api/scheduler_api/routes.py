"""Serves the Scheduler API, whose operations are told apart by their methods and paths."""

import logging
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from botocore import xform_name

from moorage_api import rights, shapes
from moorage_api.backend import Backend
from moorage_api.calls import Call, oversee
from moorage_api.errors import ApiError
from moorage_api.long_requests import deadline
from moorage_api.request_checks import checked
from moorage_api.scheduler_api import schedules
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, Unavailable
from moorage_core.spec.decoding import check_plain, decode_event
from moorage_ledger.account import AccessKey
from moorage_ledger.encryption import KeyProblem

log = logging.getLogger(__name__)

SERVICE = "scheduler"

Authenticate = Callable[[web.Request, str], Awaitable[tuple[AccessKey, bytes]]]


class SchedulerApi:
    def __init__(self, backend: Backend, authenticate: Authenticate) -> None:
        self._backend, self._authenticate = backend, authenticate

    def add_to(self, app: web.Application) -> None:
        model = shapes.model(SERVICE)
        for operation in map(model.operation_model, model.operation_names):
            method, path = operation.http["method"], operation.http["requestUri"]
            app.router.add_route(method, path, partial(self._serve, operation))

    async def _serve(self, operation: Any, request: web.Request) -> web.Response:
        headers, status = {"x-amzn-RequestId": str(uuid.uuid4())}, 200
        try:
            async with deadline(request):
                reply = await self._answer(operation, request)
        except Exception as cause:
            error = _as_api_error(cause, headers["x-amzn-RequestId"])
            status, headers["x-amzn-ErrorType"] = error.status, error.body["__type"]
            reply = {"Message": str(error).encode(errors="replace").decode()}
        body = msgspec.json.encode(reply)
        return web.Response(
            status=status, body=body, headers=headers, content_type="application/json"
        )

    async def _answer(self, operation: Any, request: web.Request) -> Json:
        key, body = await self._authenticate(request, SERVICE)
        name, shape = operation.name, operation.input_shape
        in_address = _fields_in_address(shape, request)

        async def answer() -> Json:
            if (function := getattr(schedules, xform_name(name), None)) is None:
                message = f"{name} is not supported by Moorage. Any GroupName works without it"
                raise ApiError("UnsupportedFeatureException", message)
            rights.check(key, SERVICE, name)
            check_plain(data := decode_event(body or b"{}"))
            stated = checked(data | in_address, shape)
            reply: Json = await function(self._backend.acting_as(key), stated)
            self._backend.throttle.charge_for_size(key, len(body) + len(msgspec.json.encode(reply)))
            return reply

        return await oversee(self._backend, Call(key, SERVICE, name, in_address), answer)


def _fields_in_address(shape: Any, request: web.Request) -> Json:
    found: Json = {}
    for field, member in shape.members.items():
        if location := member.serialization.get("location"):
            place = request.match_info if location == "uri" else request.query
            if (text := place.get(member.serialization["name"])) is not None:
                is_number = member.type_name == "integer" and text.isdecimal() and len(text) < 10
                found[field] = int(text) if is_number else text
    return found


def _as_api_error(error: Exception, request_id: str) -> ApiError:
    if isinstance(error, ApiError) and error.body["__type"] != "InvalidParameterException":
        return error
    if isinstance(error, ApiError | Invalid | KeyProblem):
        return ApiError("ValidationException", str(error))
    if isinstance(error, ConnectionError | web.RequestPayloadError):
        return ApiError("ValidationException", "The body could not be read")
    if isinstance(error, Unavailable | TimeoutError):
        return ApiError("InternalServerException", str(error), 503)
    log.error("Request %s failed", request_id, exc_info=error)
    message = f"The log of the api service has the cause, under {request_id}"
    return ApiError("InternalServerException", message, 500)
