"""Faults that other orchestrators have had, each put into Moorage for as long as one test runs.

Each takes a function like `setattr`. The product has no switch for any of them.
"""

import dataclasses

import msgspec

from moorage_agent.agent import Agent
from moorage_agent.cgroups import cpu_split
from moorage_core.admission import apply
from moorage_core.autoscaling import readings
from moorage_core.model.agent_protocol import Report
from moorage_core.model.commit import Change
from moorage_core.model.deployment import Proof
from moorage_core.model.lifecycle import ASSIGNED
from moorage_core.model.queue import LimitReduction
from moorage_core.model.schedule import ScheduleStatus
from moorage_core.quota import grace_periods
from moorage_core.recovery import repair
from moorage_core.rollout import proof
from moorage_core.routing import draining
from moorage_core.schedules import firing
from moorage_core.spec.task_definition import parse_definition
from moorage_quota import intake
from moorage_quota.deadlines import DeadlineController
from tests.simulator import store


def a_reservation_without_its_eni_check(patch):
    source_of = store.source_of

    def without(name):
        source = source_of(name)
        if name == "reserve":
            opening = "local function fits(remaining, demand)\n"
            assert source.count(opening) == 1
            roomy = "remaining = setmetatable({ eni = math.huge }, { __index = remaining })\n"
            source = source.replace(opening, opening + roomy)
        return source

    patch(store, "source_of", without)


def a_gang_that_is_reserved_task_by_task(patch):
    source_of, check = store.source_of, " or group.gang_size and refusal_of_gang(group)"
    assert source_of("reserve").count(check) == 1
    patch(store, "source_of", lambda name: source_of(name).replace(check, ""))


def a_firing_that_a_restore_forgets(patch):
    kinds = [kind for kind in repair.GENERIC_KINDS if kind.type is not ScheduleStatus]
    patch(repair, "GENERIC_KINDS", kinds)


def a_firing_that_is_dropped_in_an_outage(patch):
    decide = firing._with_due_firings

    def only_on_time(schedule, runs, first, now):
        return decide(schedule, runs, first, now) if now < first + 1000 else list(runs)

    patch(firing, "_with_due_firings", only_on_time)


def an_autoscaler_with_no_gap_between_its_thresholds(patch):
    read = readings.read

    def eager(policy, usage, tasks, desired, now):
        reading = read(policy, usage, tasks, desired, now)
        if reading is None or reading.more or desired < 2:
            return reading
        return dataclasses.replace(reading, value=0, fewer=desired - 1)

    patch(readings, "read", eager)


def an_agent_that_queues_what_does_not_fit(patch):
    assign = Agent._assign

    def queue(agent, order):
        demand = parse_definition(order.definition).demand
        if order.attempt_id in agent._inventory or not demand.lacks(agent.resources.free, ()):
            return assign(agent, order)
        agent._inventory.add(Report(task=order.task, attempt=order.attempt, state=ASSIGNED), demand)
        return None

    patch(Agent, "_assign", queue)


def a_deadline_that_restarts_with_its_service(patch):
    work = DeadlineController.work

    async def on_timers_of_its_own(service):
        now = service.replica.ledger.now()
        started = vars(service).setdefault("started", now)
        queues = service.cluster.tree.queues
        timers = (
            q.deadline(LimitReduction(max(c.made_at, started), c.limit))
            for q in queues
            for c in q.reductions
        )
        due = grace_periods.advance(service.cluster, now) or Change()
        if not due.requires.not_before or any(end <= now for end in timers):
            await work(service)

    patch(DeadlineController, "work", on_timers_of_its_own)


def a_quota_request_that_outlives_a_restore(patch):
    decide = intake.decide_request

    def in_any_generation(request, cluster, generation, now):
        return decide(request, cluster, request.generation, now)

    patch(intake, "decide_request", in_any_generation)


def a_release_that_need_not_prove_itself(patch):
    patch(proof, "initial", lambda *_: Proof.NOT_NEEDED)


def a_sigterm_that_does_not_wait_for_the_proxies(patch):
    patch(draining, "must_drain", lambda task: False)


def shares_without_the_split(patch):
    undivided = cpu_split.undivided

    def weights_alone(shares, *_):
        return undivided(shares)._replace(caps=(sum(shares),) * len(shares))

    patch(cpu_split, "undivided", weights_alone)
    patch(cpu_split, "divide", weights_alone)


def a_spread_change_that_replaces_everything(patch):
    target_of = apply.target_of

    def with_the_spread_in_its_template(*args):
        target = target_of(*args)
        return msgspec.structs.replace(
            target, template_hash=f"{target.template_hash} {target.rules.spreads}"
        )

    patch(apply, "target_of", with_the_spread_in_its_template)
