"""Secrets Manager's operations."""

import base64
import uuid
from collections.abc import Callable

from msgspec.structs import replace

from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.own_secrets import own_secrets
from moorage_api.request_checks import one_page, refuse_unsupported
from moorage_api.secret_apis import requests
from moorage_core.ecs import Json, timestamp
from moorage_core.ecs.secret_arns import secret_arn
from moorage_core.errors import Invalid
from moorage_core.model.lifecycle import after
from moorage_core.model.secret import CURRENT, Secret, SecretKind
from moorage_core.spec.secret_references import SECRET_NAME, Found, Reference, parse_secret_id
from moorage_ledger.secret_store import NewValue

RECOVERY_DAYS = range(7, 31)
_STORED = "Description", "KmsKeyId"

Revise = Callable[[Secret | None], Secret]


async def create_secret(backend: Backend, request: Json) -> Json:
    refuse_unsupported(request, "AddReplicaRegions", "Type", "CrossAccountPrimaryARN")
    if not SECRET_NAME.fullmatch(name := request["Name"]):
        raise Invalid("Name: may have only letters, digits and any of /_+=.@-")
    value, blank = _new_value(request), own_secrets(backend).blank(SecretKind.SECRET, name)

    def revise(stored: Secret | None) -> Secret:
        if stored is None:
            secret = requests.with_attributes(blank, request, *_STORED)
            return requests.retagged(secret, request.get("Tags", ()))
        _refuse_if_deleted(stored)
        if not (value and stored.version(value.id)):  # If it has, this request is a repeat.
            raise ApiError("ResourceExistsException", f"The secret {name} already exists")
        return stored

    return await _write(backend, Reference(SecretKind.SECRET, name), revise, value)


async def put_secret_value(backend: Backend, request: Json) -> Json:
    if (value := _new_value(request)) is None:
        raise Invalid("SecretString: it or SecretBinary is required")
    return await _change(backend, request, lambda secret: secret, value)


async def update_secret(backend: Backend, request: Json) -> Json:
    refuse_unsupported(request, "Type")

    def edit(secret: Secret) -> Secret:
        return replace(
            requests.with_attributes(secret, request, *_STORED), changed_at=backend.now()
        )

    return await _change(backend, request, edit, _new_value(request))


async def update_secret_version_stage(backend: Backend, request: Json) -> Json:
    stage = request["VersionStage"]
    source, target = request.get("RemoveFromVersionId"), request.get("MoveToVersionId")

    def edit(secret: Secret) -> Secret:
        holder = version.id if (version := secret.staged(stage)) else None
        if target and not secret.version(target):
            raise _not_found(f"The {secret.title} has no version {target}")
        if target and holder == target:
            return secret
        if holder and source != holder:
            raise Invalid(f"RemoveFromVersionId: must be {holder}, which has the stage {stage}")
        if source and not holder:
            raise Invalid(f"RemoveFromVersionId: that version does not have the stage {stage}")
        if stage == CURRENT and not target:
            raise Invalid(f"MoveToVersionId: is required, since {CURRENT} can only be moved")
        return replace(secret.with_stage(stage, target), changed_at=backend.now())

    return await _change(backend, request, edit)


async def tag_resource(backend: Backend, request: Json) -> Json:
    return await _change(backend, request, lambda it: requests.retagged(it, request["Tags"]))


async def untag_resource(backend: Backend, request: Json) -> Json:
    return await _change(backend, request, lambda it: requests.retagged(it, (), request["TagKeys"]))


async def delete_secret(backend: Backend, request: Json) -> Json:
    reference, now = _reference(request), backend.now()
    if request.get("ForceDeleteWithoutRecovery"):
        if "RecoveryWindowInDays" in request:
            raise Invalid("RecoveryWindowInDays: cannot be used with ForceDeleteWithoutRecovery")
        gone = await own_secrets(backend).delete(reference)
        names = _names(gone) if gone else {"Name": reference.name}
        return names | {"DeletionDate": timestamp(now)}
    if (days := request.get("RecoveryWindowInDays", RECOVERY_DAYS[-1])) not in RECOVERY_DAYS:
        raise Invalid(
            f"RecoveryWindowInDays: must be from {RECOVERY_DAYS[0]} to {RECOVERY_DAYS[-1]}"
        )

    def revise(stored: Secret | None) -> Secret:
        if (secret := _existing(reference, stored)).deleted_at:
            return secret
        return replace(secret, deleted_at=now, expires_at=after(now, days * 86_400))

    secret = await own_secrets(backend).write(reference, revise)
    return _names(secret) | {"DeletionDate": timestamp(secret.expires_at or now)}


async def restore_secret(backend: Backend, request: Json) -> Json:
    reference = _reference(request)

    def revise(stored: Secret | None) -> Secret:
        return replace(_existing(reference, stored), deleted_at=None, expires_at=None)

    return await _write(backend, reference, revise)


async def get_secret_value(backend: Backend, request: Json) -> Json:
    _refuse_if_deleted(secret := await _find(backend, request))
    version_id, stage = request.get("VersionId"), request.get("VersionStage")
    version = secret.version(version_id) if version_id else secret.staged(stage or CURRENT)
    if version is None or (stage and stage not in version.stages):
        wanted = " with the stage ".join(filter(None, (version_id, stage))) or CURRENT
        raise _not_found(f"The {secret.title} has no version {wanted}")
    value = await own_secrets(backend).value(Found(secret, version), backend.encryption_keys)
    return _names(secret) | {
        "SecretBinary": base64.b64encode(value).decode() if version.binary else None,
        "SecretString": None if version.binary else value.decode(),
        "VersionId": version.id,
        "VersionStages": version.stages or None,
        "CreatedDate": timestamp(version.created_at),
    }


