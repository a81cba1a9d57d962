"""A recovery restores what was published, decides nothing twice, and stops no running task."""

import asyncio
import contextlib
import itertools
import json
import re
import uuid

import aiohttp
import msgspec
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from redis import Redis

from moorage_controller import kafka, published_commits
from moorage_controller.api_client import call
from moorage_controller.topics import partition_counts
from moorage_core.errors import Invalid, Unavailable
from moorage_core.model.agent_protocol import AGENT_ROUTE
from moorage_core.model.credential_kinds import Kind
from moorage_core.model.lifecycle import RUNNING
from moorage_core.model.task import UNKNOWN_GROUP
from moorage_core.spec.secret_references import parse_value_from
from moorage_ledger import Ledger
from moorage_ledger.backup import Backup
from moorage_ledger.keys import TASK_DEFINITIONS
from moorage_ledger.revocations import ACCESS_KEYS, CREDENTIALS, REVOKED
from moorage_stack.access import issuing
from moorage_stack.servers import RedisServer
from tests.support import specs
from tests.support.plane import until
from tests.support.recovery import copy_and_promote, moorage
from tests.support.specs import definition, service
from tests.support.topics import administering, configured


def shop(image, count=2):
    return service("shop", count, image=image)


async def back_up(plane, tmp_path):
    assert (await moorage(plane.redis, "backup", tmp_path / "copy"))[0] == 0
    return tmp_path / "copy"


async def restore(plane, *arguments):
    code, output = await moorage(plane.redis, "restore", "--json", *arguments)
    assert code == 0, output
    return json.loads(output)


async def published(plane):
    async def outboxes_are_empty():
        names = await plane.ledger.stored_clusters()
        return not any([await plane.ledger.cluster(name).outbox.waiting_since() for name in names])

    await until(outboxes_are_empty)


async def expire(plane, *topics):
    async with administering(plane.endpoints) as admin:
        for topic, count in (await partition_counts(admin, topics)).items():
            await admin.delete_records(
                {TopicPartition(topic, number): RecordsToDelete(-1) for number in range(count)}
            )


async def lose(plane, *topics):
    """The next service that starts creates them again."""
    async with administering(plane.endpoints) as admin:

        async def gone():
            return set(topics).isdisjoint(await admin.list_topics())

        await admin.delete_topics(list(topics))
        await until(gone)


def running_on(*agents):
    holdings = [each.report for agent in agents for each in agent.inventory().holdings]
    return {report.task for report in holdings if report.state is RUNNING}


async def reconnected(plane, *agents):
    async def all_are_open():
        if (await plane.ledger.generation()).closed:
            return False
        clusters = [await plane.cluster(name) for name in await plane.ledger.clusters()]
        return sum(
            remaining.open for each in clusters for remaining in each.remaining_resources.values()
        ) == len(agents)

    await until(all_are_open)


async def changes_of(plane, *services):
    history = plane.ledger.cluster("default").history
    return [await history.entries(name, 100) for name in services]


async def image_of(ecs, name):
    described = await ecs.describe_task_definition(taskDefinition=name)
    return described["taskDefinition"]["containerDefinitions"][0]["image"]


@contextlib.asynccontextmanager
async def redis_lost(plane):
    services = list(plane.running)
    for name in services:
        await plane.stop(name)
    with Redis.from_url(plane.redis.url) as raw:
        raw.flushall()
    starting = plane.in_background(plane.up(*services))
    yield
    await starting


