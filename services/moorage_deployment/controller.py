"""Reconciles the services that this replica owns in one cluster, and commits the results."""

import secrets
from collections.abc import Sequence

from moorage_controller.controller import Controller
from moorage_controller.replica import Replica
from moorage_controller.settings import Settings
from moorage_core.model.before_release import service_before_release
from moorage_core.model.commit import Change, Commit
from moorage_core.model.lifecycle import ENDING, Instant, after
from moorage_core.model.service import SMALL_SERVICE_TASKS
from moorage_core.model.task import service_of
from moorage_core.rollout.context import HEALTHY_AFTER, MIN_HEALTHY_TIME, Context, Policy
from moorage_core.rollout.gang_run import end_broken_runs
from moorage_core.rollout.reconcile import reconcile
from moorage_core.rollout.secret_changes import is_watching
from moorage_core.scheduler.cache import SchedulerCache
from moorage_deployment.autoscaler import Autoscaler
from moorage_deployment.recovery import Recovery
from moorage_deployment.schedules import Schedules
from moorage_deployment.secret_watch import SECRET_POLL_SECONDS, redeployments
from moorage_deployment.work_queue import WorkQueue
from moorage_ledger.scripts import GENERATION_JUMP

REVIEW_SECONDS = 0.5
"""The least time between reconciliations that only a change to instances or capacity calls for."""
PAUSE_POLL_SECONDS = 0.05


