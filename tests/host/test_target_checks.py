"""Target checks of real containers, under each runtime and in each network mode."""

import asyncio
import signal

import msgspec
import pytest

from moorage_core.model.agent_protocol import Hello, Orders
from moorage_core.model.lifecycle import RUNNING, Health
from moorage_core.model.routes import TargetCheck
from tests.host.every_runtime import RUNTIMES, host_of
from tests.host.rig import BUSYBOX, IDLE, processes, shell, signal_all
from tests.support.scripted_gateway import assignment, eventually

ADDRESS = "127.0.0.2"
"""The instance's. A server on 127.0.0.1 is not reached there."""
MODES = ("bridge", "host", "awsvpc")


@pytest.fixture(params=RUNTIMES)
async def host(request, gateway, engine, tmp_path):
    async with host_of(request.param, gateway, engine, tmp_path) as unstarted:
        yield await unstarted.start("--address", ADDRESS)


async def start(gateway, mode, port, script, **check):
    app = shell(script, portMappings=[{"containerPort": port}])
    order = msgspec.structs.replace(
        assignment(app, networkMode=mode),
        target_checks=(TargetCheck(container_port=port, interval=0.2, **check),),
    )
    await gateway.send(Orders(assign=(order,)))
    return order


async def fails_with(gateway, order, words):
    await eventually(lambda: any(words in each.target_failure for each in gateway.reports(order)))


async def follow_one_mode(gateway, mode, port):
    httpd = f"{BUSYBOX} httpd -f -h / -p"
    when_told = f"trap 'exec {httpd} $PORT' USR2; {IDLE}"
    late, local, missing = [
        await start(gateway, mode, port, when_told),
        await start(gateway, mode, port + 1, f"exec {httpd} 127.0.0.1:$PORT"),
        await start(gateway, mode, port + 2, f"exec {httpd} $PORT", path="/absent"),
    ]
    await fails_with(gateway, late, f"port {port} failed: connection refused")
    await fails_with(gateway, local, "it listens only on 127.0.0.1")
    await fails_with(gateway, missing, f"GET /absent on port {port + 2} answered 404")
    for order in (late, local, missing):
        assert {each.target_health for each in gateway.reports(order)} == {Health.UNKNOWN}

    signal_all(processes(late.task, running="trap"), signal.SIGUSR2)
    await gateway.reaches(late, RUNNING, target_health=Health.HEALTHY, target_failure="")
    return late


async def test_only_a_port_that_is_reached_passes_and_a_new_agent_keeps_the_result(gateway, host):
    assert gateway.said(Hello)[0].address == ADDRESS
    passing = await asyncio.gather(
        *(follow_one_mode(gateway, mode, 8100 + 10 * n) for n, mode in enumerate(MODES))
    )

    await host.end(signal.SIGUSR1)
    heard = {order.task: len(gateway.reports(order)) for order in passing}
    await host.start()

    held = {each.report.task: each.report for each in gateway.said(Hello)[-1].inventory.holdings}
    for order in passing:
        since = [held[order.task], *gateway.reports(order)[heard[order.task] :]]
        assert {each.target_health for each in since} == {Health.HEALTHY}
