"""What `explain` says of tasks and services, and whether following its advice works."""

import json
import random
import re

import pytest
from msgspec.structs import replace

from moorage import Client, Invalid
from moorage_cli.commands.explain import show
from moorage_core.ecs import service_arn, task_arn
from moorage_core.explain import Situation, explain_service, explain_task
from moorage_core.explain.situation import DryRunBudget
from moorage_core.model.commit import Change
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, STOPPED, STOPPING, WAITING, StopCode
from moorage_core.model.service import Hold
from tests.support.specs import (
    DAEMON,
    DISTINCT,
    affinity,
    deletion,
    member,
    member_of,
    on_port,
    queue,
    service,
    spread,
    with_breaker,
)
from tests.support.world import SEEDS, World

SSD = "attribute:disk == ssd"
NO_FLOOR = {"bounds": (0, 200)}
"""The world would take a stop by hand for a breach of the floor."""


def of_task(world, task):
    return explain_task(task, Situation(world.cluster, world.now))


def of_waiting(world, name="web"):
    return of_task(world, world.tasks(name, WAITING)[0])


def of_service(world, name="web"):
    stopped = [task for task in world.latest.values() if task.state is STOPPED]
    return explain_service(world.service(name), Situation(world.cluster, world.now), (), stopped)


async def test_the_funnel_counts_what_each_rule_removes_and_the_nearest_come_first(world):
    for name, disk in zip("abcde", ("ssd", "ssd", "ssd", "hdd", "hdd"), strict=True):
        await world.join(name, attributes={"disk": disk}, cpu=1024 if name == "c" else 4096)
    await world.deploy(service("db", 2, 3000, fields=member_of(SSD)))
    await world.deploy(service("cache", 1, 500, fields=member_of("ec2InstanceId == a")))
    await world.drain("e")
    await world.deploy(service("web", 1, 2048, fields=member_of(SSD)))

    found = of_waiting(world)
    assert found.instances == 5
    assert [(each.code, each.removed, each.left) for each in found.funnel] == [
        ("AGENT", 1, 4),
        ("MemberOf", 1, 3),
        ("RESOURCE:CPU", 3, 0),
        ("RESOURCE:MEMORY", 0, 0),
        ("RESOURCE:ENI", 0, 0),
    ]
    assert [(miss.host, [lack.words for lack in miss.lacks]) for miss in found.misses] == [
        ("b", ["lacks 952 CPU units: 1096 of 4096 free"]),
        ("a", ["lacks 1452 CPU units: 596 of 4096 free"]),
        ("d", [f"fails `{SSD}`"]),
    ]
    holders = found.misses[1].lacks[0].holders
    assert [(each.name, each.amount) for each in holders] == [("db", 3000), ("cache", 500)]


async def test_a_task_of_a_held_service_is_not_blamed_on_placement(world):
    await world.join("a")
    await world.publish(service("web", 1))
    await world.settle(until=lambda: world.tasks("web", WAITING))
    assert of_waiting(world).code == "UNPLACED"

    held = world.service().with_status(hold=Hold(world.now), stalled=True, blocker="after a gap")
    await world.commit(Change(service=held.amend(version=held.version + 1)))

    found = of_waiting(world)
    assert (found.code, found.cause) == ("SERVICE_HELD", "Its service is held: after a gap")


async def follow(world, advice, spec):
    """Does what one piece of advice says, to the letter."""
    fields, size, options = dict(spec["fields"]), list(spec["size"]), spec["options"]
    if found := re.match(r"Lower the task's (cpu|memory) from \d+ to (\d+)", advice):
        size[found[1] == "memory"] = int(found[2])
    elif found := re.search(r"drain --undo (\w+)", advice):
        await world.drain(found[1], draining=False)
    elif advice.startswith("Loosen the constraint"):
        del fields["placementConstraints"]
    elif advice.startswith("Use another host port"):
        options = on_port(0)
    elif advice.startswith("Add an instance"):
        cpu, memory = (int(re.search(rf"(\d+) {unit}", advice)[1]) for unit in ("CPU", "MiB"))
        disk = "ssd" if SSD in advice else "hdd"
        await world.join("new", cpu=cpu, memory=memory, eni=1, attributes={"disk": disk})
    else:
        assert advice.startswith("Make room")
        named = tuple(re.findall(r"(\w{8}) \(", advice))
        victims = [task for task in world.cluster.tasks.values() if task.id.startswith(named)]
        await world.commit(Change(tasks=[task.stop(world.now, "made room") for task in victims]))
    if (fields, size, options) != (spec["fields"], list(spec["size"]), spec["options"]):
        await world.publish(service("web", 1, *size, fields=fields, **options))
    await world.settle()


