"""The process runtime and the `agent` command, with real processes."""

import asyncio
import os
import signal
import socket
import stat
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from moorage_agent import agent as agent_module
from moorage_agent.agent import Agent
from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.hooks import ForProcesses, hooks_of_real_host
from moorage_agent.hooks.interface import every_task
from moorage_agent.hooks.scratch import ScratchDirectories
from moorage_agent.host import StatedSize, this_machine
from moorage_agent.network.host import HostNetwork
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.process import shim
from moorage_agent.runtimes.process.runtime import ProcessRuntime
from moorage_agent.runtimes.process.user import task_user
from moorage_agent.task_secrets import TaskSecrets
from moorage_core.model.agent_protocol import Hello, Inventory, Orders, ReadLogs
from moorage_core.model.container_secrets import ContainerSecrets
from moorage_core.model.lifecycle import RUNNING, STARTING, STOPPED, Fault, Health, StopCode
from tests.support.scripted_gateway import (
    PATIENCE,
    TOKEN,
    ScriptedGateway,
    after,
    assignment,
    container,
    eventually,
)

IDLE = "while :; do sleep 0.05; done"


def shell(script, name="app", **fields):
    return container(name, entryPoint=["sh", "-c"], command=[script], **fields)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def output(gateway, order, name="app", until="\n"):
    async with asyncio.timeout(PATIENCE):
        while True:
            logs = await gateway.ask(ReadLogs, task=order.task, container=name, lines=100)
            if until in (text := logs.output.get(name, b"").decode()):
                return text


@pytest.fixture
async def gateway():
    async with ScriptedGateway() as gateway:
        yield gateway


@pytest.fixture
async def agent(gateway, tmp_path):
    host = this_machine("k" * 64, "default", StatedSize(gpu=2), {})
    user, network, no_limits = task_user(None), HostNetwork(), Enforcer()
    processes = ForProcesses(every_task, no_limits, ScratchDirectories(tmp_path / "scratch", user))
    async with LogFiles(tmp_path / "logs") as logs:
        runtime = ProcessRuntime(tmp_path, user, logs, no_limits)
        hooks = hooks_of_real_host(
            network, logs, TaskSecrets(tmp_path / "secrets"), processes, engine=None
        )
        yield await gateway.join(Agent(gateway.address, host, runtime, network, hooks=hooks))
        await gateway.dismiss_agents()


@pytest.fixture
async def command(gateway, tmp_path):
    """Starts `moorage agent`."""
    gateway.forgets = True
    started = []

    async def start(*options):
        environment = {
            "MOORAGE_HOME": str(tmp_path),
            "MOORAGE_GATEWAY_URL": gateway.url,
            "MOORAGE_JOIN_TOKEN": TOKEN,
            "MOORAGE_HEALTH_FILE": str(tmp_path / "health"),
        }
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "moorage_cli", "agent", *options),
            env=os.environ | environment,
            stdout=asyncio.subprocess.PIPE,
        )
        started.append(process)
        return process, (await process.stdout.readline()).decode()

    yield start
    for process in started:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def test_a_task_gets_its_ports_and_gpus_and_none_of_the_agents_variables(
    gateway, agent, monkeypatch
):
    monkeypatch.setenv("MOORAGE_JOIN_TOKEN", TOKEN)
    order = await gateway.assign(
        shell(
            "env; touch mine && echo UID=$(id -u) >> /dev/stderr",
            env={"COLOUR": "red"},
            portMappings=[{"containerPort": 80}],
            resourceRequirements=[{"type": "GPU", "value": "2"}],
        )
    )
    (status,) = (await gateway.reaches(order, STOPPED)).containers
    seen = dict(line.split("=", 1) for line in (await output(gateway, order)).splitlines())
    assert seen["PORT"] == seen["MOORAGE_PORT_80"] == str(status.bindings[0].host_port)
    assert (seen["COLOUR"], seen["CUDA_VISIBLE_DEVICES"]) == ("red", "0,1")
    assert seen["MOORAGE_TASK_ID"] == order.task
    assert "MOORAGE_JOIN_TOKEN" not in seen
    assert seen["UID"] != "0"
    assert not await asyncio.to_thread(Path(seen["HOME"]).exists)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image": "nginx"}, "does not use `image`"),
        ({"command": ["/no/such/program"]}, "cannot run /no/such/program"),
        ({"command": ["true"], "workingDirectory": "/no/such"}, "workingDirectory /no/such"),
        ({"command": ["true"], "secrets": [{"name": "A", "valueFrom": "arn"}]}, "has secrets"),
        ({"command": ["true"], "user": "somebody-else"}, "the user somebody-else"),
        ({"command": ["true"], "mountPoints": [{"sourceVolume": "v"}]}, "has mountPoints"),
    ],
)
async def test_a_task_that_cannot_start_is_never_running(gateway, agent, fields, cause):
    order = await gateway.assign(container(**fields))
    stopped = await gateway.reaches(order, STOPPED, fault=Fault.USER)
    assert stopped.stop_code is StopCode.FAILED_TO_START
    assert stopped.reason.startswith("Container app could not start")
    assert cause in stopped.reason
    assert gateway.states(order) == [STARTING, STOPPED]


