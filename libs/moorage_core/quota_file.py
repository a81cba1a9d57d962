"""The file of `moorage quota apply`: a cluster's whole tree of queues."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from moorage_core.cluster import DEFAULT_CLUSTER
from moorage_core.decoding import check_plain
from moorage_core.errors import Invalid
from moorage_core.fields import (
    Document,
    Name,
    Number,
    Text,
    TotalCpuUnits,
    TotalMebibytes,
    did_you_mean,
    validate,
)
from moorage_core.queues import (
    DEFAULT_DELAY,
    DEFAULT_QUEUE,
    NO_LIMIT,
    NOTHING,
    RESOURCES,
    ROOT,
    Amounts,
    Queue,
    lineage,
)

MAX_QUEUES = 2000
MAX_DELAY_DAYS = 365
NEVER = "never"

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *(ms|[dhms]) *"


def _read_delay(stated: Any) -> int | str:
    text = str(stated).strip().lower()
    if text in (NEVER, "0"):
        return 0 if text == "0" else NEVER
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("must be a time with its unit, such as 0s, 90s, 5m or 1h30m; or never")
    delay = sum(Decimal(number) * _MILLISECONDS[unit] for number, unit in re.findall(_PART, text))
    if delay > MAX_DELAY_DAYS * _MILLISECONDS["d"]:
        raise ValueError(f"must be at most {MAX_DELAY_DAYS}d, or never")
    return round(delay)


def delay_in_words(delay: int | None) -> str:
    """As the file would have it."""
    if delay is None:
        return NEVER
    words = ""
    for unit, length in _MILLISECONDS.items():
        count, delay = divmod(delay, length)
        words += f"{count}{unit}" * bool(count)
    return words or "0s"


def _queue_name(name: str) -> str:
    if len(name) > 255 or not re.fullmatch(r"root(\.[A-Za-z0-9_-]+){0,8}", name):
        raise ValueError(
            "must be like root.shop.web: at most 8 parts after root, "
            "of letters, digits, hyphens and underscores"
        )
    return name


class Section(Document):
    """A misspelt field would lift a limit, so none is passed over."""

    @pydantic.model_validator(mode="after")
    def _no_other_fields(self) -> "Section":
        for key in self.model_extra or ():
            known = list(type(self).model_fields)
            hint = did_you_mean(key, known) or f"; it has {', '.join(known)}"
            raise ValueError(f".{key[:100]}: is not a known field{hint}")
        return self


Count = Annotated[Number, Field(ge=0, le=10**9)]


class Limits(Section):
    cpu: TotalCpuUnits | None = None
    memory: TotalMebibytes | None = None
    eni: Count | None = None
    gpu: Count | None = None
    tasks: Count | None = None

    def over(self, defaults: Amounts) -> Amounts:
        stated = (getattr(self, name) for name in RESOURCES)
        return tuple(
            default if amount is None else amount
            for amount, default in zip(stated, defaults, strict=True)
        )


class Preemption(Section):
    delay: Annotated[int | str, BeforeValidator(_read_delay)] | None = None


class StatedQueue(Section):
    name: Annotated[Text, AfterValidator(_queue_name)]
    max: Limits = Limits()
    guaranteed: Limits = Limits()
    preemption: Preemption = Preemption()


class QuotaFile(Section):
    cluster: Name = DEFAULT_CLUSTER
    queues: Annotated[tuple[StatedQueue, ...], Field(max_length=MAX_QUEUES)]


def parse_quota(data: object) -> tuple[str, list[Queue]]:
    """The cluster and its queues, in order of name. Raises `Invalid`, naming the place."""
    if not isinstance(data, dict):
        raise Invalid("queues: the file must be an object that holds this list")
    check_plain(data)
    file = validate(QuotaFile, data)
    stated = {name: StatedQueue(name=name) for name in (ROOT, DEFAULT_QUEUE)}
    places: dict[str, str] = {}
    for index, each in enumerate(file.queues):
        if each.name in places:
            raise Invalid(f"queues[{index}].name: {each.name} is given twice")
        stated[each.name], places[each.name] = each, f"queues[{index}]"

    queues: dict[str, Queue] = {}
    for name in sorted(stated, key=lineage):
        parent = name.rpartition(".")[0]
        if parent and parent not in queues:
            raise Invalid(f"{places[name]}.name: {name} has no parent; list {parent} too")
        delay = stated[name].preemption.delay
        inherited = queues[parent].delay if parent else DEFAULT_DELAY
        queues[name] = Queue(
            name=name,
            max=stated[name].max.over(NO_LIMIT),
            guaranteed=stated[name].guaranteed.over(NOTHING),
            delay=inherited if delay is None else delay if isinstance(delay, int) else None,
        )
    for index in range(len(RESOURCES)):
        _check_limits(queues, places, index)
    return file.cluster, list(queues.values())


def _check_limits(queues: dict[str, Queue], places: dict[str, str], index: int) -> None:
    resource = RESOURCES[index]

    def tightest(names: Sequence[str]) -> tuple[int, str]:
        return min(((queues[name].max[index], name) for name in names), default=(NO_LIMIT[0], ""))

    promised_below = defaultdict[str, int](int)
    for name, queue in reversed(queues.items()):
        own, guaranteed, below = queue.max[index], queue.guaranteed[index], promised_below[name]
        limit, holder = tightest(lineage(name)[:-1])
        if limit < own < NO_LIMIT[index]:
            raise Invalid(
                f"{places[name]}.max.{resource}: {name} has {own}, "
                f"which is above the {limit} of {holder}"
            )
        limit, holder = tightest(lineage(name))
        if guaranteed > limit:
            raise Invalid(
                f"{places[name]}.guaranteed.{resource}: {name} is guaranteed {guaranteed}, "
                f"which is above the max of {limit} of {holder}"
            )
        if below > own:
            raise Invalid(
                f"{places[name]}.max.{resource}: {name} has {own}, "
                f"but the queues beneath it are guaranteed {below} together"
            )
        promised_below[name.rpartition(".")[0]] += max(guaranteed, below)
