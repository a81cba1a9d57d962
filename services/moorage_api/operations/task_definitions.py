"""The operations on task definitions."""

import json

from msgspec.structs import replace

from moorage_api.arns import missing, name_in
from moorage_api.backend import Backend
from moorage_api.errors import client_error, invalid
from moorage_api.own_secrets import own_secrets
from moorage_api.paging import Page, at_most
from moorage_api.tag_lists import as_tag_list, read_tags
from moorage_core import ecs
from moorage_core.admission.revisions import next_revision
from moorage_core.ecs import Json
from moorage_core.ecs.request_rules import check_compatibilities, check_tags
from moorage_core.errors import Invalid
from moorage_core.model.ownership import QUEUE_TAG, NameTaken, SecretScope, first_queue, queue_after
from moorage_core.model.service import Revision
from moorage_core.spec.definition_checks import read_definition
from moorage_core.spec.definition_review import review
from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.extensions import pack_rules
from moorage_core.spec.fields import validate
from moorage_core.spec.known_fields import check_field_names, fields_of
from moorage_core.spec.secret_references import Found
from moorage_core.spec.secret_uses import references_in
from moorage_core.spec.task_definition import parse_definition
from moorage_ledger.task_definitions import RevisionStatus


async def find(backend: Backend, reference: str) -> tuple[Revision, bool]:
    """The revision that an ARN, "family:revision" or a family names, and whether it is ACTIVE."""
    name = name_in(reference)
    lookup = await backend.ledger.task_definitions.lookup([name])
    revision = lookup.named.get(name)
    if revision is None or not backend.caller.owns(lookup.queues[revision.family]):
        raise client_error(f"Unable to describe task definition: {name[:300]} is not registered")
    return revision, revision.name not in lookup.inactive


async def register_task_definition(backend: Backend, request: Json) -> Json:
    """Unlike an event, it always makes a new revision, as on ECS."""
    check_field_names(request.get("tags"), fields_of("Tag"), "tags")
    tags, registry = read_tags(request.pop("tags", None) or []), backend.ledger.task_definitions
    check_tags([{"key": key} for key in tags])
    try:
        definition = read_definition(request)
        check_compatibilities(definition.model_dump(mode="json", exclude_unset=True))
        validate(DeploymentEvent, {"serviceName": definition.family}).rules(definition)
    except Invalid as error:
        raise client_error(str(error)) from None
    if refusals := review(definition.model_dump_json(exclude_unset=True)).refusals:
        raise client_error(refusals[0])
    while True:
        lookup = await registry.lookup((), [definition.family])
        revision = next_revision(lookup, definition, backend.now(), first_queue(backend.caller))
        if not backend.caller.owns(revision.queue):
            raise client_error(str(NameTaken("family", definition.family)))
        queue = queue_after(backend.caller, revision.queue, {}, tags)
        if hands_over := queue != revision.queue and definition.family in lookup.queues:
            await _check_hand_over(backend, revision, queue)
        if await registry.add(replace(revision, queue=queue), tags, hands_over=hands_over):
            break
    return {"taskDefinition": _describe(revision, RevisionStatus()), "tags": as_tag_list(tags)}


async def retag(
    backend: Backend, revision: Revision, before: dict[str, str], after: dict[str, str]
) -> None:
    """The tag `moorage:queue` on any revision hands over the whole family."""
    registry = backend.ledger.task_definitions
    put, remove = dict(after.items() - before.items()), before.keys() - after
    owner = (await registry.queues([revision]))[revision.family]
    if (queue := queue_after(backend.caller, owner, before, after)) == owner:
        await backend.ledger.account.retag(ecs.definition_arn(revision.name), put, remove)
    else:
        await _check_hand_over(backend, revision, queue)
        await registry.retag(revision, put, remove, queue)


async def _check_hand_over(backend: Backend, revision: Revision, queue: str) -> None:
    """Its tasks would no longer be given the secrets that stay behind."""
    readings = await own_secrets(backend).select(references_in(parse_definition(revision.text)))
    found = (each.secret for each in readings.values() if isinstance(each, Found))
    behind = sorted({each.title for each in found if not SecretScope(queue).allows(each.queue)})
    if queue and behind:
        raise invalid(
            f"The tag {QUEUE_TAG}: tasks of a family in {queue} are given only that queue's "
            f"secrets, so first hand over: {', '.join(behind)}"
        )


