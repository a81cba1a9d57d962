"""Completes an event that names only some fields, from the service as it is."""

import json

from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.service import Service
from moorage_core.spec.deployment_event import DeploymentEvent, parse_event, without_refused_fields
from moorage_core.spec.extensions import TAGS


def completed(event: DeploymentEvent, active: Service | None) -> DeploymentEvent:
    """An update or an upsert keeps what it does not name, even within `deploymentConfiguration`."""
    if active is None and event.action == "update":
        raise Invalid(
            f"serviceName: there is no service named {event.service_name} to update; "
            "an event without `action: update` creates one"
        )
    if active is None or event.action not in ("update", "upsert"):
        return event
    current = as_event(active)
    named = event.model_dump(mode="json", exclude_unset=True, exclude={"task_definition"})
    configuration = current["deploymentConfiguration"] | named.get("deploymentConfiguration", {})
    whole = parse_event(current | named | {"deploymentConfiguration": configuration})
    # Later steps need to know whether the event itself named a revision.
    return whole.model_copy(update={"task_definition": event.task_definition})


def as_event(service: Service) -> Json:
    """The event that would change nothing."""
    target, stored = service.spec.target, json.loads(service.spec.extra_fields)
    described = ecs.describe_service("", service, (), {})
    settings = ("deploymentConfiguration", "schedulingStrategy", "availabilityZoneRebalancing")
    event = without_refused_fields(stored | {name: described[name] for name in settings})
    # These are stated as fields, unless a tag already states them.
    untagged = set(TAGS.values()) - {TAGS.get(key) for key in tags_of(service)}
    event |= {"taskDefinition": target.definition}
    fields = {"queue": target.queue, "priority": target.priority, "gang": service.spec.gang or None}
    return event | {name: fields[name] for name in untagged if fields[name] is not None}


def tags_of(service: Service) -> dict[str, str]:
    stated = json.loads(service.spec.extra_fields).get("tags")
    tags = [tag for tag in stated if isinstance(tag, dict)] if isinstance(stated, list) else []
    return {str(tag.get("key")): str(tag.get("value", "")) for tag in tags}
