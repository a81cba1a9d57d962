"""Plays the deployment service's part for schedules, in a `World`."""

from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import after
from moorage_core.model.schedule import Schedule, ScheduleStatus
from moorage_core.schedules.time_limits import stop_if_over
from moorage_deployment.schedules import load_step
from tests.support.specs import definition


def scheduled(name="report", **schedule):
    return {
        "serviceName": name,
        "taskDefinition": definition(name),
        "schedule": {"expression": "rate(1 hour)"} | schedule,
    }


async def next_step(world, name):
    return await load_step(world.cluster_ledger, world.cluster, name, world.now, stuck_after=30)


async def advance(world, seconds=0):
    """Moves the clock in one jump, as an outage would, and then does all that is due."""
    world.now = after(world.now, seconds)
    while True:
        await world.act_at_once()
        names = {*world.cluster.records(Schedule), *world.cluster.records(ScheduleStatus)}
        changes = [(await next_step(world, name)).change for name in sorted(names)]
        overdue = (
            stop_if_over(task, world.cluster, world.now) for task in world.cluster.tasks.values()
        )
        changes += (Change(tasks=[task]) for task in overdue if task)
        if not any(changes):
            return
        await world.commit(next(filter(None, changes)))
