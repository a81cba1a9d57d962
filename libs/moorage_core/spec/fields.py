"""What all of the users' documents share: how fields are read, and how errors are worded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from moorage_core.errors import Invalid
from moorage_core.model.durations import duration_in_words, read_duration

MAX_WARNINGS = 50
NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,255}")
_AMOUNT = re.compile(r"\s*(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})\s*([A-Za-z]*)\s*", re.ASCII)


class Document(pydantic.BaseModel):
    """Fields are spelled as in ECS, and null means left out. Fields not declared are kept."""

    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, extra="allow", frozen=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data

    def unread_fields(self, path: str = "") -> Iterator[str]:
        """The paths of the fields that have a value, and that the model keeps as plain JSON."""
        for key, value in (self.model_extra or {}).items():
            if value:
                yield path + key
        for name, field in type(self).model_fields.items():
            value = None if field.exclude else getattr(self, name)
            if isinstance(value, Document):
                yield from value.unread_fields(f"{path}{field.alias}.")
            elif isinstance(value, tuple):
                for index, item in enumerate(value):
                    if isinstance(item, Document):
                        yield from item.unread_fields(f"{path}{field.alias}[{index}].")


def is_set(value: object) -> bool:
    """False for what tools write in a field that is not used, such as `{"add": [], "drop": []}`."""
    if isinstance(value, dict):
        return any(is_set(each) for each in value.values())
    return bool(value)


def not_acted_on(paths: Iterable[str]) -> tuple[str, ...]:
    """The warnings for fields that are only stored."""
    return at_most_some([f"{path[:200]}: is stored, but not acted on" for path in paths])


def at_most_some(warnings: Sequence[str]) -> tuple[str, ...]:
    if (more := len(warnings) - MAX_WARNINGS) > 0:
        return (*warnings[:MAX_WARNINGS], f"{more} more fields are stored, but not acted on")
    return tuple(warnings)


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_text(value: Any) -> Any:
    """Accepts an integer as text. YAML would have changed `1.10` or `yes`, so those are refused."""
    if isinstance(value, bool | float):
        raise ValueError("must be text; put it in quotes")
    return str(value) if isinstance(value, int) else value


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _valid_name(text: str) -> str:
    if not NAME_PATTERN.fullmatch(text):
        raise ValueError("must be 1 to 255 letters, digits, hyphens and underscores")
    return text


def _amount(large_units: tuple[str, ...], small_units: tuple[str, ...], example: str) -> Any:
    def read(value: Any) -> int:
        match = _AMOUNT.fullmatch(str(value))
        if match and match[2].lower() in (*large_units, *small_units):
            amount = Decimal(match[1]) * (1024 if match[2].lower() in large_units else 1)
            if match[2] or amount == int(amount):
                return round(amount)
        negative = str(value).lstrip().startswith("-")
        raise ValueError("must not be negative" if negative else f"must be like {example}")

    return BeforeValidator(read)


def either_case(canonical: str) -> Any:
    """Reads a keyword in any case. `canonical` is "upper" or "lower"."""
    return BeforeValidator(lambda text: getattr(text, canonical)() if type(text) is str else text)


def matching(pattern: str, expected: str) -> AfterValidator:
    """Refuses text that does not match, saying what is expected in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise ValueError(f"must be {expected}")
        return text

    return AfterValidator(check)


def read_time(stated: object) -> int | None:
    """In milliseconds, or None if it is not a time. A number alone is in seconds, as in ECS."""
    return read_duration(f"{stated}s" if str(stated)[-1:].isdigit() else stated)


def time_between(least: str, most: str) -> BeforeValidator:
    """Reads a time, and writes it in one way, such as 1m30s."""

    def read(stated: object) -> str:
        time = read_time(stated)
        if time is None or not (read_duration(least) or 0) <= time <= (read_duration(most) or 0):
            raise ValueError(f"must be a time such as 10s, from {least} to {most}")
        return duration_in_words(time)

    return BeforeValidator(read)


def _no_equals_sign(name: str) -> str:
    if "=" in name:
        raise ValueError('must not contain "="')
    return name


Number = Annotated[int, BeforeValidator(_not_a_boolean)]
Fraction = Annotated[float, BeforeValidator(_not_a_boolean)]
"""It may come as text, since a YAML file's decimals are kept as they were typed."""
Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_no_nul)]
Name = Annotated[Text, AfterValidator(_valid_name)]
VariableName = Annotated[Text, Field(min_length=1), AfterValidator(_no_equals_sign)]
AbsolutePath = Annotated[Text, matching("/[^:,]*", "an absolute path with no colon or comma")]
_CPU = _amount(("vcpu", "vcpus"), ("",), '512 (CPU units) or "0.5 vCPU"')
_MEMORY = _amount(("gb", "gib"), ("", "mb", "mib"), '512 (MiB) or "2 GB"')
CpuUnits = Annotated[int, Field(le=2**24), _CPU]
Mebibytes = Annotated[int, Field(le=2**30), _MEMORY]
TotalCpuUnits = Annotated[int, Field(le=2**40), _CPU]
TotalMebibytes = Annotated[int, Field(le=2**40), _MEMORY]

D = TypeVar("D", bound=Document)


def validate(kind: type[D], data: object, path: str = "") -> D:
    """Raises `Invalid`, naming the first few fields at fault."""
    try:
        return kind.model_validate(data)
    except pydantic.ValidationError as error:
        faults = [describe_fault(path, dict(fault)) for fault in error.errors()]
        # Pydantic drops a list's invalid items, and then also calls the list too short.
        faults = [fault for fault in faults if "after validation, not 0" not in fault] or faults
        raise Invalid("; ".join(faults[:3]).replace(" after validation", "")) from None


def describe_fault(path: str, fault: dict[str, Any]) -> str:
    for step in fault["loc"]:
        path += f"[{step}]" if isinstance(step, int) else f".{step}"
    words = {
        "missing": "is required",
        "tuple_type": "must be a list",
        "model_type": "must be an object",
        "dict_type": "must be an object",
        "extra_forbidden": "is not a known field",
    }.get(fault["type"]) or (
        fault["msg"]
        .removeprefix("Value error, ")
        .replace("Input should", "must")
        .replace("Tuple should", "must")
        .replace("String should", "must")
    )
    if words.startswith("."):  # A check across fields begins its message with the field.
        return (path + words).lstrip(".")
    return f"{path.lstrip('.')}: {words}"
