"""What the operations of ELB and Cloud Map share. Their records are the default cluster's."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TypeVar

import msgspec
from botocore import xform_name

from moorage_api import rights, shapes
from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.request_checks import checked
from moorage_api.tag_lists import MAX_TAGS
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, Unavailable
from moorage_core.model.cluster import DEFAULT_CLUSTER, Cluster
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.record_kinds import Record, RecordVersion, kind_of
from moorage_core.model.routes import Membership
from moorage_core.model.service import Service, ServiceState
from moorage_core.routing.aws_resources import AwsResources
from moorage_ledger.account import AccessKey
from moorage_ledger.activity import Activity
from moorage_ledger.lookup import load_aws_resources

T = TypeVar("T")

MAX_RECORD_BYTES = 2**19


class _StaleError(Exception):
    """Another request changed a record first."""


@dataclass(frozen=True, slots=True)
class Member:
    """An ECS service whose tasks belong to a target group or to a Cloud Map service."""

    cluster: Cluster
    service: Service
    membership: Membership


@dataclass(frozen=True, slots=True)
class Call:
    """One attempt at an operation."""

    backend: Backend
    stored: AwsResources

    async def commit(
        self, *put: Record, delete: Iterable[Record] = (), change: Change | None = None
    ) -> None:
        """Each record has the version that was read, or 0 if it is new.

        Also put, unchanged, each record that a changed one refers to. Then it cannot be deleted
        by a request that did not see the reference.
        """
        change = change or Change()
        change.delete += map(RecordVersion.of, delete)
        for record in put:
            if len(msgspec.msgpack.encode(record)) > MAX_RECORD_BYTES:
                raise Invalid(
                    f"The resource, with its rules and tags, exceeds {MAX_RECORD_BYTES} B"
                )
            kind = kind_of(type(record))
            change.records.append(kind.at_version(record, kind.version_of(record) + 1))
        ledger = self.backend.ledger.cluster(DEFAULT_CLUSTER)
        [outcome] = [each async for each in ledger.commit([change])]
        if outcome.verdicts == [Verdict.STALE]:
            raise _StaleError
        if outcome.verdicts != [Verdict.DONE]:
            raise Unavailable(f"The ledger refused the change: {outcome.verdicts[0]}")

    async def clusters(self) -> list[Cluster]:
        """Those that may have a service, with every team's."""
        names = await Activity(self.backend.ledger).occupied()
        return [await self.backend.whole_cluster(name) for name in names]

    async def members(self, arn: str) -> list[Member]:
        return [
            Member(cluster, service, each)
            for cluster in await self.clusters()
            for service in cluster.services.values()
            if service.state is not ServiceState.INACTIVE
            for routing in [service.spec.target.routing]
            for each in routing.target_groups + routing.registries
            if each.arn == arn
        ]

    async def refuse_if_joined(self, arn: str) -> None:
        for each in await self.members(arn):
            if each.service.state is ServiceState.ACTIVE:
                user = f"the service {each.service.name} of the cluster {each.cluster.name}"
                raise ApiError("ResourceInUse", f"{arn} is in use by {user}")


@dataclass(frozen=True, kw_only=True)
class ResourceApi:
    service: str
    modules: tuple[ModuleType, ...]
    """Each operation is a function in one of them, named after it."""
    # Each API has its own names for these errors.
    invalid: str
    unsupported: str

    def check_operation(self, key: AccessKey, name: str) -> None:
        known = name in shapes.model(self.service).operation_names
        if not (known and any(hasattr(each, xform_name(name)) for each in self.modules)):
            message = f"{ascii(name[:100])[1:-1]} is not supported by Moorage"
            raise ApiError(self.unsupported, message)
        rights.check(key, self.service, name)

    async def answer(self, backend: Backend, name: str, data: Json) -> Json:
        function = xform_name(name)
        [operation] = (getattr(each, function) for each in self.modules if hasattr(each, function))
        try:
            request = checked(data, shapes.model(self.service).operation_model(name).input_shape)
            while True:
                stored = await load_aws_resources(backend.ledger.cluster(DEFAULT_CLUSTER))
                try:
                    reply: Json = await operation(Call(backend, stored), request)
                except _StaleError:
                    continue
                return reply
        except Invalid as error:
            raise ApiError(self.invalid, str(error)) from None


def new_id() -> str:
    return secrets.token_hex(8)


def find(records: Mapping[str, T], key: str, error: str) -> T:
    if key not in records:
        raise ApiError(error, f"{key[:300]} was not found")
    return records[key]


def check_limit(count: int, limit: int, error: str, what: str) -> None:
    if count > limit:
        raise ApiError(error, f"There may be at most {limit} {what}")


def retagged(
    tags: dict[str, str], put: list[Json], remove: Iterable[str], too_many: str
) -> dict[str, str]:
    added = {tag["Key"]: tag.get("Value", "") for tag in put}
    if len(added) < len(put):
        raise Invalid("Tags: a key is given twice")
    removed = set(remove)
    tags = {key: value for key, value in (tags | added).items() if key not in removed}
    check_limit(len(tags), MAX_TAGS, too_many, "tags on a resource")
    return tags


def tag_list(tags: dict[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