@pytest.mark.parametrize("way", ["failover", "restore", "restore after the feed has expired"])
async def test_all_that_came_after_is_back_and_no_task_stops(plane, ecs, tmp_path, way):
    agent = await plane.join(trunking=True)
    for event in (shop("first"), service("gone", 1), service("shrunk", 2)):
        await plane.complete(event)
    store, secrets = plane.ledger.secrets, [parse_value_from(name) for name in ("kept", "deleted")]
    for secret in secrets:
        await store.put(secret, "before")
    with RedisServer(tmp_path / "standby") as standby:
        if way == "failover":
            await copy_and_promote(plane.redis, standby)
        else:
            file = await back_up(plane, tmp_path)

        rejected = await plane.publish(service("early", 1) | {"taskDefinition": "shop:2"})
        await until(lambda: plane.answers(rejected))
        await store.put(secrets[0], "after")
        await store.delete(secrets[1])
        tags = [{"key": "team", "value": "a"}]
        registered = await ecs.register(definition("shop", image="by-api") | {"tags": tags})
        for event in (shop("good") | {"id": "ci-7"}, shop("bad"), specs.deletion("gone")):
            await plane.complete(event)
        await ecs.update_service(service="shop", taskDefinition="shop:3")
        await ecs.deregister_task_definition(taskDefinition="shop:4")
        await plane.complete(service("shrunk", 1))
        await plane.publish(service("huge", 1, 10240))
        latecomer = await plane.join(cluster="other")
        await plane.complete(service("far", 1, fields={"cluster": "other"}))
        job = await ecs.run_task(taskDefinition="shop:2", clientToken="once")
        await until(lambda: plane.blocked("huge") and len(running_on(agent, latecomer)) == 5)
        await until(lambda: len(plane.tasks("RUNNING")) == 5 and not plane.tasks("STOPPING"))
        await published(plane)
        before, ended = running_on(agent, latecomer), len(plane.tasks("STOPPED"))
        history = (await ecs.list_service_deployments(service="shop"))["serviceDeployments"]
        changes = await changes_of(plane, "shop", "shrunk", "gone")

        if way == "failover":
            await copy_and_promote(standby, plane.redis)
            await until(lambda: is_repaired(plane))
        else:
            if "expired" in way:
                await expire(plane, kafka.TRANSITIONS)
            report = await restore(plane, "--replace", file)
            assert (report["repaired"], report["gap"]) == (True, None)
    await reconnected(plane, agent, latecomer)

    images = [await image_of(ecs, f"shop:{number}") for number in (2, 3, 4)]
    assert images == ["by-api", "good", "bad"]
    kept, deleted = map((await store.read(secrets, plane.encryption_keys)).get, secrets)
    assert (kept.value, deleted.reason) == ("after", "parameter deleted does not exist")
    assert (await ecs.service("shop"))["taskDefinition"].endswith("/shop:3")
    assert (await ecs.service("gone"))["status"] == "INACTIVE"
    inactive = await ecs.list_task_definitions(status="INACTIVE")
    assert [arn[-6:] for arn in inactive["taskDefinitionArns"]] == ["shop:4"]
    arn = registered["taskDefinitionArn"]
    assert (await ecs.list_tags_for_resource(resourceArn=arn))["tags"] == tags
    again = await ecs.run_task(taskDefinition="shop:2", clientToken="once")
    assert again["tasks"][0]["taskArn"] == job["tasks"][0]["taskArn"]
    assert (await ecs.list_service_deployments(service="shop"))["serviceDeployments"] == history
    assert await changes_of(plane, "shop", "shrunk", "gone") == changes
    assert [each[0].kind for each in changes] == ["release", "scale", "delete"]
    other_content = await plane.publish(shop("other") | {"id": "ci-7"})
    [answer] = await until(lambda: plane.answers(other_content))
    assert "was used in the last 24 hours" in answer["reason"]
    assert [each["result"] for each in plane.answers(rejected)] == ["rejected"]
    assert (await ecs.register(definition("shop")))["revision"] == 5
    assert (running_on(agent, latecomer), len(plane.tasks("STOPPED"))) == (before, ended)
    assert len(plane.blocked("huge")) == 1


async def is_repaired(plane):
    generation = await plane.ledger.generation()
    return generation.number and not generation.closed


async def test_across_a_gap_it_says_so_stops_no_task_and_reuses_no_number(plane, ecs, tmp_path):
    agent = await plane.join(trunking=True)
    for event in (shop("first"), service("same", 2)):
        await plane.complete(event)
    file = await back_up(plane, tmp_path)
    decided = await plane.publish(shop("second"))
    await until(lambda: plane.answers(decided))
    await published(plane)
    before = running_on(agent)
    await expire(plane, kafka.TRANSITIONS, kafka.COMMIT_LOG)

    report = await restore(plane, "--replace", file)

    assert "may lack changes to default" in report["gap"]
    assert "Revocations of that time may be lost" in report["gap"]

    async def judged():
        services = (await plane.cluster()).services
        return (
            "To go on, deploy" in services["shop"].status.blocker
            and not services["same"].status.hold
        )

    await until(judged)
    assert running_on(agent) == before
    assert len((await plane.cluster()).tasks_of(UNKNOWN_GROUP)) == 2
    assert len(plane.answers(decided)) == 1
    assert (await ecs.register(definition("shop")))["revision"] > 1000
    await plane.complete(shop("second"))
    assert len(running_on(agent) - before) == 2


