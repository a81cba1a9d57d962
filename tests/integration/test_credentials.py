"""Each kind of credential does its own work and no other's, on real Kafka and Redis."""

import asyncio
import json
import os
import uuid

import pytest
import redis as redis_py
from aiokafka import errors
from msgspec.structs import replace

from moorage import Client
from moorage_agent.connection import Gateway
from moorage_agent.simulated import simulated_agent
from moorage_controller import kafka as bus
from moorage_controller.api_client import call
from moorage_controller.gateway_client import GatewayClient
from moorage_controller.settings import Endpoints
from moorage_core.errors import Invalid, MoorageError, Unavailable
from moorage_core.model import agent_protocol
from moorage_core.model.commit import Change
from moorage_core.model.credential_kinds import Kind
from moorage_ledger import Ledger
from moorage_ledger.credentials import Credential
from moorage_stack.access import issuing, redis_users, rights
from tests.support.api import api_options
from tests.support.dashboard import logged_in
from tests.support.plane import Plane, until
from tests.support.sentinels import Sentinels
from tests.support.specs import service
from tests.support.stack import MOORAGE

TOPICS = list(bus.TOPICS)
STREAMS = [bus.TASK_STATE, bus.CLUSTER_EVENTS]


def unique():
    """A name that no other test uses, since they share one Kafka."""
    return f"user-{uuid.uuid4().hex[:8]}"


async def issue(admin, kind, name=None, *, password=None, again=False):
    return await issuing.issue(admin, kind, name or unique(), password, again, pytest.fail)


async def revoke(admin, name):
    await issuing.revoke(admin, name, pytest.fail)


def client_of(held, **options):
    login = {"username": held.kafka_username, "password": held.kafka_password}
    options |= {"mechanism": held.kafka_mechanism, "timeout": 30}
    return Client(held.kafka_bootstrap, **login, **options)


