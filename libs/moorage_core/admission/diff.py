"""Which fields an event changes, and what a change to each does to a service's tasks."""

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from moorage_core.model.service import Service, ServiceState
from moorage_core.spec.deployment_event import STORED_FIELDS, normalized
from moorage_core.spec.task_definition import TaskDefinition


class Effect(StrEnum):
    """The values are public: a plan shows them."""

    REPLACE = "replace"
    """Every task is replaced."""
    RECHECK = "recheck"
    """Tasks that break the new rules are moved."""
    STEER = "steer"
    """Tasks are moved only where that improves their placement."""
    SCALE = "scale"
    """Tasks are started or stopped."""
    ROUTE = "route"
    """The proxies and names change, and no task is touched."""
    INERT = "inert"
    """No task is touched."""


_WITH_CHECKS = ("ingress", "loadBalancers")
"""They replace the tasks too, if they change the target checks."""
_ROUTING_FIELDS = (*_WITH_CHECKS, "serviceRegistries", "serviceConnectConfiguration")

EFFECTS = {
    "taskDefinition": Effect.REPLACE,
    "queue": Effect.REPLACE,
    "forceNewDeployment": Effect.REPLACE,
    "placementConstraints": Effect.RECHECK,
    "spread": Effect.STEER,
    "affinities": Effect.STEER,
    "placementStrategy": Effect.STEER,
    "availabilityZoneRebalancing": Effect.STEER,
    "action": Effect.SCALE,
    "desiredCount": Effect.SCALE,
    "schedulingStrategy": Effect.SCALE,
    "gang": Effect.SCALE,
    "autoscaling": Effect.SCALE,
    "priority": Effect.INERT,
    "deploymentConfiguration": Effect.INERT,
    "enableExecuteCommand": Effect.INERT,
    "minHealthyTime": Effect.INERT,
    "beforeRelease": Effect.INERT,
    "healthCheckGracePeriodSeconds": Effect.INERT,
    **dict.fromkeys(STORED_FIELDS, Effect.INERT),
    **dict.fromkeys(_ROUTING_FIELDS, Effect.ROUTE),
}


class Difference(NamedTuple):
    field: str
    """A path, such as taskDefinition.containerDefinitions[0].image."""
    effect: Effect


def differences(
    old: Service, old_definition: TaskDefinition, new: Service, new_definition: TaskDefinition
) -> list[Difference]:
    if new.state is not ServiceState.ACTIVE:
        return [Difference("action", EFFECTS["action"])]
    before, after = _fields(old, old_definition), _fields(new, new_definition)
    effects = dict(EFFECTS)
    if old.spec.target.routing.checks != new.spec.target.routing.checks:
        effects |= dict.fromkeys(_WITH_CHECKS, Effect.REPLACE)
    found = [
        Difference(path, effect)
        for name, effect in effects.items()
        for path in _differing(name, before.get(name), after.get(name), name == "taskDefinition")
    ]
    explained = any(each.effect is Effect.REPLACE for each in found)
    if old.spec.target.template_hash != new.spec.target.template_hash and not explained:
        # Another revision, with equal content.
        return [Difference("taskDefinition", Effect.REPLACE), *found]
    return found


def _fields(service: Service, definition: TaskDefinition) -> dict[str, Any]:
    """A rule that moved between the service and its task definition is no difference."""
    stored, target = json.loads(service.spec.extra_fields), service.spec.target
    bounds = service.spec.minimum_healthy_percent, service.spec.maximum_percent
    return {
        **stored,
        "taskDefinition": normalized(definition.without_rules.model_dump(mode="json")),
        "queue": target.queue,
        "forceNewDeployment": target.forced_by,
        "placementConstraints": target.rules.constraints,
        "spread": target.rules.spreads,
        "affinities": target.rules.affinities,
        "placementStrategy": target.rules.strategies,
        "availabilityZoneRebalancing": service.spec.rebalances,
        "desiredCount": service.spec.desired,
        "autoscaling": service.autoscaling and service.autoscaling.settings,
        "priority": target.priority,
        "deploymentConfiguration": (
            bounds,
            service.spec.breaker,
            stored.get("deploymentConfiguration"),
        ),
    }


def _differing(path: str, old: Any, new: Any, descend: bool) -> Iterator[str]:
    """The paths at which two JSON values differ. Without `descend`, only `path` itself."""
    if old == new:
        return
    if descend and isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differing(f"{path}.{key}", old.get(key), new.get(key), descend)
    elif descend and path.endswith(".containerDefinitions") and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differing(f"{path}[{index}]", pair[0], pair[1], descend)
    else:
        yield path
