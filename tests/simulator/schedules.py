"""Schedules under faults, and the checks that no firing is lost or doubled."""

import asyncio
import json
from collections import defaultdict
from datetime import UTC, datetime

from moorage_controller.kafka import DEPLOYMENTS
from moorage_core.ecs import timestamp
from moorage_core.model.lifecycle import WAITING
from moorage_core.model.schedule import RunState, Schedule, ScheduleStatus
from moorage_core.schedules.report import next_firing, runs_of
from tests.support import specs

SEEDS = range(300_000, 400_000)
ONE_TIME_SCHEDULES = 8


class Schedules:
    """Starts are counted on the machines, so a recovery cannot hide one."""

    def __init__(self, run, chance):
        self._run, self._chance = run, chance
        self._firing_of = {}
        """By task, from every commit that was ever made."""
        self._launches = defaultdict(list)
        """By schedule and firing."""
        self._created, self._announced = set(), set()

    async def create(self, storm_seconds):
        """A rate is at least a minute, so most firings in a short storm are of `at`."""
        self._publish("minutely", "rate(1 minute)", self._chance.choice(["forbid", "replace"]))
        for number in range(ONE_TIME_SCHEDULES):
            at = self._run.loop.instant // 1000 + self._chance.randint(2, 5)
            self._publish(f"once{number}", f"at({datetime.fromtimestamp(at, UTC):%FT%T})", "allow")
            await asyncio.sleep(storm_seconds / (ONE_TIME_SCHEDULES + 2))

    def _publish(self, name, expression, overlap):
        env = {"SIM_EXIT_AFTER_SECONDS": self._chance.choice([0.1, 1, 1000]), "SIM_EXIT_CODE": 0}
        event = {
            "serviceName": name,
            "taskDefinition": specs.definition(name, 16, 16, network="none", env=env),
            "schedule": {"expression": expression, "overlap": overlap, "timeLimit": "3s"},
        }
        self._run.broker.append(DEPLOYMENTS, json.dumps(event).encode())

    def saw_commit(self, commit):
        for status in commit.schedule_statuses:
            for run in status.runs:
                self._firing_of |= dict.fromkeys(run.tasks, (status.name, run.firing))

    def saw_answer(self, detail):
        name = detail.get("serviceName", "")
        if name.startswith(("once", "minutely")) and detail.get("result") == "completed":
            self._created.add(name)

    def saw_result(self, detail):
        self._announced.add((detail["scheduleName"], detail["firing"], detail["result"]))

    def saw_start(self, machine):
        for attempt_id, (launch, _) in machine.runtime.running.items():
            firing = self._firing_of.get(attempt_id.partition("/")[0])
            if firing and not any(launch is each for each in self._launches[firing]):
                self._launches[firing].append(launch)

    def awaits_a_deadline(self, cluster):
        soon = self._run.loop.instant + 1000
        firings = (next_firing(each, cluster) for each in cluster.records(Schedule).values())
        running = (task for task in cluster.tasks.values() if task.state is not WAITING)
        return any(task.schedule for task in running) or any(at and at < soon for at in firings)

    def check_rest(self, cluster, had_a_gap):
        """After a gap, a run may be of unknown outcome, but still none starts twice."""
        schedules = cluster.records(Schedule)
        for firing, launches in self._launches.items():
            assert len(launches) == 1, (
                f"a firing is doubled: {firing} started {len(launches)} times"
            )
        assert had_a_gap or self._created <= schedules.keys(), "a schedule is lost"
        for schedule in schedules.values():
            runs, due, firing = runs_of(schedule, cluster), 0, schedule.firing_after(0)
            while firing and firing <= self._run.loop.instant:
                due, firing = due + 1, schedule.firing_after(firing)
            told = sum(run.firings for run in runs)
            status = cluster.records(ScheduleStatus).get(schedule.name)
            assert told == due, f"a firing is lost: {schedule.name} had {due}, and has {status}"
            for run in runs:
                self._check_run(cluster, schedule, run)
                announced = (schedule.name, timestamp(run.firing), run.state) in self._announced
                assert announced or run.is_active or had_a_gap, f"nobody is told of {run}"

    def _check_run(self, cluster, schedule, run):
        self._run.counts[f"runs {run.state}"] += 1
        started = (schedule.name, run.firing) in self._launches
        if run.state is RunState.SUCCEEDED:
            assert started, f"a firing is lost: {run} never started"
        elif run.is_active:
            tasks = [cluster.tasks.get(each) for each in run.tasks]
            assert all(each and each.blocker for each in tasks or [None]), f"a run is stuck: {run}"
        elif run.state in (RunState.MISSED, RunState.SKIPPED):
            assert schedule.name == "minutely", f"a firing is lost: {schedule.name} has {run}"
        else:
            assert run.reason, f"a run ended with no reason: {run}"
