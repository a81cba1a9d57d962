"""Rolls back a release that fails too many requests. `routing/error_rates.py` has the rule."""

from moorage_core.model.ingress_status import RouteStatus
from moorage_core.rollout import decisions
from moorage_core.rollout.decisions import Decided
from moorage_core.rollout.view import ServiceView
from moorage_core.routing import error_rates


def rollback(view: ServiceView) -> Decided | None:
    """None unless the ingress service has found that this deployment fails."""
    service, last_good = view.service, view.service.status.last_good
    if not (last_good and error_rates.is_gated(service)):
        return None
    status = view.context.cluster.records(RouteStatus).get(service.name)
    if not (status and status.failing and status.failing.deployment == service.deployment.id):
        return None
    new, old = service.spec.target.definition, last_good.definition
    if new == old:
        new, old = "the new tasks", "the old ones"
    figures = error_rates.describe(status.failing, new, old)
    return decisions.roll_back(service, f"Too many failed requests: {figures}", view.now)
