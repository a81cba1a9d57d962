"""The `schedule` field of a deployment event, and the time limit of a task."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from moorage_core.errors import Invalid
from moorage_core.model.durations import read_duration
from moorage_core.model.schedule_expression import read_expression
from moorage_core.spec.fields import Document, Number, Text, either_case, read_time, time_between

TIME_LIMIT_TAG = "moorage:time-limit"
MAX_COUNT = 10
_LEAST_LIMIT, _MOST_LIMIT = "1s", "365d"

TASK_FIELDS = (
    *("priority", "placementConstraints", "affinities", "spread", "placementStrategy"),
    *("enableExecuteCommand", "tags", "gang"),
)
"""The event's fields that a schedule keeps for its tasks."""
_OTHER_FIELDS = (
    *("id", "action", "cluster", "serviceName", "schedule", "taskDefinition", "desiredCount"),
    *("queue", "launchType", "networkConfiguration", "platformVersion", "capacityProviderStrategy"),
)


class StatedSchedule(Document):
    expression: Text
    timezone: Text = ""
    enabled: bool = True
    overlap: Annotated[Literal["forbid", "allow", "replace"], either_case("lower")] = "forbid"
    time_limit: Annotated[str, time_between(_LEAST_LIMIT, _MOST_LIMIT)] | None = None
    start_within: Annotated[str, time_between("1m", "24h")] = "1d"
    retries: Annotated[Number, Field(ge=0, le=10)] = 0


def check_schedule(schedule: StatedSchedule, action: str, stated: Iterable[str]) -> None:
    """`stated` are the names of the event's fields. Raises `Invalid`."""
    read_expression(
        schedule.expression, schedule.timezone, "schedule.expression", "schedule.timezone"
    )
    if action not in ("apply", "delete"):
        raise Invalid("action: an event states the whole schedule, so it must be apply or delete")
    for name in stated:
        if name not in (*TASK_FIELDS, *_OTHER_FIELDS):
            raise Invalid(f"{name}: is for a service, so it must be left out with a schedule")


def read_time_limit(stated: str, field: str) -> int:
    """In milliseconds. Raises `Invalid`."""
    limit, least, most = read_time(stated), read_duration(_LEAST_LIMIT), read_duration(_MOST_LIMIT)
    if limit is None or not (least or 0) <= limit <= (most or 0):
        raise Invalid(f"{field}: must be a time such as 2h, from {_LEAST_LIMIT} to {_MOST_LIMIT}")
    return limit