async def describe_secret(backend: Backend, request: Json) -> Json:
    secret = await _find(backend, request)
    # Here DeletedDate is when it will be deleted. In a listing, it is when that was asked for.
    return _described(secret) | {"DeletedDate": secret.expires_at and timestamp(secret.expires_at)}


async def get_resource_policy(backend: Backend, request: Json) -> Json:
    """No secret has a policy. Terraform asks on every read."""
    return _names(await _find(backend, request))


async def list_secret_version_ids(backend: Backend, request: Json) -> Json:
    secret = await _find(backend, request)
    versions = {
        f"{each.number:020}": {
            "VersionId": each.id,
            "VersionStages": each.stages or None,
            "CreatedDate": timestamp(each.created_at),
        }
        for each in secret.versions
        if each.stages or request.get("IncludeDeprecated")
    }
    page, more = one_page(request, versions, 100)
    return _names(secret) | {"Versions": page} | more


async def list_secrets(backend: Backend, request: Json) -> Json:
    def position(secret: Secret) -> str:
        times = {"name": 0, "last-changed-date": secret.changed_at}
        return f"{times.get(request.get('SortBy', ''), secret.created_at):020} {secret.name}"

    listed = {
        position(each): each
        for each in await own_secrets(backend).all()
        if each.kind is SecretKind.SECRET
        and (each.deleted_at is None or request.get("IncludePlannedDeletion"))
        and all(_matches(each, stated) for stated in request.get("Filters", ()))
    }
    descending = request.get("SortOrder") == "desc"
    page, more = one_page(request, listed, 100, descending=descending)
    return {"SecretList": [_described(each) for each in page]} | more


def _matches(secret: Secret, stated: Json) -> bool:
    """A filter's values are prefixes. One that begins with ! is a prefix to leave out."""
    key = stated.get("Key", "all")
    fields = {
        "name": [secret.name],
        "description": secret.attributes.get("Description", "").splitlines()[:1],
        "tag-key": list(secret.tags),
        "tag-value": list(secret.tags.values()),
    }
    texts = [text for name, each in fields.items() if key in (name, "all") for text in each]

    def has(prefix: str) -> bool:
        if key in ("description", "all"):
            return any(text.lower().startswith(prefix.lower()) for text in texts)
        return any(text.startswith(prefix) for text in texts)

    wanted = [value for value in stated.get("Values", ()) if not value.startswith("!")]
    unwanted = [value[1:] for value in stated.get("Values", ()) if value.startswith("!")]
    return (not wanted or any(map(has, wanted))) and not any(map(has, unwanted))


def _reference(request: Json) -> Reference:
    if (reference := parse_secret_id(request["SecretId"])) is None:
        raise Invalid("SecretId: must be a secret's name or its ARN, with no JSON key after it")
    return reference


def _new_value(request: Json) -> NewValue | None:
    text, binary = request.get("SecretString"), request.get("SecretBinary")
    if text and binary:
        raise Invalid("SecretBinary: cannot be used with SecretString")
    if not (content := text.encode() if text else binary):
        return None
    version_id = request.get("ClientRequestToken") or str(uuid.uuid4())
    return NewValue(content, bool(binary), tuple(request.get("VersionStages", ())), version_id)


async def _find(backend: Backend, request: Json) -> Secret:
    reference = _reference(request)
    return _existing(reference, await own_secrets(backend).describe(reference))


async def _change(
    backend: Backend, request: Json, edit: Callable[[Secret], Secret], value: NewValue | None = None
) -> Json:
    reference = _reference(request)

    def revise(stored: Secret | None) -> Secret:
        _refuse_if_deleted(secret := _existing(reference, stored))
        return edit(secret)

    return await _write(backend, reference, revise, value)


async def _write(
    backend: Backend, reference: Reference, revise: Revise, value: NewValue | None = None
) -> Json:
    """A request may be repeated, but a version's value never changes."""
    store = own_secrets(backend)
    before = await store.describe(reference) if value else None
    if value and before and (earlier := before.version(value.id)):
        stored = await store.value(Found(before, earlier), backend.encryption_keys)
        if stored != value.content:
            message = f"The {before.title} has another value in its version {value.id}"
            raise ApiError("ResourceExistsException", message)
    secret = await store.write(reference, revise, value)
    if value and (version := secret.version(value.id)):
        return _names(secret) | {"VersionId": version.id, "VersionStages": version.stages or None}
    return _names(secret)


def _existing(reference: Reference, stored: Secret | None) -> Secret:
    if stored is None:
        raise _not_found(f"The {reference.title} does not exist")
    return stored


def _refuse_if_deleted(secret: Secret) -> None:
    if secret.deleted_at is not None:
        # Terraform looks for the words "marked for deletion".
        raise ApiError(
            "InvalidRequestException",
            f"The {secret.title} cannot be used because it was marked for deletion. Restore it, "
            "or delete it with ForceDeleteWithoutRecovery",
        )


def _not_found(message: str) -> ApiError:
    return ApiError("ResourceNotFoundException", message)


def _names(secret: Secret) -> Json:
    return {"ARN": secret_arn(secret), "Name": secret.name}


def _described(secret: Secret) -> Json:
    stages = {each.id: each.stages for each in secret.versions if each.stages} or None
    return {
        **{name: text for name, text in secret.attributes.items() if text},
        **_names(secret),
        "CreatedDate": timestamp(secret.created_at),
        "LastChangedDate": timestamp(secret.changed_at),
        "DeletedDate": secret.deleted_at and timestamp(secret.deleted_at),
        "Tags": requests.tag_list(secret),
        "VersionIdsToStages": stages,
        "SecretVersionsToStages": stages,
    }
