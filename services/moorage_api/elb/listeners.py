"""The operations on listeners."""

import re

from msgspec.structs import replace

from moorage_api.elb import actions, attributes, requests
from moorage_api.errors import ApiError
from moorage_api.own_secrets import own_secrets
from moorage_api.request_checks import refuse_unsupported
from moorage_api.resource_calls import Call, check_limit
from moorage_core.admission.ownership import out_of_reach
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.commit import Change
from moorage_core.model.load_balancing import Forward, Listener, Redirect, Rule
from moorage_core.model.ownership import certificate_scope
from moorage_core.spec.ingress import certificate_reference
from moorage_core.spec.secret_references import Unresolved

MAX_LISTENERS = 50
MAX_CERTIFICATES = 25

_PROTOCOLS = {"application": ("HTTP", "HTTPS"), "network": ("TCP",)}
_STRICTER_THAN_TLS_1_2 = re.compile(r"TLS13-1-3|FIPS")


async def create_listener(call: Call, request: Json) -> Json:
    """As on AWS, creating one that exists with the same settings returns it."""
    balancer = requests.load_balancer(call, request["LoadBalancerArn"])
    for field in ("Protocol", "Port"):
        if field not in request:
            raise Invalid(f"{field}: is required")
    arn = requests.new_arn("listener", balancer.arn)
    default = Rule(
        arn=requests.new_arn("listener-rule", arn), priority=0, action=Forward(weights={})
    )
    blank = Listener(name="", version=0, arn=arn, load_balancer=balancer.arn, rules=(default,))
    wanted = await _with_settings(call, replace(blank, tags=requests.tags_in(request)), request)
    stored = call.stored.listeners_by_port.get(wanted.port)
    if stored and _settings(stored) == _settings(wanted):
        return {"Listeners": [_describe(stored)]}
    check_limit(
        len(call.stored.whole.listeners) + 1, MAX_LISTENERS, "TooManyListeners", "listeners"
    )
    await store(call, wanted)
    return {"Listeners": [_describe(wanted)]}


def _settings(listener: Listener) -> tuple[object, ...]:
    how = listener.protocol, listener.certificates[:1], listener.ssl_policy
    return listener.load_balancer, *how, listener.rules[-1].action


async def modify_listener(call: Call, request: Json) -> Json:
    stored = requests.listener(call, request["ListenerArn"])
    wanted = await _with_settings(call, stored, request)
    if wanted.port == stored.port:
        await store(call, wanted)
    else:
        await store(call, replace(wanted, version=0), in_place_of=stored)
    return {"Listeners": [_describe(wanted)]}


async def _with_settings(call: Call, listener: Listener, request: Json) -> Listener:
    refuse_unsupported(request, "AlpnPolicy")
    if request.get("MutualAuthentication", {}).get("Mode", "off") != "off":
        raise Invalid("MutualAuthentication: is not supported by Moorage")
    kind = requests.load_balancer(call, listener.load_balancer).type
    if (protocol := request.get("Protocol", listener.protocol)) not in _PROTOCOLS[kind]:
        supported = " or ".join(_PROTOCOLS[kind])
        raise ApiError("UnsupportedProtocol", f"Protocol: must be {supported} for the type {kind}")
    listener = replace(listener, name=str(request.get("Port", listener.name)), protocol=protocol)
    if "DefaultActions" in request:
        default = actions.with_action(call, listener.rules[-1], request, "DefaultActions")
        listener = replace(listener, rules=(*listener.rules[:-1], default))
    if protocol == "HTTPS":
        return await _with_tls(call, listener, request)
    for field in ("Certificates", "SslPolicy"):
        if request.get(field):
            raise Invalid(f"{field}: is only for the protocol HTTPS")
    return replace(listener, certificates=(), ssl_policy="")


async def _with_tls(call: Call, listener: Listener, request: Json) -> Listener:
    default = await _certificates(call, listener, request) or listener.certificates[:1]
    if len(default) != 1:
        raise Invalid("Certificates: must have exactly one, for the protocol HTTPS")
    policy = request.get("SslPolicy", listener.ssl_policy)
    if _STRICTER_THAN_TLS_1_2.search(policy):
        raise ApiError("SSLPolicyNotFound", "SslPolicy: the proxies always offer TLS 1.2 and 1.3")
    certificates = tuple(dict.fromkeys(default + listener.certificates[1:]))
    return replace(listener, certificates=certificates, ssl_policy=policy)


async def _certificates(call: Call, listener: Listener, request: Json) -> tuple[str, ...]:
    scope = certificate_scope(requests.load_balancer(call, listener.load_balancer).queue)
    stated = tuple(each.get("CertificateArn", "") for each in request.get("Certificates", ()))
    check_limit(len(stated), MAX_CERTIFICATES, "TooManyCertificates", "certificates")
    for index, text in enumerate(stated):
        try:
            reference = certificate_reference(text)
        except Invalid:
            reason = "must name a secret that has the chain and its key, since there is no ACM"
        else:
            found = (await own_secrets(call.backend).select([reference]))[reference]
            if not isinstance(found, Unresolved):
                if scope.allows(found.secret.queue):
                    continue
                found = out_of_reach(found.secret)
            reason = found.reason
        raise ApiError("CertificateNotFound", f"Certificates[{index}].CertificateArn: {reason}")
    return stated


