"""The controller of one cluster's agents: it sends orders, records reports and checks deadlines."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

from prometheus_client import Metric

from moorage_agent_gateway.commit_parts import in_parts
from moorage_agent_gateway.deactivations import Deactivations
from moorage_agent_gateway.early_pulls import EarlyPulls
from moorage_agent_gateway.host_subnets import HostSubnets
from moorage_agent_gateway.instance_change import InstanceChange, first_record
from moorage_agent_gateway.name_feed import NameFeed
from moorage_agent_gateway.orders import OrderSender
from moorage_agent_gateway.reports import FailedStart, Policy
from moorage_agent_gateway.session import Session
from moorage_agent_gateway.task_protection import TaskProtection
from moorage_agent_gateway.usage import UsageSums
from moorage_controller.controller import TICK_SECONDS, Controller
from moorage_controller.replica import Replica
from moorage_core.model.agent_protocol import Inventory, Welcome
from moorage_core.model.commit import Commit, Verdict
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, STARTING, STOPPING, Instant, after
from moorage_core.model.service_names import SERVICE_NAMES
from moorage_core.model.task import Task
from moorage_core.recovery.generation import Generation
from moorage_core.recovery.repair import LOST
from moorage_core.recovery.unknown_tasks import LostTask, may_be_lost
from moorage_ledger import Reservations

log = logging.getLogger(__name__)

SESSIONS_PER_PASS = 500
REJOINING_TASKS_PER_PASS = 5000
"""After a restart, the agents that are back must not wait until all the others are."""
CHECKS_PER_SECOND = 20_000
"""How many deadlines of instances and tasks are checked. With more, the ticks are further apart."""
INSTANCES_LOST_PER_TICK = 5
"""If a whole fleet seems lost, the fault is more likely the network's, so they are lost slowly."""


