"""Setting and reading the scale-in protection of tasks."""

from collections import Counter

from moorage_api.arns import name_in
from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.paging import at_most
from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model import protection
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.lifecycle import Instant
from moorage_core.model.protection import Refusal
from moorage_core.model.task import Task


async def get_task_protection(backend: Backend, request: Json) -> Json:
    ids, view = _ids(request, 100), await backend.view(request)
    results: dict[str, Task | Refusal] = dict.fromkeys(ids, protection.MISSING)
    for each in await view.ledger.tasks(ids):
        results[each.record.id] = protection.why_not_eligible(each.record) or each.record
    return _reply(view.cluster.name, results, backend.now())


async def update_task_protection(backend: Backend, request: Json) -> Json:
    ids, enabled = _ids(request, 10), request["protectionEnabled"]
    minutes = protection.minutes_of(enabled, request.get("expiresInMinutes"), "expiresInMinutes")
    while True:
        view, change, granted = await backend.view(request), Change(), Counter[str]()
        results: dict[str, Task | Refusal] = dict.fromkeys(ids, protection.MISSING)
        stored, now = await view.ledger.tasks(ids), backend.now()
        for task in (each.record for each in stored):
            result = protection.protect(task, minutes, view.cluster, now, granted[task.group])
            results[task.id] = result
            if isinstance(result, Task) and result is not task:
                change.tasks.append(result)
                granted[task.group] += not task.is_protected(now)
        if not change.tasks or await view.commit([change]) == [Verdict.DONE]:
            return _reply(view.cluster.name, results, now)


def _ids(request: Json, most: int) -> list[str]:
    if not request.get("tasks"):
        raise invalid("tasks: must name at least one task")
    return list(dict.fromkeys(map(name_in, at_most(request, "tasks", most))))


def _reply(cluster: str, results: dict[str, Task | Refusal], now: Instant) -> Json:
    tasks, failures = [], []
    for task_id, result in results.items():
        arn = ecs.task_arn(cluster, task_id)
        if isinstance(result, Refusal):
            failures.append({"arn": arn, "reason": result.reason, "detail": result.detail})
            continue
        shape: Json = {"taskArn": arn, "protectionEnabled": result.is_protected(now)}
        if result.is_protected(now):
            shape["expirationDate"] = ecs.timestamp(result.protected_until)
        tasks.append(shape)
    return {"protectedTasks": tasks, "failures": failures}
