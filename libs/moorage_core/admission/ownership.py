"""Holds an event to the families, secrets and names that its caller owns. Each check may raise.

An administrator may put a service in a team's queue without handing over what it uses. The team can
scale, restart and delete it. Any other change could run the team's own code with those secrets.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from moorage_core.admission.revisions import not_registered
from moorage_core.errors import Invalid
from moorage_core.model.caller import Caller
from moorage_core.model.ownership import QUEUE_TAG, NameTaken, SecretScope, certificate_scope
from moorage_core.model.routes import Routing
from moorage_core.model.secret import Secret
from moorage_core.model.service import DefinitionLookup, Revision, Service, Target
from moorage_core.routing.aws_resources import AwsResources
from moorage_core.routing.team_names import owns_name
from moorage_core.spec import service_connect
from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.ingress import certificate_reference
from moorage_core.spec.secret_references import Found, Reference, Unresolved, select
from moorage_core.spec.secret_uses import references_in
from moorage_core.spec.secret_values import Readings
from moorage_core.spec.task_definition import TaskDefinition, parse_definition

_NAMING = {"id", "action", "cluster", "service_name"}


def only_scales_or_restarts(event: DeploymentEvent) -> bool:
    allowed = _NAMING | {"desired_count", "force_new_deployment"}
    return event.action == "update" and event.model_fields_set <= allowed


@dataclass(frozen=True, slots=True)
class Ownership:
    caller: Caller
    definitions: DefinitionLookup
    secrets: Mapping[str, Secret]
    """By id, whoever owns them."""
    resources: AwsResources

    def check_handed_over(self, event: DeploymentEvent, service: Service) -> None:
        """Names all that the service has, that the event keeps, and that is not the caller's."""
        lacking = list(dict.fromkeys(self._not_handed_over(event, service)))
        if lacking:
            raise Invalid(
                f"serviceName: this credential can only scale, restart or delete {service.name} "
                f"while it uses {', '.join(lacking)}. An administrator can hand each to "
                f"{service.spec.target.queue}, with the tag {QUEUE_TAG} or `moorage secret move`"
            )

    def _not_handed_over(self, event: DeploymentEvent, service: Service) -> Iterator[str]:
        target, stated = service.spec.target, event.task_definition
        if revision := self.definitions.named.get(target.definition):
            inline = isinstance(stated, TaskDefinition)
            family = stated.family if isinstance(stated, TaskDefinition) else stated
            keeps_family = (family or revision.family).partition(":")[0] == revision.family
            references = references_in(parse_definition(revision.text))
            if isinstance(stated, TaskDefinition):
                references &= references_in(stated)
            if inline or keeps_family:
                used = filter(None, (each.among(self.secrets) for each in references))
                yield from sorted(f"the {s.title}" for s in used if not self.caller.owns(s.queue))
            if keeps_family and not self._owns_family(revision.family):
                yield f"the family {revision.family}"
        for each in target.routing.target_groups + target.routing.registries:
            joined = self.resources.owned.get(each.arn)
            if joined and each.arn in event.extra_fields and not self.caller.owns(joined.queue):
                yield each.arn

    def check_family(self, event: DeploymentEvent) -> None:
        stated = event.task_definition
        if isinstance(stated, TaskDefinition) and not self._owns_family(stated.family):
            raise NameTaken("taskDefinition.family", stated.family)
        if isinstance(stated, str) and not self._owns_family(stated.partition(":")[0]):
            raise not_registered(stated)

    def _owns_family(self, family: str) -> bool:
        """Also true of a family that does not exist yet."""
        queue = self.definitions.queues.get(family)
        return queue is None or self.caller.owns(queue)

    def check_aliases(self, routing: Routing, before: Service | None) -> None:
        """An alias is answered in every team's tasks, so it must hide no outside name."""
        had = {a.name for each in (before.targets if before else ()) for a in each.routing.aliases}
        for index, alias in enumerate(routing.aliases):
            is_new = "." in alias.name and alias.name not in had
            if is_new and not owns_name(
                self.caller, alias.name, self.resources.namespaces.values()
            ):
                raise Invalid(
                    f"{service_connect.FIELD}.services[{index}]: {alias.name} is in no Cloud Map "
                    "namespace of this credential's queues. Make one, or give a dnsName with no dot"
                )

    def check_service_name(self, name: str, services: Iterable[Service]) -> None:
        """DNS ignores case, so `web` would take the name of another team's `Web`."""
        for other in services:
            if other.name.lower() == name.lower() and not self.caller.owns(other.spec.target.queue):
                raise NameTaken("serviceName", name)

    def for_tasks(self, readings: Readings, revision: Revision, queue: str) -> Readings:
        """The readings of the revision's references, as the gateway will find them."""
        if not self.secrets:
            return readings
        owner = self.definitions.queues.get(revision.family, revision.queue)
        scope = SecretScope(owner, queue)
        references = references_in(parse_definition(revision.text))
        return {each: self._reading(readings, each, scope.allows) for each in references}

    def for_certificates(
        self, readings: Readings, target: Target, before: Service | None
    ) -> Readings:
        """A service keeps one that an administrator gave it, since its tasks never get the key."""
        targets = before.targets if before else ()
        had = {route.certificate for each in targets for route in each.routing.routes}
        scope, found = certificate_scope(target.queue), {}

        def is_own(queue: str) -> bool:
            return scope.allows(queue) and self.caller.owns(queue)

        for name in filter(None, (route.certificate for route in target.routing.routes)):
            reference, allows = certificate_reference(name), scope.allows if name in had else is_own
            found[reference] = self._reading(readings, reference, allows)
        return found

    def _reading(
        self, readings: Readings, reference: Reference, allows: Callable[[str], bool]
    ) -> Found | Unresolved:
        stored = [self.secrets[each] for each in reference.candidates if each in self.secrets]
        if all(allows(each.queue) for each in stored):
            return readings[reference]
        reading = select(reference, {each.id: each for each in stored if allows(each.queue)})
        secret = reference.among(self.secrets)
        if isinstance(reading, Unresolved) and secret and self.caller.owns(secret.queue):
            return reading if allows(secret.queue) else out_of_reach(secret)
        return reading


def out_of_reach(secret: Secret) -> Unresolved:
    """Only for a caller that owns it."""
    return Unresolved(
        f"{secret.title} belongs to {secret.queue or 'no queue'}, and each team can use only its "
        "own. `moorage secret move` hands it over"
    )
