"""The task metadata endpoint, as tasks see it from inside, on every runtime and kind of network."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import msgspec
import psutil
import pytest

from moorage_core.model.agent_protocol import AskProtection, Orders, Protection, Welcome
from moorage_core.model.container_secrets import ContainerSecrets
from moorage_core.model.lifecycle import RUNNING, STOPPED, Health
from tests.host.every_runtime import RUNTIMES, host_of
from tests.host.rig import BUSYBOX, IDLE, output, processes, run, shell
from tests.support.scripted_gateway import PATIENCE, assignment, eventually

VARIABLE = "ECS_CONTAINER_METADATA_URI_V4"
ARN = "arn:aws:ecs:us-east-1:000000000000"
MODES = ("bridge", "host", "awsvpc")
ASK_AT_ONCE = f"{BUSYBOX} wget -qO- ${VARIABLE}; echo; {IDLE}"
CHECK = {"command": ["CMD-SHELL", f"{BUSYBOX} wget -qO- ${VARIABLE}"], "interval": 1}
DETECT = """
import json
from opentelemetry.sdk.extension.aws.resource.ecs import AwsEcsResourceDetector
print(json.dumps(dict(AwsEcsResourceDetector(raise_on_error=True).detect().attributes)))
"""


@pytest.fixture(params=RUNTIMES)
async def host(request, gateway, engine, tmp_path):
    async with host_of(request.param, gateway, engine, tmp_path) as unstarted:
        yield await unstarted.start("--attribute", "ecs.availability-zone=b")


async def start(gateway, *containers, **fields):
    """As a gateway would send a service's task, with a secret."""
    order = msgspec.structs.replace(
        assignment(*containers, **fields),
        cluster="default",
        group="service:web",
        revision="f:7",
        tags='{"team": "shop"}',
        secrets={"app": ContainerSecrets(variables={"PASSWORD": "hunter2"})},
    )
    await gateway.send(Orders(assign=(order,)))
    return order


def url_of(order, name="app"):
    return processes(order.task, name)[0].environ()[VARIABLE]


async def in_network_of(pid, *argv, env=None):
    argv = ["/usr/bin/nsenter", f"--net=/proc/{pid}/ns/net", *argv]
    return await asyncio.to_thread(
        subprocess.run, argv, env=env, timeout=PATIENCE, capture_output=True, text=True
    )


async def get(order, url):
    return await in_network_of(processes(order.task, "app")[0].pid, BUSYBOX, "wget", "-qO-", url)


async def ask(order, path):
    reply = await get(order, url_of(order) + path)
    assert reply.returncode == 0, reply.stderr
    assert "hunter2" not in reply.stdout
    return json.loads(reply.stdout)


async def check_task(gateway, order, mode, is_process):
    first = json.loads(await output(gateway, order))
    report = await gateway.reaches(order, RUNNING)
    ids = {each.name: each.runtime_id for each in report.containers}
    assert (first["Name"], first["DockerId"]) == ("app", ids["app"])
    assert first["KnownStatus"] == "RUNNING"

    task, tagged, stats, all_stats = await asyncio.gather(
        *(ask(order, path) for path in ("/task", "/taskWithTags", "/stats", "/task/stats"))
    )
    containers = task.pop("Containers")
    assert task == {
        "Cluster": "default",
        "TaskARN": f"{ARN}:task/default/{order.task}",
        "Family": "f",
        "Revision": "7",
        "ServiceName": "web",
        "DesiredStatus": "RUNNING",
        "KnownStatus": "RUNNING",
        "Limits": {"CPU": 0.5, "Memory": 128},
        "AvailabilityZone": "b",
        "LaunchType": "EC2",
    }
    assert tagged.items() >= (task | {"TaskTags": {"team": "shop"}}).items()
    assert {each["Name"]: each["DockerId"] for each in containers} == ids
    app = containers[0]
    assert app["Limits"] == {"CPU": 100, "Memory": 32}
    assert app["Labels"]["com.amazonaws.ecs.task-arn"] == task["TaskARN"]
    assert app["StartedAt"] > "2025"
    (network,) = app["Networks"]
    assert network["NetworkMode"] == mode
    if mode == "host" or (mode == "bridge" and is_process):
        assert network["IPv4Addresses"] == []
    else:
        (address,) = network["IPv4Addresses"]
        pid = processes(order.task, "app")[0].pid
        assert f"inet {address}/" in (await in_network_of(pid, BUSYBOX, "ip", "address")).stdout

    assert all_stats.keys() == set(ids.values())
    for each in (stats, *all_stats.values()):
        assert each["cpu_stats"]["cpu_usage"]["total_usage"] > 0
        assert 0 < each["memory_stats"]["usage"] < 33 * 2**20


