"""The operations of `moorage secret`. Unlike AWS's, each takes a secret of any kind."""

from moorage_api.backend import Backend
from moorage_api.errors import invalid
from moorage_api.extensions.requests import Request, read, refuse_if_empty
from moorage_api.own_secrets import own_secrets
from moorage_core.ecs import Json, timestamp
from moorage_core.ecs.secret_arns import secret_arn
from moorage_core.errors import did_you_mean
from moorage_core.model.secret import Secret, SecretKind
from moorage_core.spec.secret_names import whole_secret
from moorage_core.spec.secret_references import Reference
from moorage_ledger.secret_store import SecretStore


class _Named(Request, frozen=True, kw_only=True):
    name: str


class _Put(_Named, frozen=True, kw_only=True):
    value: str | None = None
    """Without one, the secret is only handed to `queue`."""
    queue: str | None = None


async def put_secret(backend: Backend, request: Json) -> Json:
    asked, store = read(request, _Put), await _store(backend)
    if "\0" in (asked.value or ""):
        raise invalid("value: must not contain a NUL character")
    reference = await _meant(store, asked.name)
    if asked.value is not None:
        secret = await store.put(reference, asked.value, asked.queue)
    elif asked.queue is not None:
        secret = await store.hand_over(reference, asked.queue)
    else:
        raise invalid("value: it or queue is required")
    return {"title": secret.title, "secret": _describe(secret)}


async def get_secret_list(backend: Backend, request: Json) -> Json:
    read(request, Request)
    secrets = await (await _store(backend)).all()
    return {"items": [{"valueFrom": _name(each), "secret": _describe(each)} for each in secrets]}


async def remove_secret(backend: Backend, request: Json) -> Json:
    name, store = read(request, _Named).name, await _store(backend)
    reference = await _meant(store, name)
    if (deleted := await store.delete(reference)) is None:
        hint = did_you_mean(name, map(_name, await store.all()))
        raise invalid(f"There is no {reference.title}{hint}")
    return {"title": deleted.title}


async def _store(backend: Backend) -> SecretStore:
    await refuse_if_empty(backend)
    return own_secrets(backend)


async def _meant(store: SecretStore, name: str) -> Reference:
    """A bare name is a parameter's, unless only a secret of Secrets Manager has it."""
    reference = whole_secret(name)
    if name != reference.name or await store.describe(reference):
        return reference
    secret = Reference(SecretKind.SECRET, name)
    return secret if await store.describe(secret) else reference


def _name(secret: Secret) -> str:
    """What a task definition calls it."""
    return secret.name if secret.kind is SecretKind.PARAMETER else secret_arn(secret)


def _describe(secret: Secret) -> Json:
    current = secret.staged()
    return {
        "name": secret.name,
        "kind": secret.kind.noun,
        "arn": secret_arn(secret),
        "version": current.number if current else None,
        "queue": secret.queue or None,
        "changedAt": timestamp(secret.changed_at),
        "markedForDeletion": secret.deleted_at is not None,
    }
