"""The operations on clusters."""

from collections.abc import Collection

from moorage_api.arns import missing, name_in
from moorage_api.backend import Backend
from moorage_api.errors import ApiError, client_error, invalid
from moorage_api.paging import Page
from moorage_api.tag_lists import as_tag_list, read_tags
from moorage_core import ecs
from moorage_core.ecs import Json
from moorage_core.model.cluster import DEFAULT_CLUSTER, Cluster
from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.schedule import Schedule
from moorage_core.model.service import ServiceState
from moorage_core.spec.fields import NAME_PATTERN, not_acted_on

_ON_REQUEST = {"TAGS": "tags", "SETTINGS": "settings", "CONFIGURATIONS": "configuration"}
"""By the value of `include` that asks for it: a field that DescribeClusters otherwise omits."""


async def create_cluster(backend: Backend, request: Json) -> Json:
    """As on ECS, creating one that exists returns it."""
    name, tags = request.get("clusterName") or DEFAULT_CLUSTER, read_tags(request.get("tags", []))
    if not NAME_PATTERN.fullmatch(name):
        raise invalid("clusterName: must be 1 to 255 letters, digits, hyphens and underscores")
    ledger = backend.ledger
    existing = await ledger.account.settings_of(name) if await ledger.has_cluster(name) else None
    await ledger.account.set_settings(name, (existing or {}) | _settings(request))
    await ledger.account.retag(ecs.cluster_arn(name), tags)
    await ledger.create_cluster(name)
    return {"cluster": await _describe(backend, name)}


async def update_cluster(backend: Backend, request: Json) -> Json:
    name, account = (await backend.view(request)).cluster.name, backend.ledger.account
    await account.set_settings(name, (await account.settings_of(name) or {}) | _settings(request))
    return {"cluster": await _describe(backend, name)}


def _settings(request: Json) -> Json:
    return {
        key: value
        for key, value in request.items()
        if key not in ("cluster", "clusterName", "tags")
    }


async def delete_cluster(backend: Backend, request: Json) -> Json:
    cluster = (await backend.view(request)).cluster
    if cluster.name == DEFAULT_CLUSTER:
        raise client_error("The default cluster always exists")
    services = cluster.services.values()
    for kind, present in (
        ("Services", any(each.state is not ServiceState.INACTIVE for each in services)),
        ("Tasks", cluster.tasks),
        ("ContainerInstances", any(each.registered for each in cluster.instances.values())),
    ):
        if present:
            raise ApiError(f"ClusterContains{kind}Exception", f"The cluster still has {kind}")
    if cluster.records(Schedule):
        raise client_error("The cluster still has schedules")
    await backend.ledger.account.forget_cluster(cluster.name)
    await backend.ledger.delete_cluster(cluster.name)
    return {"cluster": await _describe(backend, cluster.name)}


async def describe_clusters(backend: Backend, request: Json) -> Json:
    names = request.get("clusters") or [DEFAULT_CLUSTER]
    if len(names) > 100:
        raise invalid("clusters: must have at most 100 items")
    include = request.get("include", ())
    found = {name: await _describe(backend, name_in(name), include) for name in names}
    return {
        "clusters": [each for each in found.values() if each],
        "failures": [missing(ecs.cluster_arn(name_in(n))) for n, each in found.items() if not each],
    }


async def list_clusters(backend: Backend, request: Json) -> Json:
    page = Page(request)
    names = page.of_all(await backend.ledger.clusters())
    return {"clusterArns": list(map(ecs.cluster_arn, names)), **page.more}


async def _describe(
    backend: Backend, name: str, include: Collection[str] = tuple(_ON_REQUEST)
) -> Json | None:
    account, arn = backend.ledger.account, ecs.cluster_arn(name)
    settings, active = await account.settings_of(name), await backend.ledger.has_cluster(name)
    if settings is None and not active:
        return None
    unused = [name for name, value in (settings or {}).items() if value]
    cluster = (await backend.view({"cluster": name})).cluster if active else None
    statistics = _statistics(cluster) if "STATISTICS" in include else []
    shape = {
        "statistics": statistics + ecs.as_attributes(not_acted_on(unused)),
        "settings": [{"name": "containerInsights", "value": "disabled"}],
        "capacityProviders": [],
        "defaultCapacityProviderStrategy": [],
        **(settings or {}),
        "clusterArn": arn,
        "clusterName": name,
        "status": "ACTIVE" if active else "INACTIVE",
        "tags": as_tag_list((await account.tags([arn]))[0]),
        **_counts(cluster),
    }
    if "ATTACHMENTS" in include:
        shape["attachments"] = []
    omitted = {field for value, field in _ON_REQUEST.items() if value not in include}
    return {"tags": [], "settings": []} | {k: v for k, v in shape.items() if k not in omitted}


def _statistics(cluster: Cluster | None) -> list[Json]:
    """Everything runs on instances, so it all counts as EC2."""
    counts, services = _counts(cluster), cluster.services.values() if cluster else ()
    on_instances = {
        "running{}TasksCount": counts["runningTasksCount"],
        "pending{}TasksCount": counts["pendingTasksCount"],
        "active{}ServiceCount": counts["activeServicesCount"],
        "draining{}ServiceCount": sum(each.state is ServiceState.DRAINING for each in services),
    }
    return [
        {"name": name.format(launch_type), "value": str(value)}
        for name, count in on_instances.items()
        for launch_type, value in (("EC2", count), ("Fargate", 0))
    ]


def _counts(cluster: Cluster | None) -> Json:
    tasks = cluster.tasks.values() if cluster else ()
    live = [task for task in tasks if task.live]
    running = sum(task.state is RUNNING for task in live)
    instances = cluster.instances.values() if cluster else ()
    services = cluster.services.values() if cluster else ()
    return {
        "registeredContainerInstancesCount": sum(each.registered for each in instances),
        "runningTasksCount": running,
        "pendingTasksCount": len(live) - running,
        "activeServicesCount": sum(each.state is ServiceState.ACTIVE for each in services),
    }
