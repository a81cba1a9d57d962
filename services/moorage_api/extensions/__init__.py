"""Moorage's own operations, for what AWS has no call. The SDK and the commands use them.

They are signed and sent as ECS's are, with the target `Moorage.NAME`. Each needs a row in `rights`.
"""

from collections.abc import Awaitable, Callable

from moorage_api.backend import Backend
from moorage_api.exec_sessions.operations import start_exec
from moorage_api.extensions import (
    access_keys,
    audit,
    changes,
    drain,
    encryption_key,
    explain,
    history,
    listings,
    logs,
    plan,
    progress,
    queues,
    rollback,
    routes,
    schedules,
    secrets,
    task_pages,
    volumes,
)
from moorage_core.ecs import Json

TARGET = "Moorage"

OPERATIONS: dict[str, Callable[[Backend, Json], Awaitable[Json]]] = {
    "StartExec": start_exec,
    "GetServiceHistory": history.get_service_history,
    "RollBackService": rollback.roll_back_service,
    "ListLogSources": logs.list_log_sources,
    "GetLogs": logs.get_logs,
    "GetTaskStats": logs.get_task_stats,
    "GetServiceStats": logs.get_service_stats,
    "GetTaskList": task_pages.get_task_list,
    "GetTaskSnapshot": task_pages.get_task_snapshot,
    "FindTasks": task_pages.find_tasks,
    "GetServiceList": listings.get_service_list,
    "GetInstanceList": listings.get_instance_list,
    "GetInstanceSnapshot": listings.get_instance_snapshot,
    "GetVolumes": listings.get_volumes,
    "GetScheduleList": schedules.get_schedule_list,
    "GetProblems": listings.get_problems,
    "GetRoutes": routes.get_routes,
    "GetDeploymentProgress": progress.get_deployment_progress,
    "Explain": explain.explain,
    "PlanDeployments": plan.plan_deployments,
    "GetChanges": changes.get_changes,
    "GetQueues": queues.get_queues,
    "ApplyQuota": queues.apply_quota,
    "DrainInstances": drain.drain_instances,
    "GetDrainProgress": drain.get_drain_progress,
    "TieVolume": volumes.tie_volume,
    "Audit": audit.audit,
    "PutSecret": secrets.put_secret,
    "RemoveSecret": secrets.remove_secret,
    "GetSecretList": secrets.get_secret_list,
    "CreateAccessKey": access_keys.create_access_key,
    "ListAccessKeys": access_keys.list_access_keys,
    "RevokeAccessKey": access_keys.revoke_access_key,
    "GetEncryptionKey": encryption_key.get_encryption_key,
    "ChangeEncryptionKey": encryption_key.change_encryption_key,
    "EncryptAgain": encryption_key.encrypt_again,
}

LARGE = {"PlanDeployments", "PutSecret"}
"""Their requests may be larger than one event. Each checks the size of what it is given."""
