"""The operations on Cloud Map's services, which the code calls registries, as ECS does."""

from msgspec.structs import replace

from moorage_api.cloud_map import requests
from moorage_api.cloud_map.namespaces import finished
from moorage_api.errors import ApiError
from moorage_api.request_checks import one_page, refuse_unsupported
from moorage_api.resource_calls import Call, check_limit, name_taken, new_id
from moorage_core.ecs import Json, timestamp
from moorage_core.errors import Invalid
from moorage_core.model.cloud_map import Registry
from moorage_core.model.endpoint import DOMAIN
from moorage_core.routing.team_names import owns_name

MAX_REGISTRIES = 1000


async def create_service(call: Call, request: Json) -> Json:
    refuse_unsupported(request, "HealthCheckConfig")
    dns = request.get("DnsConfig", {})
    if not (namespace_id := request.get("NamespaceId") or dns.get("NamespaceId")):
        raise Invalid("NamespaceId: is required")
    namespace = requests.namespace(call, namespace_id)
    if dns and (request.get("Type") == "HTTP" or not namespace.has_dns):
        raise Invalid("DnsConfig: must be left out of an HTTP service, and in an HTTP namespace")
    if dns.get("RoutingPolicy") == "WEIGHTED":
        raise Invalid("DnsConfig.RoutingPolicy: must be MULTIVALUE in Moorage")
    name = requests.dns_name(f"{request['Name']}.{namespace.name}")
    if dns and name.endswith(f".{DOMAIN}"):
        raise Invalid(f"Name: {DOMAIN} is reserved for the names that every service has")
    if not owns_name(call.backend.caller, name, call.stored.whole.namespaces.values()):
        raise name_taken(Registry, name)
    request_id = request.get("CreatorRequestId", "")
    for stored in call.stored.registries.values():
        if stored.name == name:
            if request_id and request_id == stored.request_id:
                return {"Service": _describe(stored)}
            message = f"The service {name} exists"
            raise ApiError("ServiceAlreadyExists", message, ServiceId=stored.id)
    check_limit(
        len(call.stored.whole.registries) + 1, MAX_REGISTRIES, "ResourceLimitExceeded", "services"
    )
    own = len(call.stored.registries) + 1
    call.check_share(own, MAX_REGISTRIES, "ResourceLimitExceeded", "services")
    custom = request.get("HealthCheckCustomConfig")
    registry = Registry(
        name=name,
        version=0,
        stated_name=request["Name"],
        arn=requests.arn_of("service", f"srv-{new_id()}"),
        namespace=namespace.id,
        ttls=_ttls(dns) if dns else {},
        failure_threshold=None if custom is None else custom.get("FailureThreshold", 1),
        description=request.get("Description", ""),
        request_id=request_id,
        created_at=call.backend.now(),
        tags=requests.tags_in(request),
    )
    await call.commit(registry, namespace)
    return {"Service": _describe(registry)}


def _ttls(dns: Json) -> dict[str, int]:
    ttls = {each["Type"]: each["TTL"] for each in dns["DnsRecords"]}
    if not ttls or ttls.keys() - {"A", "SRV"}:
        raise Invalid("DnsConfig.DnsRecords: must be of the types A and SRV in Moorage")
    return ttls


async def update_service(call: Call, request: Json) -> Json:
    registry, change = requests.registry(call, request["Id"]), request["Service"]
    refuse_unsupported(change, "HealthCheckConfig")
    ttls = _ttls(change["DnsConfig"]) if "DnsConfig" in change else registry.ttls
    if ttls.keys() != registry.ttls.keys():
        raise Invalid("Service.DnsConfig.DnsRecords: their types cannot change")
    await call.commit(replace(registry, ttls=ttls, description=change.get("Description", "")))
    return finished("update_service", registry.id)


async def get_service(call: Call, request: Json) -> Json:
    return {"Service": _describe(requests.registry(call, request["Id"]))}


async def list_services(call: Call, request: Json) -> Json:
    found = {
        each.name: each
        for each in call.stored.registries.values()
        if requests.passes_filters(request, {"NAMESPACE_ID": each.namespace})
    }
    page, more = one_page(request, found, 100)
    return {"Services": [_describe(each) for each in page], **more}


async def delete_service(call: Call, request: Json) -> Json:
    registry = requests.registry(call, request["Id"])
    await call.refuse_if_joined(registry.arn)
    await call.commit(delete=[registry])
    return {}


def _describe(registry: Registry) -> Json:
    records = [{"Type": kind, "TTL": ttl} for kind, ttl in registry.ttls.items()]
    dns = {"NamespaceId": registry.namespace, "RoutingPolicy": "MULTIVALUE", "DnsRecords": records}
    threshold = registry.failure_threshold
    return {
        "Id": registry.id,
        "Arn": registry.arn,
        "Name": registry.stated_name,
        "NamespaceId": registry.namespace,
        "Description": registry.description or None,
        "Type": "DNS_HTTP" if records else "HTTP",
        "DnsConfig": dns if records else None,
        "HealthCheckCustomConfig": {"FailureThreshold": threshold} if threshold else None,
        "CreateDate": timestamp(registry.created_at),
        "CreatorRequestId": registry.request_id or None,
    }
