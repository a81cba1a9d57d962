"""`moorage run`: starts standalone tasks, and can wait for them to exit."""

import asyncio
from collections.abc import Sequence
from typing import Any

from moorage import Client, TaskChange, TaskChanges
from moorage_cli import terminal
from moorage_cli.commands.watch import print_change
from moorage_cli.event_files import read_documents
from moorage_controller.api_client import call
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid
from moorage_core.spec.decoding import check_plain
from moorage_core.spec.definition_checks import read_definition


async def _definition(name: str) -> tuple[str | dict[str, Any], str]:
    """What to send as `taskDefinition`, and its first essential container's name.

    A name with a dot or a slash is a file.
    """
    if name != "-" and (name.startswith("arn:") or not set(name) & set("./")):
        try:
            reply = await call(
                Endpoints.discover(), "DescribeTaskDefinition", {"taskDefinition": name}
            )
        except Invalid as error:
            if not str(error).endswith("is not registered"):
                raise
            raise Invalid(
                f"{name} is neither a registered task definition nor the path of a file"
            ) from None
        containers = reply["taskDefinition"]["containerDefinitions"]
        return name, next(each["name"] for each in containers if each.get("essential", True))
    try:
        document, *others = read_documents(name, holding="task definition")
        if others:
            raise Invalid("holds several documents; give one task definition")
        if not isinstance(document, dict):
            raise Invalid("must be an object, with family and containerDefinitions")
        if "serviceName" in document:
            raise Invalid(
                "serviceName: this is a deployment event, whose other fields a task cannot use; "
                "give only its taskDefinition, or the name of a registered one"
            )
        check_plain(document)
        stated = read_definition(document).container_definitions
        return document, next(each.name for each in stated if each.essential)
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None


async def run_tasks(
    name: str,
    command: Sequence[str],
    request: dict[str, Any],
    wait_seconds: float | None,
    as_json: bool,
) -> bool:
    """Whether all were placed and, with `wait_seconds`, exited with 0 in time."""
    stated, container = await _definition(name)
    request = request | {"taskDefinition": stated}
    if command:
        request["overrides"] = {"containerOverrides": [{"name": container, "command": command}]}
    async with Client() as client:
        changes = client.task_changes(cluster=request["cluster"])
        if wait_seconds:
            await changes.__aenter__()  # The client closes it.
        launch = await client.run_task(request)
        say = terminal.say_to_stderr if as_json else terminal.say
        for warning in launch.warnings:
            terminal.say_to_stderr(f"warning: {warning}")
        for task_id in launch.task_ids:
            say(f"{terminal.short(task_id)}  placed")
        for failure in launch.failures:
            say(f"not placed: {failure}")
        if as_json:
            terminal.json_document(launch.raw)
        succeeded = not wait_seconds or await _follow(
            changes, set(launch.task_ids), wait_seconds, as_json
        )
    return succeeded and not launch.failures


async def _follow(changes: TaskChanges, ids: set[str], wait_seconds: float, quietly: bool) -> bool:
    ended: list[TaskChange] = []
    try:
        async with asyncio.timeout(wait_seconds):
            while len(ended) < len(ids):
                if (change := await anext(changes)).task_id in ids:
                    if not quietly:
                        print_change(change)
                    if change.state == "STOPPED":
                        ended.append(change)
    except TimeoutError:
        terminal.say_to_stderr(f"Timed out after {wait_seconds:g} s; the tasks go on.")
        return False
    exited = (each.raw["detail"].get("stopCode") == "EssentialContainerExited" for each in ended)
    return all(exited) and not any(each.fault for each in ended)
