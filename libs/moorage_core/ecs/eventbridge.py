"""The public streams: events in EventBridge's envelope, as ECS sends them."""

import hashlib

from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model.events import (
    Answer,
    CommandExecuted,
    DeploymentChange,
    Event,
    QuotaChange,
    RunEnded,
    ServiceAction,
)
from moorage_core.model.instance import Instance, RemainingResources
from moorage_core.model.lifecycle import Instant
from moorage_core.model.task import Task
from moorage_core.spec.task_definition import TaskDefinition

TASK_STATE_CHANGE = "ECS Task State Change"
INSTANCE_STATE_CHANGE = "ECS Container Instance State Change"
SERVICE_ACTION = "ECS Service Action"
DEPLOYMENT_STATE_CHANGE = "ECS Deployment State Change"
DEPLOYMENT_RESULT = "Moorage Deployment Result"
QUOTA_CHANGE = "Moorage Quota Change"
COMMAND_EXECUTED = "Moorage Command Executed"
SCHEDULE_RESULT = "Moorage Schedule Result"
TASK_STUCK = "Moorage Task Stuck"


def envelope(kind: str, resource: str, dedup_key: object, at: Instant, detail: Json) -> Json:
    """`dedup_key` is unique among the resource's events, so one sent twice has the same id."""
    text = hashlib.blake2s(f"{kind} {resource} {dedup_key}".encode(), digest_size=16).hexdigest()
    return {
        "version": "0",
        "id": ecs.as_uuid(text),
        "detail-type": kind,
        "source": "aws.ecs",
        "account": ecs.ACCOUNT,
        "time": ecs.timestamp(at)[:19] + "Z",
        "region": ecs.REGION,
        "resources": [resource],
        "detail": detail,
    }


def task_event(cluster: str, task: Task, definition: TaskDefinition, at: Instant) -> Json:
    detail = ecs.describe_task(cluster, task, definition, at)
    return envelope(TASK_STATE_CHANGE, detail["taskArn"], task.version, at, detail)


def instance_event(
    cluster: str, instance: Instance, remaining: RemainingResources, at: Instant
) -> Json:
    detail = ecs.describe_instance(cluster, instance, remaining)
    detail["updatedAt"] = ecs.timestamp(at)
    return envelope(
        INSTANCE_STATE_CHANGE, detail["containerInstanceArn"], remaining.version, at, detail
    )


def cluster_event(cluster: str, event: Event, dedup_key: object, at: Instant) -> Json:
    detail: Json
    match event:
        case QuotaChange():
            detail = ecs.describe_queue(event.queue, event.usage)
            detail |= {
                "eventName": event.name,
                "deadline": next((each["at"] for each in detail["deadlines"]), None),
                "reason": event.reason,
                "clusterArn": ecs.cluster_arn(cluster),
                "updatedAt": ecs.timestamp(at),
            }
            return envelope(QUOTA_CHANGE, detail["clusterArn"], dedup_key, at, detail)
        case CommandExecuted():
            detail = {
                "sessionId": event.session,
                "clusterArn": ecs.cluster_arn(cluster),
                "taskArn": ecs.task_arn(cluster, event.task),
                "serviceName": event.service or None,
                "containerName": event.container,
                "command": list(event.command),
                "interactive": event.interactive,
                "accessKeyId": event.key_id,
                "accessKeyName": event.key_name or None,
                "sourceIPAddress": event.source,
                "createdAt": ecs.timestamp(at),
            }
            return envelope(COMMAND_EXECUTED, detail["taskArn"], dedup_key, at, detail)
        case RunEnded(run=run):
            detail = {
                "clusterArn": ecs.cluster_arn(cluster),
                "scheduleName": event.schedule,
                "queue": event.queue,
                "firing": ecs.timestamp(run.firing),
                "firings": run.firings,
                "result": run.state.value,
                "reason": run.reason,
                "attempts": run.attempt,
                "taskArns": [ecs.task_arn(cluster, each) for each in run.tasks],
                "updatedAt": ecs.timestamp(at),
            }
            return envelope(SCHEDULE_RESULT, detail["clusterArn"], dedup_key, at, detail)
        case Answer():
            cluster = event.cluster or cluster
            kind = DEPLOYMENT_RESULT
            detail = {
                "requestId": event.request.id,
                "position": event.request.position,
                "recordTimestamp": event.request.timestamp,
                "by": event.request.by or None,
                "result": event.result.value,
                "warnings": list(event.request.warnings),
                "updatedAt": ecs.timestamp(at),
            }
            if event.addresses:
                detail["addresses"] = list(event.addresses)
            if event.request.traceparent:
                detail["traceparent"] = event.request.traceparent
        case ServiceAction():
            kind = SERVICE_ACTION
            detail = {
                "eventType": event.level,
                "eventName": event.name,
                "createdAt": ecs.timestamp(at),
            }
        case DeploymentChange():
            kind = DEPLOYMENT_STATE_CHANGE
            detail = {
                "eventType": "ERROR" if event.state == "FAILED" else "INFO",
                "eventName": f"SERVICE_DEPLOYMENT_{event.state}",
                "deploymentId": event.deployment,
                "updatedAt": ecs.timestamp(at),
            }
    if not isinstance(event, Answer) and event.by:
        detail["by"] = event.by
    detail |= {
        "clusterArn": ecs.cluster_arn(cluster),
        "serviceName": event.service,
        "reason": event.reason,
    }
    # An event that could not be read names no service.
    arn = ecs.service_arn(cluster, event.service) if event.service else detail["clusterArn"]
    return envelope(kind, arn, dedup_key, at, detail)
