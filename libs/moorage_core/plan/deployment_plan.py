"""What a deployment event would do: admission's verdict, the changed fields, and a dry run."""

from dataclasses import dataclass, field

from moorage_core import ecs
from moorage_core.admission.admit import Admission
from moorage_core.admission.diff import Difference, Effect, differences
from moorage_core.admission.request import AdmissionRequest
from moorage_core.model.caller import OTHER_TEAMS, UNBOUND, Caller
from moorage_core.model.claims import AliasClaim, PortClaim
from moorage_core.model.other_names import told_to
from moorage_core.model.schedule import Schedule
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.strategy import Strategy
from moorage_core.model.task import Task
from moorage_core.plan.dry_run import DryRun, Forecast
from moorage_core.rollout.stage_words import describe_steps
from moorage_core.spec.task_definition import TaskDefinition, parse_definition


@dataclass(slots=True)
class Plan:
    cluster: str
    service: str
    forecast: Forecast = field(default_factory=Forecast)
    refusal: str | None = None
    """Why the event could not be read. Admission's rejections are in `forecast.answer`."""
    creates: bool = False
    changes: list[Difference] = field(default_factory=list)
    routes_added: tuple[str, ...] = ()
    routes_removed: tuple[str, ...] = ()
    """Both have addresses such as http://*:8080/api, and aliases such as db:5432."""
    steps: tuple[str, ...] = ()
    """In words, if it begins a release that has a strategy or hooks."""
    warnings: tuple[str, ...] = ()
    caller: Caller = UNBOUND
    schedule: str | None = None
    """What it does to a schedule: "create", "change" or "delete"."""

    @property
    def result(self) -> str:
        if self.refusal:
            return "rejected"
        if answer := self.forecast.answer:
            return answer.result.value
        return "unknown" if self.forecast.cut_short else "blocked"

    @property
    def reason(self) -> str:
        if self.forecast.cut_short:
            return "it has too many steps to plan in full; these are the first"
        answer = self.forecast.answer
        return self.refusal or (answer.reason if answer else self.forecast.blocker)

    def cause_of(self, task: Task) -> str:
        """The field that starts or stops a task. Of several that replace tasks, the first."""
        replacing = [each.field for each in self.changes if each.effect is Effect.REPLACE]
        if replacing and task.cause in ("", "taskDefinition"):
            return replacing[0]
        return task.cause or "desiredCount"


def plan_deployment(dry_run: DryRun, admission: Admission, request: AdmissionRequest) -> Plan:
    """Applies the event to `dry_run`, so a later event is planned on what this one would leave."""
    plan = Plan(request.cluster, request.service, caller=request.caller)
    admission.services = dict(dry_run.cluster.services)
    old = admission.services.get(request.service)
    old_schedule = admission.schedules.get(request.service)
    decision = admission.admit(request, dry_run.now)
    plan.schedule = _what_becomes_of(old_schedule, admission.schedules.get(request.service))
    change, plan.warnings = decision.change, decision.warnings
    if new := change.service:
        plan.creates = new.state is ServiceState.ACTIVE and not (old and old.state is new.state)
        before, after = _routes(old), _routes(new.as_asked)
        plan.routes_added = tuple(each for each in after if each not in before)
        plan.routes_removed = tuple(each for each in before if each not in after)
        plan.steps = _steps(old, new)
        if old and not plan.creates:
            new = new.as_asked
            plan.changes = differences(
                old, _definition(admission, old), new, _definition(admission, new)
            )
    plan.forecast = dry_run.play(change, request.service, request.request.position)
    if old and not change.service and not request.caller.owns(old.spec.target.queue):
        plan.forecast = Forecast(plan.forecast.answer)  # Another team's tasks are not shown.
    return plan


def _what_becomes_of(old: Schedule | None, new: Schedule | None) -> str | None:
    if old == new:
        return None
    return "create" if old is None else "change" if new else "delete"


def _steps(old: Service | None, new: Service) -> tuple[str, ...]:
    """There are none for an event that only carries on with a release that is under way."""
    if old and (waiting := new.next_release) and waiting.spec.strategy != Strategy():
        return tuple(describe_steps(waiting.spec.strategy, waiting.spec.desired))
    staged = new.deployment.staged
    if not (old and staged) or old.deployment.id == new.deployment.id:
        return ()
    if old.deployment.staged and old.spec.target.template_hash == new.spec.target.template_hash:
        return ()
    return tuple(describe_steps(staged.strategy, new.spec.desired))


def _routes(service: Service | None) -> list[str]:
    if service is None or service.state is not ServiceState.ACTIVE:
        return []
    routing = service.spec.target.routing
    claims = *map(PortClaim.of, routing.routes), *map(AliasClaim.of, routing.aliases)
    return list(map(str, claims))


def _definition(admission: Admission, service: Service) -> TaskDefinition:
    return parse_definition(admission.definitions.named[service.spec.target.definition].text)


def describe_for_client(plan: Plan) -> ecs.Json:
    """`describe_plan`, with the rest of what `moorage plan` prints and `Client.plan` returns."""
    forecast, release = plan.forecast, plan.forecast.before_release
    return {
        "plan": describe_plan(plan),
        "creates": plan.creates,
        "schedule": plan.schedule,
        "beforeReleaseContainer": release.run.container if release else None,
        "replacementCauses": [plan.cause_of(new) for _, new in forecast.move],
        "preemptedServices": [
            task.service if plan.caller.owns(task.queue) else OTHER_TEAMS
            for task in forecast.preempt
        ],
    }


def describe_plan(plan: Plan) -> ecs.Json:
    """As `moorage plan --json` prints it."""
    cluster, forecast = plan.cluster, plan.forecast

    def place(task: Task) -> ecs.Json:
        arn = ecs.instance_arn(cluster, task.instance)
        return {"containerInstanceArn": arn, "availabilityZone": task.zone}

    def named(task: Task) -> ecs.Json:
        return {"taskArn": ecs.task_arn(cluster, task.id), "cause": plan.cause_of(task)}

    def preempted(task: Task) -> ecs.Json:
        if plan.caller.owns(task.queue):
            return named(task) | place(task) | {"reason": task.reason}
        hidden = {"taskArn": None, "cause": plan.cause_of(task)}
        return hidden | place(task) | {"reason": f"preempted for {plan.service}"}

    return {
        "clusterArn": ecs.cluster_arn(cluster),
        "serviceName": plan.service,
        "result": plan.result,
        "reason": told_to(plan.caller, plan.reason),
        "warnings": plan.warnings,
        "changes": [{"field": each.field, "effect": each.effect} for each in plan.changes],
        "runsBeforeRelease": forecast.before_release is not None,
        "steps": plan.steps,
        "routes": {"add": plan.routes_added, "remove": plan.routes_removed},
        "start": [place(task) | {"cause": plan.cause_of(task)} for task in forecast.start],
        "stop": [named(task) | place(task) for task in forecast.stop],
        "move": [named(old) | {"from": place(old), "to": place(new)} for old, new in forecast.move],
        "stay": sorted(ecs.task_arn(cluster, task.id) for task in forecast.stay),
        "preempt": [preempted(task) for task in forecast.preempt],
        "unfit": [{"reason": told_to(plan.caller, task.reason)} for task in forecast.unfit],
    }
