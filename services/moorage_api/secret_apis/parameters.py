"""SSM's operations on parameters. A value is encrypted whatever its type."""

import base64
from collections.abc import Callable

import re2

from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.own_secrets import own_secrets
from moorage_api.request_checks import one_page, refuse_unsupported
from moorage_api.secret_apis import requests
from moorage_core.ecs import Json, timestamp
from moorage_core.ecs.secret_arns import secret_arn
from moorage_core.errors import Invalid
from moorage_core.model.secret import Secret, SecretKind
from moorage_core.spec.secret_references import PARAMETER_NAME, Found, Reference, parse_parameter
from moorage_ledger.secret_store import NewValue

TIER_BYTES = {"Standard": 4096, "Advanced": 8192}
_DEFAULTS = {"Type": "SecureString", "Tier": "Standard", "DataType": "text"}
_STORED = "Type", "Description", "KeyId", "AllowedPattern", "DataType"
_NAME_RULE = "has up to 1,011 letters, digits and any of _.- with / between its levels"


async def put_parameter(backend: Backend, request: Json) -> Json:
    name, value, store = request["Name"].strip(), request["Value"], own_secrets(backend)
    if not PARAMETER_NAME.fullmatch(name):
        raise Invalid(f"Name: a parameter's name {_NAME_RULE}")
    if "/" in name and not name.startswith("/"):
        raise Invalid("Name: must begin with / if it has levels")
    if name.startswith("/aws/"):
        raise Invalid("Name: must not begin with /aws/, which is reserved")
    if request.get("Overwrite") and request.get("Tags"):
        raise Invalid("Tags: cannot be used with Overwrite. Use AddTagsToResource")
    if request.get("Policies", "[]").strip() not in ("[]", "[{}]"):
        raise Invalid("Policies: is not supported by Moorage")
    new = NewValue(value.encode())

    def revise(stored: Secret | None) -> Secret:
        if stored and not (request.get("Overwrite") or stored.version(new.id)):
            message = f"The parameter {name} exists. To change it, set Overwrite"
            raise ApiError("ParameterAlreadyExists", message)
        if not (stored or "Type" in request):
            raise Invalid("Type: is required for a new parameter")
        secret = stored or store.blank(SecretKind.PARAMETER, name)
        stated = request | {"Tier": _tier(secret, request.get("Tier"), len(new.content))}
        secret = requests.with_attributes(secret, stated, "Tier", *_STORED)
        _check_pattern(secret, value)
        return requests.retagged(secret, request.get("Tags", ()))

    secret = await store.write(Reference(SecretKind.PARAMETER, name), revise, new)
    return {"Version": secret.versions[-1].number, "Tier": secret.attributes["Tier"]}


def _tier(secret: Secret, stated: str | None, size: int) -> str:
    tier = stated or _attributes(secret)["Tier"]
    if tier == "Intelligent-Tiering":
        tier = "Advanced" if size > TIER_BYTES["Standard"] else _attributes(secret)["Tier"]
    if size > TIER_BYTES[tier]:
        raise Invalid(f"Value: may have at most {TIER_BYTES[tier]} bytes in the {tier} tier")
    return tier


def _check_pattern(secret: Secret, value: str) -> None:
    if not (pattern := secret.attributes.get("AllowedPattern")):
        return
    options = re2.Options()
    options.log_errors = False
    try:
        matches = re2.compile(pattern, options).fullmatch(value)
    except re2.error:
        message = "AllowedPattern: is not a regular expression in RE2's syntax"
        raise ApiError("InvalidAllowedPatternException", message) from None
    if not matches:
        message = f"The value of {secret.title} does not match its AllowedPattern"
        raise ApiError("ParameterPatternMismatchException", message)


async def get_parameter(backend: Backend, request: Json) -> Json:
    reference = _reference(request["Name"], "Name")
    if (secret := await own_secrets(backend).describe(reference)) is None:
        raise _not_found(reference)
    if (version := reference.version_in(secret)) is None:
        raise ApiError("ParameterVersionNotFound", f"The {secret.title} has no such version")
    return {"Parameter": await _with_value(backend, request, Found(secret, version), reference)}


async def get_parameters(backend: Backend, request: Json) -> Json:
    references = {name: _reference(name, "Names") for name in sorted(request["Names"])}
    results = await own_secrets(backend).select(references.values())
    found, missing = [], []
    for name, reference in references.items():
        if isinstance(result := results[reference], Found):
            found.append(await _with_value(backend, request, result, reference))
        else:
            missing.append(name)
    return {"Parameters": found, "InvalidParameters": missing}


async def get_parameters_by_path(backend: Backend, request: Json) -> Json:
    if not (path := request["Path"]).startswith("/"):
        raise Invalid("Path: must begin with /")
    depth = "Recursive" if request.get("Recursive") else "OneLevel"
    filters = [{"Key": "Path", "Option": depth, "Values": [path]}]
    page, more = one_page(request, await _matching(backend, request, filters), 10)
    found = [Found(each, each.versions[-1]) for each in page]
    return {"Parameters": [await _with_value(backend, request, each) for each in found]} | more


async def describe_parameters(backend: Backend, request: Json) -> Json:
    refuse_unsupported(request, "Shared")
    filters = [
        each | {"Option": "BeginsWith" if each["Key"] == "Name" else "Equals"}
        for each in request.get("Filters", ())
    ]
    page, more = one_page(request, await _matching(backend, request, filters), 50)
    described = [_described(Found(each, each.versions[-1])) for each in page]
    return {"Parameters": described} | more


