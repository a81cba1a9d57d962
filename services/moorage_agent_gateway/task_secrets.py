"""Reads the secrets of the tasks that are about to be sent to their agents."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from moorage_core.errors import Invalid
from moorage_core.model.container_secrets import ContainerSecrets
from moorage_core.model.instance import Instance
from moorage_core.model.ownership import SecretScope
from moorage_core.model.service import Revision
from moorage_core.model.task import Task
from moorage_core.spec.secret_references import Unresolved
from moorage_core.spec.secret_uses import admitted_with_store, refers_to_store, secret_uses
from moorage_core.spec.secret_values import container_secrets, first_problem
from moorage_ledger import Ledger
from moorage_ledger.encryption import KeyFile
from moorage_ledger.secret_store import SecretStore


def needs_secrets(task: Task, instance: Instance, definition: str) -> bool:
    """`definition` is what the agent will be sent.

    A service from before the store goes on as it did: a simulated instance runs it without its
    secrets, and an agent of that time refuses it.
    """
    if not refers_to_store(definition):
        return False
    as_before = instance.simulated or instance.lacks(["secrets"])
    return admitted_with_store(task.capabilities) or not as_before


class Need(NamedTuple):
    revision: Revision
    queue: str
    """The task's."""
    definition: str
    """As the agent will be sent it."""


async def secrets_for(
    ledger: Ledger, keys: KeyFile, needs: Sequence[Need]
) -> list[dict[str, ContainerSecrets] | Unresolved]:
    """Owners are checked again here, since another team may have made a name anew."""
    owners = await ledger.task_definitions.queues(each.revision for each in needs)
    scopes = [SecretScope(owners[each.revision.family], each.queue) for each in needs]
    definitions: dict[SecretScope, set[str]] = {}
    for scope, need in zip(scopes, needs, strict=True):
        definitions.setdefault(scope, set()).add(need.definition)
    read = {
        scope: await secrets_by_definition(ledger.secrets.for_tasks(scope), keys, texts)
        for scope, texts in definitions.items()
    }
    return [read[scope][need.definition] for scope, need in zip(scopes, needs, strict=True)]


async def secrets_by_definition(
    store: SecretStore, keys: KeyFile, definitions: Collection[str]
) -> dict[str, dict[str, ContainerSecrets] | Unresolved]:
    """For each definition, its values by container. Each secret is read and decrypted once."""
    results: dict[str, dict[str, ContainerSecrets] | Unresolved] = {}
    valid = {}
    for definition in definitions:
        try:
            valid[definition] = secret_uses(definition)
        except Invalid as error:
            results[definition] = Unresolved(str(error))
    readings = await store.read({each.reference for uses in valid.values() for each in uses}, keys)
    for definition, uses in valid.items():
        results[definition] = first_problem(uses, readings) or container_secrets(uses, readings)
    return results
