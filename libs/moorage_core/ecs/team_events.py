"""Takes other teams' names out of the events that a bound credential's stream gets."""

from moorage_core.ecs import Json
from moorage_core.model.other_names import without_other_names

_REASONS = "reason", "stoppedReason"


def without_other_teams(event: Json) -> Json:
    """Changes the event's reasons in place, and returns it."""
    detail = event["detail"]
    for part in detail, detail.get("moorage", {}), *detail.get("containers", ()):
        for field in _REASONS:
            if part.get(field):
                part[field] = without_other_names(part[field])
    return event
