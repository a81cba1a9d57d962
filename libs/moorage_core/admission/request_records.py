"""What the request log says of a deployment event that came through Kafka."""

from moorage_core.admission.request import AdmissionRequest
from moorage_core.admission.state import Decision
from moorage_core.ecs.request_records import names_in, printable
from moorage_core.model.caller import Caller
from moorage_core.model.lifecycle import Instant
from moorage_core.model.request_record import MAX_REASON, Channel, RequestRecord, RequestResult
from moorage_core.model.service import Service
from moorage_core.model.team_records import owns_service
from moorage_core.spec.deployment_event import DeploymentEvent


def record_of(
    incoming: AdmissionRequest, decision: Decision, stored: Service | None, now: Instant
) -> RequestRecord:
    event = incoming.content if isinstance(incoming.content, DeploymentEvent) else None
    stated = {
        "cluster": incoming.cluster,
        "serviceName": incoming.service or None,
        "id": incoming.request.id,
        "desiredCount": event.desired_count if event else None,
    }
    reason = ""
    if decision.rejection:
        reason = printable(decision.rejection, MAX_REASON) + hidden_service(incoming.caller, stored)
    return RequestRecord(
        at=now,
        by=incoming.caller.name,
        queues=incoming.caller.queues,
        via=Channel.KAFKA,
        operation=f"event:{event.action if event else 'unreadable'}",
        request=names_in(stated),
        result=RequestResult.REFUSED if decision.rejection else RequestResult.ACCEPTED,
        error="rejected" if decision.rejection else "",
        reason=reason,
    )


def hidden_service(caller: Caller, service: Service | None) -> str:
    """For administrators: what the caller was not told. It follows the reason that it was given."""
    if service is None or owns_service(caller, service):
        return ""
    return not_its_own("service", service.spec.target.queue)


def not_its_own(kind: str, queue: str) -> str:
    return f" [the {kind} exists, and belongs to the queue {queue}]"
