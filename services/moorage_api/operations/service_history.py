"""Turns a service's stored history into ECS's `events` and service deployments."""

import uuid
from collections.abc import Sequence
from operator import itemgetter

from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model.events import DeploymentChange, ServiceAction
from moorage_core.model.history import ChangeKind, SpecChange
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.spec.deployment_event import stored_findings
from moorage_ledger.service_history import RECENT_RECORDS

Entry = tuple[Instant, ServiceAction | DeploymentChange]


def events(
    newest_first: Sequence[Entry], adjustments: Sequence[tuple[Instant, SpecChange]]
) -> list[Json]:
    """ecs-deploy fails a release on the word "unable", in an event after the deployment began.

    A rollback begins in the same commit that reports the failure, so events are dated 1 ms later.
    """
    attributed = [(at, each) for at, each in adjustments if each.by and not each.cause]
    merged: list[tuple[Instant, ServiceAction | DeploymentChange | SpecChange]]
    merged = sorted([*newest_first, *attributed], key=itemgetter(0), reverse=True)
    return [
        {
            "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{at} {event}")),
            "createdAt": ecs.timestamp(at + 1),
            "message": f"(service {event.service}) {_message(event)}{_sender(event.by)}",
        }
        for at, event in merged[:RECENT_RECORDS]
    ]


def warning_events(service: Service, others: Sequence[str]) -> list[Json]:
    """Dated from the service's creation, so that they sort after every other event."""
    own = (each.warning() for each in stored_findings(service.spec.extra_fields))
    return [
        {
            "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{service.created_at} {warning}")),
            "createdAt": ecs.timestamp(service.created_at),
            "message": f"(service {service.name}) warning: {warning}",
        }
        for warning in dict.fromkeys((*own, *others))
    ]


def _sender(by: str) -> str:
    return f" Requested by {by}." if by else ""


def _message(event: ServiceAction | DeploymentChange | SpecChange) -> str:
    if isinstance(event, SpecChange):
        scaled = event.kind is ChangeKind.SCALE
        return f"was scaled to {event.desired}." if scaled else "was updated."
    if isinstance(event, DeploymentChange):
        outcome = {
            "IN_PROGRESS": event.reason if event.rolls_back else "deployment started.",
            "COMPLETED": "deployment completed.",
            "FAILED": f"deployment failed: unable to start its tasks. {event.reason}",
        }[event.state]
        return f"(deployment {event.deployment}) {outcome}"
    if event.name == "SERVICE_STEADY_STATE":
        return "has reached a steady state."
    if event.reason.startswith("unable"):
        return f"was {event.reason}"
    if event.name == "SERVICE_TASK_PLACEMENT_FAILURE":
        return f"was unable to place a task: {event.reason}"
    return event.reason


def deployments(cluster: str, newest_first: Sequence[Entry]) -> list[Json]:
    """Newest first. As on ECS, a rollback is the end of the deployment that failed."""
    found: list[Json] = []
    last: Json = {"status": "STOPPED"}
    running = None  # The id of `last`, or of its rollback.
    for at, event in reversed(newest_first):
        if not isinstance(event, DeploymentChange):
            continue
        when = ecs.timestamp(at)
        revision = ecs.deployment_arn("service-revision", cluster, event.service, event.deployment)
        if event.state == "FAILED" and event.deployment != running:
            # It never began, since its beforeRelease failed.
            failed = _begun(cluster, event, revision, when) | _ended("STOPPED", event.reason, when)
            found.append(failed)
            continue
        running = event.deployment
        if event.rolls_back and "SUCCESSFUL" not in last["status"]:
            rollback = {"reason": event.reason, "startedAt": when, "serviceRevisionArn": revision}
            last |= {"status": "ROLLBACK_IN_PROGRESS", "rollback": rollback, "finishedAt": None}
        elif event.state == "IN_PROGRESS":
            if "IN_PROGRESS" in last["status"]:
                last |= _ended("STOPPED", "Replaced by a newer deployment.", when)
            found.append(last := _begun(cluster, event, revision, when))
        elif event.state == "FAILED":
            last |= _ended("STOPPED", event.reason, when)
        elif last["status"] == "IN_PROGRESS":
            last |= _ended("SUCCESSFUL", None, when)
        else:
            last |= _ended("ROLLBACK_SUCCESSFUL", last.get("statusReason"), when)
    return found[::-1]


def _begun(cluster: str, event: DeploymentChange, revision: str, when: str) -> Json:
    name = event.service
    return {
        "serviceDeploymentArn": ecs.deployment_arn(
            "service-deployment", cluster, name, event.deployment
        ),
        "serviceArn": ecs.service_arn(cluster, name),
        "clusterArn": ecs.cluster_arn(cluster),
        "targetServiceRevisionArn": revision,
        "targetServiceRevision": {"arn": revision},
        "status": "IN_PROGRESS",
        **dict.fromkeys(("createdAt", "startedAt", "updatedAt"), when),
    }


def _ended(status: str, reason: str | None, when: str) -> Json:
    return {"status": status, "statusReason": reason, "finishedAt": when, "updatedAt": when}
