"""Moorage's records in ECS's formats.

- `arns`: ARNs, ids and timestamps.
- `describe`: tasks, instances, services and queues, as the Describe operations return them.
- `api_fields`: what only the API adds to those. `request_rules`: which requests ECS refuses.
- `stages`: where a staged release stands, as DescribeServiceDeployments returns it.
- `listings`, `summaries`: figures and short descriptions, for the commands and the dashboard.
- `eventbridge`: the same shapes as events, for the public Kafka topics.
- `team_events`: those events without the names of other teams.
"""

from moorage_core.ecs.arns import (
    ACCOUNT,
    REGION,
    WARNING,
    Json,
    as_attributes,
    as_uuid,
    cluster_arn,
    definition_arn,
    deployment_arn,
    instance_arn,
    service_arn,
    task_arn,
    timestamp,
    warnings_in,
)
from moorage_core.ecs.describe import (
    as_unknown,
    describe_instance,
    describe_queue,
    describe_service,
    describe_task,
    describe_task_now,
)

__all__ = [
    "ACCOUNT",
    "REGION",
    "WARNING",
    "Json",
    "as_attributes",
    "as_unknown",
    "as_uuid",
    "cluster_arn",
    "definition_arn",
    "deployment_arn",
    "describe_instance",
    "describe_queue",
    "describe_service",
    "describe_task",
    "describe_task_now",
    "instance_arn",
    "service_arn",
    "task_arn",
    "timestamp",
    "warnings_in",
]