class Gateway(Controller):
    reports_commits = True

    def __init__(self, replica: Replica, snapshot: Commit, url: str) -> None:
        super().__init__(replica, snapshot)
        settings = self.settings
        self._policy = Policy(
            stuck_after=settings.stuck_after,
            assign_timeout=settings.assign_timeout,
            start_timeout=settings.start_timeout,
            lease=settings.agent_lease,
            quarantine=settings.quarantine,
        )
        self._url = url
        self._subnets = HostSubnets(replica.ledger, settings.task_pool)
        self._names = NameFeed()
        self.sessions: dict[str, Session] = {}
        """Those of registered agents, by instance."""
        self.early_pulls = EarlyPulls(self, self.sessions)
        self.task_protection = TaskProtection(self)
        self.usage = UsageSums(self, self.sessions)
        self._orders = OrderSender(self, self.sessions, self.on_activity)
        self._deactivations = Deactivations(self, self.sessions)
        self._to_read: dict[Session, None] = {}
        """An ordered set of the sessions with something to record."""
        self._not_yet_running: set[str] = set()
        self._next_tick: Instant = 0

    def on_activity(self, session: Session) -> None:
        """The session is new, has a message in its inbox, or has closed."""
        self._to_read[session] = None
        self._subnets.note_messages(session)
        self.wake()

    @property
    def in_use(self) -> bool:
        if super().in_use or self.sessions or self._to_read:
            return True
        # Only this replica can record that such an agent has gone.
        return any(each.gateway == self.replica.id for each in self.cluster.instances.values())

    async def gauges(self) -> list[Metric]:
        return self.usage.gauges()

    def resync(self) -> None:
        self._track(self.cluster.tasks.values())
        self.early_pulls.track(self.cluster.services.values())
        self._drop_replaced(self.sessions)
        self._subnets.note_instances(self.cluster.instances.values())
        self._names.resync()

    def on_commit(self, commit: Commit) -> None:
        self._track(commit.tasks)
        self.early_pulls.track(commit.services)
        self._drop_replaced([instance.id for instance in commit.instances])
        self._subnets.note_instances(commit.instances)
        self._names.on_commit(commit, self.cluster)

    def _track(self, tasks: Collection[Task]) -> None:
        for task in tasks:
            if task.deactivation and task.deactivating:
                self._deactivations.track(task.id, task.deactivation.due_at)
            elif task.state is ASSIGNED or task.state is STOPPING:
                self._orders.to_send.add(task.id)
            if task.state is ASSIGNED or task.state is STARTING:
                self._not_yet_running.add(task.id)

    def _drop_replaced(self, instances: Collection[str]) -> None:
        for name in list(instances):
            if (session := self.sessions.get(name)) and not self._is_current(session):
                del self.sessions[name]
                self._names.remove(session)
                session.close()

    def _is_current(self, session: Session) -> bool:
        """Whether the ledger has this session as its instance's connection."""
        instance = self.cluster.instances.get(session.instance)
        return bool(
            instance and (instance.epoch, instance.gateway) == (session.epoch, self.replica.id)
        )

    async def work(self) -> None:
        await self._send_orders()
        reports_pause = self._pause_for_reports()
        if not reports_pause:
            await self._record_reports()
        if self.is_verified:
            await self._deactivations.work()
        if self.is_verified:
            await self.early_pulls.work()
        if self.is_verified:
            await self.task_protection.work()
        if self.is_verified and (now := self.replica.ledger.now()) >= self._next_tick:
            records = len(self.cluster.instances) + len(self._not_yet_running)
            self._next_tick = after(now, max(TICK_SECONDS / 2, records / CHECKS_PER_SECOND))
            await self._send_orders()  # An order that was never sent must not count as overdue.
            await self._check_deadlines(now)
            if self._has_deadlines():
                self.wake_at(after(now, TICK_SECONDS))
        else:
            self.wake_at(self._next_tick)
        await self.usage.work()
        for due_at in (self._deactivations.due_at, self._names.due_at, self.usage.due_at):
            if due_at is not None:
                self.wake_at(due_at)
        if self._orders.to_send or (self._to_read and not reports_pause):
            self.wake()
        elif reports_pause:
            self.wake_at(self.replica.ledger.now() + reports_pause)

    def _host(self, instance: Instance) -> InstanceChange:
        return InstanceChange(self.cluster, instance, self.replica.ledger.now(), self._policy)

    async def _commit(self, hosts: list[InstanceChange]) -> list[bool]:
        """For each, whether the ledger now has all of its change."""
        committed = [True] * len(hosts)
        pending = {
            index: in_parts(change) for index, host in enumerate(hosts) if (change := host.change())
        }
        while pending:
            verdicts = await self.commit([parts.pop(0) for parts in pending.values()])
            for index, verdict in zip(list(pending), verdicts, strict=True):
                committed[index] = verdict is Verdict.DONE
                if not (committed[index] and pending[index]):
                    del pending[index]
        return committed

    # Orders

    def _send_names(self) -> None:
        """Changes are gathered for a moment, but no order overtakes them."""
        if (due := self._names.due_at) is not None and self.is_verified:
            now = self.replica.ledger.now()
            if self._orders.to_send or now >= due:
                self._names.send(self.cluster, now)

    async def _send_orders(self) -> None:
        self._send_names()
        await self._orders.send()

    # Reports

    def _pause_for_reports(self) -> int:
        """Milliseconds. If there is none, it notes that a batch is about to be made."""
        if not self._to_read:
            return 0
        pace, name, now = self.replica.batch_pace, self.cluster.name, self.replica.ledger.now()
        if len(self._to_read) < SESSIONS_PER_PASS and (pause := pace.pause(name, now)):
            return pause
        pace.note(name, now)
        return 0

    def _next_to_read(self) -> Iterator[Session]:
        rejoining_tasks = 0
        for session in self._to_read:
            if session.hello:
                if rejoining_tasks >= REJOINING_TASKS_PER_PASS:
                    continue
                rejoining_tasks += len(session.hello.inventory.holdings)
            yield session

    async def _record_reports(self) -> None:
        """A session whose change is refused keeps its inbox, and is read again."""
        sessions = list(islice(self._next_to_read(), SESSIONS_PER_PASS))
        # After the sessions are chosen, so that each host which registers now has its subnet.
        self._to_read |= dict.fromkeys(await self._subnets.refresh(self.cluster))
        if next_poll := self._subnets.next_poll:
            self.wake_at(next_poll)
        registering = [session.instance for session in sessions if session.hello]
        reserved: Reservations = {}
        lost: dict[str, LostTask] = {}
        if registering:
            read_at = self.replica.ledger.now()
            sequence, reserved = await self.ledger.reservations(registering)
            await self.catch_up(sequence)
            generation = await self.ledger.recovery.ledger_generation()
            if generation.closed or generation.reopened_at >= read_at:
                return  # A repair of the ledger may have changed the reservations that were read.
            lost = await self._lost_tasks(sessions, reserved, generation)
        decided: list[tuple[Session, InstanceChange, int]] = []
        for session in sessions:
            if host := self._read(session, reserved.get(session.instance, ()), lost):
                decided.append((session, host, len(session.inbox)))
            else:
                del self._to_read[session]
                self._subnets.forget(session)
                self._names.remove(session)
                session.close()
        done = await self._commit([host for _, host, _ in decided])
        for (session, host, messages), recorded in zip(decided, done, strict=True):
            if recorded:
                del session.inbox[:messages]
                self._reply(session, host)

    async def _lost_tasks(
        self, sessions: list[Session], reserved: Reservations, generation: Generation
    ) -> dict[str, LostTask]:
        """The tasks that registering agents run, and whose records a recovery may have lost."""
        suspects = {
            session: ids
            for session in sessions
            if session.hello
            and (
                ids := may_be_lost(session.hello, self.cluster, reserved.get(session.instance, ()))
            )
        }
        if not suspects:
            return {}
        now = self.replica.ledger.now()
        ids = [
            task_id
            for session, own in suspects.items()
            if generation.adopts_unknown_tasks(
                now, new_instance=session.instance not in self.cluster.instances
            )
            for task_id in own
        ]
        records = {each.record.id: each.record for each in await self.ledger.tasks(ids)}
        stopped = {task.id for task in records.values() if not task.live and task.reason != LOST}
        if lost := set(ids) - stopped:
            log.warning(
                "Agents run %d tasks that the ledger had lost. They keep running", len(lost)
            )
        current = await self.ledger.recovery.cluster_generation()
        number = current.number if current else 0
        return {task_id: LostTask(number, records.get(task_id)) for task_id in lost}

    def _read(
        self, session: Session, reserved: Collection[str], lost: Mapping[str, LostTask]
    ) -> InstanceChange | None:
        """Applies the session's messages. Returns None if it is no longer its instance's."""
        instance = self.cluster.instances.get(session.instance)
        if session.hello and instance and session.hello.number.precedes(instance.hello):
            return None  # The agent gave up on this connection, and has registered on another.
        # A hello from a socket that has since closed may be older than one already recorded.
        if session.hello and not session.closed:
            now = self.replica.ledger.now()
            host = self._host(instance or first_record(session.instance, session.hello, now))
            host.connect(session.hello, reserved, self.replica.id, self._url, lost)
        elif instance and self._is_current(session):
            host = self._host(instance)
        else:
            return None
        for message in session.inbox:
            if isinstance(message, Inventory):
                host.apply_inventory(message)
            elif isinstance(message, FailedStart):
                host.fail_start(message)
            else:
                for report in message.reports:
                    host.apply_report(report)
        self._subnets.amend(self.cluster, session, host)
        if session.closed:
            host.disconnect()
        return host

    def _reply(self, session: Session, host: InstanceChange) -> None:
        if hello := session.hello:
            session.hello, session.epoch = None, host.instance.epoch
            now = self.replica.ledger.now()
            reports = [each.report for each in hello.inventory.holdings]
            session.assigned = {
                each.attempt_id: now for each in reports if each.state is not RUNNING
            }
            session.rejoined_at = now if reports else 0
            if replaced := self.sessions.get(session.instance):
                self._names.remove(replaced)
            self.sessions[session.instance] = session
            if SERVICE_NAMES in hello.capabilities and not hello.simulated:
                self._names.add(session)
            self._subnets.inform(self.cluster, session)
            session.send(Welcome(session.instance, protects_tasks=True, takes_loads=True))
            self._track(self.cluster.tasks_on(session.instance))
            self._drop_replaced([session.instance])
            log.info("%s joined %s as %s", hello.hostname, self.cluster.name, session.instance)
        for name in host.started:
            session.assigned.pop(name, None)
        session.stop(host.to_stop)
        session.forget(host.to_forget)
        if not session.inbox and not session.closed:
            del self._to_read[session]

    # Deadlines

    async def _check_deadlines(self, now: Instant) -> None:
        overdue: defaultdict[str, list[Task]] = defaultdict(list)
        for task in self._overdue(now):
            overdue[task.instance].append(task)
        # An agent could not have reconnected to a gateway that was down, so it gets a whole lease.
        enforce_leases = self.replica.healthy_for(self._policy.lease)
        may_declare_lost = INSTANCES_LOST_PER_TICK if enforce_leases else 0
        hosts = []
        for instance in self.cluster.instances.values():
            has_session = instance.id in self.sessions
            if has_session and not (instance.quarantined_until or instance.id in overdue):
                continue
            if not has_session and not self._is_responsible_for(instance):
                continue
            host = self._host(instance)
            if instance.connected and not has_session:
                host.disconnect()
            if 0 < instance.quarantined_until <= now:
                host.end_quarantine()
            if 0 < instance.lease_ends <= now and may_declare_lost:
                may_declare_lost -= 1
                log.warning("The lease of %s has ended, so its tasks are lost", instance.hostname)
                host.declare_lost()
            else:
                host.fail_overdue(overdue.get(instance.id, ()))
            if has_session:  # Before the commit, whose outcome may never be known.
                self.sessions[instance.id].stop(host.to_stop)
            hosts.append(host)
        await self._commit(hosts)

    def _has_deadlines(self) -> bool:
        """Whether time alone can call for a change, with no commit and no change of replicas."""
        others = self.replica.peers - {self.replica.id}
        return bool(self._not_yet_running) or any(
            each.lease_ends
            or each.quarantined_until
            or (each.connected and each.id not in self.sessions and each.gateway not in others)
            for each in self.cluster.instances.values()
        )

    def _is_responsible_for(self, instance: Instance) -> bool:
        """Whether this replica checks the deadlines of an instance that has no session here."""
        # After an outage of Redis, every lease has ended: give the others time to renew.
        settled = self.replica.healthy_for(self.settings.replica_lease / 2)
        too_early = instance.connected and instance.gateway != self.replica.id and not settled
        return not too_early and is_responsible_for(self, instance)

    def _overdue(self, now: Instant) -> Iterator[Task]:
        enforce_deadlines = self.replica.healthy_for(self._policy.assign_timeout)
        for task_id in list(self._not_yet_running):
            task = self.cluster.tasks.get(task_id)
            if task is None or task.state not in (ASSIGNED, STARTING):
                self._not_yet_running.discard(task_id)
            elif (
                enforce_deadlines
                and now >= task.deadline
                and not self._agent_still_has_time(task, now)
            ):
                yield task

    def _agent_still_has_time(self, task: Task, now: Instant) -> bool:
        """The timeout counts from when the task was sent. An unread message may be its report."""
        session = self.sessions.get(task.instance)
        if session is None:
            return False
        sent = session.assigned.get(task.attempt_id, now)
        return bool(session.inbox) or now < after(sent, self._policy.assign_timeout)


def is_responsible_for(controller: Controller, instance: Instance) -> bool:
    """Whether the instance's deadlines fall to the controller's replica."""
    replica = controller.replica
    if instance.gateway == replica.id:
        return True
    if instance.connected:
        return instance.gateway not in replica.peers and controller.owns(instance.id)
    return bool(instance.lease_ends or instance.quarantined_until) and controller.owns(instance.id)
