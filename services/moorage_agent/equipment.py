"""Finds out what this host can do, and puts together its runtime, its limits and its network."""

import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from ipaddress import IPv4Network
from pathlib import Path
from typing import NamedTuple

from moorage_agent.awsvpc import addresses
from moorage_agent.awsvpc.network import Holder, NamespacedNetwork
from moorage_agent.docker.engine import Engine, find_socket
from moorage_agent.docker.runtime import DockerRuntime, ImagePull
from moorage_agent.limits.governor import Governor
from moorage_agent.limits.tree import CannotEnforce, make_root
from moorage_agent.process.network import HostNetwork
from moorage_agent.process.runtime import ProcessRuntime
from moorage_agent.process.user import task_user
from moorage_agent.runtime import Network, Runtime
from moorage_core.errors import Invalid
from moorage_core.instance import LIMITS

log = logging.getLogger(__name__)

RUNTIME, SUBNET = "moorage.runtime", "moorage.task-subnet"
TASK_ENI = "ecs.capability.task-eni"
PAUSE_IMAGE = "registry.k8s.io/pause:3.10"


class Choices(NamedTuple):
    """The options that only a real host has."""

    runtime: str = "process"
    task_user: str | None = None
    task_subnet: IPv4Network | None = None
    task_dns: Sequence[str] = ()
    image_pull: ImagePull = ImagePull.ALWAYS
    pause_image: str = PAUSE_IMAGE


class Equipment(NamedTuple):
    runtime: Runtime
    network: Network
    eni_slots: int
    attributes: dict[str, str]


@contextlib.asynccontextmanager
async def equip(
    instance: str, state_dir: Path, choices: Choices, eni_slots: int | None
) -> AsyncIterator[Equipment]:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        runtime: ProcessRuntime | DockerRuntime
        holder: Holder | None = None
        if choices.runtime == "docker":
            engine = await enter(Engine(find_socket()))
            governor = await enter(_governor(instance, state_dir, engine.cgroup_driver))
            runtime = DockerRuntime(
                engine, instance, state_dir, governor, choices.image_pull, choices.pause_image
            )
            holder = runtime.hold_namespace
        else:
            if user := task_user(choices.task_user):
                log.info("Tasks run as the user %s", user.pw_name)
            governor = await enter(_governor(instance, state_dir, None))
            runtime = ProcessRuntime(state_dir, user, governor)
        await enter(runtime)
        attributes = {
            RUNTIME: choices.runtime,
            LIMITS: "enforced" if governor.enforces else "unenforced",
        }

        network = NamespacedNetwork(
            instance, state_dir, choices.task_subnet, choices.task_dns, holder
        )
        try:
            await enter(network)
        except OSError as error:
            log.warning("This host takes no awsvpc tasks, as it cannot make a namespace: %s", error)
            yield Equipment(runtime, HostNetwork(), 0, attributes)
            return
        most = addresses.slots(network.subnet)
        if (slots := most if eni_slots is None else eni_slots) > most:
            raise Invalid(f"--eni-slots: {network.subnet} has room for {most}; see --task-subnet")
        if slots:
            attributes |= {TASK_ENI: "", SUBNET: str(network.subnet)}
        yield Equipment(runtime, network, slots, attributes)


def _governor(instance: str, state_dir: Path, engine_driver: str | None) -> Governor:
    try:
        root = make_root(f"moorage-{instance[:12]}", state_dir / "cgroup", engine_driver)
    except CannotEnforce as why:
        log.warning("This host cannot enforce tasks' CPU and memory: %s", why)
        return Governor()
    return Governor(root, leaves=engine_driver is None)