@pytest.mark.parametrize("is_lost", [True, False])
async def test_a_failover_tells_a_log_that_kafka_has_lost_from_one_that_has_expired(
    plane, ecs, tmp_path, is_lost
):
    """No process is left that saw the lost commit."""
    await ecs.register(definition("shop"))
    await published(plane)
    with RedisServer(tmp_path / "standby") as standby:
        await copy_and_promote(plane.redis, standby)
        if is_lost:
            await ecs.register(definition("shop", image="lost"))
            await published(plane)
        for name in (services := list(plane.running)):
            await plane.stop(name)
        await (lose if is_lost else expire)(plane, *published_commits.TOPICS)
        await copy_and_promote(standby, plane.redis)
    await plane.up(*services)
    await until(lambda: is_repaired(plane))

    await plane.complete(shop("next", 0))
    target = (await plane.cluster()).services["shop"].spec.target
    assert ("may lack changes" in (await plane.ledger.generation()).gap) == is_lost
    assert (int(target.definition.removeprefix("shop:")) > 1000) == is_lost


async def test_commits_that_are_sent_again_after_a_failover_hide_no_gap(plane, ecs, tmp_path):
    await ecs.register(definition("shop"))
    await published(plane)
    await plane.stop("relay")
    await ecs.register(definition("other"))
    await ecs.create_cluster(clusterName="new")
    waiting = {
        name: (await plane.ledger.cluster(name).outbox.entries())[-1].commit
        for name in ("default", "new")
    }
    with RedisServer(tmp_path / "standby") as standby:
        await copy_and_promote(plane.redis, standby)
        await plane.up("relay")
        await ecs.register(definition("shop", image="lost"))
        await published(plane)
        for name in (services := list(plane.running)):
            await plane.stop(name)
        await lose(plane, *published_commits.TOPICS)
        await kafka.create_topics(plane.endpoints)
        for topic, name in itertools.product(published_commits.TOPICS, waiting):
            await plane.producer.send_and_wait(topic, waiting[name], key=name.encode())
        await copy_and_promote(standby, plane.redis)
    async with Ledger(plane.redis.url) as of_a_new_relay:
        with pytest.raises(Unavailable, match="until the deployment service has repaired it"):
            await of_a_new_relay.cluster("default").outbox.oldest(1, "+")
    await plane.up(*services)
    await until(lambda: is_repaired(plane))

    assert "may lack changes" in (await plane.ledger.generation()).gap


@pytest.mark.parametrize("still_in_transitions", [True, False])
async def test_a_last_commit_that_the_commit_log_refused_is_recovered_or_reported(
    plane, ecs, tmp_path, caplog, still_in_transitions
):
    await ecs.create_cluster(clusterName="quiet")
    await ecs.register(definition("shop"))
    await published(plane)
    file = await back_up(plane, tmp_path)
    large = definition("shop", env={"PADDING": "x" * 20_000})
    async with configured(plane.endpoints, kafka.COMMIT_LOG, {"max.message.bytes": "10000"}):
        await ecs.register(large)
        await published(plane)
    if not still_in_transitions:
        await expire(plane, kafka.TRANSITIONS)

    async with redis_lost(plane):
        await until(lambda: caplog.text.count("moorage restore FILE") >= 4)
        report = await restore(plane, file)

    await plane.complete(shop("next", 0))
    target = (await plane.cluster()).services["shop"].spec.target
    next_revision = int(target.definition.removeprefix("shop:"))
    if still_in_transitions:
        assert (report["gap"], next_revision) == (None, 3)
    else:
        assert "may lack changes to default that" in report["gap"]
        assert next_revision > 1000


@pytest.mark.parametrize("choice", ["backup", "--without-backup", "--afresh"])
async def test_an_empty_redis_changes_nothing_until_it_is_told_how_to_go_on(
    plane, tmp_path, caplog, choice
):
    await plane.up()
    agent = await plane.join(trunking=True)
    await plane.complete(shop("first"))
    file = await back_up(plane, tmp_path)
    for event in (shop("second"), service("gone", 1), specs.deletion("gone")):
        await plane.complete(event)
    await published(plane)
    before = running_on(agent)

    async with redis_lost(plane):
        await until(lambda: caplog.text.count("moorage restore FILE") >= 4)
        with Redis.from_url(plane.redis.url) as raw:
            assert raw.keys() == []
        report = await restore(plane, file if choice == "backup" else choice)

    assert report["repaired"]
    await reconnected(plane, agent)
    await plane.complete(service("next", 0))
    services = (await plane.cluster()).services
    if choice == "--afresh":
        await until(lambda: not running_on(agent))
        assert list(services) == ["next"]
    else:
        assert (running_on(agent), services["shop"].spec.target.definition) == (before, "shop:2")
        assert services["gone"].state == "INACTIVE"


