"""Moorage's Python SDK: plan and publish deployments, and follow tasks.

Only the names exported here are public. docs/reference/sdk.md describes them.

Start at `_client`. Its methods lead to:

- `_publisher` and `_deployment`: publish a deployment event, and wait for its answer.
- `_task_changes` and `_instance_changes`: the streams. They use `_topic_reader`, `_bookmark`,
  `_task_filter`, `_snapshot` and `_versions`, and `_events` parses what they read.
- `_plan` and `_quota`: plans and queues.
- `_history`: what has changed in a service.
- `_stats`: what a service uses.
- `_logs` and `_log_lines`: tasks' output.
- `_api`: calls to the API, and standalone tasks.
"""

import logging

from moorage._client import Client
from moorage._deployment import Deployment
from moorage._events import Answer, Container, Launch, PortBinding, ServiceAction, TaskChange
from moorage._history import ChangedField, HistoryEntry
from moorage._instance_changes import InstanceChange, InstanceChanges
from moorage._log_lines import LogLine
from moorage._plan import FieldChange, Move, Plan, PlannedTask
from moorage._quota import Deadline, Queue, QuotaReport, Victim
from moorage._stats import ServiceStats, Utilization
from moorage._task_changes import TaskChanges
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.model.explanation import Explanation

__all__ = [
    "Answer",
    "ChangedField",
    "Client",
    "Container",
    "Deadline",
    "Deployment",
    "Explanation",
    "FieldChange",
    "HistoryEntry",
    "InstanceChange",
    "InstanceChanges",
    "Invalid",
    "Launch",
    "LogLine",
    "MoorageError",
    "Move",
    "Plan",
    "PlannedTask",
    "PortBinding",
    "Queue",
    "QuotaReport",
    "ServiceAction",
    "ServiceStats",
    "TaskChange",
    "TaskChanges",
    "Unavailable",
    "Utilization",
    "Victim",
]

logging.getLogger("moorage").addHandler(logging.NullHandler())
