"""Moorage's own operations, for what AWS has no call. The SDK and the commands use them.

They are signed and sent as ECS's are, with the target `Moorage.NAME`. Each needs a row in `rights`.
"""

from collections.abc import Awaitable, Callable

from moorage_api.backend import Backend
from moorage_api.exec_sessions.operations import start_exec
from moorage_api.extensions import history, logs, rollback
from moorage_core.ecs import Json

TARGET = "Moorage"

OPERATIONS: dict[str, Callable[[Backend, Json], Awaitable[Json]]] = {
    "StartExec": start_exec,
    "GetServiceHistory": history.get_service_history,
    "RollBackService": rollback.roll_back_service,
    "ListLogSources": logs.list_log_sources,
    "GetLogs": logs.get_logs,
    "GetTaskStats": logs.get_task_stats,
}
