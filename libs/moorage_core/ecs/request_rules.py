"""The rules by which ECS refuses a request that fits botocore's model. Each raises `Invalid`.

They apply only to requests to the API, and never to what is stored. ECS also asks for subnets and
for capacity providers that exist. Those have no meaning here, so no request needs them.
"""

from moorage_core.ecs.arns import Json
from moorage_core.errors import Invalid
from moorage_core.model.capacity_provider import BUILT_IN

MAX_STRATEGY_ITEMS = 20
MAX_SERVICE_TOKEN = 36

_STRATEGY_MAXIMUMS = {"weight": 1000, "base": 100_000}
_NETWORK = "networkConfiguration.awsvpcConfiguration"


def check_request(operation: str, request: Json) -> None:
    """What can be told from the request alone, which has been checked against its shape."""
    check_tags(request.get("tags", []))
    if operation in ("CreateService", "UpdateService", "RunTask", "StartTask"):
        _check_launch(request)
        _check_network(request)
    if operation in ("CreateCluster", "PutClusterCapacityProviders"):
        _check_default_strategy(request)
    if operation in ("RunTask", "StartTask") and request.get("propagateTags") == "SERVICE":
        raise Invalid("propagateTags: cannot be SERVICE, since the task has no service")
    if operation == "CreateService":
        _check_new_service(request)
    if operation == "ListTasks" and request.get("startedBy"):
        for field in "containerInstance", "family", "serviceName":
            if request.get(field):
                raise Invalid(f"{field}: must be left out with startedBy")


def check_tags(tags: list[Json]) -> None:
    for index, tag in enumerate(tags):
        if tag.get("key", "").lower().startswith("aws:"):
            raise Invalid(f'tags[{index}].key: must not begin with "aws:"')


def check_network_mode(request: Json, mode: str) -> None:
    """`mode` is that of the task definition which the request is to run."""
    if mode == "awsvpc":
        return
    if request.get("networkConfiguration"):
        raise Invalid(f"networkConfiguration: is only for the network mode awsvpc, and not {mode}")
    if field := _fargate_field(request):
        raise Invalid(f"{field}: FARGATE needs the network mode awsvpc, and not {mode}")


def check_compatibilities(definition: Json) -> None:
    stated = definition.get("requiresCompatibilities")
    if not (isinstance(stated, list) and "FARGATE" in stated):
        return
    if definition.get("networkMode") != "awsvpc":
        raise Invalid("networkMode: must be awsvpc, since requiresCompatibilities has FARGATE")
    for field in "cpu", "memory":
        if not definition.get(field):
            raise Invalid(f"{field}: is required, since requiresCompatibilities has FARGATE")


def _fargate_field(request: Json) -> str:
    """The field that asks for Fargate, if one does."""
    if request.get("launchType") == "FARGATE":
        return "launchType"
    strategy = request.get("capacityProviderStrategy", ())
    asks = any(item["capacityProvider"] in BUILT_IN for item in strategy)
    return "capacityProviderStrategy" if asks else ""


def _check_launch(request: Json) -> None:
    if strategy := request.get("capacityProviderStrategy"):
        if request.get("launchType"):
            raise Invalid("launchType: must be left out with capacityProviderStrategy")
        _check_strategy(strategy, "capacityProviderStrategy")
    if request.get("platformVersion") and request.get("launchType") in ("EC2", "EXTERNAL"):
        raise Invalid(f"platformVersion: must be left out with launchType {request['launchType']}")
    if _fargate_field(request):
        for field in "placementConstraints", "placementStrategy":
            if request.get(field):
                raise Invalid(f"{field}: must be left out with FARGATE. Use the launchType EC2")


def _check_strategy(strategy: list[Json], field: str) -> None:
    if len(strategy) > MAX_STRATEGY_ITEMS:
        raise Invalid(f"{field}: must have at most {MAX_STRATEGY_ITEMS} items")
    names = [item["capacityProvider"] for item in strategy]
    for index, item in enumerate(strategy):
        if names[index] in names[:index]:
            raise Invalid(f"{field}[{index}].capacityProvider: is given twice")
        for name, most in _STRATEGY_MAXIMUMS.items():
            if item.get(name, 0) > most:
                raise Invalid(f"{field}[{index}].{name}: the maximum is {most}")
    if sum(bool(item.get("base")) for item in strategy) > 1:
        raise Invalid(f"{field}: only one item may have a base")
    if len(strategy) > 1 and not any(item.get("weight") for item in strategy):
        raise Invalid(f"{field}: at least one item must have a weight above 0")
    if len({name in BUILT_IN for name in names}) > 1:
        raise Invalid(f"{field}: cannot have both Fargate's capacity providers and others")


def _check_default_strategy(request: Json) -> None:
    field = "defaultCapacityProviderStrategy"
    _check_strategy(strategy := request.get(field, []), field)
    for index, item in enumerate(strategy):
        if item["capacityProvider"] not in request.get("capacityProviders", ()):
            raise Invalid(f"{field}[{index}].capacityProvider: must be in capacityProviders")


def _check_network(request: Json) -> None:
    if not (stated := request.get("networkConfiguration", {}).get("awsvpcConfiguration")):
        return
    if not 1 <= len(stated["subnets"]) <= 16:
        raise Invalid(f"{_NETWORK}.subnets: must have from 1 to 16 items")
    if len(stated.get("securityGroups", ())) > 5:
        raise Invalid(f"{_NETWORK}.securityGroups: must have at most 5 items")
    if stated.get("assignPublicIp") == "ENABLED" and request.get("launchType") == "EC2":
        raise Invalid(f"{_NETWORK}.assignPublicIp: cannot be ENABLED with launchType EC2")


def _check_new_service(request: Json) -> None:
    if len(request.get("clientToken", "")) > MAX_SERVICE_TOKEN:
        raise Invalid(f"clientToken: must have at most {MAX_SERVICE_TOKEN} characters")
    if request.get("schedulingStrategy") == "DAEMON" and (field := _fargate_field(request)):
        raise Invalid(f"{field}: a DAEMON cannot run on FARGATE. Use the launchType EC2")