async def test_children_are_gone_by_the_time_that_a_task_has_stopped(gateway, agent):
    order = await gateway.assign(shell("sleep 600 & echo $!; exit 7"))
    stopped = await gateway.reaches(order, STOPPED)
    assert stopped.containers[0].exit_code == 7
    assert not is_alive(int(await output(gateway, order)))


async def test_a_container_that_ignores_sigterm_is_killed(gateway, agent):
    order = await gateway.assign(shell(f"trap '' TERM; echo ready; {IDLE}", stopTimeout=0))
    await output(gateway, order)
    await gateway.stop(order)
    assert (await gateway.reaches(order, STOPPED)).containers[0].exit_code == 137


async def test_a_container_is_stopped_only_after_those_that_depend_on_it(gateway, agent):
    order = await gateway.assign(
        shell(f"trap 'test -e drained; exit $?' TERM; echo ready; {IDLE}", "db"),
        shell(
            f"trap 'sleep 0.1; touch drained; exit 0' TERM; echo ready; {IDLE}",
            dependsOn=after("db", "START"),
        ),
    )
    await output(gateway, order, "db")
    await output(gateway, order)
    await gateway.stop(order)
    stopped = await gateway.reaches(order, STOPPED)
    assert [each.exit_code for each in stopped.containers] == [0, 0]


async def test_health_does_not_wait_a_whole_interval(gateway, agent):
    check = {"command": ["CMD-SHELL", "test -e up"], "interval": 300, "retries": 1}
    order = await gateway.assign(shell("sleep 0.3; touch up; sleep 600", healthCheck=check))
    await gateway.reaches(order, RUNNING, health=Health.HEALTHY)


async def test_a_health_check_that_hangs_fails(gateway, agent):
    check = {"command": ["CMD", "sleep", "600"], "interval": 1, "timeout": 1, "retries": 1}
    order = await gateway.assign(shell("sleep 600", healthCheck=check))
    await gateway.reaches(order, RUNNING, health=Health.UNHEALTHY)


async def test_an_unhealthy_task_goes_on_and_its_recovery_is_reported(gateway, agent):
    check = {"command": ["CMD-SHELL", "test -e up"], "interval": 1, "retries": 1}
    script = "trap 'touch up' USR2; echo ready; while :; do sleep 0.1; done"
    order = await gateway.assign(shell(script, healthCheck=check))
    await output(gateway, order)
    unhealthy = await gateway.reaches(order, RUNNING, health=Health.UNHEALTHY)
    os.kill(int(unhealthy.containers[0].runtime_id), signal.SIGUSR2)
    await gateway.reaches(order, RUNNING, health=Health.HEALTHY)


