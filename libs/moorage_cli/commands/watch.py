"""`moorage watch`: a line for each change to a task.

When an instance is disconnected or impaired, no event is published for each of its tasks. So this
follows the instances too, and prints again the tasks that it has shown on that instance.
"""

import asyncio
from collections import defaultdict
from datetime import datetime

from moorage import Client, InstanceChange, InstanceChanges, TaskChange, TaskChanges
from moorage_cli import terminal
from moorage_core import ecs
from moorage_core.ecs import eventbridge
from moorage_core.ecs.summaries import describe_exits, service_label


async def print_changes(
    as_json: bool,
    *,
    service: str | None = None,
    cluster: str | None = None,
    state: list[str] | None = None,
    fault: list[str] | None = None,
    from_start: bool = False,
    snapshot: bool = False,
) -> None:
    client = Client()
    # These two filters may hide that a task stopped, so what was shown cannot be printed again.
    watch = Watch(as_json, reprints=not (state or fault))
    async with (
        client.task_changes(
            service=service,
            cluster=cluster,
            state=state,
            fault=fault,
            from_start=from_start,
            snapshot=snapshot,
        ) as tasks,
        client.instance_changes(cluster=cluster, snapshot=snapshot) as instances,
    ):
        terminal.say_to_stderr("Watching for changes to tasks. Ctrl-C stops.")
        if snapshot and not tasks.snapshot_size:
            terminal.say_to_stderr("No task matches at present.")
        for _ in range(instances.snapshot_size):
            watch.note_instance(await anext(instances))
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(watch.follow_tasks(tasks))
                group.create_task(watch.follow_instances(instances))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


class Watch:
    def __init__(self, as_json: bool, *, reprints: bool) -> None:
        self._as_json = as_json
        self._reprints = reprints
        self._unknown: dict[str | None, str | None] = {}
        """By instance: why the state of its tasks is unknown."""
        self._shown: defaultdict[str, dict[str, TaskChange]] = defaultdict(dict)
        """By instance, then by id: the last change to each task that has not stopped."""
        self._instance_of: dict[str, str] = {}

    def note_instance(self, change: InstanceChange) -> None:
        self._unknown[change.instance] = change.tasks_unknown

    async def follow_tasks(self, changes: TaskChanges) -> None:
        async for change in changes:
            if self._reprints:
                self._remember(change)
            self._print(change, change.updated_at)

    async def follow_instances(self, changes: InstanceChanges) -> None:
        async for change in changes:
            if change.tasks_unknown == self._unknown.get(change.instance):
                continue
            self.note_instance(change)
            if change.status != "INACTIVE":
                terminal.say_to_stderr(_describe_instance(change))
            for task in self._shown[change.instance].values():
                self._print(task, change.updated_at, repeated_for=change)

    def _remember(self, change: TaskChange) -> None:
        if earlier := self._instance_of.pop(change.task_id, None):
            del self._shown[earlier][change.task_id]
        if change.instance and change.state != "STOPPED":
            self._instance_of[change.task_id] = change.instance
            self._shown[change.instance][change.task_id] = change

    def _print(
        self, change: TaskChange, at: datetime, repeated_for: InstanceChange | None = None
    ) -> None:
        unknown = None if change.state == "STOPPED" else self._unknown.get(change.instance)
        if self._as_json:
            terminal.json_line(_envelope(change, unknown, repeated_for))
        elif unknown:
            terminal.say_wrapped(
                _lead(change, at, "UNKNOWN"), f"{unknown}; last seen {change.state}"
            )
        else:
            terminal.say_wrapped(_lead(change, at, change.state), _detail(change))


def _describe_instance(change: InstanceChange) -> str:
    if change.tasks_unknown:
        return f"The state of the tasks on {change.hostname} is unknown: {change.tasks_unknown}."
    return f"The state of the tasks on {change.hostname} is known again."


def _envelope(
    change: TaskChange, unknown: str | None, repeated_for: InstanceChange | None
) -> ecs.Json:
    """One that is printed again has an id of its own, so that no reader drops it as a duplicate."""
    detail = change.raw["detail"]
    if unknown:
        detail = ecs.as_unknown(detail, unknown)
    if repeated_for is None:
        return change.raw | {"detail": detail}
    occasion = change.version, repeated_for.version
    at = int(repeated_for.updated_at.timestamp() * 1000)
    return eventbridge.envelope(
        eventbridge.TASK_STATE_CHANGE, change.task_arn, occasion, at, detail
    )


def print_change(change: TaskChange) -> None:
    terminal.say_wrapped(_lead(change, change.updated_at, change.state), _detail(change))


def _lead(change: TaskChange, at: datetime, state: str) -> str:
    whose = service_label(change.cluster, change.service or change.task_definition)
    return f"{at.astimezone():%H:%M:%S}  {terminal.short(change.task_id)}  {whose:12}  {state:8}  "


def _detail(change: TaskChange) -> str:
    detail = [change.reason]
    if change.state == "RUNNING" and change.health != "UNKNOWN":
        detail.append(change.health.lower())
    target = change.raw["detail"]["moorage"].get("targetHealth", "UNKNOWN")
    if change.state == "RUNNING" and target != "UNKNOWN":
        detail.append(f"{target.lower()} as a target")
    if change.last_status == "DEACTIVATING":
        detail.append("deactivating")
    if change.fault:
        detail += describe_exits((each.name, each.exit_code) for each in change.containers)
        detail.append(f"{change.fault} fault")
    elif change.raw["detail"].get("stopCode") == "EssentialContainerExited":
        detail += describe_exits((each.name, each.exit_code) for each in change.containers)
    if change.simulated:
        detail.append("simulated")
    return "; ".join(detail)
