"""A real dockerd that stops, hangs and restarts under a live agent, and refuses bad input."""

import asyncio
import contextlib
import signal
import tempfile
from pathlib import Path

import pytest

from moorage_core.model.agent_protocol import Inventory
from moorage_core.model.lifecycle import RUNNING, STOPPED, WAITING, Fault, Health, StopCode
from tests.host.commands import command
from tests.host.dockerd import Dockerd
from tests.host.rig import BUSYBOX, IDLE, IMAGE, RealHost, output, processes, shell, signal_all
from tests.support.plane import until
from tests.support.scripted_gateway import TOKEN, container, eventually
from tests.support.specs import strategy

POLITE = f"trap 'exit 0' TERM; trap 'exit 42' USR2; echo ready; {IDLE}"
CHECK = {"command": ["CMD", BUSYBOX, "true"], "interval": 1, "retries": 1}


@contextlib.contextmanager
def running_dockerd(**settings):
    # The path of a socket is limited in length.
    with tempfile.TemporaryDirectory(prefix="moorage") as directory:
        dockerd = Dockerd(Path(directory), **settings).start()
        try:
            yield dockerd.import_image()
        finally:
            dockerd.remove()


@pytest.fixture(scope="module")
def dockerd():
    with running_dockerd() as started:
        yield started


@contextlib.asynccontextmanager
async def agent_of(engine, directory, url, token=TOKEN, *options):
    host = RealHost(directory / "agent", url, token, "docker", engine)
    try:
        yield await host.start(*options)
    finally:
        engine.revive()
        await host.close()


async def ready(gateway, **fields):
    order = await gateway.assign(shell(POLITE, **fields), networkMode="host")
    await output(gateway, order)
    return order


def impairment(gateway):
    said = gateway.said(Inventory)
    return said[-1].impairment if said else ""


async def test_the_tasks_of_a_stopped_engine_are_replaced_elsewhere(plane, dockerd, tmp_path):
    await plane.up()
    await plane.up("api")
    at = plane.endpoints
    async with agent_of(
        dockerd, tmp_path, at.gateway_url, at.join_token, "--memory", "999"
    ) as host:
        definition = {
            "family": "web",
            "networkMode": "host",
            "containerDefinitions": [shell(POLITE, healthCheck=CHECK)],
        }
        bounds = {"minimumHealthyPercent": 50, "maximumPercent": 100}
        await plane.complete(
            {"serviceName": "web", "desiredCount": 2, "taskDefinition": definition}
            | {"deploymentConfiguration": bounds}
            | strategy("binpack memory")
        )
        spare = await plane.join()

        await asyncio.to_thread(dockerd.stop)
        await until(lambda: len(plane.tasks("RUNNING", on=spare)) == 2, timeout=15)
        lost = plane.tasks("STOPPED", on=host)
        assert [each["moorage"]["fault"] for each in lost] == ["platform"] * 2
        instance = await plane.instance(host)
        assert not instance.open
        assert "container engine" in instance.impairment
        assert instance.impairment in host.log.read_text()
        audit = await command(plane, "audit")
        assert b"container engine" in (await audit.communicate())[0]
        assert audit.returncode == 1

        await asyncio.to_thread(dockerd.start)
        await plane.until_ledger(lambda cluster: cluster.instances[instance.id].open)
        assert host.leftovers() == []


async def test_containers_that_a_returning_engine_kills_are_the_platforms_loss(
    gateway, dockerd, tmp_path
):
    async with agent_of(dockerd, tmp_path, gateway.url):
        order = await ready(gateway)
        dockerd.stop(signal.SIGKILL)
        await eventually(lambda: impairment(gateway))
        assert gateway.states(order)[-1] is RUNNING
        await asyncio.to_thread(dockerd.start)
        stopped = await gateway.reaches(order, STOPPED)
        assert (stopped.fault, stopped.stop_code) == (
            Fault.PLATFORM,
            StopCode.INFRASTRUCTURE_HEALTH,
        )

        await eventually(lambda: not impairment(gateway))
        crash = await gateway.assign(shell("exit 1"), networkMode="host")
        assert (await gateway.reaches(crash, STOPPED)).fault is Fault.USER


