"""The next change to an autoscaled service's count or limits, with the reason for it."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from moorage_core.autoscaling import readings, scheduled_limits, words
from moorage_core.autoscaling.readings import Tasks
from moorage_core.autoscaling.trend import Streak, Trend
from moorage_core.model.autoscaling import (
    AUTOSCALER,
    LIMITS_CHANGED,
    NOT_SCALED,
    SCALED,
    Autoscaling,
    Impairment,
    Obstacle,
    Scaling,
)
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.events import ServiceAction
from moorage_core.model.history import FieldChange
from moorage_core.model.lifecycle import STOPPED, Instant, after
from moorage_core.model.queue import charge_of
from moorage_core.model.service import Service
from moorage_core.model.service_usage import ServiceUsage
from moorage_core.quota.headroom import Headroom
from moorage_core.rollout import history

SCALE_OUT_AFTER = 10
SCALE_IN_AFTER = 180
"""For how many seconds every reading must have called for it."""
SCALE_OUT_COOLDOWN = 30
SCALE_IN_COOLDOWN = 300
"""In seconds, for a policy that states none."""
LEAST_STEP_LIMIT = 4
"""One step at most doubles the count, or adds this many tasks."""
IMPAIRMENT_SECONDS = 60
"""Figures must be missing for this long to be reported, and a report stands for this long."""


class Outcome(NamedTuple):
    change: Change | None
    trend: Trend
    """To be given to the next call for this service."""


@dataclass(frozen=True, slots=True)
class _Step:
    count: int
    why: str = ""
    impairment: Impairment | None = None


def decide(
    service: Service, cluster: Cluster, usage: ServiceUsage | None, trend: Trend, now: Instant
) -> Outcome:
    stored, desired = service.autoscaling, service.spec.desired
    if stored is None or service.status.hold or service.status.unreleased:
        return Outcome(None, Trend())
    scaling = scheduled_limits.fire(stored, now)
    tasks = Tasks.of(service, cluster, now)
    if (trend.desired, trend.policies) != (desired, scaling.policies) or not tasks.running:
        trend = Trend(desired, scaling.policies)
    found = (readings.read(each, usage, tasks, desired, now) for each in scaling.policies)
    releasing = service.is_releasing or service.next_release is not None
    may_scale_in = not (releasing or scaling.scale_in_suspended)
    trend = trend.followed_by(list(filter(None, found)), may_scale_in=may_scale_in, now=now)

    step, allowed = _Step(desired), scaling.within_limits(desired)
    if scaling.new_limits and not (allowed < desired and releasing):
        step = _Step(allowed, f"{scaling.new_limits} set the limits to {words.limits(scaling)}")
        scaling = replace(scaling, new_limits="")
    if step.count == desired:
        step = _track_targets(service, scaling, trend, cluster, now)
    scaling = replace(scaling, impairment=_impairment(scaling, step, trend, now))
    if scaling == stored and step.count == desired:
        return Outcome(None, trend)
    return Outcome(_change(service, stored, scaling, step, now), trend)


def _track_targets(
    service: Service, scaling: Autoscaling, trend: Trend, cluster: Cluster, now: Instant
) -> _Step:
    desired, high, low = service.spec.desired, trend.high, trend.low
    if desired and high and high.has_lasted(SCALE_OUT_AFTER) and not scaling.scale_out_suspended:
        return _scale_out(service, scaling, high, cluster, now)
    if low and low.has_lasted(SCALE_IN_AFTER):
        return _scale_in(desired, scaling, low, now)
    return _Step(desired)


def _scale_out(
    service: Service, scaling: Autoscaling, high: Streak, cluster: Cluster, now: Instant
) -> _Step:
    desired, why = service.spec.desired, words.load(high, "at least")
    wanted = max(min(high.count, desired + max(desired, LEAST_STEP_LIMIT)), scaling.min)
    quota, queue = _most_in_quota(service, cluster), service.spec.target.queue
    count, impairment = max(min(wanted, scaling.max, quota), desired), None
    if min(scaling.max, quota) < wanted:
        obstacle, stops = Obstacle.MAX, f"its max is {scaling.max:,}"
        if quota < scaling.max:
            obstacle, stops = Obstacle.QUOTA, f"the quota of {queue} allows only {quota:,}"
        reason = f"autoscaling needs {high.count:,} tasks, but {stops}: {why}."
        impairment = Impairment(obstacle, reason, now)
    last, cooldown = scaling.last_scaling, high.reading.policy.scale_out_cooldown
    cooldown = SCALE_OUT_COOLDOWN if cooldown is None else cooldown
    if last and now < after(last.at, cooldown) and count - desired <= last.after - last.before:
        return _Step(desired, impairment=impairment if count == desired else None)
    return _Step(count, why, impairment)


def _scale_in(desired: int, scaling: Autoscaling, low: Streak, now: Instant) -> _Step:
    """One step removes at most half of the tasks."""
    stated = (each.scale_in_cooldown for each in scaling.policies if not each.disable_scale_in)
    cooldown = max(SCALE_IN_COOLDOWN if each is None else each for each in stated)
    last = scaling.last_scaling
    if last and last.after < last.before and now < after(last.at, cooldown):
        return _Step(desired)
    count = scaling.within_limits(max(low.count, -(-desired // 2)))
    return _Step(min(count, desired), words.load(low, "at most"))


def _most_in_quota(service: Service, cluster: Cluster) -> int:
    """How many tasks its queue, and those above it, would allow it if it had none yet."""
    headroom, target = Headroom(cluster), service.spec.target
    for task in cluster.tasks_of(service.group):
        if task.instance and task.state is not STOPPED:
            headroom.drafted.add(task.queue, charge_of(task.demand), -1)
    revisions = 2 if service.deployment.keeps_old_tasks else 1
    return headroom.tasks_that_fit(target.queue, target.demand) // revisions


def _impairment(scaling: Autoscaling, step: _Step, trend: Trend, now: Instant) -> Impairment | None:
    """The stored one for as long as its obstacle stays, so that each is announced once."""
    known, found = scaling.impairment, step.impairment
    if not found and trend.no_data_since and now >= after(trend.no_data_since, IMPAIRMENT_SECONDS):
        metrics = " or ".join(dict.fromkeys(words.METRICS[it.metric] for it in scaling.policies))
        reason = f"autoscaling lacks figures on {metrics} for some tasks, so it does not scale in."
        found = Impairment(Obstacle.NO_DATA, reason, now)
    if known is None or step.count != trend.desired:
        return found
    if now < after(known.since, IMPAIRMENT_SECONDS):
        return known
    if found:
        return known if found.obstacle is known.obstacle else found
    # After a restart, the trend is too short to show that the obstacle is still there.
    if known.obstacle is Obstacle.NO_DATA:
        return known if trend.no_data_since and trend.desired else None
    return known if trend.high else None


def _change(
    service: Service, stored: Autoscaling, scaling: Autoscaling, step: _Step, now: Instant
) -> Change:
    change, desired, changed = Change(), service.spec.desired, service
    fields, reason = history.autoscaling_changes(stored, scaling), ""
    if step.count != desired:
        direction = "out" if step.count > desired else "in"
        reason = f"scaled {direction} from {desired:,} to {step.count:,}: {step.why}."
        scaling = replace(scaling, last_scaling=Scaling(now, desired, step.count, reason))
        changed = service.scaled_to(step.count).unsettled(now)
        fields = [FieldChange("desiredCount", desired, step.count), *fields]
    elif fields:
        reason = f"a scheduled action set its limits to {words.limits(scaling)}."
    if reason:
        name = LIMITS_CHANGED if step.count == desired else SCALED
        change.announce(
            ServiceAction(
                service=service.name, level="INFO", name=name, reason=reason, by=AUTOSCALER
            )
        )
    if (impairment := scaling.impairment) and impairment != stored.impairment:
        change.announce(
            ServiceAction(
                service=service.name, level="WARN", name=NOT_SCALED, reason=impairment.reason
            )
        )
    change.service = changed.amend(version=service.version + 1, autoscaling=scaling)
    history.record(change, service, fields)
    change.history = [replace(each, by=AUTOSCALER, cause=reason) for each in change.history]
    return change