async def command(held, *arguments, succeeds=True):
    """Runs `moorage` with no credentials but those in `held`."""
    environ = {name: value for name, value in os.environ.items() if "MOORAGE" not in name}
    process = await asyncio.create_subprocess_exec(
        *MOORAGE,
        *arguments,
        env=environ | held.as_env() | {"MOORAGE_HOME": "/nonexistent"},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said = (await process.communicate())[0].decode()
    assert (process.returncode == 0) == succeeds, said
    return said


async def may_write(held, topic):
    """Whether a plain Kafka client may write a record that the other tests will ignore."""
    producer = bus.AIOKafkaProducer(**bus.client_options(held))
    await producer.start()
    try:
        await producer.send_and_wait(topic, b'{"detail-type": ""}')
    except errors.TopicAuthorizationFailedError:
        return False
    finally:
        await producer.stop()
    return True


@pytest.mark.parametrize(
    ("kind", "readable", "writable"),
    [
        (Kind.SUBSCRIBER, STREAMS, []),
        (Kind.VIEWER, STREAMS, []),
        (Kind.PUBLISHER, STREAMS, [bus.DEPLOYMENTS]),
        (Kind.OPERATOR, TOPICS, [bus.DEPLOYMENTS]),
    ],
)
async def test_kafka_holds_each_kind_to_its_topics(plane, kind, readable, writable):
    held = await issue(plane.endpoints, kind)
    assert [topic for topic in TOPICS if await may_write(held, topic)] == writable
    assert [topic for topic in TOPICS if await may_read(held, topic)] == readable
    with pytest.raises(MoorageError, match="manage users"):
        await issue(replace(held, redis_url=plane.endpoints.redis_url), Kind.PUBLISHER)


async def may_read(held, topic):
    async with bus.consumer(held, timeout=30, fetch_max_wait_ms=10) as consumer:
        if topic not in await consumer.topics():
            return False
        await bus.follow_from_now(consumer, topic)
        try:
            await consumer.getmany(timeout_ms=300)
        except errors.TopicAuthorizationFailedError:
            return False
        return True


async def up_with_least_privilege(plane):
    held = await issue(plane.endpoints, Kind.SERVICE)
    logins = ("redis_url", "kafka_username", "kafka_password", "kafka_mechanism")
    plane.endpoints = replace(plane.endpoints, **{field: getattr(held, field) for field in logins})
    await plane.up()
    await plane.join()
    return held


async def test_services_run_a_publisher_deploys_and_a_subscriber_only_watches(plane):
    admin, name = plane.endpoints, unique()
    held = await up_with_least_privilege(plane)
    await plane.up("quota", "preemption", "api")
    subscriber = client_of(await issue(admin, Kind.SUBSCRIBER, name))
    publisher = client_of(await issue(admin, Kind.PUBLISHER))

    async with subscriber, publisher, subscriber.task_changes(group_id=f"{name}.a") as changes:
        assert (await (await publisher.deploy(service("web", 1))).wait(60)).ok
        assert (await anext(changes)).service == "web"
        with pytest.raises(Unavailable, match=f"does not allow the user moorage-{name}"):
            await subscriber.deploy(service("forbidden", 1))
        with pytest.raises(Unavailable, match="that group"):
            await anext(subscriber.task_changes(group_id="moorage.watchdog"))
    assert list((await plane.cluster()).services) == ["web"]
    assert "web" in str(await (await logged_in(plane)).page("services"))
    assert redis_users.Node(admin.redis_url).call("ACL", "LOG") == []
    for forbidden in ("FLUSHALL",), ("CONFIG", "SET", "appendfsync", "no"), ("SET", "theirs", "1"):
        with pytest.raises(redis_py.exceptions.NoPermissionError):
            redis_users.Node(held.redis_url).call(*forbidden)
    assert "the administrator's login" in await command(held, "backup", "unwritten", succeeds=False)


async def test_revoking_ends_what_open_connections_may_do(plane):
    held = await issue(plane.endpoints, Kind.OPERATOR, name := unique())
    await plane.up("agent-gateway", "api")
    assert await call(held, "Moorage.ListAccessKeys", {})
    with pytest.raises(MoorageError, match="refused the operator token"):
        await GatewayClient(plane.endpoints.gateway_url, held.kafka_password).census("default")
    # Not the SDK's, which would connect again once its stream of answers was refused.
    async with bus.producer(held) as producer:
        await producer.send_and_wait(bus.DEPLOYMENTS, b"{}")

        await revoke(plane.endpoints, name)

        async def refused():
            try:
                with bus.as_forbidden(held):
                    await producer.send_and_wait(bus.DEPLOYMENTS, b"{}")
            except Unavailable as error:
                return str(error)

        assert "does not allow" in await until(refused)
    with pytest.raises(Unavailable, match="refuses the credentials"):
        await client_of(held).deploy({})
    with pytest.raises(Invalid, match="unknown, or revoked"):
        await call(held, "ListClusters", {})


async def test_a_viewer_looks_and_an_operator_acts_with_no_login_to_redis(plane, tmp_path):
    await plane.up()
    await plane.up("api")
    agent = await plane.join()
    await plane.complete(service("web", 1))
    await plane.ledger.create_cluster("theirs")
    (spec := tmp_path / "web.json").write_text(json.dumps(service("web", 2)))
    (job := tmp_path / "job.json").write_text(json.dumps(service("job", 1)["taskDefinition"]))
    users = redis_users.Node(plane.endpoints.redis_url).call("ACL", "USERS")
    viewer = await issue(plane.endpoints, Kind.VIEWER)
    operator = await issue(plane.endpoints, Kind.OPERATOR)
    assert redis_users.Node(plane.endpoints.redis_url).call("ACL", "USERS") == users
    assert viewer.redis_url == operator.redis_url == operator.operator_token == ""

    for looking in ["tasks"], ["plan", spec], ["explain", "web"]:
        assert "web" in await command(viewer, *looking)
    async with (
        client_of(viewer, **api_options(viewer)) as client,
        client.task_changes(snapshot=True) as changes,
    ):
        assert (await anext(changes)).service == "web"
    await command(viewer, "quota", "show", "--cluster", "theirs")
    assert "1 of 1 answered" in await command(operator, "audit")
    assert "placed" in await command(operator, "run", job)
    for changing in ["drain", agent.instance_id], ["keys", "list"]:
        assert "is read-only" in await command(viewer, *changing, succeeds=False)
        await command(operator, *changing)
    assert "the administrator's" in await command(operator, "backup", "unwritten", succeeds=False)


async def test_agents_outlast_their_token_until_they_are_deregistered(plane):
    await plane.up()
    old = await issue(plane.endpoints, Kind.AGENT, "old")
    assert old == Endpoints(gateway_url=plane.endpoints.gateway_url, join_token=old.join_token)
    agent = simulated_agent(Gateway(old.gateway_url, old.join_token))
    running = asyncio.create_task(agent.run())
    await plane.complete(service("web", 1))
    with pytest.raises(MoorageError, match="operator token"):
        await GatewayClient(old.gateway_url, old.join_token).census("default")

    await revoke(plane.endpoints, "old")
    with pytest.raises(Unavailable, match="refused the join token"):
        await simulated_agent(Gateway(old.gateway_url, old.join_token)).run()
    await plane.stop("agent-gateway")
    await plane.up("agent-gateway")
    await plane.until_ledger(lambda cluster: cluster.instances[agent.instance_id].epoch == 2)
    assert len(plane.tasks("RUNNING")) == len(plane.tasks()) == 1

    await plane.stop("agent-gateway")
    instance = await plane.instance(agent)
    gone = instance.amend(version=instance.version + 1, draining=True, deregistered=True)
    async for _ in plane.ledger.cluster("default").commit([Change(instance=gone)]):
        pass
    await plane.up("agent-gateway")
    with pytest.raises(Unavailable, match="refused the join token"):
        await running


async def test_an_instances_key_lets_in_no_other_instance(plane):
    await plane.up("agent-gateway", "relay")
    joined = await plane.join()
    other = simulated_agent(Gateway(plane.endpoints.gateway_url, "revoked"))
    hellos = iter([joined._hello(), other._hello()])
    other._connection._hello = lambda: next(hellos)
    with pytest.raises(Unavailable, match="names another instance"):
        await other.run()
    assert list((await plane.cluster()).instances) == [agent_protocol.instance_id(joined.host.key)]


async def test_the_commands_issue_list_replace_and_revoke(plane, tmp_path):
    admin, name = plane.endpoints, unique()
    first = json.loads(await command(admin, "credentials", "issue", "service", name, "--json"))
    plane.redis.kill()
    plane.redis.start()
    async with Ledger(first["MOORAGE_REDIS_URL"]):
        pass

    (file := tmp_path / "password").write_bytes(b"\xef\xbb\xbfa:long/pass@word#?%\r\n")
    again = ["credentials", "issue", "service", name, "--password-file", file, "--replace"]
    assert await command(admin, *again) == ""
    with pytest.raises(Unavailable, match="refused the credentials"):
        await Ledger(first["MOORAGE_REDIS_URL"]).open()
    async with Ledger(redis_users.url_for(admin, f"moorage-{name}", "a:long/pass@word#?%")):
        pass

    [listed] = json.loads(await command(admin, "credentials", "list", "--json"))
    assert (listed["name"], listed["kind"]) == (name, "service")
    await command(admin, "credentials", "revoke", name)
    assert await plane.ledger.credentials.all() == {}


async def test_replacing_an_earlier_releases_operator_trades_its_redis_user_for_a_key(plane):
    admin, name = plane.endpoints, unique()
    await plane.up("api")
    await plane.ledger.credentials.add(Credential(name=name, kind=Kind.OPERATOR, token_hash="old"))
    redis_users.set_user(admin.redis_url, issuing.user(name), "p" * 16, rights.REDIS)
    assert f"issue operator {name} --replace" in await command(admin, "credentials", "list")

    printed = await command(admin, "credentials", "issue", "operator", name, "--replace", "--json")

    held = Endpoints.from_env(variables := json.loads(printed))
    assert variables["AWS_ENDPOINT_URL"] == admin.api_url
    assert variables["AWS_ACCESS_KEY_ID"] == held.access_key_id
    with pytest.raises(Unavailable, match="refused the credentials"):
        await Ledger(redis_users.url_for(admin, issuing.user(name), "p" * 16)).open()
    assert not (await plane.ledger.credentials.get(name)).lacks_key
    with pytest.raises(Invalid, match=f"credentials revoke {name}"):
        await call(held, "Moorage.RevokeAccessKey", {"accessKeyId": held.access_key_id})

    newer = await issue(admin, Kind.OPERATOR, name, again=True)
    assert len((await call(newer, "Moorage.ListAccessKeys", {}))["items"]) == 1
    with pytest.raises(Invalid, match="signature does not match"):
        await call(held, "ListClusters", {})

    team = await issuing.issue(admin, Kind.OPERATOR, unique(), None, False, print, ["root.shop"])
    with pytest.raises(Invalid, match=r"`manage-keys`.* is bound to root\.shop"):
        await call(team, "Moorage.CreateAccessKey", {})


@pytest.mark.parametrize(
    ("kind", "name", "password", "words"),
    [
        (Kind.AGENT, "taken", None, "--replace"),
        (Kind.VIEWER, "taken", None, "Revoke that first"),
        (Kind.SUBSCRIBER, "moorage", None, "consumer groups"),
        (Kind.SUBSCRIBER, "a ~* +@all", None, "^NAME"),
        (Kind.SUBSCRIBER, "short", "password", "^--password-file"),
    ],
)
async def test_a_bad_request_changes_nothing(redis, ledger, kind, name, password, words):
    admin = Endpoints(redis_url=redis.url, kafka_bootstrap="never asked", api_url="never asked")
    await issue(admin, Kind.AGENT, "taken")
    before = await ledger.credentials.all()
    with pytest.raises(Invalid, match=words):
        await issue(admin, kind, name, password=password)
    assert await ledger.credentials.all() == before


async def test_when_redis_refuses_kafka_keeps_no_user(plane):
    other = await issue(plane.endpoints, Kind.SERVICE, name := unique())
    half_admin, password = replace(plane.endpoints, redis_url=other.redis_url), "p" * 16
    with pytest.raises(MoorageError, match="would not manage users"):
        await issue(half_admin, Kind.SERVICE, "half", password=password)
    assert list(await plane.ledger.credentials.all()) == [name]

    async def refused():
        half = replace(other, kafka_username="moorage-half", kafka_password=password)
        try:
            async with bus.administering(half):
                return False
        except Unavailable:
            return True

    await until(refused)


async def test_under_sentinels_every_node_learns_of_a_user_and_keeps_it(kafka, tmp_path):
    with Sentinels(tmp_path / "redis") as group:
        async with Plane(group, kafka, tmp_path) as plane:
            admin, name = plane.endpoints, unique()
            await up_with_least_privilege(plane)
            await plane.complete(service("web", 1))
            held = await issue(admin, Kind.SERVICE, name)
            assert "sentinel_password" not in held.redis_url
            async with Ledger(held.redis_url) as ledger:
                assert await ledger.clusters() == ["default"]
            nodes = [*group.servers, *group.sentinels]
            assert all(name in (each.directory / "redis.conf").read_text() for each in nodes)
            await revoke(admin, name)
            assert not any(issuing.user(name) in each.ask("ACL", "USERS") for each in nodes)