async def test_a_restart_that_no_ping_saw_is_still_the_platforms_fault(gateway, dockerd, tmp_path):
    async with agent_of(dockerd, tmp_path, gateway.url) as host:
        order = await ready(gateway)
        host.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.to_thread(dockerd.stop)
            await asyncio.to_thread(dockerd.start)
        finally:
            host.process.send_signal(signal.SIGCONT)
        stopped = await gateway.reaches(order, STOPPED)
        assert stopped.fault is Fault.PLATFORM
        assert "container engine" in stopped.reason


async def test_an_engine_that_hangs_closes_its_instance_and_hides_no_death(
    gateway, dockerd, tmp_path
):
    async with agent_of(dockerd, tmp_path, gateway.url) as host:
        lives = await ready(gateway, healthCheck=CHECK)
        dies, unwanted = await ready(gateway), await ready(gateway)
        await gateway.reaches(lives, RUNNING, health=Health.HEALTHY)
        dockerd.process.send_signal(signal.SIGSTOP)
        starting = await gateway.assign(shell(IDLE), networkMode="host")
        signal_all(processes(dies.task)[:1], signal.SIGKILL)

        assert "does not answer" in await eventually(lambda: impairment(gateway))
        for order in (dies, starting):
            stopped = await gateway.reaches(order, STOPPED)
            assert (stopped.fault, stopped.fault_in_doubt) == (Fault.PLATFORM, False)
        await gateway.reaches(await gateway.assign(shell(IDLE)), WAITING)
        await gateway.stop(unwanted)
        await gateway.reaches(unwanted, STOPPED)
        assert processes(unwanted.task) == []

        dockerd.revive()
        await eventually(lambda: not impairment(gateway))
        assert len(dockerd.labelled(host.instance_id)) == 1
        assert Health.UNHEALTHY not in [each.health for each in gateway.reports(lives)]
        assert gateway.states(lives)[-1] is RUNNING


async def test_an_engine_that_keeps_its_containers_costs_no_task(gateway, tmp_path):
    with running_dockerd(live_restore=True) as dockerd:
        async with agent_of(dockerd, tmp_path, gateway.url):
            telling = {"command": ["CMD-SHELL", "test ! -e /tmp/go || echo checked >/proc/1/fd/1"]}
            order = await ready(gateway, healthCheck=CHECK | telling)
            before = await gateway.reaches(order, RUNNING, health=Health.HEALTHY)
            await asyncio.to_thread(dockerd.stop)
            await eventually(lambda: impairment(gateway))
            await asyncio.to_thread(dockerd.start)
            await eventually(lambda: not impairment(gateway))
            first = processes(order.task)[0]
            await asyncio.to_thread(Path(f"/proc/{first.pid}/root/tmp/go").touch)
            await output(gateway, order, until="checked")
            assert gateway.reports(order)[-1] == before

            first.send_signal(signal.SIGUSR2)
            stopped = await gateway.reaches(order, STOPPED)
            assert (stopped.fault, stopped.containers[0].exit_code) == (Fault.USER, 42)


async def test_what_the_user_wrote_is_the_users_fault_whatever_its_words(
    gateway, dockerd, tmp_path
):
    mistakes = [
        {"image": "localhost:1/app:"},
        {"image": "localhost:1/MyOrg/app"},
        {"image": "localhost:1/cgroup-exporter"},
        {"command": ["/opt/cgroup-exporter"]},
        {"command": ["iptables"]},
        {"command": ["no space left on device"]},
        {"user": "selinux"},
        {"workingDirectory": "apparmor"},
        {"workingDirectory": "/etc/passwd/seccomp"},
    ]
    async with agent_of(dockerd, tmp_path, gateway.url):
        for mistake in mistakes:
            app = container(**{"image": IMAGE} | mistake)
            stopped = await gateway.reaches(await gateway.assign(app, networkMode="host"), STOPPED)
            print(stopped.reason)
            assert (stopped.fault, stopped.stop_code) == (Fault.USER, StopCode.FAILED_TO_START)
