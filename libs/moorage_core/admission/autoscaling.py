"""What an event's `autoscaling` does to a service, and what autoscaling does to an event's count.

The checks are also those of the Application Auto Scaling API. They raise `Invalid`.
"""

from msgspec.structs import replace

from moorage_core.admission.teams import ServiceRules
from moorage_core.autoscaling import scheduled_limits, words
from moorage_core.errors import Invalid
from moorage_core.model import volumes
from moorage_core.model.autoscaling import Autoscaling, Metric, ScalingPolicy, ScheduledAction
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service, ServiceSpec, Target
from moorage_core.spec.autoscaling import StatedAutoscaling
from moorage_core.spec.deployment_event import DeploymentEvent, digest


def with_autoscaling(
    wanted: Service, event: DeploymentEvent, asked: Service | None, target: Target, now: Instant
) -> tuple[Service, list[str]]:
    """`wanted` has the event's other settings, and `asked` is the service as it was.

    Returns the event's warnings too.
    """
    known = scaling = asked.autoscaling if asked else None
    if event.autoscaling:
        scaling = _as_stated(event.autoscaling, known, now)
        for policy in scaling.policies:
            check_metric(policy.metric, target, f"autoscaling.{policy.metric}")
    elif known and known.stated and event.action == "apply":
        scaling = None
    if scaling is None:
        return wanted.amend(autoscaling=None), []
    check_scalable(replace(wanted.spec, target=target), "autoscaling")

    stated, is_manual = event.desired_count, event.action == "update"
    count = asked.spec.desired if asked and known and not is_manual else wanted.spec.desired
    if not is_manual or known is None or scaling.stated != known.stated:
        count = scaling.within_limits(count)
        if asked and event.before_release and count != asked.spec.desired:
            scaling = replace(scaling, new_limits="an event")  # The release may wait, or fail.
    warnings = []
    if stated is not None and stated != count:
        warnings.append(
            f"desiredCount: autoscaling sets the count, so it is {count} and not {stated}. "
            "Leave the field out, or change the limits"
        )
    elif stated is not None and scaling.within_limits(count) != count:
        warnings.append(
            f"desiredCount: is outside the limits of autoscaling, {words.limits(scaling)}. "
            "Its next change returns to them"
        )
    return wanted.amend(autoscaling=scaling).with_spec(desired=count), warnings


def check_scalable(spec: ServiceSpec, field: str) -> None:
    if spec.daemon:
        raise Invalid(f"{field}: a DAEMON runs once on each instance, so it cannot be autoscaled")
    if spec.gang:
        raise Invalid(f"{field}: a gang restarts when its count changes, so cannot be autoscaled")
    if written := spec.target.demand.written_volumes:
        raise Invalid(
            f"{field}: only one task can write {volumes.named(written)}, "
            "so the service cannot be autoscaled"
        )


def check_metric(metric: Metric, target: Target, field: str) -> None:
    if metric is Metric.REQUESTS:
        routing = target.routing
        if not (routing.target_groups or any(each.protocol != "tcp" for each in routing.routes)):
            raise Invalid(f"{field}: needs an HTTP route in `ingress`, or a target group")
    elif not (target.demand.cpu if metric is Metric.CPU else target.demand.memory):
        raise Invalid(f"{field}: is a share of the task's `{metric}`, which is not stated")


def check_grants(rules: ServiceRules, service: Service) -> None:
    """A credential that may not scale the service out may not have the autoscaler do it."""
    for target in service.targets:
        rules.check_grants(service.with_spec(target=target))


def _as_stated(stated: StatedAutoscaling, known: Autoscaling | None, now: Instant) -> Autoscaling:
    """Unless it states other limits or another schedule, what a scheduled action set stays."""
    scaling = known or Autoscaling(min=stated.min, max=stated.max, created_at=now)
    created = {each.name: each.created_at for each in scaling.policies}
    policies = tuple(
        ScalingPolicy(name=it.value, metric=it, target=target, created_at=created.get(it, now))
        for it, target in stated.targets.items()
    )
    scaling = replace(scaling, policies=policies)
    limits = digest(stated, without=frozenset({"cpu", "memory", "requests_per_task"}))
    if limits == scaling.stated:
        return scaling
    actions = []
    for index, each in enumerate(stated.schedule):
        action = ScheduledAction(
            name=f"schedule-{index + 1}",
            expression=each.expression,
            timezone=each.timezone,
            min=each.min,
            max=each.max,
            created_at=now,
        )
        actions.append(scheduled_limits.armed(action, now))
    return replace(scaling, min=stated.min, max=stated.max, actions=tuple(actions), stated=limits)