async def test_an_empty_redis_accepts_nothing_revoked_before_or_after_its_repair(plane, tmp_path):
    admin = plane.endpoints
    await plane.up("relay", "api", "agent-gateway")

    async def issue(kind, name, again=False):
        return await issuing.issue(admin, kind, name, None, again, pytest.fail)

    async def joins(held):
        """The gateway's HTTP status. It gives 400 to an accepted request that is no WebSocket."""
        token = {"Authorization": f"Bearer {held.join_token}"}
        async with aiohttp.request("GET", held.gateway_url + AGENT_ROUTE, headers=token) as reply:
            return reply.status

    kept, revoked = [await issue(Kind.AGENT, name) for name in ("kept", "revoked")]
    viewer = await issue(Kind.VIEWER, name := f"viewer-{uuid.uuid4().hex[:8]}")
    file = await back_up(plane, tmp_path)
    await issuing.revoke(admin, "revoked", pytest.fail)
    await issue(Kind.VIEWER, name, again=True)
    await published(plane)

    async with redis_lost(plane):
        await plane.ledger.restore(Backup.decode(file.read_bytes(), file.name))
    assert await joins(revoked) == 503
    with pytest.raises(Unavailable, match="accepts no issued key"):
        await call(viewer, "ListClusters", {})

    await plane.up("deployment")
    await until(lambda: is_repaired(plane))
    assert (await joins(kept), await joins(revoked)) == (400, 401)
    with pytest.raises(Invalid, match="unknown, or revoked"):
        await call(viewer, "ListClusters", {})

    await published(plane)
    await plane.ledger._redis.call("DEL", ACCESS_KEYS, CREDENTIALS, REVOKED)
    _, said = await moorage(plane.redis, "restore", "--replace", file)
    assert re.findall(r"credential (\S+) was revoked or replaced", said) == ["revoked", name]


async def test_deleting_a_cluster_does_not_rewind_the_intake(plane, ecs):
    await ecs.create_cluster(clusterName="preview")
    there = {"cluster": "preview"}
    positions = []
    for event in (service("web", 0, fields=there), specs.deletion("web") | there):
        positions.append(await plane.publish(event))
        await plane.answer(positions[-1])
    await ecs.delete_cluster(**there)

    await plane.stop("deployment")
    await plane.up("deployment")
    await plane.complete(service("next", 0))

    answers = [each["result"] for position in positions for each in plane.answers(position)]
    assert answers == ["completed", "completed"]


async def test_a_task_whose_definition_is_missing_is_not_sent_to_its_agent(plane):
    """As for a moment after a failover, before the gateway has heard of it."""
    await plane.up()
    agent = await plane.join()
    await plane.complete(service("web", 0))
    with Redis.from_url(plane.redis.url) as raw:
        stored = raw.hget(TASK_DEFINITIONS + "revisions", "web:1")
        await plane.deploy({"serviceName": "web", "action": "update", "desiredCount": 0})
        assert raw.hdel(TASK_DEFINITIONS + "revisions", "web:1")
        await plane.publish({"serviceName": "web", "action": "update", "desiredCount": 1})
        await until(lambda: plane.tasks("ASSIGNED", on=agent))
        await plane.complete(service("other", 1))

        assert agent.census().assignments == 1

        raw.hset(TASK_DEFINITIONS + "revisions", "web:1", stored)
    await plane.stop("agent-gateway")
    await plane.up("agent-gateway")
    await until(lambda: len(running_on(agent)) == 2)


async def test_reading_a_topic_that_is_replaced_meanwhile_ends(plane):
    """Or the recovery would wait for ever for an offset that the new topic may never reach."""
    topic = f"replaced-{uuid.uuid4().hex}"
    record = msgspec.msgpack.encode(await plane.ledger.cluster("default").snapshot())
    async with administering(plane.endpoints) as admin, kafka.consumer(plane.endpoints) as consumer:
        await admin.create_topics([NewTopic(topic, 1, 1)])
        for _ in range(3):
            await plane.producer.send_and_wait(topic, record)
        seek = consumer.seek

        def seek_and_hold_back(partition, offset):
            seek(partition, offset)
            consumer.pause(partition)

        consumer.seek = seek_and_hold_back
        reading = asyncio.create_task(anext(published_commits.since(consumer, topic, 0)))
        await until(consumer.paused)
        await admin.delete_topics([topic])

        async def created_again():
            reply = await admin.create_topics([NewTopic(topic, 1, 1)])
            return not reply.topic_errors[0][1]

        await until(created_again)

        with pytest.raises(Unavailable, match="lost records while it was being read"):
            await reading
