"""A container of a task definition, as the engine is asked to create it."""

import mmap
import re

from moorage_agent.ecs_labels import ecs_labels
from moorage_agent.errors import CannotStart
from moorage_agent.runtimes.docker import mounts
from moorage_agent.runtimes.docker.engine import Json
from moorage_agent.runtimes.docker.isolation import MIB, isolation_settings
from moorage_agent.runtimes.docker.log_driver import log_settings
from moorage_agent.runtimes.docker.names import labels
from moorage_agent.runtimes.docker.networking import network_settings, published_ports
from moorage_agent.runtimes.docker.surroundings import Surroundings
from moorage_agent.runtimes.interface import SECRETS_DIRECTORY, Launch, environment_of

_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@/-]{0,511}")


def checked_image(image: str) -> str:
    """Raises `CannotStart` unless the name is safe as part of a URL."""
    if not _IMAGE.fullmatch(image) or ".." in image:
        raise CannotStart(f"{image!r} is not the name of an image" if image else "it has no image")
    return image


def container_request(instance: str, launch: Launch, surroundings: Surroundings) -> Json:
    container = launch.container
    own_labels = ecs_labels(launch.assignment, launch.definition, container)
    request = {
        "Image": checked_image(container.image),
        "Entrypoint": container.entry_point,
        "Cmd": container.command,
        "Env": [f"{name}={value}" for name, value in _variables(launch, surroundings).items()],
        "User": container.user,
        "WorkingDir": container.working_directory,
        "Hostname": container.hostname,
        "OpenStdin": container.interactive,
        "Tty": container.pseudo_terminal,
        "ExposedPorts": {port: {} for port in published_ports(launch)},
        "Labels": own_labels | labels(instance, launch.attempt_id),
        "HostConfig": {
            **network_settings(instance, launch, surroundings),
            **isolation_settings(instance, launch, surroundings),
            **_mount_settings(instance, launch),
            **_resource_settings(launch),
            "LogConfig": log_settings(launch, surroundings),
        },
    }
    return {name: value for name, value in request.items() if value}


def _variables(launch: Launch, surroundings: Surroundings) -> dict[str, str]:
    variables = environment_of(launch, image_sets_port=surroundings.image_sets_port)
    # NVIDIA's runtime acts on this, and CUDA images ask for all GPUs.
    return variables | {"NVIDIA_VISIBLE_DEVICES": ",".join(launch.gpu_ids) or "void"}


def _mount_settings(instance: str, launch: Launch) -> Json:
    binds = mounts.binds(instance, launch)
    if launch.attachment.resolver:
        binds.append(f"{launch.attachment.resolver}:/etc/resolv.conf:ro")
    settings: Json = {"Binds": binds}
    if launch.secret_files:  # Unlike one of `Binds`, this fails if its source is missing.
        files = {"Source": str(launch.secret_files), "Target": SECRETS_DIRECTORY, "ReadOnly": True}
        settings["Mounts"] = [{"Type": "bind", **files}]
    return settings


def _resource_settings(launch: Launch) -> Json:
    container, linux = launch.container, launch.container.linux_parameters
    settings: Json = {
        "CgroupParent": launch.cgroup.name if launch.cgroup else "",
        "Ulimits": [
            {"Name": each.name, "Soft": each.soft_limit, "Hard": each.hard_limit}
            for each in container.ulimits
        ],
    }
    if memory := container.memory or launch.definition.memory:
        # A JVM sizes its heap by this limit, and cannot see those of the agent's groups above it.
        # They are a page lower, so that they are hit first and the agent learns of it.
        settings["Memory"] = memory * MIB + (mmap.PAGESIZE if launch.cgroup else 0)
        settings["MemorySwap"] = settings["Memory"] + (linux.max_swap or 0) * MIB
    if linux.max_swap is not None and linux.swappiness is not None:
        settings["MemorySwappiness"] = linux.swappiness
    if launch.gpu_ids:
        gpus = {"Driver": "nvidia", "DeviceIDs": launch.gpu_ids, "Capabilities": [["gpu"]]}
        settings["DeviceRequests"] = [gpus]
    return settings
