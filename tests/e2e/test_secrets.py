"""A real task gets its secrets, and nothing that the stack stores has their values."""

import base64
import gzip
import hashlib
import json
import os
import subprocess
import uuid
from pathlib import Path

import psutil
import requests
from aiokafka import TopicPartition
from redis import Redis

from moorage_controller import kafka
from moorage_core.spec.secret_uses import FILES_LABEL
from moorage_ledger.backup import Backup
from moorage_stack import software
from tests.support.ecs import Ecs
from tests.support.plane import until
from tests.support.specs import environment_files, secrets, service
from tests.support.stack import stack_in, wait_until

MANAGER = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:"
VALUES = {name: uuid.uuid4().hex for name in ("PARAMETER", "MEMBER", "LINE", "FILE", "JOB")}
PLAIN = uuid.uuid4().hex
"""A value in `environment`, which shows that the search finds what is there."""
PRINT_HASH = 'printf %s "$PARAMETER$MEMBER$LINE$(cat "$KEY_FILE")$JOB" | sha256sum'


def hash_of(*names):
    return hashlib.sha256("".join(VALUES[name] for name in names).encode()).hexdigest()


def forms_of(value):
    """As it is, in hex, and in base64 at each of the three alignments."""
    raw = value.encode()
    return [raw, raw.hex().encode(), *(base64.b64encode(raw[n : n + 27]) for n in range(3))]


def store(stack, name, value):
    command = [*stack.command, "secret", "set", name]
    done = subprocess.run(command, input=value.encode(), env=stack.environ, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.decode()


async def until_printed(stack, ecs, task, text):
    async def is_running():
        return (await ecs.task(task))["lastStatus"] == "RUNNING"

    await until(is_running)
    wait_until(lambda: text in stack.run("logs", task).stdout)


async def kafka_records(stack):
    async with kafka.consumer(stack.administrator()) as consumer:
        topics = await consumer.topics()
        assert {kafka.TRANSITIONS, kafka.DEPLOYMENTS, kafka.TASK_STATE} <= topics
        partitions: list[TopicPartition] = []
        for topic in topics:
            partitions += await kafka.partitions_of(consumer, topic)
        consumer.assign(partitions)
        await consumer.seek_to_beginning()
        ends, records = await consumer.end_offsets(partitions), []
        for partition, end in ends.items():
            while await consumer.position(partition) < end:
                fetched = await consumer.getmany(partition, timeout_ms=500)
                records += fetched.get(partition, ())
    return b"".join(b"%r %b %r" % (r.key, r.value or b"", r.headers) for r in records)


def redis_values(url):
    """Its files are searched too, but Redis may compress those."""
    read = {b"string": ("GET",), b"hash": ("HGETALL",), b"set": ("SMEMBERS",)}
    read |= {
        b"list": ("LRANGE", 0, -1),
        b"zset": ("ZRANGE", 0, -1),
        b"stream": ("XRANGE", "-", "+"),
    }
    with Redis.from_url(url) as redis:
        commands = [(key, read.get(redis.type(key))) for key in redis.keys("*")]
        values = [redis.execute_command(how[0], key, *how[1:]) for key, how in commands if how]
    return repr(values).encode()


def backup_values(path, empty):
    """It holds Redis's dumps, which are compressed, so an empty Redis reads them."""
    with Redis.from_url(empty.url) as redis:
        for entry in Backup.decode(path.read_bytes(), path.name).entries:
            redis.restore(entry.key, 0, entry.dump)
    return redis_values(empty.url)


def traces(stack):
    url = f"{stack.endpoints().jaeger_url}/api"
    names = requests.get(f"{url}/services").json()["data"] or ()
    return b"".join(requests.get(f"{url}/traces", {"service": name}).content for name in names)


def files_in(root):
    """The files of Jaeger and Kafka end in large holes, which are skipped."""
    for path in (each for each in root.rglob("*") if each.is_file()):
        try:
            with path.open("rb") as file:
                content = file.read(max(path.stat().st_blocks * 512, 2**20))
        except FileNotFoundError:
            continue
        yield str(path), gzip.decompress(content) if content[:3] == b"\x1f\x8b\x08" else content


async def test_no_stored_byte_has_a_secrets_value(tmp_path, redis):
    with stack_in(tmp_path / "home") as stack:
        stack.run("up", "--detach")
        store(stack, "/shop/parameter", VALUES["PARAMETER"])
        store(stack, "/shop/key", VALUES["FILE"])
        store(stack, f"{MANAGER}db", json.dumps({"password": VALUES["MEMBER"]}))
        from_windows = f"\ufeffLINE={VALUES['LINE']}\r\nexport A=1\r\n"
        assert "Check line 2." in store(stack, "arn:aws:s3:::config/web.env", from_windows)
        store(stack, "arn:aws:s3:::config/job.env", f"JOB={VALUES['JOB']}\n")
        references = {"PARAMETER": "/shop/parameter", "MEMBER": f"{MANAGER}db:password::"}
        event = service(
            *("web", 1, 64, 64),
            network="bridge",
            image="",
            command=["sh", "-c", f"{PRINT_HASH}; exec sleep 600"],
            env={"PLAIN": PLAIN},
            secrets=secrets(KEY="/shop/key", **references),
            environmentFiles=environment_files("web"),
            dockerLabels={FILES_LABEL: "KEY"},
        )
        async with stack.client(timeout=30) as client:
            assert (await (await client.deploy(event)).wait(60)).ok
        override = {"name": "app", "environmentFiles": environment_files("job")}
        ecs, overrides = Ecs(stack.endpoints()), {"containerOverrides": [override]}
        [job] = (await ecs.run_task(taskDefinition="web", overrides=overrides))["tasks"]
        [web] = (await ecs.list_tasks(serviceName="web"))["taskArns"]
        await until_printed(stack, ecs, web, hash_of("PARAMETER", "MEMBER", "LINE", "FILE"))
        await until_printed(
            stack, ecs, job["taskArn"], hash_of("PARAMETER", "MEMBER", "FILE", "JOB")
        )

        stack.run("backup", str(backup := tmp_path / "backup"))
        stored = dict(files_in(tmp_path))
        records = list(stack.home.root.glob("**/secrets/*"))
        for record in records:
            stored |= files_in(Path(json.loads(record.read_text())["directory"]))
        stored["Kafka"], stored["backup"] = await kafka_records(stack), backup_values(backup, redis)
        stored["Redis"] = redis_values(stack.administrator().redis_url)
        stored["API"] = repr([await ecs.service(), await ecs.task(job["taskArn"])]).encode()
        stored["ps"] = repr([each.info for each in psutil.process_iter(["cmdline"])]).encode()
        if software.jaeger_is_available():
            wait_until(lambda: job["taskArn"][-32:].encode() in traces(stack))
            stored["traces"] = traces(stack)

    def places_with(value):
        forms = forms_of(value)
        return {place for place, content in stored.items() if any(f in content for f in forms)}

    plain = places_with(PLAIN)
    assert {"Kafka", "Redis", "backup"} <= plain
    for part in "/redis/", "/kafka/", "/attempts/":
        assert any(part in place for place in plain), part
    on_tmpfs = places_with(VALUES["FILE"])
    assert [place.endswith("/0/KEY") for place in on_tmpfs] == [True, True]
    assert not any(map(os.path.exists, on_tmpfs))
    assert [places_with(VALUES[name]) for name in VALUES if name != "FILE"] == [set()] * 4