@pytest.mark.parametrize("seed", SEEDS[::3])
async def test_it_agrees_with_placement_and_any_piece_of_its_advice_lets_the_task_run(ledger, seed):
    world, chance = await World.create(ledger, seed), random.Random(seed)
    for name in "abc":
        disk = chance.choice(["ssd", "hdd"])
        await world.join(name, memory=4096, eni=chance.randint(1, 3), attributes={"disk": disk})
    await world.drain(chance.choice("abc"), draining=chance.random() < 0.3)
    await world.deploy(service("proxy", chance.randint(0, 3), **on_port(80), **NO_FLOOR))
    spec = {
        "size": (chance.randrange(1000, 4500), chance.randrange(1000, 4500)),
        "fields": {"priority": 0} | chance.choice([{}, member_of(SSD)]),
        "options": chance.choice([{}, on_port(80)]),
    }
    for number in range(100):
        await world.deploy(
            service("web", 1, *spec["size"], fields=spec["fields"], **spec["options"])
        )
        if world.tasks("web", WAITING):
            break
        await world.deploy(deletion("web"))
        sizes = chance.randrange(700, 1500), chance.randrange(700, 1500)
        if (
            await world.deploy(service(f"hog{number}", 1, *sizes, network="bridge", **NO_FLOOR))
            == "blocked"
        ):
            await world.deploy(deletion(f"hog{number}"))
    for each in list(world.cluster.services.values()):
        if each.name != "web" and world.tasks(each.name, WAITING):
            await world.deploy(
                service(each.name, len(world.tasks(each.name)), **on_port(80), **NO_FLOOR)
            )

    [task] = world.tasks("web", WAITING)
    found = of_task(world, task)
    assert (found.code, found.cause) == (task.blocker, task.reason)
    assert found.instances - sum(each.removed for each in found.funnel) == 0
    await follow(world, chance.choice([each for each in found.advice if " more" not in each]), spec)
    assert len(world.tasks("web")) == 1


async def test_every_queue_that_is_full_is_named_and_so_is_a_lack_of_capacity(world):
    await world.join("a", cpu=1024)
    await world.quota(queue("root", tasks=2), queue("shop", cpu=1100))
    await world.deploy(member("web", 3, 512, of="shop"))
    found = of_waiting(world)
    assert (found.full_queue.queue, found.full_queue.used) == ("root.shop", 1024)
    assert "Also, RESOURCE:CPU" in found.cause
    assert found.advice == (
        "Raise the max cpu of root.shop from 1100 to 1536 and the max tasks of root from 2 to 3, "
        f"with `moorage quota apply` (`cluster: {world.name}`). Also: Add an instance that has "
        f"512 CPU units, 256 MiB of memory and an ENI slot: `moorage agent --cluster {world.name}`",
        "Lower desiredCount to 2",
    )


@pytest.mark.parametrize("index", range(3))
async def test_each_advice_for_a_partly_placed_service_finishes_its_deployment(world, index):
    await world.join("a", memory=1000)
    position = await world.publish(service("web", 5, 10, 400, **NO_FLOOR))
    await world.settle()
    lower, add, fewer = of_service(world).advice
    if index == 0:
        memory = int(re.match(r"Lower the task's memory from 400 to (\d+)", lower)[1])
        position = await world.publish(service("web", 5, 10, memory, **NO_FLOOR))
    elif index == 1:
        assert add.startswith("Add instances for 3 more tasks. Each task needs one that has 10 CPU")
        await world.join("b", memory=1200)
    else:
        assert fewer == "Lower desiredCount to 2"
        position = await world.publish(service("web", 2, 10, 400, **NO_FLOOR))
    await world.settle()
    assert world.result(position) == "completed"


