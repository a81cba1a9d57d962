"""The names and labels of what the agent creates in the engine."""

import re

from moorage_agent.runtimes.interface import Launch
from moorage_agent.slug import slug
from moorage_core.model.task import service_of

INSTANCE_LABEL, ATTEMPT_LABEL = "moorage.instance", "moorage.claim"
TEAM_VOLUME_LABEL = "moorage.team-volume"
"""On a shared volume that was made for a team. Its value is the cluster."""
NAMESPACES_PAUSE = "namespaces-pause"
LONGEST_OWNER = 48


def container_name(launch: Launch, container: str) -> str:
    """It begins with the task's service, or else its family, for whoever lists the containers."""
    owner = service_of(launch.assignment.group) or launch.definition.family
    safe = re.sub(r"[^\w-]", "-", owner[:LONGEST_OWNER], flags=re.ASCII)  # RunTask takes any group.
    return f"moorage-{safe}-{container}-{slug(launch.attempt_id)}"


def name_of(instance: str, attempt_id: str, part: object) -> str:
    """Of a pause container or a volume. The first release named containers so, by position."""
    return f"moorage-{instance[:8]}-{slug(attempt_id)}-{part}"


def labels(instance: str, attempt_id: str) -> dict[str, str]:
    return {INSTANCE_LABEL: instance, ATTEMPT_LABEL: attempt_id}
