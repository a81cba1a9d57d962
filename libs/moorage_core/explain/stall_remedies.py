"""The remedies that a stalled rollout names in `rollout/messages.py`, as a dry run can try them."""

import re
from functools import partial

from moorage_core.explain.checked_advice import Remedy, Sizes
from moorage_core.explain.remedies import instance_like, lower_count
from moorage_core.explain.situation import Situation
from moorage_core.explain.trial import Action, Trial
from moorage_core.model import words
from moorage_core.model.queue import RESOURCES, charge_of
from moorage_core.model.service import Service
from moorage_core.scheduler.feasibility import Fit, Need

MOST_INSTANCES = 64
_PERCENT = re.compile(r"(raise maximum|lower minimumHealthy)Percent to (\d+)")
_ALSO_CEILING = " and raise maximumPercent"


def sizes_of(remedy: str, service: Service, situation: Situation) -> Sizes:
    if found := _PERCENT.fullmatch(remedy):
        return _percents(found[1], int(found[2]))

    if remedy == "lower desiredCount":
        return lower_count(service.spec.desired - 1, "lower")
    sizes: Sizes = ()
    if remedy.startswith("add an instance"):
        sizes = _add_instances(service, situation)
    elif remedy.startswith("raise the quota"):
        sizes = _raise_quota(service, situation)
    if remedy.endswith(_ALSO_CEILING):
        ceiling: Action = partial(Trial.change_spec, maximum_percent=200)
        text = f"{_ALSO_CEILING} to 200"
        sizes = [Remedy(each.text + text, (*(each.actions or ()), ceiling)) for each in sizes]
    return sizes or [Remedy(remedy)]


def _percents(what: str, stated: int) -> Sizes:
    if what.startswith("raise"):
        field, values = "maximum_percent", [stated, max(stated, 200)]
    else:
        field, values = "minimum_healthy_percent", [*range(stated, 0, -10), 0]
    return [
        Remedy(f"{what}Percent to {value}", (partial(Trial.change_spec, **{field: value}),))
        for value in dict.fromkeys(values)
    ]


def _add_instances(service: Service, situation: Situation) -> Sizes:
    fit = Fit(situation.fleet, Need.of(service))
    if (like := instance_like(situation.fleet, fit.rules())) is None:
        return ()
    return [
        Remedy(
            f"add {'an instance' if count == 1 else words.count(count, 'instance')} like "
            + like.hostname,
            (partial(Trial.add_instances, like=like, capacity=like.capacity, count=count),),
        )
        for count in range(1, min(max(service.spec.desired, 1), MOST_INSTANCES) + 1)
    ]


def _raise_quota(service: Service, situation: Situation) -> Sizes:
    target, headroom = service.spec.target, situation.fleet.headroom
    reached = list(headroom.limits_reached(target.queue, target.demand, nominated=False))
    charge, sizes = charge_of(target.demand), []
    counts = sorted({1, -(-service.spec.desired // 2), service.spec.desired} - {0})
    for count in counts if reached else ():
        limits = [
            (queue.name, RESOURCES[index], headroom.used(queue.name)[index] + count * charge[index])
            for queue, index in reached
        ]
        raises = words.listed(f"the max {what} of {queue} to {to}" for queue, what, to in limits)
        actions = (partial(Trial.set_max, queue=q, resource=r, amount=to) for q, r, to in limits)
        sizes.append(Remedy(f"raise {raises}", tuple(actions)))
    return sizes