async def test_what_one_host_has_free_is_not_advised_if_the_service_would_be_blocked_again(world):
    await world.join("a", memory=1000)
    await world.deploy(service("web", 8, 10, 400, **NO_FLOOR))
    memory = int(
        re.match(r"Lower the task's memory from 400 to (\d+)", of_service(world).advice[0])[1]
    )
    assert 115 <= memory <= 125
    assert await world.deploy(service("web", 8, 10, memory, **NO_FLOOR)) == "completed"


async def test_quota_is_advised_for_all_tasks_and_advice_says_when_it_was_not_checked(world):
    await world.join("a")
    await world.quota(queue("shop", tasks=1))
    await world.deploy(member("web", 4, of="shop"))
    assert of_service(world).advice[0].startswith("Raise the max tasks of root.shop from 1 to 4")
    situation = Situation(world.cluster, world.now, dry_runs=DryRunBudget(0))
    assert all("not checked" in each for each in explain_service(world.service(), situation).advice)


async def test_a_host_with_no_slots_because_of_its_network_is_named_with_the_cause(world):
    await world.join("a")
    [host] = world.cluster.instances.values()
    broken = host.amend(capacity=replace(host.capacity, eni=0), network_problem="it has no nft")
    await world.commit(Change(instance=broken.amend(version=host.version + 1)))
    await world.deploy(service("web", 1))
    assert of_waiting(world).advice[0] == "Repair the network of a: it has no nft"


async def test_with_no_instance_or_one_for_each_task_it_says_so(world):
    await world.deploy(service("web", 2, fields=DISTINCT))
    assert (of_waiting(world).code, of_waiting(world).misses) == ("NO_INSTANCE", ())
    await world.join("a")
    await world.settle()
    assert of_waiting(world).advice[0] == "Drop distinctInstance: 1 instance would then do"


async def test_a_daemons_task_is_held_against_its_own_instance_alone(world):
    await world.join("a", cpu=1024)
    await world.deploy(service("hog", 1, 1000))
    await world.join("b")
    await world.deploy(service("web", 1, fields=DAEMON))
    found = of_waiting(world)
    assert [miss.host for miss in found.misses] == ["a"]
    assert found.advice[-1].startswith("Make room on a by stopping")


async def test_a_running_task_has_its_rules_read_against_its_instance(world):
    await world.join("a1", "a", attributes={"disk": "ssd"})
    await world.join("b1", "b", attributes={"disk": "hdd"})
    rules = spread(a=75, b=25) | affinity(SSD) | member_of("task:group != service:db")
    await world.deploy(service("web", 4, fields=rules))
    found = of_task(world, next(task for task in world.tasks() if task.zone == "b"))
    assert (found.cause, found.stuck, found.deadline) == ("It runs on b1", False, None)
    assert found.why_here == (
        "Constraint `task:group != service:db`: this instance matches (2 of 2 do)",
        "Spread over ecs.availability-zone: 1 in b (here) for a target of 25%, "
        "3 in a for a target of 75%",
        f"Affinity `{SSD}`, weight 50: this instance does not match (1 of 2 do)",
        "Spread over instances: 1 here, of 4 tasks on 2 instances",
    )
    assert [each.what.split()[0] for each in found.timeline] == ["created", ASSIGNED, RUNNING]


async def test_a_stopped_task_names_who_stopped_it_and_whose_fault_it_was(world):
    def verdict(task):
        found = of_task(world, world.latest[task.id])
        return found.stopped_by, found.fault

    await world.join("a", cpu=2048)
    await world.deploy(service("web", 4, 512))
    await world.deploy(service("web", 3, 512, **NO_FLOOR))
    assert verdict(*world.stopped) == ("the deployment service, for desiredCount", None)

    asked, crashed, _ = world.tasks()
    await world.commit(Change(tasks=[asked.stop(world.now, "", stop_code=StopCode.USER_INITIATED)]))
    world.crashes = lambda task: task.id == crashed.id
    await world.settle()
    assert verdict(asked) == ("a user, with StopTask", None)
    assert verdict(crashed) == ("its agent", "user")

    world.slow = lambda task: task.state is STOPPING
    await world.publish(service("api", 1, 1024, fields={"priority": 1}))
    await world.act_at_once()
    assert verdict(world.victims[-1]) == ("the preemption service", "platform")
    assert of_waiting(world, "api").code == "HELD"


