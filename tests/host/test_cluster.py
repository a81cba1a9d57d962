"""Real hosts under the real control plane, and the commands that look at them."""

import json
import os
import shutil
import signal
import socket

import pytest

from tests.host.commands import command, printed
from tests.host.rig import BUSY, IDLE, RealHost, processes, shell
from tests.support.plane import free_port, until
from tests.support.specs import strategy


@pytest.fixture
async def hosts(plane, tmp_path):
    at = plane.endpoints
    made = [RealHost(tmp_path / name, at.gateway_url, at.join_token) for name in "ab"]
    yield made
    for host in made:
        await host.close()


def service(*containers, count=1, fields=None, **definition):
    stated = {"family": "web", "containerDefinitions": containers, **definition}
    return {"serviceName": "web", "desiredCount": count, "taskDefinition": stated} | (fields or {})


async def test_tasks_leave_a_host_whose_attach_hangs_and_its_slots_come_back(
    plane, hosts, tmp_path
):
    await plane.up(assign_timeout=3, quarantine=60)
    broken, sound = hosts
    (tmp_path / "bin").mkdir()
    hang = f'[ "$1" = -batch ] && exec sleep 600\nexec {shutil.which("ip")} "$@"\n'
    (tmp_path / "bin/ip").write_text(f"#!/bin/sh\n{hang}")
    (tmp_path / "bin/ip").chmod(0o755)
    broken.environ["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    await broken.start("--eni-slots", "3", "--memory", "1024")
    await sound.start("--eni-slots", "3", "--memory", "2048")

    packed = strategy("binpack memory")
    await plane.complete(service(shell(IDLE), count=3, fields=packed, networkMode="awsvpc"))
    failed = await until(lambda: plane.tasks("STOPPED", on=broken))
    assert {(each["stopCode"], each["moorage"]["fault"]) for each in failed} == {
        ("TaskFailedToStart", "platform")
    }
    running = plane.tasks("RUNNING", on=sound)
    assert len({each["attachments"][0]["details"][0]["value"] for each in running}) == 3
    await plane.until_ledger(
        lambda cluster: cluster.remaining_resources[broken.instance_id].eni == 3
    )
    assert broken.leftovers() == []


async def test_a_fixed_port_is_bound_only_once_it_is_free(plane, hosts):
    await plane.up()
    await hosts[0].start()
    port = free_port()

    def server(version):
        listener = "(trap '' TERM; exec nc -ll -p $PORT -e true)"
        script = f"trap 'sleep 2; exit 0' TERM; {listener} & wait $! # {version}"
        mapping = {"containerPort": 80, "hostPort": port}
        bounds = {"minimumHealthyPercent": 0, "maximumPercent": 100}
        app = shell(script, stopTimeout=30, portMappings=[mapping])
        return service(app, fields={"deploymentConfiguration": bounds})

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    for version in (1, 2):
        await plane.complete(server(version))
        await until(listens)
    (old,) = await until(lambda: plane.tasks("STOPPED"))
    assert (old["containers"][0]["exitCode"], old["moorage"].get("fault")) == (0, None)
    assert len(plane.tasks()) == 2


async def test_a_task_whose_port_a_stranger_holds_is_tried_on_another_host(plane, hosts):
    await plane.up()
    await hosts[0].start()
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        mapping = {"containerPort": 80, "hostPort": stranger.getsockname()[1]}
        position = await plane.publish(service(shell(IDLE, portMappings=[mapping])))
        (failed,) = await until(lambda: plane.tasks("STOPPED"))
        assert "held by another process" in failed["stoppedReason"]
        other = await plane.join()
        assert (await plane.answer(position))["result"] == "completed"
        assert await until(lambda: plane.tasks("RUNNING", on=other))


async def test_stats_and_a_followed_log_that_outlasts_a_restart_of_the_agent(plane, hosts):
    await plane.up()
    await plane.up("api")
    host = await hosts[0].start()
    talker = shell(
        f"trap 'echo two' USR2; trap 'printf end; exit' TERM; echo one; {IDLE}", stopTimeout=30
    )
    await plane.complete(service(talker, shell(BUSY, "busy", cpu=64), cpu=256))
    task = (await until(lambda: plane.tasks("RUNNING")))[0]["taskArn"][-32:]
    usage = json.loads(await printed(plane, "stats", task[:8], "--json"))
    assert [each["cpuShare"] for each in usage["containers"].values()] == [192, 64]
    assert usage["containers"]["busy"]["cpu"] > 128
    table = [line.split() for line in (await printed(plane, "stats", task)).splitlines()]
    assert [(row[0], row[2]) for row in table[1:4]] == [
        ("app", "192"),
        ("busy", "64"),
        ("(task)", "256"),
    ]

    async def cpu_of_service():
        name = plane.tasks("RUNNING")[0]["group"].removeprefix("service:")
        return json.loads(await printed(plane, "stats", name, "--json"))["cpu"]

    cpu = await until(cpu_of_service)
    assert cpu["reserved"] == 256
    assert 64 < cpu["used"] < 300

    follower = await command(plane, "logs", task, "--follow", "--container", "app")
    assert await follower.stdout.readline() == b"one\n"
    await host.end(signal.SIGKILL)
    min(processes(task, "app"), key=lambda each: each.create_time()).send_signal(signal.SIGUSR2)
    await host.start()
    assert await follower.stdout.readline() == b"two\n"
    await plane.complete({"action": "delete", "serviceName": "web"})
    assert (await follower.communicate())[0].endswith(b"end\n")
    assert follower.returncode == 0
    assert len(plane.tasks()) == 1


async def test_instances_names_a_host_that_cannot_enforce(plane, hosts):
    await plane.up()
    await plane.up("api")
    hide = 'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"'
    hosts[0].prefix = ["unshare", "--mount", "sh", "-c", hide, "sh"]
    for host in hosts:
        await host.start()
    rows = (await printed(plane, "instances")).splitlines()[1:3]
    assert ["limits not enforced" in row for row in rows] == [True, False]
