"""`$ECS_AGENT_URI/task-protection/v1/state`. The gateway decides, and the ledger records."""

import asyncio
import itertools
import json
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web

from moorage_controller.token_bucket import TokenBucket
from moorage_core.ecs.arns import task_arn, timestamp
from moorage_core.errors import Invalid
from moorage_core.model.agent_protocol import AskProtection, Assignment, Protection
from moorage_core.model.protection import minutes_of

ANSWER_SECONDS = 8
_FIELDS = {"protectionenabled", "expiresinminutes"}


def rate_limit() -> TokenBucket:
    """Of one task's requests, each of which may be a commit."""
    return TokenBucket(rate=10, burst_seconds=5)


class ProtectionRequests:
    def __init__(self, cluster: str) -> None:
        self.send: Callable[[AskProtection], bool] = lambda _: False
        """The agent sets it. It returns whether there is a gateway to take the message."""
        self._cluster = cluster
        self._request_ids = itertools.count(1)
        self._unanswered: dict[int, asyncio.Future[Protection]] = {}

    def receive(self, answer: Protection) -> None:
        if (waiting := self._unanswered.get(answer.request)) and not waiting.done():
            waiting.set_result(answer)

    async def serve(
        self, request: web.Request, caller: Assignment, limit: TokenBucket
    ) -> web.Response:
        arn = task_arn(self._cluster, caller.task)
        if not limit.take(asyncio.get_running_loop().time() * 1000):
            return _error(arn, HTTPStatus.TOO_MANY_REQUESTS, "ThrottlingException", "Rate exceeded")
        try:
            minutes = _minutes_in(await request.read()) if request.method == "PUT" else None
        except Invalid as error:
            return _error(arn, HTTPStatus.BAD_REQUEST, "InvalidParameterException", str(error))
        if (answer := await self._ask(caller, minutes)) is None:
            message = "The control plane cannot be reached. Try again"
            return _error(arn, HTTPStatus.SERVICE_UNAVAILABLE, "ServerException", message)
        if answer.failure:  # ECS answers these with 200 too.
            failure = {"Arn": arn, "Detail": answer.detail, "Reason": answer.failure}
            return web.json_response({"failure": failure})
        state = {
            "ExpirationDate": timestamp(answer.until) if answer.until else None,
            "ProtectionEnabled": answer.until is not None,
            "TaskArn": arn,
        }
        return web.json_response({"protection": state})

    async def _ask(self, caller: Assignment, minutes: int | None) -> Protection | None:
        number = next(self._request_ids)
        message = AskProtection(
            request=number, task=caller.task, attempt=caller.attempt, minutes=minutes
        )
        if not self.send(message):
            return None
        self._unanswered[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._unanswered[number]
        except TimeoutError:
            return None
        finally:
            del self._unanswered[number]


def _minutes_in(body: bytes) -> int:
    """ECS's agent reads the names in any case."""
    try:
        stated = json.loads(body)
    except (ValueError, RecursionError):
        stated = None
    if not isinstance(stated, dict):
        raise Invalid('The body must be a JSON object, such as {"ProtectionEnabled": true}')
    if unknown := [name for name in stated if name.lower() not in _FIELDS]:
        raise Invalid(f"{unknown[0][:100]}: is not ProtectionEnabled or ExpiresInMinutes")
    fields = {name.lower(): value for name, value in stated.items()}
    if not isinstance(enabled := fields.get("protectionenabled"), bool):
        raise Invalid("ProtectionEnabled: must be true or false")
    return minutes_of(enabled, fields.get("expiresinminutes"), "ExpiresInMinutes")


def _error(arn: str, status: HTTPStatus, code: str, message: str) -> web.Response:
    error = {"Arn": arn, "Code": code, "Message": message}
    return web.json_response({"error": error}, status=status)
