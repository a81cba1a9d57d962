"""The operations on namespaces, and GetOperation."""

import re

from msgspec.structs import replace

from moorage_api.cloud_map import requests
from moorage_api.errors import ApiError
from moorage_api.request_checks import one_page
from moorage_api.resource_calls import Call, check_limit, name_taken, new_id
from moorage_core.ecs import Json, timestamp
from moorage_core.errors import Invalid
from moorage_core.model.claims import claims_of
from moorage_core.model.cloud_map import Namespace
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.commit import Change
from moorage_core.model.endpoint import DNS_TTL, DOMAIN
from moorage_core.model.team_records import owns_service
from moorage_core.routing import team_names
from moorage_ledger.lookup import load_aws_resources

MAX_NAMESPACES = 50

_OPERATION_ID = re.compile(r"((?:create|update|delete)_(namespace|service))-((?:ns|srv)-\w{16})")


def finished(operation: str, target: str) -> Json:
    """An operation is over before its reply is sent, so its id can say all there is to know."""
    return {"OperationId": f"{operation}-{target}"}


async def get_operation(call: Call, request: Json) -> Json:
    if not (match := _OPERATION_ID.fullmatch(request["OperationId"])):
        raise ApiError("OperationNotFound", "OperationId: is not one that an earlier reply gave")
    operation, kind, target = match.groups()
    described = {"Id": match[0], "Type": operation.upper(), "Targets": {kind.upper(): target}}
    return {"Operation": described | {"Status": "SUCCESS"}}


async def create_private_dns_namespace(call: Call, request: Json) -> Json:
    """Its names are answered on every host, whatever its `Vpc`."""
    if "Properties" in request:
        raise Invalid(f"Properties: cannot be set, since every TTL is {DNS_TTL} s")
    return await _create(call, request, has_dns=True)


async def create_http_namespace(call: Call, request: Json) -> Json:
    return await _create(call, request, has_dns=False)


async def _create(call: Call, request: Json, *, has_dns: bool) -> Json:
    name, request_id = requests.dns_name(request["Name"]), request.get("CreatorRequestId", "")
    if has_dns and f".{name}".endswith(f".{DOMAIN}"):
        raise Invalid(f"Name: {DOMAIN} is reserved for the names that every service has")
    for stored in call.stored.namespaces.values():
        if stored.name == name:
            if request_id and request_id == stored.request_id:
                return finished("create_namespace", stored.id)
            message = f"The namespace {name} exists"
            raise ApiError("NamespaceAlreadyExists", message, NamespaceId=stored.id)
    count = len(call.stored.whole.namespaces) + 1
    check_limit(count, MAX_NAMESPACES, "ResourceLimitExceeded", "namespaces")
    own = len(call.stored.namespaces) + 1
    call.check_share(own, MAX_NAMESPACES, "ResourceLimitExceeded", "namespaces")
    namespace = Namespace(
        name=name,
        version=0,
        stated_name=request["Name"],
        arn=requests.arn_of("namespace", f"ns-{new_id()}"),
        has_dns=has_dns,
        description=request.get("Description", ""),
        request_id=request_id,
        created_at=call.backend.now(),
        tags=requests.tags_in(request),
    )
    change = await _claim_domain(call, namespace) if call.backend.caller.is_bound else None
    await call.commit(namespace, change=change)
    return finished("create_namespace", namespace.id)


async def _claim_domain(call: Call, namespace: Namespace) -> Change:
    """A team's names are answered in every team's tasks, so they must hide no one else's."""
    caller, name, change = call.backend.caller, namespace.name, Change()
    ledger = call.backend.ledger.cluster(DEFAULT_CLUSTER)
    # The version is read first, so the change is stale if a team has made one since.
    (await ledger.claims(ports=False)).require_unchanged(change, namespace)
    everyones = await load_aws_resources(ledger)
    around = team_names.nearest_namespace(name, everyones.namespaces.values())
    if not (team_names.is_private(name) or (around and caller.owns(around.queue))):
        raise Invalid(
            "Name: for a key that is bound to queues, must be a name of its own that ends in "
            ".local or .internal. An administrator can make any other, and hand it over"
        )
    others = [each.name for each in everyones.namespaces.values() if not caller.owns(each.queue)]
    others += (each.name for each in everyones.registries.values() if not caller.owns(each.queue))
    for cluster in await call.clusters():
        services = (each for each in cluster.services.values() if not owns_service(caller, each))
        others += (alias.name for each in services for alias in claims_of(each)[1])
    inside_another = around and not caller.owns(around.queue)
    if inside_another or any(team_names.is_within(each, name) for each in others):
        raise name_taken(Namespace, name)
    return change


async def update_private_dns_namespace(call: Call, request: Json) -> Json:
    namespace, change = requests.namespace(call, request["Id"]), request["Namespace"]
    if "Properties" in change:
        raise Invalid(f"Namespace.Properties: cannot be set, since every TTL is {DNS_TTL} s")
    await call.commit(replace(namespace, description=change.get("Description", "")))
    return finished("update_namespace", namespace.id)


async def update_http_namespace(call: Call, request: Json) -> Json:
    return await update_private_dns_namespace(call, request)


async def get_namespace(call: Call, request: Json) -> Json:
    return {"Namespace": _describe(call, requests.namespace(call, request["Id"]))}


async def list_namespaces(call: Call, request: Json) -> Json:
    found = {
        each.name: each
        for each in call.stored.namespaces.values()
        if requests.passes_filters(
            request, {"TYPE": _type(each), "NAME": each.stated_name, "HTTP_NAME": each.stated_name}
        )
    }
    page, more = one_page(request, found, 100)
    return {"Namespaces": [_describe(call, each) for each in page], **more}


async def delete_namespace(call: Call, request: Json) -> Json:
    namespace = requests.namespace(call, request["Id"])
    if any(each.namespace == namespace.id for each in call.stored.whole.registries.values()):
        raise ApiError("ResourceInUse", f"The namespace {namespace.name} still has services")
    await call.commit(delete=[namespace])
    return finished("delete_namespace", namespace.id)


def _service_count(call: Call, namespace: Namespace) -> int:
    return sum(each.namespace == namespace.id for each in call.stored.registries.values())


def _type(namespace: Namespace) -> str:
    return "DNS_PRIVATE" if namespace.has_dns else "HTTP"


def _describe(call: Call, namespace: Namespace) -> Json:
    return {
        "Id": namespace.id,
        "Arn": namespace.arn,
        "Name": namespace.stated_name,
        "Type": _type(namespace),
        "Description": namespace.description or None,
        "ServiceCount": _service_count(call, namespace),
        "Properties": {
            "DnsProperties": {"SOA": {"TTL": DNS_TTL}} if namespace.has_dns else {},
            "HttpProperties": {"HttpName": namespace.stated_name},
        },
        "CreateDate": timestamp(namespace.created_at),
        "CreatorRequestId": namespace.request_id or None,
    }
