"""Sends a quota file to the quota service, and waits for its answer."""

import asyncio
import contextlib
import secrets
from typing import Any

import msgspec

from moorage_core.errors import Invalid, Unavailable
from moorage_core.model.lifecycle import after
from moorage_core.model.quota_request import QuotaAnswer, QuotaRequest, QuotaResult
from moorage_core.recovery.generation import LEDGER_CLOSED
from moorage_ledger import Ledger

LONGEST_WAIT_SECONDS = 30
"""For a quota service that is running, but busy."""
POLL_SECONDS = 0.025

_NOT_ANSWERED = (
    "The quota service did not answer, so nothing was changed. The quotas that were applied "
    "earlier still hold. `moorage status` shows whether the service is running."
)
_MAY_BE_APPLIED = (
    "The quota file may or may not have been applied. `moorage quota show` tells, and applying "
    "it again is safe."
)
_INTERRUPTED = f"Redis failed over, or the ledger was restored, meanwhile. {_MAY_BE_APPLIED}"


async def request_change(
    ledger: Ledger, cluster: str, file: dict[str, Any], timeout: float
) -> QuotaAnswer:
    """Returns the answer to a file that was accepted. Raises `Invalid` or `Unavailable`.

    `timeout` is how many seconds to wait if no quota service is running.
    """
    generation = await ledger.generation()
    if generation.closed:
        raise Unavailable(LEDGER_CLOSED)
    request = QuotaRequest(
        id=secrets.token_hex(16),
        cluster=cluster,
        file=msgspec.json.encode(file),
        generation=generation.number,
        expires_at=after(ledger.now(), max(timeout, LONGEST_WAIT_SECONDS)),
    )
    try:
        answer = await _send_and_wait(ledger, request, timeout)
    except Unavailable as error:
        raise Unavailable(f"{error} {_MAY_BE_APPLIED}") from error
    match answer.result:
        case QuotaResult.APPLIED | QuotaResult.UNCHANGED:
            return answer
        case QuotaResult.REJECTED:
            raise Invalid(answer.reason)
        case QuotaResult.EXPIRED:
            raise Unavailable(_NOT_ANSWERED)
        case QuotaResult.INTERRUPTED:
            raise Unavailable(_INTERRUPTED)


async def _send_and_wait(ledger: Ledger, request: QuotaRequest, timeout: float) -> QuotaAnswer:
    inbox, started_by = ledger.quota_inbox, after(ledger.now(), timeout)
    entry = await inbox.submit(request)
    try:
        while (progress := await inbox.progress(entry, request.id)).waiting:
            now = ledger.now()
            is_down = now >= started_by and not await ledger.is_running("quota")
            if (is_down or now >= request.expires_at) and await inbox.remove(entry):
                return await _withdrawn(ledger, request)
            await asyncio.sleep(POLL_SECONDS)
    except asyncio.CancelledError:
        with contextlib.suppress(Unavailable):
            await inbox.remove(entry)
        raise
    # With neither a request nor an answer, the ledger has lost both.
    return progress.answer or QuotaAnswer(result=QuotaResult.INTERRUPTED, decided_at=ledger.now())


async def _withdrawn(ledger: Ledger, request: QuotaRequest) -> QuotaAnswer:
    """After a failover, what was withdrawn may be a replica's copy of an applied request."""
    failed_over = (await ledger.generation()).number != request.generation
    result = QuotaResult.INTERRUPTED if failed_over else QuotaResult.EXPIRED
    return QuotaAnswer(result=result, decided_at=ledger.now())
