"""The requests and replies of the API's operations on logs, which the SDK and the API share."""

from typing import Annotated

import msgspec
from msgspec import Meta

from moorage_core.model.agent_protocol import Mark, Name, TaskId
from moorage_core.model.lifecycle import State

MAX_LINES = 100_000
MAX_RUNNING, MAX_STOPPED = 1000, 200
"""How many of a service's tasks are read together. Beyond that, the newest are."""
TASKS_PER_READ = 20

Count = Annotated[int, Meta(ge=0, lt=10**15)]
"""A position in bytes, or an instant."""


class _Request(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class _Reply(msgspec.Struct, frozen=True, rename="camel"):
    pass


class ListLogSources(_Request, frozen=True):
    """`name` is a service or a task. `task` and `service` are for a caller who knows which."""

    name: Annotated[str, Meta(max_length=600)] = ""
    task: TaskId | None = None
    service: Name | None = None
    cluster: Name | None = None
    stopped_since: Count | None = None
    """Which of a service's stopped tasks to list. By default, the last few."""


class LogSource(_Reply, frozen=True):
    task: str
    state: State
    instance: str
    containers: tuple[str, ...]


class LogSources(_Reply, frozen=True):
    cluster: str
    service: str
    """Empty if one task was named."""
    sources: list[LogSource]
    omitted: int
    """How many tasks are left out, for `MAX_RUNNING` and `MAX_STOPPED`."""
    now: int
    """The ledger's time before the tasks were listed."""


class LogRead(_Request, frozen=True):
    """See `ReadLogs` in the agent protocol."""

    task: TaskId
    after: Annotated[dict[Name, Count], Meta(max_length=10)] | None = None
    since: Count = 0


class GetLogs(_Request, frozen=True):
    cluster: Name
    reads: Annotated[list[LogRead], Meta(max_length=TASKS_PER_READ)]
    container: Annotated[str, Meta(max_length=255)] = ""
    lines: Annotated[int, Meta(ge=1, le=MAX_LINES)] = 100


class TaskOutput(_Reply, frozen=True):
    """See `Logs` in the agent protocol."""

    output: dict[str, bytes] = {}
    ends: dict[str, int] = {}
    times: dict[str, tuple[Mark, ...]] = {}
    error: str = ""
    unavailable: bool = False
    """The error may pass."""


class Outputs(_Reply, frozen=True):
    outputs: list[TaskOutput]
    """One for each read, in order."""


class GetTaskStats(_Request, frozen=True):
    task: Annotated[str, Meta(max_length=600)]
    cluster: Name | None = None


class GetServiceStats(_Request, frozen=True):
    service: Annotated[str, Meta(max_length=600)]
    cluster: Name | None = None
    missing_ok: bool = False
    """If there is no such service, the reply is empty, and not an error."""
