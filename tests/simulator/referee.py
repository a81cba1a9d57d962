"""The checks. Each figure is worked out afresh from tasks, reservations or machines."""

import hashlib
import json
from collections import Counter, defaultdict

from moorage_controller import kafka
from moorage_core.ecs.eventbridge import DEPLOYMENT_RESULT, SCHEDULE_RESULT
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import decode_commit
from moorage_core.model.lifecycle import (
    LIFECYCLE,
    RUNNING,
    STOPPED,
    STOPPING,
    WAITING,
    Health,
    after,
)
from moorage_core.model.queue import UNLIMITED
from moorage_core.model.resources import KINDS, Resources
from moorage_core.model.service import ServiceState
from moorage_core.model.task import PREEMPTION, UNKNOWN_GROUP
from moorage_core.recovery.audit import audit_agents, audit_ledger
from moorage_core.rollout.context import Context
from moorage_core.rollout.hold import AGENTS_RETURN_WITHIN
from moorage_core.rollout.reconcile import reconcile
from moorage_core.scheduler.cache import SchedulerCache
from moorage_core.scheduler.cycle import schedule
from moorage_deployment.rollouts import policy_of
from moorage_ledger import ClusterLedger
from moorage_ledger.keys import GENERATION_KEY
from moorage_ledger.scripts import GENERATION_JUMP, SeenCommits
from moorage_ledger.task_definitions import TaskDefinitions
from tests.simulator import gangs
from tests.simulator.facts import FactChecks
from tests.simulator.ingress import DrainChecks
from tests.simulator.quota_files import QuotaFiles
from tests.simulator.releases import ReleaseChecks
from tests.simulator.store import Onlooker, at_once

STATUSES = ["PROVISIONING", "PENDING", "RUNNING", "DEACTIVATING", "STOPPING", "STOPPED"]


def check(function):
    """A failed check ends the run, and is not seen by the code in whose step it was made."""

    def checked(self, *args):
        try:
            function(self, *args)
        except AssertionError as failure:
            self._run.fail(failure)

    return checked


def charge(tasks, queue):
    within = [task.demand for task in tasks if f"{task.queue}.".startswith(f"{queue}.")]
    return [
        *(sum(each.amounts[index] for each in within) for index in range(len(KINDS))),
        len(within),
    ]


def holding(cluster):
    return [task for task in cluster.tasks.values() if LIFECYCLE[task.state].holds_capacity]


