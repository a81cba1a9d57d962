"""How a service waits for its tasks that have scale-in protection.

Phases choose protected tasks last. If one asks to stop such a task all the same, `apply` leaves it
running, and the service waits until the protection has ended.
"""

from moorage_core.model.events import ServiceAction
from moorage_core.model.gang import GANG
from moorage_core.model.task import HEALTH_CHECK
from moorage_core.rollout import messages
from moorage_core.rollout.actions import Stop
from moorage_core.rollout.view import ServiceView

TASKS_NAMED = 3


def holds_off(view: ServiceView, stop: Stop) -> bool:
    return stop.cause not in (HEALTH_CHECK, GANG) and view.is_protected(stop.task)


def describe_wait(view: ServiceView) -> ServiceAction | None:
    """It gives no time, or each renewal of a protection would be announced."""
    if not (ids := sorted(view.results.protected)):
        return None
    named = ", ".join(each[:8] for each in ids[:TASKS_NAMED])
    reason = (
        f"waiting for the scale-in protection of {messages.tasks(len(ids))} to end "
        f"({named}{' and others' if len(ids) > TASKS_NAMED else ''}). "
        "`moorage stop TASK` stops one at once"
    )
    name = "SERVICE_TASKS_PROTECTED"
    return ServiceAction(service=view.service.name, level="WARN", name=name, reason=reason)