async def delete_parameter(backend: Backend, request: Json) -> Json:
    reference = _whole(request["Name"], "Name")
    if not await own_secrets(backend).delete(reference):
        raise _not_found(reference)
    return {}


async def delete_parameters(backend: Backend, request: Json) -> Json:
    references = {name: _whole(name, "Names") for name in request["Names"]}
    deleted = [name for name, ref in references.items() if await own_secrets(backend).delete(ref)]
    missing = [name for name in references if name not in deleted]
    return {"DeletedParameters": deleted, "InvalidParameters": missing}


async def add_tags_to_resource(backend: Backend, request: Json) -> Json:
    await _retag(backend, request, lambda secret: requests.retagged(secret, request["Tags"]))
    return {}


async def remove_tags_from_resource(backend: Backend, request: Json) -> Json:
    await _retag(backend, request, lambda secret: requests.retagged(secret, (), request["TagKeys"]))
    return {}


async def list_tags_for_resource(backend: Backend, request: Json) -> Json:
    return {"TagList": requests.tag_list(await _retag(backend, request, lambda secret: secret))}


async def _retag(backend: Backend, request: Json, edit: Callable[[Secret], Secret]) -> Secret:
    if request["ResourceType"] != "Parameter":
        raise ApiError("InvalidResourceType", "ResourceType: Moorage has only Parameter")
    reference = _whole(request["ResourceId"], "ResourceId")

    def revise(stored: Secret | None) -> Secret:
        if stored is None:
            raise ApiError("InvalidResourceId", f"The {reference.title} does not exist")
        return edit(stored)

    return await own_secrets(backend).write(reference, revise)


def _reference(text: str, field: str) -> Reference:
    if (reference := parse_parameter(text.strip())) is None:
        raise Invalid(f"{field}: must be a parameter's ARN, or its name, which {_NAME_RULE}")
    return reference


def _whole(text: str, field: str) -> Reference:
    if _selector(reference := _reference(text, field)):
        raise Invalid(f"{field}: must name a parameter, and not one of its versions")
    return reference


def _selector(reference: Reference) -> str | None:
    selected = reference.stage or reference.version_number
    return None if selected is None else f":{selected}"


def _not_found(reference: Reference) -> ApiError:
    return ApiError("ParameterNotFound", f"The {reference.title} does not exist")


def _attributes(secret: Secret) -> dict[str, str]:
    attributes = _DEFAULTS | secret.attributes
    if attributes["Type"] == "SecureString":
        attributes.setdefault("KeyId", "alias/aws/ssm")
    return attributes


def _described(found: Found) -> Json:
    return {
        **_attributes(found.secret),
        "Policies": [],
        "Name": found.secret.name,
        "ARN": secret_arn(found.secret),
        "Version": found.version.number,
        "LastModifiedDate": timestamp(found.version.created_at),
    }


async def _with_value(
    backend: Backend, request: Json, found: Found, reference: Reference | None = None
) -> Json:
    store, described = own_secrets(backend), _described(found)
    if request.get("WithDecryption") or described["Type"] != "SecureString":
        value = await store.value(found, backend.encryption_keys)
    else:
        [ciphertext] = await store.ciphertexts([found])
        value = base64.b64encode(ciphertext or b"")
    return described | {"Value": value.decode(), "Selector": reference and _selector(reference)}


async def _matching(backend: Backend, request: Json, filters: list[Json]) -> dict[str, Secret]:
    tests = [_filter(each) for each in (*filters, *request.get("ParameterFilters", ()))]
    return {
        each.id: each
        for each in await own_secrets(backend).all()
        if each.kind is SecretKind.PARAMETER and all(test(each) for test in tests)
    }


def _filter(stated: Json) -> Callable[[Secret], bool]:
    key, values = stated["Key"], stated.get("Values", [])
    if not (key in ("Name", "Path", "Type", "KeyId", "Tier", "DataType") or key.startswith("tag:")):
        raise ApiError("InvalidFilterKey", f"Moorage cannot filter by {key}")
    options = _PATH_OPTIONS if key == "Path" else _TEXT_OPTIONS
    if (matches := options.get(stated.get("Option") or next(iter(options)))) is None:
        raise ApiError("InvalidFilterOption", f"The Option for {key} is {' or '.join(options)}")

    def texts(secret: Secret) -> list[str]:
        if key in ("Name", "Path"):
            return [bare := secret.name.removeprefix("/"), f"/{bare}"]
        of_tag = key.startswith("tag:")
        text = secret.tags.get(key[len("tag:") :]) if of_tag else _attributes(secret).get(key)
        return [] if text is None else [text]

    return lambda secret: any(
        not values or any(matches(text, value) for value in values) for text in texts(secret)
    )


_Options = dict[str, Callable[[str, str], bool]]
"""Each tells whether a parameter's text matches a filter's value. The first is the default."""
_TEXT_OPTIONS: _Options = {
    "Equals": str.__eq__,
    "BeginsWith": str.startswith,
    "Contains": str.__contains__,
}
_PATH_OPTIONS: _Options = {
    "OneLevel": lambda name, path: name.rpartition("/")[0] == path.rstrip("/"),
    "Recursive": lambda name, path: name.startswith(f"{path.rstrip('/')}/"),
}
