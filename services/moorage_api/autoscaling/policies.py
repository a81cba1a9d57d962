"""The operations on scaling policies. Only target tracking on a predefined metric is supported."""

from msgspec.structs import replace

from moorage_api.autoscaling import requests
from moorage_api.autoscaling.requests import Resource
from moorage_api.backend import Backend
from moorage_core.admission.autoscaling import check_metric
from moorage_core.ecs import Json
from moorage_core.ecs.arns import timestamp
from moorage_core.errors import Invalid
from moorage_core.model.autoscaling import MAX_POLICIES, Autoscaling, Metric, ScalingPolicy
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.spec.autoscaling import check_target

CONFIGURATION = "TargetTrackingScalingPolicyConfiguration"
_TYPE, _HIGH_RESOLUTION = "TargetTrackingScaling", "HighResolution"
_NAMES = {
    Metric.CPU: "ECSServiceAverageCPUUtilization",
    Metric.MEMORY: "ECSServiceAverageMemoryUtilization",
    Metric.REQUESTS: "ALBRequestCountPerTarget",
}
_METRICS = {name: metric for metric, name in _NAMES.items()}
_METRIC_FIELD = f"{CONFIGURATION}.PredefinedMetricSpecification"
_MAX_COOLDOWN = 86_400
INSTEAD = f"Use {_TYPE}, with one of {', '.join(_METRICS)}"


async def put_scaling_policy(backend: Backend, request: Json) -> Json:
    resource, stated = Resource.named_by(request), _read(request, backend.now())

    def with_policy(service: Service | None) -> Autoscaling:
        known, policy = requests.target_of(resource, service), stated
        if service:
            check_metric(policy.metric, service.as_asked.spec.target, _METRIC_FIELD)
        for each in known.policies:
            if each.name == policy.name:
                policy = replace(policy, created_at=each.created_at)
        policies = requests.with_item(known.policies, policy, MAX_POLICIES, "scaling policies")
        return replace(known, policies=policies, stated="")

    await requests.change_target(backend, resource, with_policy)
    return {"PolicyARN": resource.arn_of("scalingPolicy", stated.name), "Alarms": []}


async def delete_scaling_policy(backend: Backend, request: Json) -> Json:
    resource = Resource.named_by(request)

    def without_policy(service: Service | None) -> Autoscaling:
        known = requests.target_of(resource, service)
        policies = requests.without_item(known.policies, request["PolicyName"], "scaling policy")
        return replace(known, policies=policies, stated="")

    await requests.change_target(backend, resource, without_policy, may_add_tasks=False)
    return {}


async def describe_scaling_policies(backend: Backend, request: Json) -> Json:
    names = request.get("PolicyNames")
    found = {
        f"{resource.id} {each.name}": _describe(resource, each)
        for resource, scaling in await requests.registered(backend, request)
        for each in scaling.policies
        if not names or each.name in names
    }
    return requests.page(request, "ScalingPolicies", found)


def _read(request: Json, now: Instant) -> ScalingPolicy:
    if (kind := request.get("PolicyType", _TYPE)) != _TYPE:
        raise Invalid(f"PolicyType: {kind} is not supported by Moorage. {INSTEAD}")
    stated = request.get(CONFIGURATION, {})
    if not (specification := stated.get("PredefinedMetricSpecification")):
        raise Invalid(f"{_METRIC_FIELD}: is required")
    name = specification["PredefinedMetricType"]
    if not (metric := _METRICS.get(name.removesuffix(_HIGH_RESOLUTION))):
        raise Invalid(f"{_METRIC_FIELD}: {name} is not supported by Moorage. {INSTEAD}")
    check_target(metric, stated["TargetValue"], f"{CONFIGURATION}.TargetValue")
    for field in "ScaleOutCooldown", "ScaleInCooldown":
        if not 0 <= stated.get(field, 0) <= _MAX_COOLDOWN:
            raise Invalid(f"{CONFIGURATION}.{field}: must be from 0 to {_MAX_COOLDOWN} seconds")
    return ScalingPolicy(
        name=requests.printable(request, "PolicyName"),
        metric=metric,
        target=float(stated["TargetValue"]),
        created_at=now,
        scale_out_cooldown=stated.get("ScaleOutCooldown"),
        scale_in_cooldown=stated.get("ScaleInCooldown"),
        disable_scale_in=stated.get("DisableScaleIn", False),
        high_resolution=name.endswith(_HIGH_RESOLUTION),
        resource_label=specification.get("ResourceLabel", ""),
    )


def _describe(resource: Resource, policy: ScalingPolicy) -> Json:
    metric = _NAMES[policy.metric] + _HIGH_RESOLUTION * policy.high_resolution
    return {
        **resource.fields,
        "PolicyARN": resource.arn_of("scalingPolicy", policy.name),
        "PolicyName": policy.name,
        "PolicyType": _TYPE,
        CONFIGURATION: {
            "TargetValue": policy.target,
            "PredefinedMetricSpecification": {
                "PredefinedMetricType": metric,
                "ResourceLabel": policy.resource_label or None,
            },
            "ScaleOutCooldown": policy.scale_out_cooldown,
            "ScaleInCooldown": policy.scale_in_cooldown,
            "DisableScaleIn": policy.disable_scale_in,
        },
        "Alarms": [],
        "CreationTime": timestamp(policy.created_at),
    }
