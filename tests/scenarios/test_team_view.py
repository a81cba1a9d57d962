"""What a key that is bound to queues reads of the past, and of the tasks beside its own."""

import base64
import json
from functools import partial

import msgspec
import pytest

from moorage_controller.api_client import call
from moorage_core.errors import Invalid
from tests.support.plane import until
from tests.support.specs import deletion, member, mounting, queue
from tests.support.volumes import join


async def call_in(endpoints, cluster, operation, **request):
    where = {} if operation == "RegisterTaskDefinition" else {"cluster": cluster}
    return await call(endpoints, operation, where | request)


@pytest.fixture
async def teams(world, api):
    """For each team, a function that calls an operation in the world's cluster."""
    await join(world, "a", cpu=4096, memory=4096)
    await world.quota(queue("shop"), queue("shop.batch"), queue("lab", guaranteed={"cpu": 2048}))

    async def caller(*queues):
        key = await world.ledger.account.create_key("", False, queues)
        own = msgspec.structs.replace(api, access_key_id=key.id, secret_access_key=key.secret)
        return partial(call_in, own, world.name)

    return await caller("root.shop"), await caller("root.lab"), await caller()


async def test_a_key_has_the_queues_beneath_its_own(world, teams):
    shop, lab, _ = teams
    await world.deploy(member("report", 1, of="shop.batch"))
    assert len((await shop("ListServices"))["serviceArns"]) == 1
    assert (await lab("ListServices"))["serviceArns"] == []


async def test_a_name_that_is_used_again_brings_nothing_of_its_last_owner(world, teams):
    shop, lab, administrator = teams
    await world.deploy(member("web", 1, of="shop"))
    [old] = world.tasks()
    first = (await shop("ListServiceDeployments", service="web"))["serviceDeployments"][0]
    await world.deploy(deletion("web"))
    stopped = msgspec.structs.replace(world.latest[old.id], since=world.ledger.now())
    await world.cluster_ledger.archive.add([stopped])
    world.now = world.ledger.now() + 10  # The ledger's own clock dates a history's records.
    await until(lambda: world.ledger.now() > world.now + 10)
    await world.deploy(member("web", 1, of="lab"))

    async def kinds(team):
        entries = (await team("Moorage.GetServiceHistory", service="web"))["entries"]
        return [each["kind"] for each in entries]

    assert await kinds(administrator) == ["create", "delete", "create"]
    assert await kinds(lab) == ["create"]
    with pytest.raises(Invalid, match="no service named web"):
        await kinds(shop)
    sources = (await lab("Moorage.ListLogSources", service="web"))["sources"]
    assert [each["task"] for each in sources] == [world.tasks()[0].id]
    assert (await lab("ListTasks", serviceName="web", desiredStatus="STOPPED"))["taskArns"] == []
    assert first["serviceDeploymentArn"] not in json.dumps(
        await lab("ListServiceDeployments", service="web")
    )


async def test_a_paging_token_has_no_id_of_another_teams_task(world, teams):
    shop, _, _ = teams
    own = set()
    for name, team in ("one", "shop"), ("two", "lab"), ("three", "shop"), ("four", "lab"):
        await world.deploy(member(name, 2, of=team))
        own |= {task.id for task in world.tasks(name) if team == "shop"}
        await world.deploy(deletion(name))

    pages = [await shop("ListTasks", desiredStatus="STOPPED", maxResults=1)]
    while token := pages[-1].get("nextToken"):
        assert base64.urlsafe_b64decode(token).decode()[-32:] in own
        pages.append(
            await shop("ListTasks", desiredStatus="STOPPED", maxResults=1, nextToken=token)
        )
    assert sorted(arn[-32:] for page in pages for arn in page["taskArns"]) == sorted(own)
    assert len(pages) == len(own)


async def test_a_victim_is_not_told_whom_it_was_preempted_for(world, teams):
    shop, _, administrator = teams
    await world.deploy(member("web", 4, 1024, of="shop"))
    await world.deploy(member("discreet", 2, 1024, of="lab"))
    victim = world.victims[0].id

    assert "discreet" in json.dumps(await administrator("DescribeTasks", tasks=[victim]))
    [task] = (await shop("DescribeTasks", tasks=[victim]))["tasks"]
    assert task["stoppedReason"].startswith("Preempted in queue root.shop for a service")
    replies = [
        task,
        await shop("DescribeServices", services=["web"]),
        await shop("Moorage.GetTaskList", includeStopped=True, table=True),
        await shop("Moorage.Explain", name=victim),
        await shop("Moorage.Explain", name="web"),
    ]
    assert "discreet" not in json.dumps(replies)
    assert "root.lab" not in json.dumps(replies)


async def test_an_instance_shows_only_the_teams_own_tasks_and_volumes(world, teams):
    shop, lab, _ = teams
    await world.deploy(mounting(volume="ledgers", fields={"queue": "root.shop"}))
    await world.amend("a", volumes=("ledgers",))

    async def seen(team):
        replies = [
            await team("DescribeContainerInstances", containerInstances=["a"]),
            await team("Moorage.GetInstanceList"),
            await team("Moorage.GetVolumes"),
        ]
        tasks = await team("ListTasks", containerInstance="a")
        return len(tasks["taskArns"]), "ledgers" in json.dumps(replies)

    assert (await seen(shop), await seen(lab)) == ((1, True), (0, False))


async def test_a_client_token_is_each_teams_own(teams):
    ids = []
    for team, name in zip(teams, ("shop", "lab"), strict=False):
        await team("RegisterTaskDefinition", **member(name, 1, of=name)["taskDefinition"])
        tags = [{"key": "moorage:queue", "value": f"root.{name}"}]
        request = {"taskDefinition": name, "clientToken": "same", "tags": tags}
        first, again = await team("RunTask", **request), await team("RunTask", **request)
        assert first["tasks"][0]["taskArn"] == again["tasks"][0]["taskArn"]
        ids.append(first["tasks"][0]["taskArn"])
    assert len(set(ids)) == 2
