"""Which revision a rollback goes back to, when the service's last release has completed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage_core.errors import Invalid
from moorage_core.model.history import ChangeKind, SpecChange
from moorage_core.model.image_pins import ImagePin
from moorage_core.model.service import Service, Target
from moorage_core.spec.deployment_event import DeploymentEvent, parse_event

REACH = 500
"""How many deployments back a rollback can go."""

_MOST_LISTED = 5


class GoodRevision(NamedTuple):
    """What a deployment that completed ran."""

    definition: str
    image_pins: tuple[ImagePin, ...]

    @classmethod
    def of(cls, target: Target) -> "GoodRevision":
        return cls(target.definition, target.image_pins or ())


def choose(
    service: Service, newest_first: Sequence[SpecChange], event: DeploymentEvent
) -> GoodRevision:
    """`newest_first` are the changes that began its deployments. Raises `Invalid`.

    The event may name one as "family:revision", or only by its number.
    """
    known = list(_good_revisions(service, newest_first))
    if not isinstance(named := event.task_definition, str):
        passed = {GoodRevision.of(service.spec.target)}
        for revision, rolled_back in known:
            if rolled_back:  # Or a second rollback would undo the first.
                passed.add(revision)
            elif revision not in passed:
                if newest_first and _left_nothing_to_undo(newest_first[0], service):
                    raise Invalid(
                        f"taskDefinition: the last release of {service.name} failed, and it "
                        f"already runs {service.spec.target.definition}. To go further back, "
                        f"name a revision, as with --to {revision.definition}"
                    )
                return revision
        raise Invalid(f"serviceName: {service.name} has no earlier good revision to go back to")
    if named.isdecimal():
        named = f"{service.spec.target.definition.partition(':')[0]}:{named}"
    if found := next((each for each, _ in known if each.definition == named), None):
        return found
    latest = list(dict.fromkeys(each.definition for each, _ in known))[:_MOST_LISTED]
    raise Invalid(
        f"taskDefinition: {service.name} has completed no deployment of {named}"
        + (f". The latest that completed are {', '.join(latest)}" if latest else "")
    )


def _left_nothing_to_undo(latest: SpecChange, service: Service) -> bool:
    """Whether the last release was rolled back by itself, or its beforeRelease failed.

    Whoever asks for a rollback then means that release, and not the good one before it.
    """
    by_itself = latest.kind is ChangeKind.ROLLBACK and latest.event is None
    return by_itself or latest.deployment != service.deployment.id


def as_update(revision: GoodRevision, service: Service, cluster: str) -> DeploymentEvent:
    """The event that goes back to it. Other digests replace the tasks, even of one definition."""
    known = filter(None, (service.spec.target, service.status.last_good))
    other_images = any(GoodRevision.of(each).image_pins != revision.image_pins for each in known)
    names = {"cluster": cluster, "serviceName": service.name, "taskDefinition": revision.definition}
    return parse_event({"action": "update", "forceNewDeployment": other_images, **names})


def _good_revisions(
    service: Service, newest_first: Sequence[SpecChange]
) -> Iterator[tuple[GoodRevision, bool]]:
    """The latest first, each with whether an operator rolled back from it."""
    if service.status.last_good:
        yield GoodRevision.of(service.status.last_good), False
    for change in newest_first:
        if change.last_good and change.spec:
            revision = GoodRevision.of(change.last_good)
            left = revision != GoodRevision.of(change.spec.target)
            yield revision, left and change.kind is ChangeKind.ROLLBACK
    # These reach back to before the history had digests.
    for definition, pins in service.status.earlier_pins:
        yield GoodRevision(definition, pins), False
