"""ExecuteCommand, and Moorage.StartExec, which takes a service too, and can do without a terminal.

Neither starts anything: the command runs once the client has opened the session's stream.
"""

import contextlib
import secrets
import shlex
from collections.abc import Sequence

import msgspec

from moorage_api.arns import name_in
from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.exec_sessions.token import Session
from moorage_api.signed_request import CURRENT_REQUEST
from moorage_api.view import View
from moorage_core import ecs
from moorage_core.admission import queue_rules
from moorage_core.ecs import Json
from moorage_core.ecs.arns import container_arn
from moorage_core.errors import Invalid
from moorage_core.model.cluster import DEFAULT_CLUSTER, Cluster
from moorage_core.model.exec_access import check_may_exec, running_containers
from moorage_core.model.exec_protocol import CLIENT_ROUTE, MAX_COMMAND_BYTES, Start, Terminal
from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.task import Task
from moorage_core.spec.task_definition import parse_definition


class _StartExec(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    cluster: str = DEFAULT_CLUSTER
    target: str
    """A service's name, the start of a task's id, or the ARN of either."""
    container: str = ""
    command: list[str]
    terminal: Terminal | None = None


async def execute_command(backend: Backend, request: Json) -> Json:
    if not request["interactive"]:
        raise invalid("interactive: must be true, as on ECS. `moorage exec` can also use pipes")
    if len(request["command"]) > MAX_COMMAND_BYTES:
        raise invalid(f"command: must have at most {MAX_COMMAND_BYTES} bytes")
    try:
        command = shlex.split(request["command"])
    except ValueError as error:
        raise invalid(f"command: {str(error).lower()}") from None
    view = await backend.view(request)
    if (task := view.cluster.tasks.get(name_in(request["task"]))) is None:
        raise invalid("task: there is no such task, or it has stopped")
    check_may_exec(view.cluster, task)
    await check_grants(backend, view, task)
    if not request.get("container") and len(task.containers) > 1:
        raise invalid("container: is required, since the task has more than one")
    container = await _container(view, task, request.get("container", ""))
    start = Start(container, checked_command(command), Terminal())
    return _session(backend, view.cluster, task, start)


async def start_exec(backend: Backend, request: Json) -> Json:
    try:
        asked = msgspec.convert(request, _StartExec)
    except msgspec.ValidationError as error:
        raise invalid(str(error)) from None
    view = await backend.view({"cluster": asked.cluster, "task": asked.target})
    task = _choose_task(view.cluster, name_in(asked.target))
    await check_grants(backend, view, task)
    container = await _container(view, task, asked.container)
    start = Start(container, checked_command(asked.command), asked.terminal)
    return _session(backend, view.cluster, task, start)


def checked_command(command: Sequence[str]) -> tuple[str, ...]:
    if not (command and command[0]):
        raise Invalid("command: must not be empty")
    if any("\0" in word for word in command):
        raise Invalid("command: must not contain a NUL character")
    if len(" ".join(command).encode()) > MAX_COMMAND_BYTES:
        raise Invalid(f"command: must have at most {MAX_COMMAND_BYTES} bytes")
    return tuple(command)


def _choose_task(cluster: Cluster, name: str) -> Task:
    """Of a service, the oldest running task that allows it, of the current revision if any does."""
    if service := cluster.services.get(name):
        current = service.spec.target.template_hash
        tasks = sorted(
            (each for each in cluster.tasks_of(service.group) if each.live),
            key=lambda each: (
                each.state is not RUNNING,
                each.template_hash != current,
                each.created_at,
                each.id,
            ),
        )
        if not tasks:
            raise Invalid(f"The service {name} has no running task")
    else:
        tasks = [each for each in cluster.tasks.values() if name and each.id.startswith(name)]
        if len(tasks) > 1:
            raise Invalid(f"The ids of {len(tasks)} tasks begin with {name}")
        if not tasks:
            raise Invalid(f"The cluster {cluster.name} has no service or running task {name[:255]}")
    for task in tasks:
        with contextlib.suppress(Invalid):
            check_may_exec(cluster, task)
            return task
    check_may_exec(cluster, tasks[0])
    return tasks[0]


async def check_grants(backend: Backend, view: View, task: Task) -> None:
    if not backend.caller.is_bound:
        return
    queue = queue_rules.find_queue(backend.caller, task.queue, view.cluster.queues)
    instance = view.cluster.instances[task.instance]
    revisions = await view.whole.ledger.task_definitions.revisions([task.definition])
    if task.definition not in revisions:
        raise Invalid(f"task: {task.definition} is lost, so the grants that it needs are unknown")
    queue_rules.check_exec(queue, task, revisions[task.definition].text, instance)


async def _container(view: View, task: Task, stated: str) -> str:
    """The one that is stated, or else the first essential one that is running."""
    running = running_containers(task)
    if stated and stated not in running:
        raise Invalid(f"container: must be one that is running: {', '.join(running)}")
    if stated or len(running) == 1:
        return stated or running[0]
    revision = (await view.ledger.revisions_to_describe([task.definition]))[task.definition]
    containers = parse_definition(revision.text).container_definitions
    essential = (each.name for each in containers if each.essential and each.name in running)
    return next(essential, running[0])


def _session(backend: Backend, cluster: Cluster, task: Task, start: Start) -> Json:
    signed, task_arn = CURRENT_REQUEST.get(), ecs.task_arn(cluster.name, task.id)
    root = signed.address.host + signed.address.path.rstrip("/")
    session = Session(
        id=f"ecs-execute-command-{secrets.token_hex(12)}",
        key_id=signed.key.id,
        made_at=backend.now(),
        cluster=cluster.name,
        task=task.id,
        start=start,
    )
    return {
        "clusterArn": ecs.cluster_arn(cluster.name),
        "taskArn": task_arn,
        "containerArn": container_arn(task_arn, start.container),
        "containerName": start.container,
        "interactive": start.terminal is not None,
        "session": {
            "sessionId": session.id,
            "streamUrl": f"{'wss' if signed.secure else 'ws'}://{root}{CLIENT_ROUTE}",
            "tokenValue": session.token(signed.key.secret),
        },
    }
