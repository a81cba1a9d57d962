"""The operations on target groups."""

import re

from msgspec.structs import replace

from moorage_api.elb import attributes, requests
from moorage_api.errors import ApiError
from moorage_api.request_checks import refuse_unsupported
from moorage_api.resource_calls import Call, Member, check_limit, find
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.load_balancing import HealthCheck, TargetGroup
from moorage_core.model.task import Task
from moorage_core.routing.endpoints import NotReady, endpoint_of, why_not_ready

MAX_TARGET_GROUPS = 1000

_CHECK_FIELDS = {
    "HealthCheckProtocol": "protocol",
    "HealthCheckPort": "port",
    "HealthCheckPath": "path",
    "HealthCheckIntervalSeconds": "interval",
    "HealthCheckTimeoutSeconds": "timeout",
    "HealthyThresholdCount": "healthy_threshold",
    "UnhealthyThresholdCount": "unhealthy_threshold",
}
_DEFAULT_CHECKS = {
    "HTTP": HealthCheck(),
    "TCP": HealthCheck(protocol="TCP", timeout=10, codes="200-399"),
    "GRPC": HealthCheck(path="/AWS.ALB/healthcheck", codes="12"),
}
_PORT = re.compile(r"[1-9][0-9]{0,4}")
_PATH = re.compile(r"/[!-~]*")
_HTTP_CODES = re.compile(r"[2-5][0-9]{2}(-[2-5][0-9]{2})?(,[2-5][0-9]{2}(-[2-5][0-9]{2})?){0,19}")
_GRPC_CODES = re.compile(r"[0-9]{1,2}([-,][0-9]{1,2}){0,19}")

_HEALTH = {
    NotReady.STARTING: ("initial", "Elb.RegistrationInProgress"),
    NotReady.UNCHECKED: ("initial", "Elb.InitialHealthChecking"),
    NotReady.UNHEALTHY: ("unhealthy", "Target.FailedHealthChecks"),
    NotReady.UNREACHABLE: ("unhealthy", "Target.Timeout"),
    NotReady.STOPPING: ("draining", "Target.DeregistrationInProgress"),
}


async def create_target_group(call: Call, request: Json) -> Json:
    """As on AWS, creating one that exists with the same settings returns it."""
    name = requests.name_in(request)
    refuse_unsupported(request, "TargetControlPort", "QuicCidEncryptionEnabled")
    protocol = _choice(request, "Protocol", ("HTTP", "TCP"), required=True)
    versions = ("HTTP1", "HTTP2", "GRPC") if protocol == "HTTP" else ("HTTP1",)
    version = _choice(request, "ProtocolVersion", versions)
    _choice(request, "IpAddressType", ("ipv4",))
    if "Port" not in request:
        raise Invalid("Port: is required")
    wanted = TargetGroup(
        name=name,
        version=0,
        arn=requests.new_arn("targetgroup", name),
        protocol=protocol,
        protocol_version=version,
        port=request["Port"],
        target_type=_choice(request, "TargetType", ("instance", "ip")),
        vpc=request.get("VpcId", ""),
        check=_DEFAULT_CHECKS.get(version) or _DEFAULT_CHECKS[protocol],
        tags=requests.tags_in(request),
    )
    wanted = _with_check(wanted, request)
    if stored := requests.by_name(call.stored.target_groups).get(name):
        if replace(stored, version=0, arn=wanted.arn, attributes={}, tags=wanted.tags) != wanted:
            message = f"A target group named {name} exists, with other settings"
            raise ApiError("DuplicateTargetGroupName", message)
    else:
        count = len(call.stored.whole.target_groups) + 1
        check_limit(count, MAX_TARGET_GROUPS, "TooManyTargetGroups", "target groups")
        own = len(call.stored.target_groups) + 1
        call.check_share(own, MAX_TARGET_GROUPS, "TooManyTargetGroups", "target groups")
        await call.commit(wanted)
    return {"TargetGroups": _describe(call, [stored or wanted])}


def _choice(request: Json, field: str, choices: tuple[str, ...], *, required: bool = False) -> str:
    """The first is the default. Terraform sends an empty value for one that is not set."""
    value: str = request.get(field) or ("" if required else choices[0])
    if value not in choices:
        raise Invalid(f"{field}: must be {' or '.join(choices)} in Moorage")
    return value


def _with_check(group: TargetGroup, request: Json) -> TargetGroup:
    stated = {ours: request[field] for field, ours in _CHECK_FIELDS.items() if field in request}
    code_field = _code_field(group)
    for field, codes in request.get("Matcher", {}).items():
        pattern = _GRPC_CODES if field == "GrpcCode" else _HTTP_CODES
        if field != code_field or not pattern.fullmatch(codes):
            raise Invalid(f"Matcher: must have only {code_field}, with a code, a list or a range")
        stated["codes"] = codes
    check = replace(group.check, **stated)
    if request.get("HealthCheckEnabled") is False:
        raise Invalid("HealthCheckEnabled: must be true for the target types instance and ip")
    if check.protocol not in ("HTTP", "TCP"):
        raise Invalid("HealthCheckProtocol: must be HTTP or TCP in Moorage")
    if check.port != "traffic-port" and not (
        _PORT.fullmatch(check.port) and int(check.port) < 2**16
    ):
        raise Invalid("HealthCheckPort: must be traffic-port, or from 1 to 65535")
    if not _PATH.fullmatch(check.path):
        raise Invalid("HealthCheckPath: must begin with /, and have only printable ASCII, no space")
    return replace(group, check=check)


