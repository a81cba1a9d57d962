"""The file of `moorage quota apply`: a cluster's whole tree of queues."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from moorage_core.errors import Invalid, did_you_mean
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.durations import MILLISECONDS, duration_in_words, read_duration
from moorage_core.model.grants import Grant
from moorage_core.model.queue import (
    DEFAULT_DELAY,
    DEFAULT_QUEUE,
    RESOURCES,
    ROOT,
    UNLIMITED,
    Amounts,
    Queue,
    lineage,
)
from moorage_core.spec.decoding import check_plain
from moorage_core.spec.fields import (
    Document,
    Name,
    Number,
    Text,
    TotalCpuUnits,
    TotalMebibytes,
    validate,
)
from moorage_core.spec.known_fields import check_field_names, declared_fields

MAX_QUEUES = 2000
MAX_DELAY_DAYS = 365
NEVER = "never"


def _read_delay(stated: Any) -> int | str:
    if str(stated).strip().lower() == NEVER:
        return NEVER
    if (delay := read_duration(stated)) is None:
        raise ValueError("must be a time with its unit, such as 0s, 90s, 5m or 1h30m; or never")
    if delay > MAX_DELAY_DAYS * MILLISECONDS["d"]:
        raise ValueError(f"must be at most {MAX_DELAY_DAYS}d, or never")
    return delay


def delay_in_words(delay: int | None) -> str:
    """As it would be written in a quota file."""
    return NEVER if delay is None else duration_in_words(delay)


def _queue_name(name: str) -> str:
    if len(name) > 255 or not re.fullmatch(r"root(\.[A-Za-z0-9_-]+){0,8}", name):
        raise ValueError(
            "must be like root.shop.web: at most 8 parts after root, "
            "of letters, digits, hyphens and underscores"
        )
    return name


def _grant(name: str) -> str:
    if name not in tuple(Grant):
        hint = did_you_mean(name, Grant) or f"; they are {', '.join(Grant)}"
        raise ValueError(f"is not a grant{hint}")
    return name


Count = Annotated[Number, Field(ge=0, le=10**9)]


class _Limits(Document):
    """CPU and memory may be written with units. Every other resource is a plain count."""

    cpu: TotalCpuUnits | None = None
    memory: TotalMebibytes | None = None

    def amounts(self, default: int) -> Amounts:
        stated = (getattr(self, name) for name in RESOURCES)
        return tuple(default if amount is None else amount for amount in stated)


if TYPE_CHECKING:
    Limits = _Limits
else:
    _counts = {name: (Count | None, None) for name in RESOURCES if name not in _Limits.model_fields}
    Limits = create_model("Limits", __base__=_Limits, **_counts)


class Preemption(Document):
    delay: Annotated[int | str, BeforeValidator(_read_delay)] | None = None


class StatedQueue(Document):
    name: Annotated[Text, AfterValidator(_queue_name)]
    max: Limits = Limits()
    guaranteed: Limits = Limits()
    preemption: Preemption = Preemption()
    max_priority: Annotated[Number, Field(ge=-(10**9), le=10**9)] | None = None
    grants: tuple[Annotated[Text, AfterValidator(_grant)], ...] | None = None


class QuotaFile(Document):
    cluster: Name = DEFAULT_CLUSTER
    queues: Annotated[tuple[StatedQueue, ...], Field(max_length=MAX_QUEUES)]


def refuse_blanks(value: object, path: str = "") -> None:
    """Refuses nulls. In a templated file, one is usually a variable that was not set."""
    if value is None:
        raise Invalid(f"{path.lstrip('.')}: is blank; give it a value, or leave it out")
    if isinstance(value, dict):
        for name, item in value.items():
            refuse_blanks(item, f"{path}.{name}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            refuse_blanks(item, f"{path}[{index}]")


def parse_quota(data: object) -> tuple[str, list[Queue]]:
    """The cluster and its queues, in order of name. Raises `Invalid`, naming the field."""
    if not isinstance(data, dict):
        raise Invalid("queues: the file must be an object that holds this list")
    check_plain(data)
    check_field_names(data, declared_fields(QuotaFile))
    file = validate(QuotaFile, data)
    # The SDK may pass None to mean the default, but not for a limit: that would remove the limit.
    for index, given in enumerate(data["queues"]):
        refuse_blanks(given.get("max", {}), f"queues[{index}].max")
        refuse_blanks(given.get("guaranteed") or {}, f"queues[{index}].guaranteed")
    stated = {name: StatedQueue(name=name) for name in (ROOT, DEFAULT_QUEUE)}
    paths: dict[str, str] = {}
    for index, each in enumerate(file.queues):
        if each.name in paths:
            raise Invalid(f"queues[{index}].name: {each.name} is given twice")
        stated[each.name], paths[each.name] = each, f"queues[{index}]"

    queues: dict[str, Queue] = {}
    for name in sorted(stated, key=lineage):
        parent = name.rpartition(".")[0]
        if parent and parent not in queues:
            raise Invalid(f"{paths[name]}.name: {name} has no parent; list {parent} too")
        delay = stated[name].preemption.delay
        inherited = queues[parent].delay if parent else DEFAULT_DELAY
        queues[name] = Queue(
            name=name,
            max=stated[name].max.amounts(default=UNLIMITED),
            guaranteed=stated[name].guaranteed.amounts(default=0),
            delay=inherited if delay is None else delay if isinstance(delay, int) else None,
            max_priority=_max_priority(stated[name], queues.get(parent), paths.get(name, "")),
            grants=_grants(stated[name], queues.get(parent)),
        )
    for index in range(len(RESOURCES)):
        _check_limits(queues, paths, index)
    return file.cluster, list(queues.values())


def _max_priority(stated: StatedQueue, parent: Queue | None, path: str) -> int | None:
    own, inherited = stated.max_priority, parent.max_priority if parent else None
    if parent and own is not None and inherited is not None and own > inherited:
        raise Invalid(
            f"{path}.maxPriority: {stated.name} has {own}, "
            f"which is above the {inherited} of {parent.name}"
        )
    return inherited if own is None else own


def _grants(stated: StatedQueue, parent: Queue | None) -> tuple[str, ...]:
    if stated.grants is None:
        return parent.grants if parent else ()
    return tuple(each.value for each in Grant if each in stated.grants)


def _check_limits(queues: dict[str, Queue], paths: dict[str, str], index: int) -> None:
    """For one resource: no max, guarantee or sum of guarantees may exceed an ancestor's max."""
    resource = RESOURCES[index]

    def tightest(names: Sequence[str]) -> tuple[int, str]:
        return min(((queues[name].max[index], name) for name in names), default=(UNLIMITED, ""))

    guaranteed_below = defaultdict[str, int](int)
    for name, queue in reversed(queues.items()):
        own, guaranteed, below = queue.max[index], queue.guaranteed[index], guaranteed_below[name]
        limit, limited_by = tightest(lineage(name)[:-1])
        if limit < own < UNLIMITED:
            raise Invalid(
                f"{paths[name]}.max.{resource}: {name} has {own}, "
                f"which is above the {limit} of {limited_by}"
            )
        limit, limited_by = tightest(lineage(name))
        if guaranteed > limit:
            raise Invalid(
                f"{paths[name]}.guaranteed.{resource}: {name} is guaranteed {guaranteed}, "
                f"which is above the max of {limit} of {limited_by}"
            )
        if below > own:
            raise Invalid(
                f"{paths[name]}.max.{resource}: {name} has {own}, "
                f"but the queues beneath it are guaranteed {below} together"
            )
        guaranteed_below[name.rpartition(".")[0]] += max(guaranteed, below)