async def test_a_service_says_what_blocks_it_and_what_to_do(world):
    await world.join("a", cpu=1024)
    await world.deploy(service("web", 2, 512))
    assert (of_service(world).state, of_service(world).cause) == ("STEADY", "2 of 2 tasks running")

    await world.deploy(service("web", 5, 512))
    found = of_service(world)
    assert found.cause.startswith("2 of 5 tasks running; 3 WAITING: RESOURCE:CPU")
    assert [(each.count, each.example.code) for each in found.troubles] == [(3, "RESOURCE:CPU")]

    await world.deploy(service("web", 2, 512, env={"V": 2}))
    assert (of_service(world).code, of_service(world).stuck) == ("STALLED", True)
    assert of_service(world).advice == (
        "Add an instance like a, or lower minimumHealthyPercent to 50",
    )


@pytest.mark.parametrize("upset", ["scaled", "drained"])
async def test_a_service_has_been_blocked_only_since_it_was_last_steady(world, upset):
    await world.join("a", cpu=1024)
    await world.deploy(service("web", 2, 512, **NO_FLOOR))
    await world.wait(3600)
    before = of_service(world).at

    await (
        world.deploy(service("web", 3, 512, **NO_FLOOR)) if upset == "scaled" else world.drain("a")
    )
    await world.settle()
    found = of_service(world)
    assert (found.state, found.since >= before) == ("BLOCKED", True)
    await world.wait(3600)
    assert of_service(world).since == found.since


async def test_a_service_whose_tasks_crash_shows_the_last_failure(world):
    await world.join("a")
    world.crashes = lambda task: True
    await world.publish(with_breaker(service("web", 1)))
    await world.settle(until=lambda: world.service().status.blocker)
    assert of_service(world).code == "FAILING"
    await world.settle()
    found = of_service(world)
    assert (found.state, found.advice[-1]) == ("FAILED", "Deploy a corrected revision")
    assert [(each.count, each.example.cause) for each in found.troubles] == [(3, "crashed")]


async def test_a_name_may_be_a_service_the_start_of_an_id_or_an_arn(world, api):
    async def named(name, cluster=None):
        return (await Client().explain(name, cluster=cluster)).name

    await world.join("a", cpu=10**5)
    await world.deploy(service("web", 18, 1, 8))
    await world.deploy(service("web", 17, 1, 8))
    [stopped], [running, *_] = world.stopped, world.tasks()
    for task in stopped, running:
        names = task.id, task.id[:7].upper(), task_arn(world.name, task.id)
        assert {await named(name) for name in names} == {task.id}
    assert await named("web") == await named(service_arn(world.name, "web")) == "web"

    initials = [task.id[0] for task in world.tasks()]
    for name, cluster, words in (
        (max(initials, key=initials.count), None, r"\d tasks begin with"),
        ("wbe", None, "did you mean web"),
        ("new", None, "The deployment service is not running"),
        ("web", "default", "no task or service 'web' in cluster default"),
        ("*", None, "no task or service"),
        ("\udcff", None, "no task or service"),
        ("", None, "no task or service"),
    ):
        with pytest.raises(Invalid, match=words):
            await named(name, cluster)


async def test_a_ledger_that_awaits_its_repair_is_named_as_the_cause(world, api):
    await world.join("a")
    await world.publish(service("web", 1))
    await world._deployer()
    await world.cluster_ledger.recovery.cluster_generation(witnessed=10**6)
    found = await Client().explain(world.tasks("web", WAITING)[0].id)
    assert (found.code, found.cause[:26]) == ("DOWN:LEDGER", "The ledger lost its latest")


async def test_a_users_text_cannot_act_on_the_terminal_and_stays_whole_in_json(world, capsys):
    await world.join("a")
    await world.deploy(service("web", 1))
    stopping = world.tasks()[0].stop(world.now, "\x1b[2J<b>\nCause")
    show(found := of_task(world, stopping))
    assert "\\x1b[2J<b>\\nCause" in capsys.readouterr().out
    assert json.loads(json.dumps(found.as_json()))["cause"] == stopping.reason
