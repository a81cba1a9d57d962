"""The operations on scalable targets: the limits of a service's count."""

from msgspec.structs import replace

from moorage_api.autoscaling import requests, tags
from moorage_api.autoscaling.requests import Resource
from moorage_api.backend import Backend
from moorage_core.admission.autoscaling import check_scalable
from moorage_core.ecs import Json
from moorage_core.ecs.arns import ACCOUNT, timestamp
from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import Autoscaling
from moorage_core.model.service import Service
from moorage_core.spec.autoscaling import check_limits

_ROLE = (
    f"arn:aws:iam::{ACCOUNT}:role/aws-service-role/ecs.application-autoscaling.amazonaws.com/"
    "AWSServiceRoleForApplicationAutoScaling_ECSService"
)
_SUSPENSIONS = {
    "DynamicScalingInSuspended": "scale_in_suspended",
    "DynamicScalingOutSuspended": "scale_out_suspended",
    "ScheduledScalingSuspended": "schedule_suspended",
}


async def register_scalable_target(backend: Backend, request: Json) -> Json:
    """What the request leaves out stays as it is."""
    resource = Resource.named_by(request)

    def registered(service: Service | None) -> Autoscaling:
        if service is None:
            raise Invalid(f"ECS service doesn't exist: {resource.id}")
        for spec in service.spec, service.as_asked.spec:
            check_scalable(spec, "ResourceId")
        for field in () if service.autoscaling else ("MinCapacity", "MaxCapacity"):
            if field not in request:
                raise Invalid(f"{field}: is required for a new scalable target")
        known = service.autoscaling or Autoscaling(min=-1, max=-1, created_at=backend.now())
        least, most = request.get("MinCapacity", known.min), request.get("MaxCapacity", known.max)
        check_limits(least, most, "MinCapacity", "MaxCapacity")
        suspended = {_SUSPENSIONS[key]: it for key, it in request.get("SuspendedState", {}).items()}
        wanted = replace(
            known,
            role=request.get("RoleARN", known.role),
            tags=tags.with_tags(known.tags, request.get("Tags", {})),
            **suspended,
        )
        if (least, most) != (known.min, known.max):
            wanted = replace(wanted, min=least, max=most, stated="")
        if wanted.within_limits(service.spec.desired) != service.spec.desired:
            wanted = replace(wanted, new_limits="RegisterScalableTarget")
        return wanted

    await requests.change_target(backend, resource, registered)
    return {"ScalableTargetARN": resource.arn}


async def deregister_scalable_target(backend: Backend, request: Json) -> Json:
    """Its policies and scheduled actions go with it. The count stays as it is."""
    resource = Resource.named_by(request)

    def removed(service: Service | None) -> None:
        requests.target_of(resource, service)

    await requests.change_target(backend, resource, removed, may_add_tasks=False)
    return {}


async def describe_scalable_targets(backend: Backend, request: Json) -> Json:
    found = {
        resource.id: {
            **resource.fields,
            "ScalableTargetARN": resource.arn,
            "MinCapacity": each.min,
            "MaxCapacity": each.max,
            "RoleARN": each.role or _ROLE,
            "CreationTime": timestamp(each.created_at),
            "SuspendedState": {key: getattr(each, name) for key, name in _SUSPENSIONS.items()},
        }
        for resource, each in await requests.registered(backend, request)
    }
    return requests.page(request, "ScalableTargets", found)
