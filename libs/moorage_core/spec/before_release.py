"""The `beforeRelease` field of a deployment event, and the task definition that its task runs."""

import json
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from moorage_core.model.durations import read_duration
from moorage_core.spec.fields import Document, Name, Text, time_between
from moorage_core.spec.task_definition import parse_definition

_ONLY_FOR_SERVING = ("portMappings", "restartPolicy")
MAX_COMMAND = 8192
"""In characters, as ECS limits a task's overrides."""


class BeforeRelease(Document):
    command: Annotated[tuple[Text, ...], Field(min_length=1)]
    container: Name | None = None
    """By default, the first essential one."""
    timeout: Annotated[str, time_between("1s", "24h")] = "30m"

    @property
    def seconds(self) -> float:
        return (read_duration(self.timeout) or 0) / 1000


def stated_in(extra_fields: str) -> BeforeRelease | None:
    stated = json.loads(extra_fields).get("beforeRelease")
    return BeforeRelease.model_validate(stated) if stated else None


@lru_cache(maxsize=256)
def reduced_to(definition: str, container: str) -> str:
    """The definition with only that container and those that it depends on. Both are JSON.

    No other code of the new revision runs early, the task ends only when the command does, and it
    needs no host port that an old task holds.
    """
    containers = {each.name: each for each in parse_definition(definition).container_definitions}
    needed = [container]
    for name in needed:
        needed += (
            each for each in containers[name].starts_after if each in containers.keys() - needed
        )
    data = json.loads(definition)
    data["containerDefinitions"] = [
        {field: value for field, value in each.items() if field not in _ONLY_FOR_SERVING}
        | {"essential": each["name"] == container}
        for each in data["containerDefinitions"]
        if each["name"] in needed
    ]
    for each in data["containerDefinitions"]:
        if each["name"] == container:
            each.pop("healthCheck", None)
    return json.dumps(data)
