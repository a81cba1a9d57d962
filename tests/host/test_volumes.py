"""Docker volumes and EFS volumes, seen from inside containers on Podman and on dockerd."""

import asyncio
import json
import signal
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage_core.model.agent_protocol import Hello, Inventory, Orders
from moorage_core.model.lifecycle import RUNNING, STOPPED, Fault, StopCode
from tests.host.dockerd import Dockerd
from tests.host.rig import IDLE, RealHost, output, shell
from tests.support.scripted_gateway import TOKEN, assignment, eventually


@pytest.fixture(params=["podman", "dockerd"])
def either_engine(request):
    if request.param == "podman":
        yield request.getfixturevalue("engine")
        return
    with tempfile.TemporaryDirectory(prefix="moorage") as directory:
        dockerd = Dockerd(Path(directory)).start()
        try:
            yield dockerd.import_image()
        finally:
            dockerd.remove()


def docker_volume(name, scope="shared", **fields):
    return {"name": name, "dockerVolumeConfiguration": {"scope": scope} | fields}


def efs_volume(name="files", **fields):
    return {"name": name, "efsVolumeConfiguration": {"fileSystemId": "fs-1"} | fields}


async def start(gateway, script, *volumes, read_only=False, **assigned):
    """Each volume is mounted at its name."""
    mounts = [
        {"sourceVolume": each["name"], "containerPath": f"/{each['name']}", "readOnly": read_only}
        for each in volumes
    ]
    order = assignment(shell(script, mountPoints=mounts), volumes=volumes, networkMode="host")
    await gateway.send(Orders(assign=(replace(order, **assigned),)))
    return order


async def printed(gateway, script, *volumes, **options):
    order = await start(gateway, script, *volumes, **options)
    stopped = await gateway.reaches(order, STOPPED)
    assert stopped.stop_code is StopCode.ESSENTIAL_CONTAINER_EXITED, stopped.reason
    return await output(gateway, order)


async def refusal(gateway, *volumes, **options):
    stopped = await gateway.reaches(await start(gateway, "true", *volumes, **options), STOPPED)
    assert (stopped.fault, stopped.stop_code) == (Fault.USER, StopCode.FAILED_TO_START)
    return stopped.reason


def volumes_of(engine):
    return {each["Name"]: each for each in json.loads(engine.call("GET", "/volumes"))["Volumes"]}


def impairment(gateway):
    return gateway.said(Inventory)[-1].impairment if gateway.said(Inventory) else ""


async def test_a_shared_volume_outlives_tasks_agents_and_the_engine(
    gateway, either_engine, tmp_path
):
    engine = either_engine
    data = docker_volume("data", autoprovision=True, labels={"team": "shop"})
    in_memory = {"type": "tmpfs", "device": "tmpfs"}
    scratch = docker_volume("scratch", "task", driverOpts=in_memory, labels={"team": "scratch"})
    host = RealHost(tmp_path / "agent", gateway.url, TOKEN, "docker", engine)
    try:
        await host.start()
        assert "autoprovision" in await refusal(gateway, docker_volume("data"))
        writes = f"echo kept >/data/file; grep ' /scratch ' /proc/mounts; {IDLE}"
        writer = await start(gateway, writes, data, scratch)
        assert "/scratch tmpfs " in await output(gateway, writer)
        teams = {each["Labels"].get("team") for each in volumes_of(engine).values()}
        assert teams >= {"shop", "scratch"}

        await gateway.reaches(writer, RUNNING)
        await host.end(signal.SIGKILL)
        without_state = RealHost(tmp_path / "new-agent", gateway.url, TOKEN, "docker", engine)
        try:
            await without_state.start()
            assert "is written by the container moorage-" in await refusal(gateway, data)
        finally:
            await without_state.close()
        await host.start()
        assert f"{writer.task} writes" in await refusal(gateway, data)
        reads = "touch /data/new 2>/dev/null || cat /data/file"
        assert await printed(gateway, reads, data, read_only=True) == "kept\n"

        as_team = {"cluster": "default", "team_volumes": ("data", "own")}
        assert "is not available" in await refusal(gateway, data, read_only=True, **as_team)
        own = docker_volume("own", autoprovision=True)
        assert await printed(gateway, "echo made", own, **as_team) == "made\n"
        assert volumes_of(engine)["own"]["Labels"] == {"moorage.team-volume": "default"}

        await gateway.stop(writer)
        await gateway.reaches(writer, STOPPED)
        if isinstance(engine, Dockerd):
            await asyncio.to_thread(engine.stop)
            await eventually(lambda: impairment(gateway))
            await asyncio.to_thread(engine.start)
            await eventually(lambda: not impairment(gateway))
        assert (
            await printed(gateway, "cat /data/file", data, existing_volumes=("data",)) == "kept\n"
        )

        assert "Deploy it again" in await refusal(gateway, data, volumes_unchecked=True)
        changed = docker_volume("data", autoprovision=True, driverOpts=in_memory)
        assert "other driverOpts" in await refusal(gateway, changed)
        unknown = docker_volume("odd", autoprovision=True, driverOpts={"colour": "red"})
        assert "driverOpts" in await refusal(gateway, unknown)
        unmountable = {"type": "nosuchfs", "device": "nowhere"}
        unmountable = docker_volume("odd", "task", driverOpts=unmountable)
        assert "cannot be mounted" in await refusal(gateway, unmountable)
        engine.call("DELETE", "/volumes/data")
        assert "is gone" in await refusal(gateway, data, existing_volumes=("data",))
        assert not {"data", "odd"} & volumes_of(engine).keys()
    finally:
        await host.close()


async def test_an_efs_volume_is_a_directory_under_the_declared_path(gateway, engine, tmp_path):
    top, later = tmp_path / "efs", tmp_path / "later"
    (top / "shop").mkdir(parents=True)
    (top / "shop" / "given").write_text("from the file system\n")
    host = RealHost(tmp_path / "agent", gateway.url, TOKEN, "docker", engine)
    try:
        await host.start(f"--efs=fs-1={top}", f"--efs=fsap-1={top}/shop", f"--efs=fs-2={later}")
        attributes = gateway.said(Hello)[-1].attributes
        assert attributes["moorage.efs.fs-1"] == str(top)
        assert attributes["moorage.efs-missing.fs-2"] == str(later)
        assert "moorage.efs.fs-2" not in attributes

        shop = efs_volume(rootDirectory="/shop")
        point = efs_volume("point", authorizationConfig={"accessPointId": "fsap-1"})
        script = "cp /files/given /point/copy && cat /files/copy"
        assert await printed(gateway, script, shop, point) == "from the file system\n"
        assert (top / "shop" / "copy").exists()

        assert "no directory" in await refusal(gateway, efs_volume(fileSystemId="fs-2"))
        assert not later.exists()
    finally:
        await host.close()
