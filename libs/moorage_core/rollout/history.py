"""Adds to a change the record of what it does to its service's spec."""

from collections.abc import Mapping, Sequence

from moorage_core.model.autoscaling import Autoscaling, Metric
from moorage_core.model.commit import Change
from moorage_core.model.events import DeploymentChange
from moorage_core.model.history import ChangeKind, FieldChange, SpecChange, Value
from moorage_core.model.service import Service, ServiceState

MAX_FIELDS = 50


def record_own_deployment(change: Change, before: Service) -> None:
    """For one that no event asked for: a rollback, or a restart for a secret that has changed."""
    if (after := change.service) and after.deployment.id != before.deployment.id:
        old, new = before.spec.target.definition, after.spec.target.definition
        record(change, before, [FieldChange("taskDefinition", old, new)] if old != new else [])


def record(
    change: Change,
    before: Service | None,
    fields: Sequence[FieldChange],
    *,
    event: str | None = None,
    images: Mapping[str, str] | None = None,
) -> None:
    """`before` is None for a new service. A change that alters nothing gets no record."""
    if (after := change.service) is None:
        return
    begins = before is None or after.deployment.id != before.deployment.id
    kind = _kind(change, before, after, fields)
    if begins or fields or kind is ChangeKind.DELETE:
        change.history.append(
            SpecChange(
                service=after.name,
                version=after.version,
                kind=kind,
                event=event,
                fields=tuple(fields[:MAX_FIELDS]),
                more_fields=len(fields[MAX_FIELDS:]),
                definition=after.spec.target.definition,
                desired=after.spec.desired,
                deployment=after.deployment.id if begins else None,
                spec=after.spec if begins else None,
                last_good=before.status.last_good if before and begins else None,
                images=dict(images or {}) if begins else {},
            )
        )


def autoscaling_changes(before: Autoscaling | None, after: Autoscaling | None) -> list[FieldChange]:
    old, new = _settings_of(before), _settings_of(after)
    return [
        FieldChange(f"autoscaling.{name}", old.get(name), new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def _settings_of(scaling: Autoscaling | None) -> dict[str, Value]:
    if scaling is None:
        return {}
    settings: dict[str, Value] = {"min": scaling.min, "max": scaling.max}
    for policy in scaling.policies:
        name = policy.name if policy.name == policy.metric else f"{policy.metric}[{policy.name}]"
        settings[name] = policy.target / 60 if policy.metric is Metric.REQUESTS else policy.target
    for action in scaling.actions:
        for field in "expression", "timezone", "min", "max":
            value = getattr(action, field)
            settings[f"schedule[{action.name}].{field}"] = None if value == "" else value
    return settings | {
        "scaleOutSuspended": scaling.scale_out_suspended or None,
        "scaleInSuspended": scaling.scale_in_suspended or None,
        "scheduleSuspended": scaling.schedule_suspended or None,
    }


def _kind(
    change: Change, before: Service | None, after: Service, fields: Sequence[FieldChange]
) -> ChangeKind:
    if before is None:
        return ChangeKind.CREATE
    if after.state is not ServiceState.ACTIVE:
        return ChangeKind.DELETE
    if any(isinstance(each, DeploymentChange) and each.rolls_back for each in change.events):
        return ChangeKind.ROLLBACK
    old, new = before.spec.target, after.spec.target
    if old.template_hash != new.template_hash:
        forced = old.forced_by != new.forced_by and old.definition == new.definition
        return ChangeKind.RESTART if forced and old.queue == new.queue else ChangeKind.RELEASE
    if before.deployment.failure and after.deployment.id != before.deployment.id:
        return ChangeKind.RELEASE  # It tries again.
    only_count = [each.field for each in fields] == ["desiredCount"]
    return ChangeKind.SCALE if only_count else ChangeKind.UPDATE