class DeploymentController(Controller):
    def __init__(self, replica: Replica, snapshot: Commit, recovery: Recovery) -> None:
        super().__init__(replica, snapshot)
        self._recovery = recovery
        self._schedules = Schedules(self)
        self._policy = policy_of(self.settings)
        self._scheduler_cache = SchedulerCache(self.cluster)
        self._queue = WorkQueue(())
        self._autoscaler = Autoscaler(replica)
        self._wanting_capacity: set[str] = set()
        self._instances_changed = self._capacity_changed = False
        self._next_review: Instant = 0
        self._watching_secrets: set[str] = set()
        self._next_secret_poll: Instant = 0
        self._releasing: set[str] = set()
        """The services that have a `next_release`."""
        self._gang_runs: set[str] = set()
        """The groups in which a gang of standalone tasks may have lost a member."""

    def apply(self, commit: Commit) -> None:
        if commit.sequence <= self.cluster.sequence - GENERATION_JUMP:
            self._recovery.notice_late_commit()
        super().apply(commit)

    def resync(self) -> None:
        self._schedules.resync()
        self._scheduler_cache = SchedulerCache(self.cluster)
        self._queue = WorkQueue(self.cluster.services)
        self._gang_runs = {t.group for t in self.cluster.tasks.values() if t.gang and not t.service}
        self._autoscaler.notice(self.cluster.services.values())
        self._releasing = {s.name for s in self.cluster.services.values() if s.next_release}
        self._watching_secrets = {s.name for s in self.cluster.services.values() if is_watching(s)}

    def on_commit(self, commit: Commit) -> None:
        self._scheduler_cache.on_commit(commit)
        self._schedules.on_commit(commit)
        self._queue.add(service.name for service in commit.services)
        self._autoscaler.notice(commit.services)
        self._releasing.update(each.name for each in commit.services if each.next_release)
        self._queue.add(status.name for status in commit.route_statuses)
        self._watching_secrets.update(each.name for each in commit.services if is_watching(each))
        self._queue.add(task.service for task in commit.tasks if task.state in ENDING)
        self._queue.add_delayed(map(service_of, {task.group: None for task in commit.tasks}))
        self._queue.add(service_before_release(t.group) for t in commit.tasks if t.one_run)
        self._gang_runs.update(t.group for t in commit.tasks if t.gang and not t.service)
        # A retired task frees the capacity and the quota that it had kept for its replacement.
        self._capacity_changed |= bool(commit.remaining_resources or commit.usage or commit.retired)
        if commit.instances:
            self._instances_changed = True
            self._queue.add(self._scheduler_cache.daemons)

    async def work(self) -> None:
        if self._gang_runs:
            await self._end_broken_runs()
        if self._schedules.has_work:
            await self._schedules.work()
        if self._watching_secrets:
            await self._poll_secrets(self.replica.ledger.now())
        await self._autoscale()
        self._enqueue_affected_by_cluster(self.replica.ledger.now())
        due_at = self._queue.next_at()
        if due_at is None:
            return
        if due_at > self.replica.ledger.now():
            self.wake_at(due_at)
            return
        paused = await self.ledger.pauses.services()
        published_until = await self._published_until()
        now = self.replica.ledger.now()
        context = self._context(now, published_until)
        changes: list[Change] = []
        size = 0
        for name in self._queue.take(now, self._is_small):
            if name in paused:
                self._queue.add_at(name, after(now, PAUSE_POLL_SECONDS))
            elif change := self._reconcile(name, context):
                changes.append(change)
                size += max(len(change.tasks), 1)
                # The next service must not be decided without knowing of a new reservation.
                reserves = any(task.reserves_capacity_on for task in change.tasks)
                if reserves or size >= self._policy.tasks_per_step:
                    break
        await self.commit(changes)
        # Whether its change was committed or was stale, each service may have more to do.
        self._queue.add(change.service.name for change in changes if change.service)
        if (instant := self._queue.next_at()) is not None:
            self.wake_at(instant)

    async def _end_broken_runs(self) -> None:
        groups, self._gang_runs, now = sorted(self._gang_runs), set(), self.replica.ledger.now()
        for group in filter(self.replica.owns, groups):
            if changes := end_broken_runs(self.cluster, group, now):
                self._gang_runs.add(group)  # A change may be stale.
                await self.commit(changes)
                self.wake()

    async def _published_until(self) -> Instant:
        """0 unless a `beforeRelease` has yet to start. Nothing else needs to know."""
        known = filter(None, map(self.cluster.services.get, self._releasing))
        waiting = {each.name: each.next_release for each in known if each.next_release}
        self._releasing = set(waiting)
        unstarted = [each.created_at for each in waiting.values() if not each.task]
        if not unstarted:
            return 0
        return await self.ledger.outbox.waiting_since() or max(unstarted) + 1

    async def _autoscale(self) -> None:
        if (due_at := self._autoscaler.due_at) is None:
            return
        if due_at <= self.replica.ledger.now():
            cluster = self.cluster
            changes = await self._autoscaler.poll(cluster)
            if changes and cluster is self.cluster:  # Or it was reloaded meanwhile.
                await self.commit(changes)
        self.wake_at(self._autoscaler.due_at or due_at)

    async def _poll_secrets(self, now: Instant) -> None:
        if now >= self._next_secret_poll:
            self._next_secret_poll = after(now, SECRET_POLL_SECONDS)
            known = filter(None, map(self.cluster.services.get, self._watching_secrets))
            services = [each for each in known if is_watching(each)]
            self._watching_secrets = {each.name for each in services}
            owned = [each for each in services if self.replica.owns(each.name)]
            await self.commit(await redeployments(self.replica.ledger, owned, now))
        self.wake_at(self._next_secret_poll)

    def add_first_tasks(self, changes: Sequence[Change]) -> None:
        """A small new service is created with its tasks, which saves a commit."""
        context = self._context(self.replica.ledger.now())
        for change in {each.service.name: each for each in changes if each.service}.values():
            service = change.service
            if (
                service
                and service.version == 1
                and service.spec.desired <= SMALL_SERVICE_TASKS
                and not (service.spec.daemon or service.next_release)
            ):
                change.tasks += (reconcile(service, context).change or Change()).tasks

    def _context(self, now: Instant, published_until: Instant = 0) -> Context:
        fleet = self._scheduler_cache.fleet
        return Context(self.cluster, fleet, now, self._policy, _new_id, published_until)

    def _is_small(self, name: str) -> bool:
        return (
            name in self.cluster.services
            and self.cluster.services[name].spec.desired <= SMALL_SERVICE_TASKS
        )

    def _enqueue_affected_by_cluster(self, now: Instant) -> None:
        if now >= self._next_review and (self._instances_changed or self._capacity_changed):
            affected = self.cluster.services if self._instances_changed else self._wanting_capacity
            self._queue.add_background(affected)
            self._instances_changed = self._capacity_changed = False
            self._next_review = after(now, REVIEW_SECONDS)
        if self._instances_changed or self._capacity_changed:
            self.wake_at(self._next_review)

    def _reconcile(self, name: str, context: Context) -> Change | None:
        self._wanting_capacity.discard(name)
        service = self.cluster.services.get(name)
        if service is None or not self.replica.owns(name):
            return None
        outcome = reconcile(service, context)
        if outcome.again_at:
            self._queue.add_at(name, outcome.again_at)
        if outcome.wants_capacity:
            self._wanting_capacity.add(name)
        return outcome.change


def policy_of(settings: Settings) -> Policy:
    stated = settings.healthy_after
    return Policy(
        healthy_after=HEALTHY_AFTER if stated is None else stated,
        min_healthy_time=MIN_HEALTHY_TIME if stated is None else stated,
        stuck_after=settings.stuck_after,
        restart_backoff=settings.restart_backoff,
        rebalance_after=settings.rebalance_after,
    )


def _new_id() -> str:
    return secrets.token_hex(16)
