"""Everything that the gateway decides about one instance, gathered into one change."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from moorage_agent_gateway.blame import Blame, blame_for, with_failure
from moorage_agent_gateway.reports import FailedStart, Policy, advance, has_ended
from moorage_core.model.agent_protocol import (
    SHUT_DOWN_REASON,
    Hello,
    Holding,
    Inventory,
    Report,
    Stop,
)
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change, ReservationUpdate
from moorage_core.model.host_features import unmet
from moorage_core.model.instance import CAPABILITY_PREFIX, Instance, simulated_address
from moorage_core.model.lifecycle import (
    ASSIGNED,
    RUNNING,
    STARTING,
    STOPPED,
    WAITING,
    Fault,
    Instant,
    StopCode,
    after,
)
from moorage_core.model.task import MAX_REASON, STOP_GRACE, Task
from moorage_core.model.task_network import SUBNET_ATTRIBUTE
from moorage_core.recovery.unknown_tasks import LostTask, found_on, unknown_task
from moorage_core.routing import draining

MAX_QUARANTINE_SECONDS = 300


def first_record(instance_id: str, hello: Hello, now: Instant) -> Instance:
    """Version 0 of an instance, which is never stored: `InstanceChange.connect` amends it."""
    return Instance(
        id=instance_id,
        version=0,
        registered_at=now,
        hostname=hello.hostname,
        agent_version=hello.agent_version,
        attributes=_attributes_of(hello),
        capacity=hello.inventory.capacity,
        epoch=0,
    )


def _attributes_of(hello: Hello) -> dict[str, str]:
    """An agent of the first release lets `--attribute` have any name, a capability's included."""
    stated = {
        name: value
        for name, value in hello.attributes.items()
        if not name.startswith(CAPABILITY_PREFIX)
    }
    return stated | {CAPABILITY_PREFIX + name: "" for name in hello.capabilities}


