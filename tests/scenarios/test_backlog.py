"""A service has records for only so many waiting tasks. The rest are a count."""

from moorage_core import ecs
from moorage_core.ecs.summaries import describe_progress
from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import ASSIGNED, WAITING
from moorage_core.preemption.for_quota import EvictionBatches
from moorage_core.scheduler.cycle import schedule
from tests.support.specs import member, queue, service

SMALL = {"cpu": 1, "memory": 8, "network": "bridge"}


async def join_with_room_for(world, count):
    await world.join("a", cpu=count, memory=10**6)
    world.slow = lambda task: True


async def test_a_mistyped_count_costs_few_records_and_is_shown_whole(world):
    assert await world.deploy(service("web", 100_000)) == "blocked"

    web, tasks, hosts = world.service(), world.tasks(state=WAITING), world.cluster.instances
    assert len(world.cluster.tasks) == len(tasks) == 2000
    assert ecs.describe_service("c", web, tasks, hosts)["moorage"]["waitingCount"] == 100_000
    assert describe_progress(web, tasks, hosts) == "0 of 100000 running, 100000 waiting"


async def test_the_rest_are_created_as_room_appears(world):
    await world.deploy(service("web", 5000, **SMALL))
    await join_with_room_for(world, 4000)

    await world.settle()

    assert (len(world.tasks(state=ASSIGNED)), len(world.tasks(state=WAITING))) == (4000, 1000)


async def test_a_plan_counts_the_tasks_that_would_have_no_record(world):
    await join_with_room_for(world, 100)

    forecast = (await world.plan(service("web", 5000, **SMALL))).forecast

    assert (len(forecast.start), len(forecast.unfit)) == (100, 4900)


async def test_a_plan_counts_the_tasks_of_others_that_have_no_record(world):
    await world.deploy(service("first", 5000, **SMALL, fields={"priority": 1}))
    await join_with_room_for(world, 3000)

    forecast = (await world.plan(service("web", 5, **SMALL))).forecast

    assert (len(forecast.start), len(forecast.unfit)) == (0, 5)


async def test_a_lower_priority_does_not_pass_tasks_that_have_no_record_yet(world):
    await world.deploy(service("high", 2700, **SMALL, fields={"priority": 1}))
    await world.deploy(service("low", 500, **SMALL))
    await join_with_room_for(world, 2800)

    async def place_alone():
        groups = ["service:high", "service:low"]
        while reservation_requests := schedule(
            world.scheduler_cache.fleet(), groups, world.now, world.now
        ).reservation_requests:
            await world.follow(world.cluster_ledger.reserve(reservation_requests))
        return len(world.tasks("high", ASSIGNED)), len(world.tasks("low", ASSIGNED))

    assert await place_alone() == (2000, 100)
    world.now += 5000  # The deployment service must be down.
    assert await place_alone() == (2000, 500)


async def test_a_step_of_large_tasks_fits_in_one_kafka_record(world):
    event = service("web", 500, network="bridge")
    [container] = event["taskDefinition"]["containerDefinitions"]
    event["taskDefinition"]["containerDefinitions"] = [
        container
        | {
            "name": f"app{number}",
            "portMappings": [
                {"containerPort": port, "hostPort": port}
                for port in range(10_000 + 100 * number, 10_100 + 100 * number)
            ],
        }
        for number in range(10)
    ]
    await world.join("a", cpu=10**5, memory=10**5)

    await world.deploy(event)

    assert len(world.cluster.tasks) == 500
    commits = await world.cluster_ledger.outbox.entries()
    assert max(len(commit) for _, commit in commits) < 8 * 2**20


async def test_an_eviction_of_large_tasks_is_divided(world):
    await join_with_room_for(world, 100)
    await world.quota(queue("batch", delay=0, cpu=100))
    await world.deploy(member("web", 100, of="batch", **SMALL))
    tagged = [task.revise(tags="x" * 100_000) for task in world.tasks(state=ASSIGNED)]
    await world.commit(Change(tasks=tagged))
    await world.quota(queue("batch", delay=0, cpu=0))
    await world._timekeeper()

    eviction = EvictionBatches(world.cluster)
    batch = eviction.next_batch(world.cluster, world.now, 500)

    assert (len(batch.tasks), len(eviction.victims)) == (11, 89)
