"""The part of Application Auto Scaling's API that scales ECS services.

targets, policies, scheduled_actions, activities, tags
                one function for each operation, named after it
requests        finding the service that a request names, and changing its autoscaling
"""

from botocore import xform_name

from moorage_api import rights, shapes
from moorage_api.autoscaling import activities, policies, scheduled_actions, tags, targets
from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.request_checks import checked
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_ledger.account import AccessKey

TARGET = "AnyScaleFrontendService"
SERVICE = "application-autoscaling"
MODULES = (targets, policies, scheduled_actions, activities, tags)

_REFUSED = {
    "StepScalingPolicyConfiguration": "step scaling",
    "PredictiveScalingPolicyConfiguration": "predictive scaling",
    "CustomizedMetricSpecification": "a custom metric",
}


async def answer(backend: Backend, key: AccessKey, name: str, data: Json) -> Json:
    model, function = shapes.model(SERVICE), xform_name(name)
    found = [getattr(each, function) for each in MODULES if hasattr(each, function)]
    if not (found and name in model.operation_names):
        message = f"{ascii(name[:100])[1:-1]} is not supported by Moorage"
        raise ApiError("UnsupportedFeatureException", message)
    rights.check(key, SERVICE, name)
    try:
        _refuse_unsupported(data)
        reply = await found[0](backend, checked(data, model.operation_model(name).input_shape))
    except Invalid as error:
        raise ApiError("ValidationException", str(error)) from None
    return shapes.write_reply(name, reply, SERVICE)


def _refuse_unsupported(data: Json) -> None:
    tracking = data.get(policies.CONFIGURATION)
    stated = data | (tracking if isinstance(tracking, dict) else {})
    for field, what in _REFUSED.items():
        if stated.get(field) is not None:
            raise Invalid(f"{field}: {what} is not supported by Moorage. {policies.INSTEAD}")