class InstanceChange:
    """A reservation is released only once the agent reports that the attempt has ended.

    A task that is declared lost keeps its reservation, since its containers may still be running.
    """

    def __init__(self, cluster: Cluster, instance: Instance, now: Instant, policy: Policy) -> None:
        self.instance = instance
        self._now, self._policy = now, policy
        self._cluster = cluster
        self._before = instance
        self._revised: dict[str, Task] = {}
        self._reservations = ReservationUpdate(instance)
        self._change = Change(reservations=self._reservations)
        self.to_stop: list[Stop] = []
        """Attempts that the agent must stop: the ledger has no such running task, or it leaves."""
        self.to_forget: list[str] = []
        """Attempts that the agent may forget once the change is committed."""
        self.started: list[str] = []
        """Attempts that the change makes RUNNING."""

    def change(self) -> Change | None:
        change = self._change
        if self.instance is not self._before:
            change.instance = self.instance
        return change if change.tasks or self._reservations.release or change.instance else None

    def _amend(self, **changes: object) -> None:
        self.instance = self.instance.amend(version=self._before.version + 1, **changes)

    def _task(self, task_id: str) -> Task | None:
        """The task's latest version, if it is on this instance and has not stopped."""
        task = self._revised.get(task_id) or self._cluster.tasks.get(task_id)
        here = task and task.instance == self.instance.id and task.state is not STOPPED
        return task if here else None

    def _tasks(self) -> list[Task]:
        listed = self._cluster.tasks_on(self.instance.id)
        return [task for each in listed if (task := self._task(each.id))]

    def _write(self, task: Task) -> None:
        self._revised[task.id] = task
        self._change.tasks.append(task)
        if task.state is STOPPED and not task.awaits_its_service:
            self._change.retire.append(task.id)

    # The agent's messages

    def connect(
        self,
        hello: Hello,
        reserved: Collection[str],
        gateway: str,
        url: str,
        lost: Mapping[str, LostTask] = {},
    ) -> None:
        """Makes the ledger agree with the agent, and opens the instance, in one step.

        `reserved` are the attempts with a reservation here. `lost` are tasks whose records
        the ledger may have lost.
        """
        restarted = hello.number.process != self.instance.hello.process
        self._amend(
            epoch=self.instance.epoch + 1,
            hello=hello.number,
            gateway=gateway,
            gateway_url=url,
            lease_ends=0,
            opened_at=self._now,
            hostname=hello.hostname,
            agent_version=hello.agent_version,
            attributes=self.instance.as_put(_attributes_of(hello)),
            simulated=hello.simulated,
            address=simulated_address(self.instance.id) if hello.simulated else hello.address,
        )
        for holding in hello.inventory.holdings:
            self._recover_task(holding, lost)
        self.apply_inventory(hello.inventory)
        held = {holding.report.attempt_id for holding in hello.inventory.holdings}
        # A task that was placed after `reserved` was read has a reservation too.
        reserved = {*reserved, *(task.attempt_id for task in self._tasks())}
        for task in self._tasks():
            if task.attempt_id in held:
                continue
            # An earlier agent may have started a task without saying so. Most can be sent again.
            if task.schedule and task.state is ASSIGNED and (restarted or task.may_have_run):
                reason = f"the agent on {hello.hostname} came back without it, and it may have run"
                self._write(replace(task.as_lost(self._now, reason), may_have_run=True))
            elif task.state is not ASSIGNED or (task.one_run and restarted):
                reason = f"the agent on {hello.hostname} came back without it"
                self._write(task.as_lost(self._now, reason))
            elif missing := unmet(self.instance, task.capabilities):  # It was downgraded.
                reason = f"the agent on {hello.hostname} no longer has the capability {missing[0]}"
                self._write(task.as_lost(self._now, reason))
        to_send = {task.attempt_id for task in self._tasks()}
        self._reservations.release += sorted(reserved - held - to_send)

    def _recover_task(self, holding: Holding, lost: Mapping[str, LostTask]) -> None:
        """If the commits that created or placed a task are lost, rebuilds it from the report."""
        report, host = holding.report, self.instance
        task = self._revised.get(report.task) or self._cluster.tasks.get(report.task)
        if report.task not in lost:
            return
        if task is None:
            task = unknown_task(holding, host, lost[report.task], self._now)
        elif task.state is WAITING and report.attempt >= task.attempt:
            task = found_on(task, host, report.attempt, self._now)
        else:
            return
        self._write(task)
        self._change.charge.append(task)

    def apply_inventory(self, inventory: Inventory) -> None:
        """Corrects the ledger. An unlisted attempt keeps its reservation: it may be in transit."""
        self._amend(
            capacity=inventory.capacity,
            reserved_ports=inventory.reserved_ports,
            leaving=inventory.leaving,
            impairment=inventory.impairment,
        )
        for holding in inventory.holdings:
            if not has_ended(holding.report):
                self._reservations.adopt[holding.report.attempt_id] = holding.demand
            self.apply_report(holding.report)
            if holding.demand.tied_volumes:  # Its task may have been declared lost meanwhile.
                reserved = self._cluster.remaining_resources.get(self.instance.id)
                here = reserved.tied_volumes if reserved else ()
                self._tie(set(holding.demand.tied_volumes).intersection(here), holding.report)
            if inventory.drains_within:
                self._drain(holding.report, inventory.drains_within)

    def _drain(self, report: Report, within: float) -> None:
        """For an agent that is leaving. A task that needs no drain is stopped at once."""
        task, now = self._task(report.task), self._now
        if task is None or task.attempt != report.attempt:
            return
        if draining.must_drain(task):
            service = self._cluster.services.get(task.service)
            blame = {"fault": Fault.PLATFORM, "stop_code": task.blameless_stop_code}
            self._write(draining.stop(task, service, now, SHUT_DOWN_REASON, within=within, **blame))
        elif not task.deactivating:
            self.to_stop.append(Stop(task.id, task.attempt))
        elif sooner := draining.hastened(task, now, within):
            self._write(sooner)

    def set_network(
        self, subnet: str, slots: int, problem: str, missing_routes: tuple[str, ...]
    ) -> None:
        """With a problem it has no ENI slots, whatever its agent offers. No task is stopped."""
        instance = self.instance
        attributes = {k: v for k, v in instance.attributes.items() if k != SUBNET_ATTRIBUTE}
        wanted = {
            "subnet": subnet,
            "network_problem": problem,
            "missing_routes": missing_routes,
            "capacity": msgspec.structs.replace(instance.capacity, eni=0 if problem else slots),
            "attributes": instance.as_put(
                attributes | ({SUBNET_ATTRIBUTE: subnet} if subnet else {})
            ),
        }
        if any(getattr(instance, field) != value for field, value in wanted.items()):
            self._amend(**wanted)

    def apply_report(self, report: Report) -> None:
        ended = has_ended(report)
        if ended and report.attempt_id not in self.to_forget:
            self._reservations.adopt.pop(report.attempt_id, None)
            self._reservations.release.append(report.attempt_id)
            self.to_forget.append(report.attempt_id)
        task = self._task(report.task)
        if task is None or task.attempt != report.attempt:
            if not ended:
                self.to_stop.append(Stop(report.task, report.attempt))
            return
        if task.demand.tied_volumes:
            self._tie(task.demand.tied_volumes, report)
        blame = Blame.INSTANCE
        if report.fault_in_doubt and task.live:
            blame = self._note_failed_start(task)
            if blame is Blame.USER:
                report = msgspec.structs.replace(report, fault=Fault.USER)
        revised = advance(task, report, self.instance.hostname, self._now, self._policy)
        if revised is None:
            return
        if not revised.host_address and any(each.bindings for each in revised.containers):
            revised = msgspec.structs.replace(revised, host_address=self.instance.address)
        self._write(revised)
        if revised.fault is Fault.PLATFORM and task.fault is None and blame is Blame.INSTANCE:
            self._quarantine(revised.reason)
        elif revised.state is RUNNING and task.state is not RUNNING:
            self.started.append(report.attempt_id)
            self._note_successful_start(task.template_hash)

    def fail_start(self, failed: FailedStart) -> None:
        """The agent was never sent the attempt, so it holds nothing, and is not to blame."""
        problem = failed.problem
        report = Report(
            task=failed.task,
            attempt=failed.attempt,
            state=STOPPED,
            reason=f"ResourceInitializationError: {problem.reason}"[:MAX_REASON],
            fault=Fault.USER if problem.users_fault else Fault.PLATFORM,
            stop_code=StopCode.FAILED_TO_START,
        )
        task = self._task(report.task)
        if task and task.attempt == report.attempt:
            revised = advance(task, report, self.instance.hostname, self._now, self._policy)
            if revised:
                self._write(msgspec.structs.replace(revised, undecryptable=not problem.users_fault))
        self.apply_report(report)

    def _tie(self, volumes: Collection[str], report: Report) -> None:
        """Records that these shared volumes are here, if the report shows that they exist."""
        any_started = any(each.runtime_id for each in report.containers)
        new = set(volumes).difference(self.instance.volumes)
        if new and (report.state in (STARTING, RUNNING) or any_started):
            for other in self._cluster.instances.values():
                new.difference_update(other.volumes)
            if new:
                self._amend(volumes=(*self.instance.volumes, *sorted(new)))

    def _note_failed_start(self, task: Task) -> Blame:
        blame = blame_for(task, self.instance, self._cluster, self._now)
        failed_starts = with_failure(self.instance, task.template_hash, self._now)
        if failed_starts != self.instance.failed_starts:
            self._amend(failed_starts=failed_starts)
        return blame

    # Timeouts and disconnections

    def disconnect(self) -> None:
        self._amend(gateway="", gateway_url="", lease_ends=after(self._now, self._policy.lease))

    def declare_lost(self) -> None:
        reason = (
            f"the agent on {self.instance.hostname} was out of reach for {self._policy.lease:g} s"
        )
        for task in self._tasks():
            self._write(task.as_lost(self._now, reason))
        self._amend(lease_ends=0)

    def fail_overdue(self, overdue: Iterable[Task]) -> None:
        for task in overdue:
            if task.state is ASSIGNED:
                verb, limit = "take", self._policy.assign_timeout
            else:
                verb, limit = "start", round((task.deadline - task.since) / 1000 - STOP_GRACE, 1)
            reason = f"the agent on {self.instance.hostname} did not {verb} it within {limit:g} s"
            self._write(task.as_lost(self._now, reason))
            self.to_stop.append(Stop(task.id, task.attempt))
            self._quarantine(reason)

    # Quarantine

    def _quarantine(self, reason: str) -> None:
        """Closes the instance to new tasks, for twice as long with each consecutive fault."""
        instance = self.instance
        if not (instance.quarantined_until or instance.leaving or instance.impairment):
            backoff = self._policy.quarantine * 2 ** min(instance.faults, 30)
            seconds = min(backoff, MAX_QUARANTINE_SECONDS)
            self._amend(
                faults=instance.faults + 1,
                quarantined_until=after(self._now, seconds),
                quarantine_reason=reason,
            )

    def end_quarantine(self) -> None:
        self._amend(quarantined_until=0, quarantine_reason="")

    def _note_successful_start(self, template_hash: str) -> None:
        if template_hash in self.instance.failed_starts:
            others = self.instance.failed_starts.items()
            self._amend(failed_starts={each: at for each, at in others if each != template_hash})
        if self.instance.faults and not self.instance.quarantined_until:
            self._amend(faults=0)
