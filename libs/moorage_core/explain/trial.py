"""Tries a piece of advice on a copy of the cluster, with the dry run of `moorage plan`."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from moorage_core.explain.situation import Situation
from moorage_core.model.commit import Change, Commit
from moorage_core.model.instance import Instance, RemainingResources
from moorage_core.model.lifecycle import LIFECYCLE, WAITING
from moorage_core.model.queue import RESOURCES
from moorage_core.model.record_kinds import RECORD_KINDS
from moorage_core.model.resources import KINDS, Resources
from moorage_core.model.service import Service, ServiceState
from moorage_core.model.task import Task
from moorage_core.plan.dry_run import DryRun
from moorage_core.rollout.deployment import begin

WORK_PER_INSTANCE = 10
"""What copying an instance costs, where looking at a task costs 1."""


class Trial:
    """A remedy calls the methods that stand for what its reader would do."""

    def __init__(self, situation: Situation, service: Service) -> None:
        cluster = self._cluster = situation.cluster
        self._now = situation.now
        self.service = service.unsettled(self._now).amend(next_release=None)
        self._instances = dict(cluster.instances)
        self._remaining = dict(cluster.remaining_resources)
        self._queues = dict(cluster.queues)
        self._stopped: Collection[Task] = ()
        self._daemons: list[str] = []

    def change_spec(self, /, **changes: Any) -> None:
        self.service = self.service.with_spec(**changes)

    def change_target(self, *, replaces_tasks: bool = False, **changes: Any) -> None:
        target = replace(self.service.spec.target, **changes)
        if replaces_tasks:
            target = replace(target, template_hash=f"{target.template_hash}-advised")
        self.service = begin(self.service, target, self._now, "advice").service

    def change_constraints(self, **changes: Any) -> None:
        rules = self.service.spec.target.rules
        self.change_target(rules=replace(rules, constraints=replace(rules.constraints, **changes)))

    def drop_constraint(self, expression: str) -> None:
        stated = self.service.spec.target.rules.constraints.member_of
        self.change_constraints(member_of=tuple(each for each in stated if each != expression))

    def equip_agents(self) -> None:
        """As if every agent could run its tasks."""
        demand = replace(self.service.spec.target.demand, file_systems=())
        self.change_target(runtime=None, capabilities=(), demand=demand)

    def change_demand(self, /, **changes: Any) -> None:
        demand = replace(self.service.spec.target.demand, **changes)
        self.change_target(demand=demand, replaces_tasks=True)

    def reopen(self, host: Instance) -> None:
        """Mends what `remedies` names first. An instance may be closed for several reasons."""
        if not host.connected or host.leaving:
            host = host.amend(gateway="advised", lease_ends=0, leaving=False, impairment="")
            self._release_lost_tasks(host)
        elif host.impairment and not host.draining:
            host = host.amend(impairment="")
        else:
            host = host.amend(draining=False, deregistered=False, quarantined_until=0)
        self._instances[host.id] = host
        self._remaining[host.id] = replace(self._remaining[host.id], open=host.open)

    def _release_lost_tasks(self, host: Instance) -> None:
        """Their reservations last until its agent is back."""
        tasks = self._cluster.tasks_on(host.id)
        held = [task.demand for task in tasks if LIFECYCLE[task.state].holds_capacity]
        remaining = self._remaining[host.id]
        self._remaining[host.id] = replace(
            remaining.plus(host.capacity.less([remaining, *held])),
            reservations=len(held),
            ports=(*host.reserved_ports, *(port for each in held for port in each.ports)),
            written_volumes=tuple(name for each in held for name in each.written_volumes),
        )

    def add_capacity(self, host: Instance, more: Resources) -> None:
        self._instances[host.id] = host.amend(capacity=host.capacity.plus(more))
        self._remaining[host.id] = self._remaining[host.id].plus(more)

    def add_instances(self, like: Instance, capacity: Resources, count: int) -> None:
        for number in range(count):
            name = f"advised-{number}"
            self._instances[name] = Instance(
                id=name,
                version=1,
                registered_at=self._now,
                hostname=name,
                agent_version=like.agent_version,
                attributes=like.attributes,
                simulated=like.simulated,
                capacity=capacity,
                epoch=1,
                gateway="advised",
            )
            free: dict[str, Any] = dict(zip(KINDS, capacity.amounts, strict=True))
            self._remaining[name] = RemainingResources(
                instance=name, version=1, open=True, reservations=0, ports=(), **free
            )
        self._daemons = [each.name for each in daemons(self._cluster.services.values())]

    def set_max(self, queue: str, resource: str, amount: int) -> None:
        limits = list(self._queues[queue].max)
        limits[RESOURCES.index(resource)] = amount
        self._queues[queue] = self._queues[queue].amend(max=tuple(limits))

    def stop(self, tasks: Collection[Task]) -> None:
        self._stopped = tasks

    def run(self, most_work: int) -> tuple[bool | None, int]:
        """Whether the service gets all its tasks (None if that is too much work), and the work."""
        run, name = DryRun(self._snapshot()), self.service.name
        run.stop(self._stopped)
        work = 0
        for each in (*self._daemons, name):
            forecast = run.play(Change(), each, "", most_work - work)
            work += forecast.work
        if forecast.cut_short:
            return None, work
        service = run.cluster.services[name]
        live = [task for task in run.cluster.tasks_of(service.group) if task.live]
        wanted = service.spec.target.template_hash
        placed = all(task.state is not WAITING and task.template_hash == wanted for task in live)
        return placed and len(live) >= service.spec.desired and not service.status.stalled, work

    def _snapshot(self) -> Commit:
        cluster = self._cluster
        records = {kind.field: tuple(cluster.records(kind.type).values()) for kind in RECORD_KINDS}
        return replace(
            Commit(cluster=cluster.name, sequence=cluster.sequence, at=self._now),
            **records
            | {
                "services": tuple((cluster.services | {self.service.name: self.service}).values()),
                "instances": tuple(self._instances.values()),
                "remaining_resources": tuple(self._remaining.values()),
                "trees": (replace(cluster.tree, queues=tuple(self._queues.values())),),
            },
        )


Action = Callable[[Trial], None]


def finishes(situation: Situation, service: Service, actions: Sequence[Action]) -> bool | None:
    """Whether its deployment would, after these. None if the situation's budget is used up."""
    cluster, budget = situation.cluster, situation.dry_runs
    to_copy = len(cluster.tasks) + WORK_PER_INSTANCE * len(cluster.instances)
    if budget.work_left <= to_copy:
        return None
    trial = Trial(situation, service)
    for action in actions:
        action(trial)
    result, work = trial.run(budget.work_left - to_copy)
    budget.work_left -= to_copy + work
    return result


def daemons(services: Collection[Service]) -> list[Service]:
    return [each for each in services if each.spec.daemon and each.state is ServiceState.ACTIVE]
