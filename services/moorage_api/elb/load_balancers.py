"""The operations on load balancers."""

from msgspec.structs import replace

from moorage_api.elb import attributes, requests
from moorage_api.errors import ApiError
from moorage_api.request_checks import refuse_unsupported
from moorage_api.resource_calls import Call, check_limit, find
from moorage_core.ecs import Json, timestamp
from moorage_core.errors import Invalid
from moorage_core.model.load_balancing import LoadBalancer

MAX_LOAD_BALANCERS = 50
_IN_ARN = {"application": "app", "network": "net"}


async def create_load_balancer(call: Call, request: Json) -> Json:
    """As on AWS, creating one that exists with the same settings returns it."""
    name, kind = requests.name_in(request), request.get("Type", "application")
    if kind not in _IN_ARN:
        raise Invalid("Type: must be application or network")
    if (scheme := request.get("Scheme", "internet-facing")) not in ("internet-facing", "internal"):
        raise Invalid("Scheme: must be internet-facing or internal")
    refuse_unsupported(request, "CustomerOwnedIpv4Pool", "IpamPools")
    wanted = LoadBalancer(
        name=name,
        version=0,
        arn=requests.new_arn("loadbalancer", f"{_IN_ARN[kind]}/{name}"),
        type=kind,
        scheme=scheme,
        subnets=_subnets(request),
        security_groups=tuple(sorted(request.get("SecurityGroups", ()))),
        created_at=call.backend.now(),
        tags=requests.tags_in(request),
    )
    if stored := requests.by_name(call.stored.load_balancers).get(name):
        if _settings(stored) != _settings(wanted):
            message = f"A load balancer named {name} exists, with other settings"
            raise ApiError("DuplicateLoadBalancerName", message)
    else:
        count = len(call.stored.whole.load_balancers) + 1
        check_limit(count, MAX_LOAD_BALANCERS, "TooManyLoadBalancers", "load balancers")
        own = len(call.stored.load_balancers) + 1
        call.check_share(own, MAX_LOAD_BALANCERS, "TooManyLoadBalancers", "load balancers")
        await call.commit(wanted)
    return {"LoadBalancers": [_describe(call, stored or wanted, await _dns_name(call))]}


def _settings(balancer: LoadBalancer) -> tuple[object, ...]:
    return balancer.type, balancer.scheme, balancer.subnets, balancer.security_groups


def _subnets(request: Json) -> tuple[str, ...]:
    if request.get("IpAddressType", "ipv4") != "ipv4":
        raise Invalid("IpAddressType: must be ipv4")
    mappings = request.get("SubnetMappings", ())
    for index, mapping in enumerate(mappings):
        for field in mapping.keys() - {"SubnetId"}:
            raise Invalid(f"SubnetMappings[{index}].{field}: is not supported by Moorage")
    mapped = (each["SubnetId"] for each in mappings if each)
    return tuple(sorted({*request.get("Subnets", ()), *mapped}))


async def describe_load_balancers(call: Call, request: Json) -> Json:
    requests.one_of(request, ("LoadBalancerArns", "Names"))
    named = requests.by_name(call.stored.load_balancers)
    asked = [requests.load_balancer(call, arn) for arn in request.get("LoadBalancerArns", ())]
    asked += (find(named, name, "LoadBalancerNotFound") for name in request.get("Names", ()))
    page, more = requests.one_page(request, {each.name: each for each in asked} or named)
    dns_name = await _dns_name(call)
    return {"LoadBalancers": [_describe(call, each, dns_name) for each in page], **more}


async def delete_load_balancer(call: Call, request: Json) -> Json:
    """Its listeners go with it. As on AWS, one that does not exist is no error."""
    if balancer := call.stored.load_balancers.get(request["LoadBalancerArn"]):
        if balancer.attributes.get(attributes.DELETION_PROTECTION) == "true":
            message = f"{balancer.name} cannot be deleted, since deletion protection is enabled"
            raise ApiError("OperationNotPermitted", message)
        await call.commit(delete=[balancer, *call.stored.listeners_of(balancer.arn)])
    return {}


async def describe_load_balancer_attributes(call: Call, request: Json) -> Json:
    balancer = requests.load_balancer(call, request["LoadBalancerArn"])
    return attributes.LOAD_BALANCER.described(balancer.attributes)


async def modify_load_balancer_attributes(call: Call, request: Json) -> Json:
    balancer = requests.load_balancer(call, request["LoadBalancerArn"])
    changed = attributes.LOAD_BALANCER.changed(balancer.attributes, request)
    await call.commit(replace(balancer, attributes=changed))
    return attributes.LOAD_BALANCER.described(changed)


async def describe_capacity_reservation(call: Call, request: Json) -> Json:
    """None can be made."""
    requests.load_balancer(call, request["LoadBalancerArn"])
    return {"CapacityReservationState": []}


async def set_security_groups(call: Call, request: Json) -> Json:
    balancer = requests.load_balancer(call, request["LoadBalancerArn"])
    groups = tuple(sorted(request["SecurityGroups"]))
    await call.commit(replace(balancer, security_groups=groups))
    return {"SecurityGroupIds": groups}


async def set_subnets(call: Call, request: Json) -> Json:
    balancer = requests.load_balancer(call, request["LoadBalancerArn"])
    await call.commit(balancer := replace(balancer, subnets=_subnets(request)))
    return {"AvailabilityZones": _zones(balancer), "IpAddressType": "ipv4"}


async def _dns_name(call: Call) -> str:
    """The address of a proxy, since a name of Moorage's own would not resolve for most clients."""
    notes = await call.backend.ledger.proxies.notes()
    return min((note.host for note in notes.values()), default="127.0.0.1")


def _describe(call: Call, balancer: LoadBalancer, dns_name: str) -> Json:
    return {
        "LoadBalancerArn": balancer.arn,
        "LoadBalancerName": balancer.name,
        "DNSName": dns_name,
        "CreatedTime": timestamp(balancer.created_at),
        "Type": balancer.type,
        "Scheme": balancer.scheme,
        "State": {"Code": "active", "Reason": _warning(call, balancer)},
        "AvailabilityZones": _zones(balancer),
        "SecurityGroups": balancer.security_groups,
        "IpAddressType": "ipv4",
    }


def _zones(balancer: LoadBalancer) -> list[Json]:
    return [{"SubnetId": subnet} for subnet in balancer.subnets]


def _warning(call: Call, balancer: LoadBalancer) -> str | None:
    """ELB's replies have no other field for one."""
    stated = {
        "Subnets": bool(balancer.subnets),
        "SecurityGroups": bool(balancer.security_groups),
        "SslPolicy": any(each.ssl_policy for each in call.stored.listeners_of(balancer.arn)),
    }
    unused = [field for field, is_stated in stated.items() if is_stated]
    unused += attributes.LOAD_BALANCER.without_effect(balancer.attributes)
    if not unused:
        return None
    return f"Stored, but not acted on: {', '.join(unused)}. {balancer.exposure}"