async def check_protection(gateway, order):
    def asked():
        return [each for each in gateway.said(AskProtection) if each.task == order.task]

    url = processes(order.task, "app")[0].environ()["ECS_AGENT_URI"]
    reply = asyncio.create_task(get(order, f"{url}/task-protection/v1/state"))
    [request] = await eventually(asked)
    await gateway.send(Protection(request=request.request, until=1000))
    assert json.loads((await reply).stdout)["protection"] == {
        "ExpirationDate": "1970-01-01T00:00:01.000Z",
        "ProtectionEnabled": True,
        "TaskArn": f"{ARN}:task/default/{order.task}",
    }


async def check_detector(order):
    pid = processes(order.task, "app")[0].pid
    found = await in_network_of(pid, sys.executable, "-c", DETECT, env={VARIABLE: url_of(order)})
    assert found.returncode == 0, found.stderr
    expected = {
        "cloud.platform": "aws_ecs",
        "aws.ecs.cluster.arn": f"{ARN}:cluster/default",
        "aws.ecs.task.arn": f"{ARN}:task/default/{order.task}",
        "aws.ecs.container.arn": f"{ARN}:container/default/{order.task}/app",
        "aws.ecs.task.family": "f",
        "aws.ecs.task.revision": "7",
        "aws.ecs.launchtype": "ec2",
    }
    assert json.loads(found.stdout).items() >= expected.items()


async def test_a_task_reads_its_own_metadata_also_from_the_next_agent(gateway, host):
    containers = shell(ASK_AT_ONCE, cpu=100), shell(IDLE, "side")
    orders = {
        mode: await start(gateway, *containers, networkMode=mode, cpu="512", memory="128")
        for mode in MODES
    }
    is_process = host.runtime == "process"
    await asyncio.gather(
        *(check_task(gateway, order, mode, is_process) for mode, order in orders.items())
    )
    urls = [url_of(order, name) for order in orders.values() for name in ("app", "side")]
    assert len(set(urls)) == len(urls)

    await host.end(signal.SIGKILL)
    gateway.answer = Welcome("instance", protects_tasks=True)
    await host.start()
    await asyncio.gather(
        *(check_protection(gateway, order) for order in orders.values()),
        check_detector(orders["bridge"]),
        *(check_task(gateway, order, mode, is_process) for mode, order in orders.items()),
    )


@contextlib.contextmanager
def neighbour():
    """Another host, whose default route is this one."""
    run("ip", "netns", "add", "neighbour")
    try:
        for command in (
            "link add neighbour type veth peer name eth0 netns neighbour",
            "address add 10.77.0.1/24 dev neighbour",
            "link set neighbour up",
            "-n neighbour address add 10.77.0.2/24 dev eth0",
            "-n neighbour link set eth0 up",
            "-n neighbour route add default via 10.77.0.1",
        ):
            run("ip", *command.split())
        yield ["ip", "netns", "exec", "neighbour"]
    finally:
        run("ip", "link", "delete", "neighbour")
        run("ip", "netns", "delete", "neighbour")


@pytest.mark.parametrize("host", ["process"], indirect=True)
async def test_only_a_running_task_of_this_host_is_answered(gateway, host):
    checked = shell(IDLE, healthCheck=CHECK)
    order = await start(gateway, checked, networkMode="awsvpc")
    ended = await start(gateway, shell(f"echo ${VARIABLE}"), networkMode="awsvpc")
    isolated = await start(gateway, shell(f"echo url=${VARIABLE}"), networkMode="none")
    own = await start(gateway, shell(f"echo ${VARIABLE}", env={VARIABLE: "mine"}))
    assert await output(gateway, isolated) == "url=\n"
    assert await output(gateway, own) == "mine\n"
    await gateway.reaches(ended, STOPPED)
    await gateway.reaches(order, RUNNING, health=Health.HEALTHY)
    assert (await ask(order, ""))["Health"] == {"status": "HEALTHY"}

    url = url_of(order)
    unknown = (await output(gateway, ended)).strip(), f"{url.rpartition('/')[0]}/{order.task}/task"
    for reply in await asyncio.gather(*(get(order, each) for each in unknown)):
        assert "404" in reply.stderr
    with neighbour() as there:
        argv = [*there, BUSYBOX, "wget", "-qO-", url]
        reply = await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)
    assert "403" in reply.stderr
    sockets = psutil.Process(host.process.pid).net_connections()
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1", urlsplit(url).hostname}
