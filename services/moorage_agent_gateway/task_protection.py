"""Answers the tasks that ask, through their agents, to set or read their scale-in protection."""

from collections import Counter

from moorage_agent_gateway.session import Session
from moorage_controller.controller import Controller
from moorage_core.model import protection
from moorage_core.model.agent_protocol import AskProtection, Protection
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.lifecycle import Instant
from moorage_core.model.protection import Refusal
from moorage_core.model.task import Task

MAX_WAITING = 10_000
"""Further requests are dropped, and their tasks are told to try again."""


class TaskProtection:
    def __init__(self, gateway: Controller) -> None:
        self._gateway = gateway
        self._waiting: list[tuple[Session, AskProtection]] = []

    def on_request(self, session: Session, request: AskProtection) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append((session, request))
        self._gateway.wake()

    async def work(self) -> None:
        """A task's requests are decided in their order. One that met a newer version is retried."""
        if not self._waiting:
            return
        gateway = self._gateway
        await gateway.catch_up(await gateway.ledger.sequence())
        now, granted = gateway.replica.ledger.now(), Counter[str]()
        requests, self._waiting = self._waiting, []
        writes: dict[str, tuple[Session, AskProtection, Task]] = {}
        later = []
        for session, request in requests:
            task = gateway.cluster.tasks.get(request.task)
            if session.closed:
                continue
            if request.task in writes:
                later.append((session, request))
            elif not task or (task.instance, task.attempt) != (session.instance, request.attempt):
                session.send(_answer(request, protection.MISSING, now))
            elif request.minutes is None:
                session.send(_answer(request, protection.why_not_eligible(task) or task, now))
            else:
                result = protection.protect(
                    task, request.minutes, gateway.cluster, now, granted[task.group]
                )
                if isinstance(result, Task) and result is not task:
                    writes[task.id] = session, request, result
                    granted[task.group] += bool(request.minutes) and not task.is_protected(now)
                else:
                    session.send(_answer(request, result, now))
        verdicts = await gateway.commit([Change(tasks=[task]) for *_, task in writes.values()])
        stale = []
        for (session, request, task), verdict in zip(writes.values(), verdicts, strict=True):
            if verdict is Verdict.DONE:
                session.send(_answer(request, task, now))
            else:
                stale.append((session, request))
        self._waiting[:0] = stale + later
        if self._waiting:
            gateway.wake()


def _answer(request: AskProtection, result: Task | Refusal, now: Instant) -> Protection:
    if isinstance(result, Refusal):
        return Protection(request=request.request, failure=result.reason, detail=result.detail)
    until = result.protected_until if result.is_protected(now) else None
    return Protection(request=request.request, until=until)
