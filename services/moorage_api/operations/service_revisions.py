"""DescribeServiceRevisions. A service revision is what one deployment was to run."""

import json

from moorage_api.arns import missing
from moorage_api.backend import Backend
from moorage_api.paging import at_most
from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.ecs.api_fields import deployment_fields
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service, ServiceSpec, Target
from moorage_core.spec.task_definition import parse_definition

_STATED_FIELDS = "loadBalancers", "monitoring", "serviceRegistries"


async def describe_service_revisions(backend: Backend, request: Json) -> Json:
    found, failures = [], []
    for arn in at_most(request, "serviceRevisionArns", 20):
        if shape := await _describe(backend, arn):
            found.append(shape)
        else:
            failures.append(missing(arn))
    return {"serviceRevisions": found, "failures": failures}


async def _describe(backend: Backend, arn: str) -> Json | None:
    kind, *parts = arn.split("/")
    if len(parts) != 3 or not kind.endswith(":service-revision"):
        return None
    cluster, name, deployment = parts[0], parts[1], f"ecs-svc/{parts[2]}"
    if not await backend.ledger.has_cluster(cluster):
        return None
    view = await backend.view({"cluster": cluster})
    service = view.cluster.services.get(name)
    recorded = await view.ledger.history.change_that_began(name, deployment)
    if recorded and recorded[1].spec:
        at, spec, images = recorded[0], recorded[1].spec, recorded[1].images
    elif service and service.deployment.id == deployment:  # An earlier release began it.
        at, spec, images = service.deployment.created_at, service.spec, {}
    else:
        return None
    if not images:
        revisions = await view.ledger.task_definitions.revisions([spec.target.definition])
        definitions = (parse_definition(each.text) for each in revisions.values())
        images = {c.name: c.image for each in definitions for c in each.container_definitions}
    digests = _digests(spec.target, service)
    containers = [
        {"containerName": container, "image": image, "imageDigest": digests.get(container)}
        for container, image in images.items()
    ]
    return _shape(cluster, name, deployment, spec, at) | {"containerImages": containers}


def _digests(target: Target, service: Service | None) -> dict[str, str | None]:
    """They are resolved after a deployment has begun, so only the service's record has them."""
    later = (service.spec.target, service.status.last_good) if service else ()
    same = (each for each in later if each and each.template_hash == target.template_hash)
    return {pin.container: pin.digest for pin in next(same, target).image_pins or ()}


def _shape(cluster: str, name: str, deployment: str, spec: ServiceSpec, at: Instant) -> Json:
    stated = json.loads(spec.extra_fields)
    return {
        **{field: stated[field] for field in _STATED_FIELDS if field in stated},
        "serviceRevisionArn": ecs.deployment_arn("service-revision", cluster, name, deployment),
        "serviceArn": ecs.service_arn(cluster, name),
        "clusterArn": ecs.cluster_arn(cluster),
        "taskDefinition": ecs.definition_arn(spec.target.definition),
        **deployment_fields(spec.extra_fields),
        "createdAt": ecs.timestamp(at),
    }
