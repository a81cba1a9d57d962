"""Runs agents as a program: this host's, or many simulated ones, until a signal comes."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from moorage_agent.admission import Oversubscription
from moorage_agent.agent import Agent
from moorage_agent.host import StatedSize, this_machine
from moorage_agent.link import Gateway
from moorage_agent.process.network import HostNetwork
from moorage_agent.process.runtime import ProcessRuntime
from moorage_agent.process.user import task_user
from moorage_agent.simulated import simulated_agent
from moorage_agent.state_dir import locked_state_dir
from moorage_bus.settings import Settings
from moorage_core.errors import MoorageError

log = logging.getLogger(__name__)

SPARE_FILES = 64


class Options(NamedTuple):
    """What real and simulated instances have in common."""

    gateway: Gateway
    cluster: str
    size: StatedSize
    attributes: Mapping[str, str]
    oversubscription: Oversubscription


async def serve_this_host(options: Options, state_dir: Path | None, user_name: str | None) -> None:
    user = task_user(user_name)
    with locked_state_dir(state_dir, options.cluster) as state:
        host = this_machine(state.key, options.cluster, options.size, options.attributes)
        if user:
            log.info("Tasks run as the user %s", user.pw_name)
        if host.capacity.eni:
            log.warning(
                "ENI slots are counted, but awsvpc tasks share this host's network "
                "and get no address of their own"
            )
        async with ProcessRuntime(state.path, user) as runtime:
            agent = Agent(options.gateway, host, runtime, HostNetwork(), options.oversubscription)
            await _serve(
                [agent],
                f"Instance {agent.instance_id} joined cluster {host.cluster}, with "
                f"{host.capacity.cpu} CPU units and {host.capacity.memory} MiB",
            )


async def serve_simulated(
    options: Options, instance_type: str, count: int, zones: Sequence[str], trunking: bool
) -> None:
    _allow_sockets(count)
    # Each running task is many long-lived objects, which the collector would scan over and over.
    gc.set_threshold(100_000)
    agents = [
        simulated_agent(
            options.gateway,
            instance_type,
            cluster=options.cluster,
            zone=zone,
            trunking=trunking,
            size=options.size,
            attributes=options.attributes,
            oversubscription=options.oversubscription,
        )
        for zone in islice(cycle(zones), count)
    ]
    noun = "instance" if count == 1 else "instances"
    await _serve(
        agents, f"{count} simulated {instance_type} {noun} joined cluster {options.cluster}"
    )


async def _serve(agents: Sequence[Agent], once_joined: str) -> None:
    def leave() -> None:
        for agent in agents:
            agent.leave()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, leave)
    herald = asyncio.create_task(_announce(agents, once_joined, Settings.from_env()))
    runs = [asyncio.create_task(agent.run()) for agent in agents]
    # What ends one agent, a signal or a refused token, holds for all of them.
    await asyncio.wait(runs, return_when=asyncio.FIRST_COMPLETED)
    herald.cancel()
    leave()
    for outcome in await asyncio.gather(*runs, return_exceptions=True):
        if outcome:
            raise outcome


async def _announce(agents: Sequence[Agent], once_joined: str, settings: Settings) -> None:
    for agent in agents:
        await agent.joined.wait()
    print(once_joined, flush=True)
    while True:
        if all(agent.joined.is_set() for agent in agents):
            settings.report_health()
        await asyncio.sleep(1)


def _allow_sockets(count: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count + SPARE_FILES > most:
        raise MoorageError(
            f"--count: each instance needs a socket, and a process may open only {most} files. "
            "Raise `ulimit -Hn`, or start several agents."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