async def describe_task_definition(backend: Backend, request: Json) -> Json:
    revision, _ = await find(backend, request["taskDefinition"])
    [tags] = await backend.ledger.account.tags([ecs.definition_arn(revision.name)])
    return {
        "taskDefinition": _describe(revision, await _status(backend, revision)),
        "tags": as_tag_list(tags) if "TAGS" in request.get("include", ()) else [],
    }


async def deregister_task_definition(backend: Backend, request: Json) -> Json:
    if ":" not in name_in(request["taskDefinition"]):
        raise invalid("taskDefinition: must name a revision, as in family:1")
    revision, active = await find(backend, request["taskDefinition"])
    if active:
        await backend.ledger.task_definitions.set_status(
            revision.name, RevisionStatus("INACTIVE", backend.now())
        )
    return {"taskDefinition": _describe(revision, await _status(backend, revision))}


async def delete_task_definitions(backend: Backend, request: Json) -> Json:
    registry, deleted, failures = backend.ledger.task_definitions, [], []
    for reference in at_most(request, "taskDefinitions", 10):
        name = name_in(reference)
        revision = (await registry.revisions([name])).get(name)
        if not (
            revision and backend.caller.owns((await registry.queues([revision]))[revision.family])
        ):
            failures.append(missing(reference))
        elif (status := await _status(backend, revision)).status == "ACTIVE":
            failures.append({"arn": reference, "reason": "It is still ACTIVE; deregister it first"})
        else:
            await registry.set_status(name, status := status._replace(status="DELETE_IN_PROGRESS"))
            deleted.append(_describe(revision, status))
    return {"taskDefinitions": deleted, "failures": failures}


async def list_task_definitions(backend: Backend, request: Json) -> Json:
    """Despite its name, ECS takes `familyPrefix` here as a whole family."""
    page, status = Page(request), request.get("status") or "ACTIVE"
    family, descending = request.get("familyPrefix", ""), request.get("sort") == "DESC"
    registry = backend.ledger.task_definitions
    if backend.caller.is_bound:
        own = [each for each in await registry.families_of(backend.caller) if family in ("", each)]
        found = await registry.names_in(status, own, page.after, page.size + 1, descending)
    else:
        found = await registry.names(status, family, page.after, page.size + 1, descending)
    return {"taskDefinitionArns": list(map(ecs.definition_arn, page.of(found))), **page.more}


async def list_task_definition_families(backend: Backend, request: Json) -> Json:
    page, wanted = Page(request), {"ACTIVE": True, "INACTIVE": False}.get(request.get("status", ""))
    families = await backend.ledger.task_definitions.families(request.get("familyPrefix", ""))
    if backend.caller.is_bound:
        own = await backend.ledger.task_definitions.families_of(backend.caller)
        families = {name: families[name] for name in own if name in families}
    names = page.of_all(name for name, active in families.items() if wanted in (None, active))
    return {"families": names, **page.more}


async def _status(backend: Backend, revision: Revision) -> RevisionStatus:
    return (await backend.ledger.task_definitions.statuses([revision.name]))[revision.name]


def _describe(revision: Revision, status: RevisionStatus) -> Json:
    """Deploy tools register this again, so it has no read-only field that they do not know."""
    stated = pack_rules(json.loads(revision.text))
    defaults = {"cpu": 0, "essential": True, "environment": [], "portMappings": []}
    shape = {
        "volumes": [],
        **stated,
        "containerDefinitions": [defaults | each for each in stated["containerDefinitions"]],
        "taskDefinitionArn": ecs.definition_arn(revision.name),
        "revision": revision.number,
        "status": status.status,
        "compatibilities": ["EC2", "FARGATE"] if stated.get("networkMode") == "awsvpc" else ["EC2"],
        "registeredAt": ecs.timestamp(revision.registered_at),
    }
    if warnings := review(revision.text).warnings:
        shape["requiresAttributes"] = ecs.as_attributes(warnings)
    if status.deregistered_at:
        shape["deregisteredAt"] = ecs.timestamp(status.deregistered_at)
    return shape
