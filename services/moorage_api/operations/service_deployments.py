"""The operations on service deployments."""

from datetime import datetime

from moorage_api.arns import missing, name_in
from moorage_api.backend import Backend
from moorage_api.errors import ApiError, invalid
from moorage_api.operations import service_history
from moorage_api.operations.services import change_service, require_active
from moorage_api.paging import Page, at_most
from moorage_core import ecs
from moorage_core.ecs import Json, stages
from moorage_core.model.cluster import Cluster
from moorage_core.model.service import Service


async def _of_service(backend: Backend, cluster: str, name: str, back_to: str = "") -> list[Json]:
    view = await backend.view({"cluster": cluster})
    if (service := view.cluster.services.get(name)) is None:
        raise ApiError("ServiceNotFoundException", "Service not found")
    found = service_history.deployments(
        view.cluster.name, await view.ledger.history.read(service, "deployments", back_to)
    )
    if found and found[0]["status"] == "IN_PROGRESS":
        found[0] |= _progress(view.cluster, service)
    return found


def _progress(cluster: Cluster, service: Service) -> Json:
    """Of the deployment that is in progress."""
    latest, staged = service.deployment, service.deployment.staged
    shape = ecs.describe_service(
        cluster.name, service, cluster.tasks_of(service.group), cluster.instances
    )
    if not shape["deployments"]:
        return {}
    target, *sources = (
        {
            "arn": ecs.deployment_arn("service-revision", cluster.name, service.name, each["id"]),
            "requestedTaskCount": each["desiredCount"],
            "runningTaskCount": each["runningCount"],
            "pendingTaskCount": each["pendingCount"],
            **(stages.traffic_weights(staged, new=each["id"] == latest.id) if staged else {}),
        }
        for each in shape["deployments"]
    )
    return {
        "targetServiceRevision": target,
        "sourceServiceRevisions": sources,
        "deploymentConfiguration": shape["deploymentConfiguration"],
        **(stages.lifecycle_fields(staged) if staged else {}),
    }


async def list_service_deployments(backend: Backend, request: Json) -> Json:
    page, service = Page(request, default=20), request["service"]
    cluster = request.get("cluster") or "".join(service.split("/")[1:-1])
    await backend.view({"cluster": cluster, "service": service})
    window = request.get("createdAt", {})
    after, before = window.get("after", 0), window.get("before", float("inf"))
    if not all(isinstance(each, int | float) for each in (after, before)):
        raise invalid("createdAt: its times must be seconds since 1970")
    found = {
        each["serviceDeploymentArn"]: each
        for each in await _of_service(backend, cluster, name_in(service))
        if after <= datetime.fromisoformat(each["createdAt"]).timestamp() <= before
        and each["status"] in (request.get("status") or [each["status"]])
    }
    arns = list(found)
    if page.after:
        arns = arns[arns.index(page.after) + 1 :] if page.after in found else []
    return {"serviceDeployments": [found[arn] for arn in page.of(arns)], **page.more}


async def describe_service_deployments(backend: Backend, request: Json) -> Json:
    found, failures = [], []
    for arn in at_most(request, "serviceDeploymentArns", 20):
        parts = arn.split("/")
        wanted = f"ecs-svc/{parts[-1]}"
        own = await _of_service(backend, parts[1], parts[2], wanted) if len(parts) == 4 else []
        matches = [each for each in own if name_in(each["serviceDeploymentArn"]) == parts[-1]]
        found += matches
        if not matches:
            failures.append(missing(arn))
    return {"serviceDeployments": found, "failures": failures}


async def continue_service_deployment(backend: Backend, request: Json) -> Json:
    if not request["hookId"]:
        raise invalid("hookId: is required")
    action = "rollback" if request.get("action") == "ROLLBACK" else "promote"
    found = await _find(backend, request["serviceDeploymentArn"])
    if found["status"] != "IN_PROGRESS":
        raise invalid(f"serviceDeploymentArn: the deployment is {found['status']}, and not paused")
    return await _act(backend, found, {"action": action, "hookId": request["hookId"]})


async def stop_service_deployment(backend: Backend, request: Json) -> Json:
    if request.get("stopType") == "ABORT":
        raise invalid("stopType: must be ROLLBACK")
    found = await _find(backend, request["serviceDeploymentArn"])
    if found["status"] == "ROLLBACK_IN_PROGRESS":
        return {"serviceDeploymentArn": found["serviceDeploymentArn"]}
    return await _act(backend, found, {"action": "rollback"})


async def _find(backend: Backend, arn: str) -> Json:
    reply = await describe_service_deployments(backend, {"serviceDeploymentArns": [arn]})
    if not reply["serviceDeployments"]:
        raise ApiError("ServiceDeploymentNotFoundException", "Service deployment not found")
    found: Json = reply["serviceDeployments"][0]
    return found


async def _act(backend: Backend, deployment: Json, event: Json) -> Json:
    """Only while it is in progress: later, a rollback would undo a release that has completed."""
    arn = deployment["serviceDeploymentArn"]
    _, cluster, name, number = arn.split("/")

    def event_for(service: Service | None) -> Json:
        latest = require_active(service).deployment
        if latest.id != f"ecs-svc/{number}" or not latest.in_progress:
            raise ApiError("ConflictException", "The service deployment is no longer in progress")
        return event | {"deploymentId": latest.id}

    await change_service(backend, {"cluster": cluster}, name, event_for)
    return {"serviceDeploymentArn": arn}
