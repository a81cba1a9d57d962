"""Reads the requests of every API but ECS's. botocore's validator would quote secret values."""

import base64
from collections.abc import Mapping
from typing import Any, TypeVar

from moorage_api.errors import ApiError
from moorage_api.paging import Page
from moorage_core.ecs import Json
from moorage_core.errors import Invalid, did_you_mean

T = TypeVar("T")

_TYPES: dict[str, tuple[Any, str]] = {
    "structure": (dict, "an object"),
    "map": (dict, "an object"),
    "list": (list, "a list"),
    "string": (str, "text"),
    "blob": (str, "base64 text"),
    "boolean": (bool, "true or false"),
    "integer": (int, "a whole number"),
    "long": (int, "a whole number"),
    "timestamp": (int | float, "a number of seconds since 1970"),
    "double": (int | float, "a number"),
}
_UNITS = {"list": " items", "string": " characters", "blob": " bytes"}


def checked(value: Any, shape: Any, path: str = "") -> Any:
    """The value, if it fits botocore's shape: without nulls, and with blobs as bytes."""
    kind = shape.type_name
    python_type, described = _TYPES[kind]
    if not isinstance(value, python_type) or (type(value) is bool) != (kind == "boolean"):
        raise Invalid(f"{path}: must be {described}")
    if kind == "structure":
        return _checked_members(value, shape, f"{path}." if path else "")
    if kind == "map":
        return {key: checked(item, shape.value, path) for key, item in value.items()}
    if kind == "blob":
        try:
            value = base64.b64decode(value, validate=True)
        except ValueError:
            raise Invalid(f"{path}: must be {described}") from None
    size, units = len(value) if kind in _UNITS else value, _UNITS.get(kind, "")
    if size < (least := shape.metadata.get("min", size)):
        raise Invalid(f"{path}: the minimum is {least}{units}")
    if size > (most := shape.metadata.get("max", size)):
        raise Invalid(f"{path}: the maximum is {most}{units}")
    if kind == "string" and shape.enum and value not in shape.enum:
        raise Invalid(f"{path}: must be one of {', '.join(shape.enum)}")
    if kind == "list":
        return [checked(item, shape.member, f"{path}[{n}]") for n, item in enumerate(value)]
    return value


def _checked_members(value: Json, shape: Any, prefix: str) -> Json:
    stated = {name: item for name, item in value.items() if item is not None}
    for name in stated.keys() - shape.members.keys():
        hint = did_you_mean(name, shape.members)
        raise Invalid(f"{prefix}{name[:100]}: is not a known field{hint}")
    for name in shape.required_members:
        if name not in stated:
            raise Invalid(f"{prefix}{name}: is required")
    return {
        name: checked(item, shape.members[name], prefix + name) for name, item in stated.items()
    }


def refuse_unsupported(request: Json, *fields: str) -> None:
    for field in fields:
        if request.get(field):
            raise Invalid(f"{field}: is not supported by Moorage")


def one_page(
    request: Json, items: Mapping[str, T], default_size: int, *, descending: bool = False
) -> tuple[list[T], Json]:
    """The items of the page, in the order of their keys; and the reply's `NextToken`, if any."""
    size, token = request.get("MaxResults", default_size), request.get("NextToken", "")
    try:
        page = Page({"maxResults": size, "nextToken": token})
    except ApiError:
        raise Invalid("NextToken: is not one that an earlier reply gave") from None
    if descending:
        keys = page.of(sorted((k for k in items if k < page.after or not token), reverse=True))
    else:
        keys = page.of_all(items)
    more = {"NextToken": page.more["nextToken"]} if page.more else {}
    return [items[key] for key in keys], more
