"""Moorage's own operations, for what AWS has no call. The SDK and the commands use them.

They are signed and sent as ECS's are, with the target `Moorage.NAME`.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from moorage_api.backend import Backend
from moorage_api.exec_sessions.operations import start_exec
from moorage_api.extensions import history, logs, rollback
from moorage_core.ecs import Json

TARGET = "Moorage"


class Extension(NamedTuple):
    answer: Callable[[Backend, Json], Awaitable[Json]]
    writes: bool


OPERATIONS: dict[str, Extension] = {
    "StartExec": Extension(start_exec, writes=True),
    "GetServiceHistory": Extension(history.get_service_history, writes=False),
    "RollBackService": Extension(rollback.roll_back_service, writes=True),
    "ListLogSources": Extension(logs.list_log_sources, writes=False),
    "GetLogs": Extension(logs.get_logs, writes=False),
    "GetTaskStats": Extension(logs.get_task_stats, writes=False),
}