def _code_field(group: TargetGroup) -> str:
    return "GrpcCode" if group.protocol_version == "GRPC" else "HttpCode"


async def modify_target_group(call: Call, request: Json) -> Json:
    group = _with_check(requests.target_group(call, request["TargetGroupArn"]), request)
    await call.commit(group)
    return {"TargetGroups": _describe(call, [group])}


async def describe_target_groups(call: Call, request: Json) -> Json:
    requests.one_of(request, ("LoadBalancerArn", "TargetGroupArns", "Names"))
    found = named = requests.by_name(call.stored.target_groups)
    if names := request.get("Names"):
        found = {name: find(named, name, "TargetGroupNotFound") for name in names}
    elif arns := request.get("TargetGroupArns"):
        found = requests.by_name({arn: requests.target_group(call, arn) for arn in arns})
    elif arn := request.get("LoadBalancerArn"):
        requests.load_balancer(call, arn)
        used_by = call.stored.load_balancers_by_group
        found = {name: each for name, each in named.items() if arn in used_by.get(each.arn, ())}
    page, more = requests.one_page(request, found)
    return {"TargetGroups": _describe(call, page), **more}


async def delete_target_group(call: Call, request: Json) -> Json:
    if group := call.stored.target_groups.get(request["TargetGroupArn"]):
        if group.arn in call.stored.whole.load_balancers_by_group:
            raise ApiError("ResourceInUse", f"{group.arn} is in use by a listener or a rule")
        await call.refuse_if_joined(group.arn)
        await call.commit(delete=[group])
    return {}


async def describe_target_group_attributes(call: Call, request: Json) -> Json:
    return _attributes_of(requests.target_group(call, request["TargetGroupArn"]))


async def modify_target_group_attributes(call: Call, request: Json) -> Json:
    group = requests.target_group(call, request["TargetGroupArn"])
    changed = attributes.TARGET_GROUP.changed(group.attributes, request)
    await call.commit(group := replace(group, attributes=changed))
    return _attributes_of(group)


def _attributes_of(group: TargetGroup) -> Json:
    of_protocol = {"stickiness.type": "source_ip"} if group.protocol == "TCP" else {}
    return attributes.TARGET_GROUP.described(of_protocol | group.attributes)


async def describe_target_health(call: Call, request: Json) -> Json:
    group = requests.target_group(call, request["TargetGroupArn"])
    found = [
        described
        for member in await call.members(group.arn)
        for task in member.cluster.tasks_of(member.service.group)
        if (described := _describe_target(call, group, member, task))
    ]
    if "Targets" not in request:
        return {"TargetHealthDescriptions": found}
    asked = []
    for target in request["Targets"]:
        unknown = {"State": "unused", "Reason": "Target.NotRegistered"}
        matches = [each for each in found if _is_target(each["Target"], target)]
        asked += matches or [{"Target": target, "TargetHealth": unknown}]
    return {"TargetHealthDescriptions": asked}


def _is_target(target: Json, asked: Json) -> bool:
    return all(target[field] == asked.get(field, target[field]) for field in ("Id", "Port"))


def _describe_target(call: Call, group: TargetGroup, member: Member, task: Task) -> Json | None:
    endpoint = endpoint_of(task, member.cluster)
    port = endpoint.ports.get(member.membership.container_port) if endpoint else None
    if endpoint is None or port is None or not (task.live or task.deactivating):
        return None
    health = {"State": "healthy"}
    if group.arn not in call.stored.load_balancers_by_group:
        health = {"State": "unused", "Reason": "Target.NotInUse"}
    elif reason := why_not_ready(task, member.cluster):
        state, code = _HEALTH.get(reason, _HEALTH[NotReady.UNCHECKED])
        description = ". ".join(filter(None, (f"Task {task.id}: {reason}", task.target_failure)))
        health = {"State": state, "Reason": code, "Description": description}
    target = endpoint.address if group.target_type == "ip" else task.instance
    return {
        "Target": {"Id": target, "Port": port},
        "HealthCheckPort": port if group.check.port == "traffic-port" else group.check.port,
        "TargetHealth": health,
    }


def _describe(call: Call, groups: list[TargetGroup]) -> list[Json]:
    return [
        {
            "TargetGroupArn": group.arn,
            "TargetGroupName": group.name,
            "Protocol": group.protocol,
            "ProtocolVersion": group.protocol_version if group.protocol == "HTTP" else None,
            "Port": group.port,
            "VpcId": group.vpc or None,
            "TargetType": group.target_type,
            "IpAddressType": "ipv4",
            "LoadBalancerArns": sorted(call.stored.load_balancers_by_group.get(group.arn, ())),
            **_describe_check(group),
        }
        for group in groups
    ]


def _describe_check(group: TargetGroup) -> Json:
    fields = {field: getattr(group.check, ours) for field, ours in _CHECK_FIELDS.items()}
    fields["HealthCheckEnabled"] = True
    if group.check.protocol == "TCP":
        return fields | {"HealthCheckPath": None}
    return fields | {"Matcher": {_code_field(group): group.check.codes}}
