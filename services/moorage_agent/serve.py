"""Runs agents as a program: this host's, or many simulated ones, until a signal comes."""

import asyncio
import gc
import logging
import signal
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from moorage_agent.agent import Agent
from moorage_agent.connection import Gateway
from moorage_agent.fingerprint import HostOptions, fingerprint, raise_file_limit
from moorage_agent.hooks.metadata import MetadataHook
from moorage_agent.hooks.names import NamesHook
from moorage_agent.host import Host, StatedSize, this_machine
from moorage_agent.journal import Journal
from moorage_agent.metadata.endpoint import MetadataEndpoint
from moorage_agent.names.task_names import TaskNames, why_unavailable
from moorage_agent.network.awsvpc import NamespacedNetwork
from moorage_agent.resource_tracker import Oversubscription
from moorage_agent.simulated import simulated_agent
from moorage_agent.state_dir import locked_state_dir
from moorage_controller.settings import Settings
from moorage_core.errors import MoorageError
from moorage_core.model.agent_protocol import instance_id
from moorage_core.model.runtimes import ENGINE

log = logging.getLogger(__name__)

SPARE_FILES = 64


class Options(NamedTuple):
    """What real and simulated instances have in common."""

    gateway: Gateway
    cluster: str
    size: StatedSize
    attributes: Mapping[str, str]
    oversubscription: Oversubscription
    address: str = ""


async def serve_this_host(
    options: Options, state_dir: Path | None, host_options: HostOptions
) -> None:
    with locked_state_dir(state_dir, options.cluster) as state:
        eni_slots = options.size.get("eni")
        async with AsyncExitStack() as stack:
            found = await stack.enter_async_context(
                fingerprint(instance_id(state.key), state.path, host_options, eni_slots)
            )
            has_engine = found.attributes.get(ENGINE) == "found"
            journal = Journal(state.path / "attempts", host_options.runtime, has_engine=has_engine)
            size = StatedSize(options.size, eni=found.eni_slots)
            attributes = {**options.attributes, **found.attributes}
            host = this_machine(state.key, options.cluster, size, attributes)
            host = host._replace(
                engine_capabilities=found.engine_capabilities, address=options.address
            )
            metadata = await stack.enter_async_context(MetadataEndpoint(host, state.path))
            namespaces = found.upkeep.network if found.upkeep else None
            hooks = [*found.hooks, MetadataHook(metadata, namespaces, found.engine)]
            if names := await _task_names(host, state.path, namespaces, host_options):
                hooks.append(NamesHook(await stack.enter_async_context(names), found.engine))
            agent = Agent(
                options.gateway,
                host,
                found.runtime,
                found.network,
                options.oversubscription,
                journal,
                hooks,
                upkeep=found.upkeep,
                images=found.images,
                names=names,
                protection=metadata.protection,
            )
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, agent.hand_over)
            await _serve(
                [agent],
                f"Instance {agent.instance_id} joined cluster {host.cluster}, with "
                f"{host.capacity.cpu} CPU units and {host.capacity.memory} MiB",
            )


async def _task_names(
    host: Host, state_dir: Path, network: NamespacedNetwork | None, options: HostOptions
) -> TaskNames | None:
    """What an earlier agent set up is kept in any case, since running tasks rely on it."""
    if network is None:
        log.warning("Tasks here cannot find services by name, which needs a network namespace")
        return None
    instance = instance_id(host.key)
    if not TaskNames.is_on_host(instance):
        if not Settings.from_env().service_names:
            return None
        if why := await why_unavailable(instance, network.firewall):
            log.warning("Tasks here cannot find services by name: %s", why)
            return None
    return TaskNames(instance, host.cluster, state_dir, network.firewall, tuple(options.task_dns))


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

    def drain_and_leave() -> None:
        for agent in agents:
            agent.drain_and_leave()

    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, leave)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, drain_and_leave)
    announcing = asyncio.create_task(_announce(agents, once_joined, Settings.from_env()))
    runs = [asyncio.create_task(agent.run()) for agent in agents]
    # What ends one agent, a signal or a refused token, holds for all of them.
    await asyncio.wait(runs, return_when=asyncio.FIRST_COMPLETED)
    announcing.cancel()
    drain_and_leave()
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
    if count + SPARE_FILES > (most := raise_file_limit()):
        raise MoorageError(
            f"--count: each instance needs a socket, and a process may open only {most} files. "
            "Raise `ulimit -Hn`, or start several agents."
        )