async def _claim_port(call: Call, listener: Listener, change: Change) -> None:
    """All load balancers, and all `ingress` routes, are served at one address."""
    if other := call.stored.listeners_by_port.get(listener.port):
        message = f"Port: {listener.port} is taken by the listener {other.arn}"
        raise ApiError("DuplicateListener", message)
    if listener.port in call.stored.whole.listeners_by_port:
        raise ApiError("DuplicateListener", f"Port: {listener.port} is not available")
    ledger, caller = call.backend.ledger.cluster(DEFAULT_CLUSTER), call.backend.caller
    claims = await ledger.claims()
    if caller.is_bound:
        claims.queues = await ledger.queues_of(claims.ports)
    try:
        claims.check_listener(DEFAULT_CLUSTER, listener, change, caller)
    except Invalid as error:
        raise ApiError("DuplicateListener", str(error)) from None


async def store(call: Call, listener: Listener, in_place_of: Listener | None = None) -> None:
    """Checks that its rules suit its protocol, and commits it. Version 0 is for a new port."""
    for rule in listener.rules:
        action = rule.action
        if listener.protocol == "TCP" and not (rule.priority == 0 and isinstance(action, Forward)):
            message = "A TCP listener can only forward, and has no rules but its default action"
            raise ApiError("InvalidLoadBalancerAction", message)
        insecure = isinstance(action, Redirect) and action.protocol == "HTTP"
        if listener.protocol == "HTTPS" and insecure:
            raise ApiError("InvalidLoadBalancerAction", "HTTPS cannot be redirected to HTTP")
    groups = [each for each in map(call.stored.target_groups.get, listener.target_groups) if each]
    for group in groups:
        if (group.protocol == "TCP") != (listener.protocol == "TCP"):
            message = f"The target group {group.name} is {group.protocol}, not {listener.protocol}"
            raise ApiError("IncompatibleProtocols", message)
    balancer = requests.load_balancer(call, listener.load_balancer)
    change, replaced = Change(), [in_place_of] if in_place_of else []
    if listener.version == 0:
        await _claim_port(call, listener, change)
    await call.commit(listener, balancer, *groups, delete=replaced, change=change)


async def describe_listeners(call: Call, request: Json) -> Json:
    requests.one_of(request, ("LoadBalancerArn", "ListenerArns"), required=True)
    found = [requests.listener(call, arn) for arn in request.get("ListenerArns", ())]
    if arn := request.get("LoadBalancerArn"):
        found = call.stored.listeners_of(requests.load_balancer(call, arn).arn)
    page, more = requests.one_page(request, {f"{each.port:05}": each for each in found})
    return {"Listeners": [_describe(each) for each in page], **more}


async def delete_listener(call: Call, request: Json) -> Json:
    await call.commit(delete=[requests.listener(call, request["ListenerArn"])])
    return {}


async def describe_listener_attributes(call: Call, request: Json) -> Json:
    requests.listener(call, request["ListenerArn"])
    return attributes.LISTENER.described({})


async def modify_listener_attributes(call: Call, request: Json) -> Json:
    """Each can only be set to its default, so nothing is stored."""
    attributes.LISTENER.changed({}, request)
    return await describe_listener_attributes(call, request)


async def add_listener_certificates(call: Call, request: Json) -> Json:
    listener = requests.listener(call, request["ListenerArn"])
    if listener.protocol != "HTTPS":
        raise Invalid("ListenerArn: must be of an HTTPS listener")
    added = await _certificates(call, listener, request)
    certificates = tuple(dict.fromkeys(listener.certificates + added))
    check_limit(len(certificates), MAX_CERTIFICATES, "TooManyCertificates", "certificates")
    await call.commit(replace(listener, certificates=certificates))
    return {"Certificates": [{"CertificateArn": each, "IsDefault": False} for each in added]}


async def remove_listener_certificates(call: Call, request: Json) -> Json:
    listener = requests.listener(call, request["ListenerArn"])
    removed = {each.get("CertificateArn") for each in request["Certificates"]}
    if removed.intersection(listener.certificates[:1]):
        raise ApiError("OperationNotPermitted", "The default certificate cannot be removed")
    kept = tuple(each for each in listener.certificates if each not in removed)
    await call.commit(replace(listener, certificates=kept))
    return {}


async def describe_listener_certificates(call: Call, request: Json) -> Json:
    certificates = requests.listener(call, request["ListenerArn"]).certificates
    page, more = requests.one_page(request, {each: each for each in certificates})
    described = [{"CertificateArn": each, "IsDefault": each == certificates[0]} for each in page]
    return {"Certificates": described, **more}


def _describe(listener: Listener) -> Json:
    return {
        "ListenerArn": listener.arn,
        "LoadBalancerArn": listener.load_balancer,
        "Port": listener.port,
        "Protocol": listener.protocol,
        "Certificates": [{"CertificateArn": each} for each in listener.certificates[:1]] or None,
        "SslPolicy": listener.ssl_policy or None,
        "DefaultActions": actions.describe(listener.rules[-1]),
    }
