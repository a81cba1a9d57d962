"""Reads the request of one of Moorage's own operations, and finds the cluster that it names."""

from typing import TypeVar

import msgspec

from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, Unavailable, did_you_mean
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_ledger import ClusterLedger
from moorage_ledger.activity import Activity


class Request(
    msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True
):
    pass


class InCluster(Request, frozen=True, kw_only=True):
    cluster: str = DEFAULT_CLUSTER


R = TypeVar("R", bound=msgspec.Struct)


def read(request: Json, kind: type[R]) -> R:
    try:
        return msgspec.convert(request, kind)
    except msgspec.ValidationError as error:
        what, _, where = str(error).partition(" - at `$.")
        raise invalid(f"{where.removesuffix('`') or 'request'}: {what[:300]}") from None


async def existing_cluster(backend: Backend, name: str) -> ClusterLedger:
    """It reads only what the caller may see."""
    if not await backend.ledger.has_cluster(name):
        hint = did_you_mean(name, await backend.ledger.clusters())
        raise Invalid(f"There is no cluster named {name[:255]}{hint}")
    return backend.cluster_ledger(name)


async def cluster_to_list(backend: Backend, name: str) -> ClusterLedger:
    await refuse_if_empty(backend)
    return await existing_cluster(backend, name)


async def refuse_if_empty(backend: Backend) -> None:
    """An empty listing of an empty Redis would be untrue: agents may still be running tasks."""
    if not await backend.ledger.exists():
        raise Unavailable(
            "Redis holds no ledger. Either the services have never started, or Redis has lost "
            "its data and needs `moorage restore`."
        )


async def clusters_in_use(backend: Backend) -> list[str]:
    return await Activity(backend.ledger).occupied()
