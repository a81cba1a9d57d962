"""Why a task is on its instance.

The scheduler stores only its choice, not its reasons. So this shows how that instance stands now
under each of the task's placement rules.
"""

from collections import Counter
from collections.abc import Iterator

from moorage_core.explain.situation import Situation
from moorage_core.model import query_language, volumes, words
from moorage_core.model.instance import Instance
from moorage_core.model.placement_rules import INSTANCE_ID, WHOLE, Spread
from moorage_core.model.task import FALLBACK, Task
from moorage_core.scheduler.matching import TaskMatcher, selects

_SHOWN_VALUES = 6


def why_here(task: Task, host: Instance, situation: Situation) -> Iterator[str]:
    cluster = situation.cluster
    owner = cluster.owner_of(task)
    rules = owner.spec.target.rules
    if owner.spec.daemon:
        yield "Its service is a daemon, with a task on every instance that it may use"
    if tied := task.demand.tied_volumes:
        yield f"The data of {volumes.named(tied)} is only on this instance, so it always runs here"
    if task.cause == FALLBACK:
        yield "It is a fallback task: it runs the last good revision while a deployment is stuck"
    elif task.replaces:
        took_over = f"It took over from {task.replaces[:8]}"
        yield f"{took_over}, for {task.cause}" if task.cause else took_over
    if task.avoid != host.id and (avoided := cluster.instances.get(task.avoid)):
        yield f"It avoided {avoided.hostname}, which had failed it or a task before it"
    for expression in rules.constraints.member_of:
        yield f"Constraint `{expression[:300]}`: {_matches(task, host, expression, situation)}"
    if rules.constraints.distinct:
        yield "distinctInstance: it shares no instance with its group"
    if owner.spec.daemon or tied:
        return
    hosts = [
        cluster.instances[each.instance]
        for each in cluster.tasks_of(task.group)
        if each.live and each.instance
    ]
    for spread in rules.spreads:
        yield _spread(spread, host, hosts)
    for each in rules.affinities:
        matches = _matches(task, host, each.expression, situation)
        yield f"Affinity `{each.expression[:300]}`, weight {each.weight}: {matches}"
    stated = {spread.attribute for spread in rules.spreads}
    for strategy in rules.strategies:
        if strategy.type == "random":
            yield "Strategy random: any instance with enough capacity could have been chosen"
        elif strategy.type == "binpack":
            left = getattr(cluster.remaining_resources[host.id], strategy.field)
            yield f"Binpack on {strategy.field} takes the fullest instance; this has {left} left"
        elif strategy.field not in stated:
            yield _spread(Spread(strategy.field), host, hosts)


def _matches(task: Task, host: Instance, expression: str, situation: Situation) -> str:
    fleet = situation.fleet
    row = fleet.row[host.id]
    if query_language.is_about_tasks(expression):
        own = fleet.holding(task.group)
        others = own.copy()
        others[row] -= 1
        selected = TaskMatcher(fleet, task.group, own).selects(expression, others)
    else:
        selected = selects(fleet, expression)
    matching = f"{int((selected & ~fleet.gone).sum()):,} of {int((~fleet.gone).sum()):,} do"
    return f"this instance {'matches' if selected[row] else 'does not match'} ({matching})"


def _spread(spread: Spread, host: Instance, hosts: list[Instance]) -> str:
    """`hosts` has an entry for each of the group's tasks."""
    if spread.attribute == INSTANCE_ID:
        counts = Counter(each.id for each in hosts)
        return (
            f"Spread over instances: {counts[host.id]} here, of {words.count(len(hosts), 'task')} "
            f"on {words.count(len(counts), 'instance')}"
        )
    counts = Counter(each.attributes.get(spread.attribute, "(none)") for each in hosts)
    own, shares = host.attributes.get(spread.attribute, "(none)"), dict(spread.targets)
    values = [own, *sorted((counts.keys() | shares.keys()) - {own})]
    parts = []
    for value in values[:_SHOWN_VALUES]:
        here = " (here)" if value == own else ""
        target = f" for a target of {100 * shares[value] / WHOLE:g}%" if value in shares else ""
        parts.append(f"{counts[value]} in {value}{here}{target}")
    if len(values) > _SHOWN_VALUES:
        parts.append("...")
    return f"Spread over {spread.attribute}: {', '.join(parts)}"
