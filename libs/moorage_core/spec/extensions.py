"""Moorage's extensions to ECS's formats, encoded in fields that ECS does have.

AWS's clients drop fields that they do not know, and deploy tools often describe a task definition
and then register the result. To survive that, placement rules are encoded in Docker labels, and a
service's queue, priority and `gang` in tags.
"""

import json
from typing import Any

from moorage_core.errors import Invalid

CONTAINER_RULES = "moorage.placement"
TASK_RULES = "moorage.task-placement"
TAGS = {"moorage:queue": "queue", "moorage:priority": "priority", "moorage:gang": "gang"}
_RULES = ("placementConstraints", "affinities", "spread")

Json = dict[str, Any]


def pack_rules(definition: Json) -> Json:
    """Encodes a valid definition's placement rules in its containers' Docker labels.

    Task-level rules go on the first container, except `memberOf`, which ECS has a field for.
    """
    stated = definition.get("placementConstraints", [])
    task_rules = {name: definition.get(name) for name in _RULES}
    task_rules["placementConstraints"] = [each for each in stated if each["type"] != "memberOf"]
    containers: list[Json] = []
    for container in definition["containerDefinitions"]:
        levels = {CONTAINER_RULES: container, TASK_RULES: {} if containers else task_rules}
        labels = {
            label: json.dumps(rules, sort_keys=True)
            for label, level in levels.items()
            if (rules := {name: level[name] for name in _RULES if level.get(name)})
        }
        if isinstance(others := container.get("dockerLabels"), dict):
            labels |= others
        containers.append(container | {"dockerLabels": labels} if labels else container)
    native = [each for each in stated if each["type"] == "memberOf"]
    return definition | {"containerDefinitions": containers, "placementConstraints": native}


def unpack_rules(definition: Json) -> Json:
    """The reverse of `pack_rules`. It runs before validation, which reports its ValueError."""
    if not isinstance(containers := definition.get("containerDefinitions"), list):
        return definition
    definition = definition | {"containerDefinitions": (containers := list(containers))}
    for index, container in enumerate(containers):
        labels = container.get("dockerLabels") if isinstance(container, dict) else None
        if isinstance(labels, dict) and labels.keys() & {CONTAINER_RULES, TASK_RULES}:
            containers[index] = container = container | {"dockerLabels": (labels := dict(labels))}
            for label, level in ((CONTAINER_RULES, container), (TASK_RULES, definition)):
                place = f".containerDefinitions[{index}].dockerLabels.{label}"
                _add_rules(level, labels.pop(label, "{}"), place)
            if not labels:
                del container["dockerLabels"]
    return definition


def _add_rules(level: Json, text: Any, place: str) -> None:
    try:
        for name, rules in json.loads(text).items():
            if name not in _RULES:
                raise ValueError(name)
            level[name] = [*(level.get(name) or ()), *rules]
    except (AttributeError, RecursionError, TypeError, ValueError):
        raise ValueError(f"{place}: must be JSON, with lists of {', '.join(_RULES)}") from None


def with_tagged_fields(request: Json) -> Json:
    """The request, with `queue`, `priority` and `gang` set from its `moorage:` tags."""
    tags = request.get("tags")
    for tag in tags if isinstance(tags, list) else ():
        key = str(tag.get("key")) if isinstance(tag, dict) else ""
        if key.lower().startswith("moorage:") and key not in TAGS:
            raise Invalid(f"tags: {key[:128]} is not one of {', '.join(TAGS)}")
        if field := TAGS.get(key):
            stated = request.get(field)
            as_tag = json.dumps(stated) if isinstance(stated, bool) else str(stated)
            if as_tag not in ("None", str(tag.get("value"))):
                raise Invalid(f"{field}: is {as_tag}, but the tag {tag['key']} differs")
            request = request | {field: tag.get("value", "")}
    return request
