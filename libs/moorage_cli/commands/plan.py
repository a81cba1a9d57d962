"""`moorage plan`: prints what deploying some files would do."""

import json
from collections import Counter
from collections.abc import Sequence

from moorage_cli import terminal
from moorage_cli.event_files import InvalidEvent, ValidEvent, read_events
from moorage_cli.ledger_access import open_ledger
from moorage_cli.summaries import service_label
from moorage_core.admission.diff import Effect
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.task import Task
from moorage_core.plan.deployment_plan import Plan, describe_plan
from moorage_ledger.planning import plan_events

_MAX_MOVES_LISTED = 10
_EFFECT_IN_WORDS = {
    Effect.REPLACE: "replaces every task",
    Effect.RECHECK: "moves the tasks that violate them",
    Effect.STEER: "moves tasks only where that is better",
    Effect.SCALE: "starts or stops tasks",
    Effect.ROUTE: "changes where traffic goes, and touches no task",
    Effect.INERT: "touches no task",
}


async def plan_files(files: Sequence[str], cluster: str | None, as_json: bool) -> bool:
    """Whether every event would be accepted."""
    events = [each for name in files for each in read_events(name, cluster)]
    payloads = [json.dumps(each.data).encode() for each in events if isinstance(each, ValidEvent)]
    async with open_ledger() as ledger:
        planned = iter(await plan_events(ledger, payloads))
    plans = [
        _rejected_plan(each) if isinstance(each, InvalidEvent) else next(planned) for each in events
    ]
    if as_json:
        terminal.json_document([describe_plan(plan) for plan in plans])
    else:
        for plan in plans:
            print_plan(plan)
        assumption = ""
        if any(plan.forecast.start or plan.forecast.move for plan in plans):
            assumption = " The plan assumes that new tasks turn healthy."
        if any(plan.steps for plan in plans):
            assumption += " It also assumes that the release passes every gate."
        terminal.say(f"Nothing was changed.{assumption}")
    return all(plan.result != "rejected" for plan in plans)


def _rejected_plan(invalid: InvalidEvent) -> Plan:
    name = invalid.data.get("serviceName")
    service = name if isinstance(name, str) else ""
    return Plan(DEFAULT_CLUSTER, service, refusal=f"{invalid.source}: {invalid.reason}")


def print_plan(plan: Plan) -> None:
    forecast = plan.forecast
    lead = f"{service_label(plan.cluster, plan.service)}: " if plan.service else ""
    if plan.result in ("rejected", "unchanged"):
        terminal.say_wrapped(lead, f"{plan.result}: {plan.reason}")
        return
    counts = {"start": len(forecast.start), "stop": len(forecast.stop), "move": len(forecast.move)}
    summary = [f"{number:,} to {verb}" for verb, number in counts.items()]
    summary.append(f"{len(forecast.stay):,} to stay")
    terminal.say_wrapped(lead, ("a new service: " if plan.creates else "") + ", ".join(summary))
    for change in plan.changes:
        terminal.say_wrapped("  change   ", f"{change.field} ({_EFFECT_IN_WORDS[change.effect]})")
    for verb, addresses in (("add", plan.routes_added), ("remove", plan.routes_removed)):
        for address in addresses:
            terminal.say_wrapped("  route    ", f"{verb} {address}")
    if release := forecast.before_release:
        first = f"beforeRelease runs in container {release.run.container}, and must exit with 0"
        terminal.say_wrapped("  first    ", first)
    for number, step in enumerate(plan.steps, 1):
        terminal.say_wrapped(f"  step {number:<4}", step)
    for warning in plan.warnings:
        terminal.say_wrapped("  warning  ", warning)
    _print_groups(
        "start", [(f"in zone {each.zone}", plan.cause_of(each)) for each in forecast.start]
    )
    _print_groups("stop", [(f"in zone {each.zone}", plan.cause_of(each)) for each in forecast.stop])
    if len(forecast.move) > _MAX_MOVES_LISTED:
        routes = [
            (f"from zone {a.zone} to zone {b.zone}", plan.cause_of(a)) for a, b in forecast.move
        ]
        _print_groups("move", routes)
    else:
        for old, new in forecast.move:
            route = f"from {_place(old)} to {_place(new)}"
            terminal.say_wrapped(
                "  move     ", f"{terminal.short(old.id)} {route}, for {old.cause}"
            )
    for (service, reason), number in Counter(
        (t.service, t.reason) for t in forecast.preempt
    ).items():
        terminal.say_wrapped(
            "  preempt  ", f"{terminal.count(number, 'task')} of {service}: {reason}"
        )
    if plan.result == "completed" and (shortfall := plan.reason.partition("; but ")[2]):
        terminal.say_wrapped("  warning  ", shortfall)
    for reason, number in Counter(task.reason for task in forecast.unfit).items():
        terminal.say_wrapped("  no fit   ", f"{terminal.count(number, 'task')}: {reason}")
    if plan.result != "completed" and not any(
        plan.reason == each.reason for each in forecast.unfit
    ):
        terminal.say_wrapped(f"  {plan.result:9}", plan.reason)


def _print_groups(verb: str, entries: list[tuple[str, str]]) -> None:
    for (where, cause), number in sorted(Counter(entries).items()):
        terminal.say_wrapped(
            f"  {verb:9}", f"{terminal.count(number, 'task')} {where}, for {cause}"
        )


def _place(task: Task) -> str:
    return f"{terminal.short(task.instance)} ({task.zone})"