async def test_a_port_that_a_stranger_holds_is_reserved_until_it_lets_go(
    gateway, agent, monkeypatch
):
    monkeypatch.setattr(agent_module, "PORT_RECHECK", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        number = stranger.getsockname()[1]
        port, mapping = f"{number}/tcp", {"containerPort": 80, "hostPort": number}
        order = await gateway.assign(shell("true", portMappings=[mapping]))
        stopped = await gateway.reaches(order, STOPPED, fault=Fault.PLATFORM)
        assert port in stopped.reason
        assert port in gateway.heard[gateway.heard.index(stopped) - 1].reserved_ports
        udp = await gateway.assign(shell("true", portMappings=[mapping | {"protocol": "udp"}]))
        await gateway.reaches(udp, RUNNING)
    await eventually(lambda: port not in gateway.said(Inventory)[-1].reserved_ports)
    await gateway.reaches(await gateway.assign(shell("true", portMappings=[mapping])), RUNNING)


async def test_sigterm_stops_the_tasks_and_says_so(gateway, command, tmp_path):
    process, line = await command("--attribute", "disk=ssd", "--cpu", "512")
    assert "joined cluster default, with 512 CPU units" in line
    assert gateway.said(Hello)[0].attributes["disk"] == "ssd"
    await eventually((tmp_path / "health").exists)
    order = await gateway.assign(shell("sleep 600"))
    await gateway.reaches(order, RUNNING)
    process.terminate()
    assert await process.wait() == 0
    assert gateway.said(Inventory)[0].leaving
    stopped = await gateway.reaches(order, STOPPED, fault=Fault.PLATFORM)
    assert stopped.stop_code is StopCode.INFRASTRUCTURE_HEALTH
    assert stopped.containers[0].exit_code == 143


async def test_an_agent_that_was_killed_returns_as_itself_and_adopts(gateway, command, tmp_path):
    process, _ = await command()
    order = await gateway.assign(shell("sleep 600 & echo $$ $! $HOME; wait"))
    await gateway.reaches(order, RUNNING)
    *pids, home = (await output(gateway, order)).split()
    process.send_signal(signal.SIGKILL)
    await process.wait()

    await command()
    assert all(is_alive(int(pid)) for pid in pids)
    (holding,) = gateway.said(Hello)[-1].inventory.holdings
    assert holding.report == gateway.reports(order)[-1]
    await gateway.stop(order)
    assert (await gateway.reaches(order, STOPPED)).containers[0].exit_code == 143
    assert not any(is_alive(int(pid)) for pid in pids)
    assert not await asyncio.to_thread(Path(home).exists)
    assert home in await output(gateway, order)
    await command()
    first, again, second = (hello.key for hello in gateway.said(Hello))
    assert first == again != second
    assert stat.S_IMODE((tmp_path / "agents/default/1/instance-key").stat().st_mode) == 0o600


async def test_simulated_instances_are_dealt_over_the_zones(gateway, command):
    _, line = await command(
        "--simulate", "m5.xlarge", "--count", "5", "--zones", "a,b", "--trunking"
    )
    assert line == "5 simulated m5.xlarge instances joined cluster default\n"
    hellos = gateway.said(Hello)
    assert sorted(each.attributes["ecs.availability-zone"] for each in hellos) == list("aaabb")
    assert {(each.simulated, each.inventory.capacity.eni) for each in hellos} == {(True, 20)}


async def test_tasks_start_while_the_agents_package_is_being_replaced(gateway, agent, monkeypatch):
    monkeypatch.setattr(shim, "__file__", "/no/longer/installed.py")
    order = await gateway.assign(shell(IDLE, healthCheck={"command": ["CMD", "true"]}))
    await gateway.reaches(order, RUNNING, health=Health.HEALTHY)


async def test_a_command_that_runs_once_ends_with_its_last_lines_and_no_secret(gateway, agent):
    order = replace(
        assignment(shell("seq 30; echo using $DB >&2; exit 3")),
        runs_once="app",
        secrets={"app": ContainerSecrets(variables={"DB": "hunter2"})},
    )
    await gateway.send(Orders(assign=(order,)))
    stopped = await gateway.reaches(order, STOPPED)
    assert stopped.containers[0].exit_code == 3
    assert stopped.last_lines.splitlines() == [*map(str, range(12, 31)), "using ***"]
