"""A model of the ingress service and its proxies, and the checks on draining."""

import asyncio
import functools

from moorage_controller.controller import Controller
from moorage_controller.watch import follow
from moorage_core.model.commit import Change
from moorage_core.model.endpoint import DNS_TTL
from moorage_core.model.lifecycle import RUNNING, STOPPING, after
from moorage_core.routing import confirmation, draining
from moorage_core.routing.endpoints import in_rotation, why_not_ready
from tests.simulator.processes import Process

CONFIRMATION_SECONDS = 5
PREEMPTION_SECONDS = 10
STALE_SECONDS = 8
"""How old the state may be on which a commit was decided. A process freezes for up to 7 s."""
CLOCK_SKEW_SECONDS = 0.6
"""A process reads the ledger's clock through a request, which may be slow."""


class Ingress(Controller):
    """It confirms by the product's rules, once its imaginary proxies have taken a change up."""

    def __init__(self, replica, snapshot, run):
        super().__init__(replica, snapshot)
        self._run = run

    def resync(self):
        pass

    def on_commit(self, commit):
        pass

    async def work(self):
        cluster, run = self.cluster, self._run
        services = [each for each in cluster.services.values() if each.spec.target.ports]
        dropped = list(filter(draining.awaits_confirmation, cluster.tasks.values()))
        statuses = [(confirmation.status_of(cluster, each), each) for each in services]
        served = {task.id for each in services for task in in_rotation(cluster, each)}
        if not (services or dropped):
            return
        await asyncio.sleep(run.routing_chance.uniform(0, 0.3))
        if cluster.name == "default":
            run.referee.drains.saw_proxies_serve(served)
        now = self.replica.ledger.now()
        changes = [Change(tasks=[draining.confirmed(task, now)]) for task in dropped]
        changes += [
            Change(records=[status])
            for status, service in statuses
            if confirmation.is_worth_committing(status, cluster, service)
        ]
        if changes:
            await self.commit(changes)
            self.wake()


class IngressProcess(Process):
    """The run's faults do not pick it. It has `fail_now_and_then`."""

    async def serve(self, replica):
        await follow(replica, functools.partial(Ingress, run=self.run), wants=lambda _: True)


async def fail_now_and_then(run, process):
    """A short freeze makes it late, and a long one is as good as its death."""
    chance = run.routing_chance
    while True:
        await asyncio.sleep(chance.uniform(0, 8 * run.pace))
        if not run.stormy:
            return
        process.frozen_until = run.loop.time() + chance.choice([2, 4, 15])


class DrainChecks:
    """No task gets SIGTERM while it is in rotation, or before its delay has passed."""

    def __init__(self, run):
        self._run = run
        self._served = set()
        self._dropped_at = {}
        """When the proxies stopped sending traffic to each task."""
        self._stops = {}
        """For each planned stop of a task that was ready: its service's delay at the time."""
        self._had_delay_at = {}
        """By service and delay: when the service last had it."""
        self._left_at = {}
        self._excused = set()
        self._preempted = set()
        """Victims, and the stopping tasks that a preemption has hastened for their capacity."""

    def saw_proxies_serve(self, tasks):
        self._dropped_at |= dict.fromkeys(self._served - tasks, self._run.loop.instant)
        self._served = tasks

    def saw_rollback(self):
        """The ledger may have lost the commits that began these stops."""
        self._excused |= self._stops.keys()

    def _delay_for(self, task, service):
        """A stop may have been decided just before a release changed the service's delay."""
        delay, step = service.spec.target.routing.deregistration_delay, task.deactivation
        had_at = self._had_delay_at.get((service.name, step.delay), 0) if step else 0
        is_recent = self._run.loop.instant <= after(had_at, STALE_SECONDS)
        return min(delay, step.delay) if is_recent else delay

    def _note_delays(self, cluster):
        for name, service in cluster.services.items():
            delay = service.spec.target.routing.deregistration_delay
            self._had_delay_at[name, delay] = self._run.loop.instant

    def check(self, commit, before):
        self._note_delays(before)
        for task in commit.tasks:
            known = before.tasks.get(task.id)
            if known and known.state is RUNNING and task.state is STOPPING and task.ports:
                is_planned = task.cause or task.stop_code == "UserInitiated"
                if is_planned and task.service and not why_not_ready(known, before):
                    self._stops[task.id] = self._delay_for(task, before.services[task.service])
            if task.id in self._stops and _is_preempted(task, commit):
                self._preempted.add(task.id)
            if task.id in self._stops and task.state is not STOPPING:
                self._excused.add(task.id)  # It was declared lost, or has exited.
            elif task.id in self._stops and not task.still_serves:
                self._left_at.setdefault(task.id, commit.at)

    def saw_sigterm(self, task_id, cluster):
        if task_id not in self._stops or task_id in self._excused:
            return
        assert task_id in self._left_at, f"{task_id} got SIGTERM while it was in rotation"
        now = after(self._run.loop.instant, CLOCK_SKEW_SECONDS)
        step = cluster.tasks[task_id].deactivation
        # The product counts from its decision, which a frozen process may commit much later.
        left_at = min(self._left_at[task_id], step.left_at) if step else self._left_at[task_id]
        wait = self._stops[task_id] + DNS_TTL
        dropped_at = now if task_id in self._served else self._dropped_at.get(task_id, left_at)
        due = after(min(dropped_at, after(left_at, CONFIRMATION_SECONDS)), wait)
        if task_id in self._preempted:
            due = min(due, after(left_at, PREEMPTION_SECONDS))
        assert now >= due, f"{task_id} got SIGTERM {due - now} ms before its drain had ended"
        self._run.counts["drains" if step.confirmed_at else "unconfirmed drains"] += 1


def _is_preempted(task, commit):
    """It is a victim, or the commit that changes it also keeps capacity for a preemptor."""
    return task.cause == "preemption" or any(each.held_until for each in commit.tasks)
