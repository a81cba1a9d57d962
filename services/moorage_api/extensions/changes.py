"""Moorage.GetChanges: who asked for what, and who was refused."""

from typing import Annotated

import msgspec

from moorage_api.backend import Backend
from moorage_api.extensions.requests import Request, read
from moorage_core.ecs import Json
from moorage_core.ecs.request_records import describe_request

PAGE = 500


class _GetChanges(Request, frozen=True, kw_only=True):
    refused: bool = False
    next_token: Annotated[str, msgspec.Meta(pattern=r"\A([1-9][0-9]{0,15}-[0-9]{1,9})?\Z")] = ""


async def get_changes(backend: Backend, request: Json) -> Json:
    """Newest first."""
    asked = read(request, _GetChanges)
    await backend.recorder.flush()
    log = backend.ledger.request_log
    found = await log.latest(refused=asked.refused, limit=PAGE, before=asked.next_token)
    more = {"nextToken": found[-1].id} if len(found) == PAGE else {}
    return {"items": [describe_request(each.record) for each in found], **more}
