"""Policies, figures and limits, as users are told of them.

Deploy tools fail a release on an event with the word "unable", so none of these uses it.
"""

from collections.abc import Iterator

from moorage_core.autoscaling.readings import WARM_UP_SECONDS, Tasks
from moorage_core.autoscaling.trend import Streak
from moorage_core.model import words
from moorage_core.model.autoscaling import Autoscaling, Metric, ScalingPolicy
from moorage_core.model.schedule_expression import local_time
from moorage_core.model.service import Service

METRICS = {Metric.CPU: "CPU", Metric.MEMORY: "memory", Metric.REQUESTS: "requests"}


def load(streak: Streak, bound: str) -> str:
    """Such as "CPU was at least 91% over 2 tasks for 10 s, and the target is 60%"."""
    reading, policy = streak.reading, streak.reading.policy
    subject = "the load" if policy.metric is Metric.REQUESTS else METRICS[policy.metric]
    return (
        f"{subject} was {bound} {_amount(policy, reading.value)} over "
        f"{words.count(reading.tasks, 'task')} for {(streak.until - streak.since) // 1000} s, "
        f"and the target is {_amount(policy, policy.target)}"
    )


def limits(scaling: Autoscaling) -> str:
    return f"{scaling.min:,} to {words.count(scaling.max, 'task')}"


def describe(service: Service, tasks: Tasks) -> Iterator[str]:
    """For an explanation."""
    if (scaling := service.autoscaling) is None:
        return
    targets = [f"{METRICS[it.metric]} at {_amount(it, it.target)}" for it in scaling.policies]
    yield limits(scaling) + (f", to keep {' and '.join(targets)}" if targets else "")
    for what, suspended in {
        "Scaling out": scaling.scale_out_suspended,
        "Scaling in": scaling.scale_in_suspended,
        "Scheduled scaling": scaling.schedule_suspended,
    }.items():
        if suspended:
            yield f"{what} is suspended"
    if scaling.policies and not service.spec.desired:
        yield "With no task there is no load to measure, so no policy will start one"
    elif service.is_releasing or service.next_release:
        yield "It does not scale in until the release has ended"
    if tasks.too_many_are_new and any(each.metric is Metric.CPU for each in scaling.policies):
        yield f"CPU does not scale it out while so many tasks are under {WARM_UP_SECONDS} s old"
    if last := scaling.last_scaling:
        yield f"{local_time(last.at)}: {last.reason}"
    if impairment := scaling.impairment:
        yield f"Since {local_time(impairment.since)}: {impairment.reason}"
    if coming := [each for each in scaling.actions if each.next_at]:
        action = min(coming, key=lambda each: each.next_at)
        stated = {"min": action.min, "max": action.max}
        sets = " and ".join(f"{name} to {it}" for name, it in stated.items() if it is not None)
        yield f"At {local_time(action.next_at, action.timezone)}, {action.name} sets {sets}"


def _amount(policy: ScalingPolicy, value: float) -> str:
    if policy.metric is Metric.REQUESTS:
        return f"{round(value / 60, 2):g} requests a second for each task"
    return f"{round(value, 1):g}%"