class Referee:
    def __init__(self, run):
        self._run = run
        self.digest = hashlib.sha256()
        self.last_commit_at = 0.0
        self._trees = []
        """Each file that was applied, with when it was read."""
        self.quota_files = QuotaFiles()
        self._sequence = self._generation = 0
        self._stragglers = set()
        self._in_doubt = set()
        """Instances that had unconfirmed tasks, by epoch. Those may be declared lost meanwhile."""
        self._declared_lost = set()
        self._found_again = set()
        """Versions in which a task that was declared lost came back as unknown, after a repair."""
        self._told = defaultdict(dict)
        """What a subscriber has had of each task, by version."""
        self._facts, self._failed = FactChecks(), set()
        self._trees_by_queues, self._repairing = {}, False
        self._maybe_lost = set()
        """Events that Kafka lost before they were answered."""
        self._lost_unpublished = False
        self._had_a_gap = self._kafka_was_lost = False
        self._releases = ReleaseChecks(run, self._revision)
        self.drains = DrainChecks(run)
        self.cluster, self.held = self._read()

    def _books(self, cluster="default"):
        """A new one each time, which has witnessed nothing and so finds no rollback."""
        onlooker = Onlooker(self._run)
        definitions = TaskDefinitions(onlooker, None)
        return ClusterLedger(
            onlooker, cluster, definitions, SeenCommits(definitions.clear_cache), 3600
        )

    def _revision(self, name):
        return at_once(self._books().revisions_to_describe([name]))[name]

    def _read(self):
        names = [machine.id for machine in self._run.machines]
        snapshot, held = at_once(self._books().snapshot_with_reservations(names))
        return Cluster(snapshot), held

    def saw_kafka_lost(self):
        users = self._run.users
        self._maybe_lost |= {*users.gang_events}
        self._maybe_lost |= {*users.events, *users.previews, *users.decisions}
        self._maybe_lost -= self._facts.answers.keys()
        self._kafka_was_lost = True
        self._facts.saw_kafka_lost()

    @check
    def saw_stop(self, task_id):
        self._facts.saw_stop(task_id)
        self.drains.saw_sigterm(task_id, self.cluster)

    def saw_rollback(self):
        self.drains.saw_rollback()
        self.cluster, self.held = self._read()
        self.last_commit_at = self._run.loop.time()

    # After every step

    @check
    def saw_script(self, script, key, sequence, packed, decided_at):
        is_default = "{default}" in key
        if is_default and sequence >= self._sequence + GENERATION_JUMP:
            self._generation = sequence - bool(packed)
        if is_default:
            self._sequence = sequence
        if not packed:
            return
        commit, before = decode_commit(packed), self.cluster
        self.digest.update(packed)
        self.last_commit_at = self._run.loop.time()
        self._run.counts["commits"] += 1
        self._run.tell(commit)
        self._run.schedules.saw_commit(commit)
        state = self._run.store.call("HGETALL", GENERATION_KEY)
        self._facts.saw_commit(commit, repairing=b"closed" in state)
        if not is_default or not self._run.store.call("EXISTS", "moorage:format"):
            return
        self.cluster, self.held = self._read()
        if b"closed" in state:
            self._repairing = True
            return
        if self._repairing:  # This commit has reopened the ledger.
            self._repairing = False
            previews = at_once(self._books("preview").snapshot()).services
            self._facts.saw_repair([*self.cluster.services.values(), *previews])
            self._run.counts["recoveries"] += 1
            self._run.counts["gaps"] += b"may lack" in state[b"gap"]
            self._had_a_gap |= b"may lack" in state[b"gap"] or self._kafka_was_lost
            self._lost_unpublished |= b"default had not reached Kafka" in state[b"gap"]
            self._trees = list(self._trees_by_queues.get(self.cluster.tree.queues, []))
        elif self.cluster.tree.spec_generation != before.tree.spec_generation:
            self._trees.append((decided_at, self.cluster.queues))
            self.quota_files.saw_applied(self.cluster.queues)
        self._trees_by_queues[self.cluster.tree.queues] = list(self._trees)
        self._check_counters()
        self._check_statuses(commit, before)
        self.drains.check(commit, before)
        self._check_evictions(commit, before)
        self._releases.check(commit, before, self.cluster)
        if self._run.scaling:
            self._run.scaling.check(commit, before)
        if script == "reserve":
            gangs.check_reservations(self._run, commit)
            self._check_placements(commit)
            self._check_kept_room(commit, before)

    def _check_counters(self):
        shrunk = {machine.id for machine in self._run.machines if machine.has_shrunk}
        for instance, problem in audit_ledger(self.cluster, self.held):
            if (self._had_a_gap or self._lost_unpublished) and "which no limit allowed" in problem:
                continue  # Tasks were found running, and the stop or the quota file before is lost.
            if problem.startswith("port ") and self._awaits_its_agent_after_a_gap(instance):
                continue
            assert "more is reserved" in problem, problem
            assert instance in shrunk or self._awaits_its_agent_after_a_gap(instance), problem

    def _awaits_its_agent_after_a_gap(self, instance):
        """A task's stop may be lost in the gap, and its successor's placement be known."""
        host = self.cluster.instances[instance]
        if any(task.unconfirmed for task in self.cluster.tasks_on(instance)):
            self._in_doubt.add((instance, host.epoch))
        return (instance, host.epoch) in self._in_doubt and not host.open

    def _check_statuses(self, commit, before):
        latest = dict(before.tasks)
        for task in commit.tasks:
            if known := latest.get(task.id):
                was, now = (each.last_status for each in (known, task))
                assert STATUSES.index(was) <= STATUSES.index(now), f"{was} went back to {now}"
            latest[task.id] = task

    def _check_placements(self, commit):
        cluster = self.cluster
        for task in commit.tasks:
            demands = self.held[task.instance].values()
            left = cluster.instances[task.instance].capacity.less(demands)
            for wanted, free in zip(task.demand.amounts, left.amounts, strict=True):
                assert not wanted or free >= 0, f"an instance is overbooked: {left}"
            for name, queue in cluster.queues.items():
                used = charge(holding(cluster), name)
                for own, total, most in zip(charge([task], name), used, queue.max, strict=True):
                    assert not own or total <= most, f"queue {name} is overbooked: {used}"

    def _check_kept_room(self, commit, before):
        """A task with no seat takes no room that is kept for a move, a successor or a claim."""
        not_for_want_of_room = ("QUOTA:", "MemberOf", "RUNTIME")
        cluster = self.cluster
        for task in commit.tasks:
            if before.tasks.get(task.id, task).nominated_instance:
                continue
            kept = [
                each.demand
                for each in cluster.tasks.values()
                if each.reserves_capacity_on
                == task.instance
                != (each.state is STOPPING and each.instance)
                and not cluster.owner_of(each).spec.daemon
                and (each.held_until or not each.blocker.startswith(not_for_want_of_room))
                and not (each.gang and each.blocker.startswith("QUOTA:"))
            ]
            demands = [*kept, *self.held[task.instance].values()]
            left = cluster.instances[task.instance].capacity.less(demands)
            for wanted, free in zip(task.demand.amounts, left.amounts, strict=True):
                assert not wanted or free >= 0, f"room that was kept is given away: {task}"

    def _check_evictions(self, commit, before):
        victims = [
            task
            for task in commit.tasks
            if (task.state, task.cause) == (STOPPING, PREEMPTION) and before.tasks[task.id].live
        ]
        # A repair only repeats one that was published, and a claim has no deadline.
        if any(
            task.state is WAITING or task.version == self._generation + 1 for task in commit.tasks
        ):
            return
        live = [task for task in holding(before) if task.live]
        for task in victims:
            self._run.counts["evictions"] += 1
            assert any(
                own and used > self._enforceable(name, index, commit.at)
                for name in before.queues
                for index, (own, used) in enumerate(
                    zip(charge([task], name), charge(live, name), strict=True)
                )
            ), "an eviction is early"

    def _enforceable(self, name, index, now):
        """The highest max that the queue has had within its delay."""
        highest = 0
        for applied_at, queues in reversed(self._trees):
            highest = max(highest, queues[name].max[index])
            if applied_at + queues[name].delay <= now:
                return highest
        return UNLIMITED

    @check
    def saw_start(self, machine):
        self._run.schedules.saw_start(machine)
        definitions = [launch.definition for launch, _ in machine.runtime.running.values()]
        images = {each.container_definitions[0].image for each in definitions}
        assert "unknown" not in images, f"{machine.name} runs a definition that nobody registered"
        demands = [each.demand for each in definitions]
        left = machine.capacity.less(demands)
        assert min(left.amounts) >= 0, f"{machine.name} runs more than fits: {left}"
        ports = Counter(port for demand in demands for port in demand.ports)
        assert set(ports.values()) <= {1}, f"{machine.name} has given out a port twice"

    @check
    def saw_record(self, record):
        self._facts.saw_record(record)
        if record.topic == kafka.TRANSITIONS and self._generation:
            if (commit := decode_commit(record.value)).sequence < self._generation:
                self._stragglers |= {(task.id, task.version) for task in commit.tasks}
        elif record.topic == kafka.TASK_STATE:
            detail = json.loads(record.value)["detail"]
            told = detail["lastStatus"], detail["moorage"]["state"]
            name = detail["taskArn"][-32:]
            first = self._told[name].setdefault(detail["version"], told)
            assert first == told, "one version was published with two states"
            if "out of reach" in detail.get("stoppedReason", ""):
                self._declared_lost.add(name)
            elif detail["group"] == UNKNOWN_GROUP and name in self._declared_lost:
                self._found_again.add((name, detail["version"]))
        elif record.topic == kafka.CLUSTER_EVENTS:
            sent = json.loads(record.value)
            kind, detail = sent["detail-type"], sent["detail"]
            if kind == SCHEDULE_RESULT:
                self._run.schedules.saw_result(detail)
            elif kind == DEPLOYMENT_RESULT:
                self._run.schedules.saw_answer(detail)
                if detail["result"] == "failed":
                    self._failed.add(detail["requestId"])

    def check_agents_answer(self):
        """The agents' own books, at any time."""
        for machine in self._run.machines:
            resources = machine.agent.resources
            assert machine.has_shrunk or not resources.misfits, "a slot was booked twice"
            holdings = machine.agent.inventory().holdings
            taken = [
                each.demand for each in holdings if LIFECYCLE[each.report.state].holds_capacity
            ]
            counted = Resources().less(taken).less([Resources().less([resources.held])])
            assert not any(counted.amounts), f"{machine.name} queues what it has not admitted"

    # Once faults have stopped

    def check_deadlines_are_kept(self):
        for queue in self.cluster.tree.queues:
            for cut in queue.reductions:
                late = self._run.loop.instant - queue.deadline(cut)
                assert late < 1000, f"a deadline of {queue.name} passed {late} ms ago"

    def awaits_a_deadline(self):
        cluster, now = self.cluster, self._run.loop.instant - 1000
        return (
            any(queue.reductions for queue in cluster.tree.queues)
            or any(each.lease_ends or each.quarantined_until for each in cluster.instances.values())
            or any(each.state is ServiceState.INACTIVE for each in cluster.services.values())
            or any(each.status.backoff.retry_at > now for each in cluster.services.values())
            or any(
                each.status.fallback_backoff.retry_at > now for each in cluster.services.values()
            )
            or b"closed" in self._run.store.call("HGETALL", GENERATION_KEY)
            or any(_hold_is_unreviewed(each, now) for each in cluster.services.values())
            or any(each.deployment.proof_ends > now for each in cluster.services.values())
            or any(_stage_ends_soon(each, now) for each in cluster.services.values())
            or any(self._will_change_by_itself(task) for task in cluster.tasks.values())
            or self._run.schedules.awaits_a_deadline(cluster)
            or any(map(self._has_an_exit_to_report, self._run.machines))
            or any(
                # A gang's turn has a blocker, and counts as rest.
                task.state is WAITING and task.held_until > now and not (task.gang and task.blocker)
                for task in cluster.tasks.values()
            )
        )

    def _has_an_exit_to_report(self, machine):
        holdings = machine.agent.inventory().holdings if machine.is_up else ()
        return any(each.report.state is STOPPED for each in holdings)

    def _will_change_by_itself(self, task):
        if step := task.deactivating:
            return step.due_at > self._run.loop.instant - 1000
        if task.state is WAITING and not task.service:  # It is stopped at its deadline.
            return 0 <= self._run.loop.instant - task.deadline < 1000
        if task.state is not RUNNING:
            return False
        if task.health_checked and task.health is not Health.HEALTHY:
            return True
        young = self._run.loop.instant - task.started_at < 4000 * self._run.pace
        return young and self._run.has_default_times

    def check_rest(self, events):
        self._run.schedules.check_rest(self.cluster, self._had_a_gap)
        self._check_every_task_runs_or_has_a_reason()
        gangs.check_rest(self.cluster)
        self._check_nothing_was_overlooked()
        self._check_nothing_leaks()
        self._facts.check_revisions(
            lambda names: at_once(self._books().task_definitions.revisions(names))
        )
        # Both stores have then lost the same changes, and nothing can bring those back.
        if not self._had_a_gap:
            self._check_subscriber()
            self._check_events(events)

    def _check_every_task_runs_or_has_a_reason(self):
        cluster = self.cluster
        for task in cluster.tasks.values():
            explained = task.state is WAITING and task.blocker and task.reason
            if task.state is WAITING and (service := cluster.services.get(task.service)):
                explained = explained or (service.status.hold and service.status.blocker)
            keeps_a_seat = task.state is STOPPED and task.reserved_for_replacement
            assert task.state is RUNNING or explained or keeps_a_seat, f"stuck: {task}"
        for service in cluster.services.values():
            running = sum(task.state is RUNNING for task in cluster.tasks_of(service.group))
            # A daemon stays on a draining instance until the other tasks have left.
            enough = (
                running >= service.spec.desired
                if service.spec.daemon
                else running == service.spec.desired
            )
            assert enough or service.status.blocker or _is_paused(service), (
                f"{service.name} has {running} tasks, and no reason"
            )
        for name, queue in cluster.queues.items():
            spared = [task for task in holding(cluster) if not cluster.owner_of(task).spec.daemon]
            used = charge(spared, name)
            assert self._had_a_gap or all(map(int.__le__, used, queue.max)), (
                f"{name} stays over its max: {used}"
            )

    def _check_nothing_was_overlooked(self):
        """Services that had just started would find nothing to do, so no wake-up was lost."""
        cluster, now = self.cluster, self._run.loop.instant
        scheduler_cache = SchedulerCache(cluster)
        groups = sorted({task.group for task in cluster.tasks.values() if task.state is WAITING})
        decision = schedule(scheduler_cache.fleet(), groups, now, now)
        assert not decision.reservation_requests, (
            f"left waiting though it fits: {decision.reservation_requests}"
        )
        assert not decision.updated_tasks, (
            f"left with an outdated reason: {decision.updated_tasks[0]}"
        )
        context = Context(
            cluster, scheduler_cache.fleet, now, policy_of(self._run.settings), lambda: "0" * 32
        )
        for service in cluster.services.values():
            change = reconcile(service, context).change
            assert not (change and (change.tasks or change.retire)), f"left undone: {change}"

    def _check_nothing_leaks(self):
        cluster, up = self.cluster, [each for each in self._run.machines if each.is_up]
        inventories = {machine.id: machine.agent.inventory() for machine in up}
        assert not (found := audit_agents(cluster, self.held, inventories)), found
        placed = {task.attempt_id for task in holding(cluster)}
        assert {attempt_id for machine in up for attempt_id in machine.runtime.running} == placed
        for machine in up:
            assert cluster.instances[machine.id].connected, f"{machine.name} is not connected"
            attempt_ids = set(machine.runtime.running)
            assert {
                each.report.attempt_id for each in inventories[machine.id].holdings
            } == attempt_ids
            assert self.held[machine.id].keys() == attempt_ids
            assert machine.network.interfaces.keys() <= attempt_ids
        books, waiting = self._books(), {t.id for t in cluster.tasks.values() if t.state is WAITING}
        assert set(at_once(books.alarms.due(2**50, 1000))) == waiting
        assert at_once(books.outbox.waiting_since()) is None, "the outbox is not empty"

    def _check_subscriber(self):
        excused = self._stragglers | self._found_again
        for name in self._told.keys() | self.cluster.tasks.keys():
            told, task = self._told[name], self.cluster.tasks.get(name)
            last = told[max(told)][1] if told else None
            assert last == (task.state if task else STOPPED), f"a subscriber has {name} as {last}"
            timely = sorted(version for version in told if (name, version) not in excused)
            ranks = [STATUSES.index(told[version][0]) for version in timely]
            assert ranks == sorted(ranks), f"a subscriber saw {name} go back: {told}"

    def _check_events(self, events):
        """`events` are the acknowledged ones, by position."""
        services = self.cluster.services
        owed = {
            (request.position, request.timestamp)
            for each in services.values()
            if each.status.blocker or _is_paused(each)
            for request in each.status.pending
        }
        users = self._run.users
        unanswered = (
            {*events, *users.previews, *users.decisions} - self._facts.answers.keys() - owed
        )
        unanswered |= {*users.gang_events} - self._facts.answers.keys() - owed
        assert unanswered <= self._maybe_lost, f"neither answer nor blocker: {unanswered}"
        in_doubt = {events[each]["serviceName"] for each in self._maybe_lost & events.keys()}
        firsts = {event["id"]: event for event in events.values()}
        for name, event in {event["serviceName"]: event for event in firsts.values()}.items():
            if name in in_doubt:
                continue
            active = (service := services.get(name)) and service.state is ServiceState.ACTIVE
            assert bool(active) == (event.get("action") != "delete")
            if active:
                stated = event["taskDefinition"]["containerDefinitions"][0]["image"]
                image = self._releases.image_of(service.spec.target.definition)
                undone = event["id"] in self._failed or self._was_rolled_back(name, image, owed)
                assert image == stated or undone, f"the last event for {name} is lost"
                assert event["desiredCount"] in (None, service.spec.desired)

    def _was_rolled_back(self, name, image, owed):
        """A rollback that arrives once its release has completed goes to an earlier revision."""
        users, answers = self._run.users, self._facts.answers
        own = {key: each for key, each in users.events.items() if each["serviceName"] == name}
        definitions = (each["taskDefinition"] for each in own.values() if "taskDefinition" in each)
        return image in {each["containerDefinitions"][0]["image"] for each in definitions} and any(
            (event["serviceName"], event["action"]) == (name, "rollback")
            and key[1] >= max(at for _, at in own)
            and (key in owed or key in self._maybe_lost or answers.get(key) == "completed")
            for key, event in users.decisions.items()
        )


def _is_paused(service):
    return bool(service.deployment.staged and service.deployment.staged.pause)


def _stage_ends_soon(service, now):
    """A pause with longer to go counts as rest."""
    if (staged := service.deployment.staged) is None or service.status.hold:
        return False
    return staged.bake_ends > now or (staged.pause and staged.pause.expires_at < after(now, 10))


def _hold_is_unreviewed(service, now):
    """It keeps the blocker that it had before the recovery while it waits for the agents."""
    hold = service.status.hold
    return hold and (not service.status.blocker or now < after(hold.since, AGENTS_RETURN_WITHIN))
