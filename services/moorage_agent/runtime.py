"""What a task's life needs from its host: a runtime for its containers, and a network."""

import signal
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple, Protocol

from moorage_core.lifecycle import Health
from moorage_core.task import Binding
from moorage_core.task_definition import Container, TaskDefinition


class CannotStart(Exception):
    """The user's fault: the container cannot run as it is defined. The message is the cause."""


class PortTaken(Exception):
    """Something that the agent does not count holds a fixed host port, such as "8080/tcp"."""

    def __init__(self, port: str) -> None:
        super().__init__(port)
        self.port = port


class Launch(NamedTuple):
    """One container of one attempt, and what it was given."""

    task: str
    claim: str
    container: Container
    bindings: tuple[Binding, ...]
    gpu_ids: tuple[str, ...]


class Started(Protocol):
    """A container that has started."""

    @property
    def runtime_id(self) -> str: ...

    async def wait(self) -> int:
        """Its exit code, once nothing is left of it. A signal gives 128 plus its number."""

    async def send(self, number: signal.Signals) -> None:
        """Does nothing if it has exited."""

    def health(self) -> AsyncIterator[Health]:
        """The verdicts of its health check. Asked only of a container that has one."""


class Runtime(Protocol):
    async def start(self, launch: Launch) -> Started:
        """Raises `CannotStart`. If it fails or is cancelled, it leaves nothing running."""

    async def release(self, task: str, claim: str) -> None:
        """Removes what an attempt leaves behind, but for its logs. It may have started nothing."""

    async def logs(self, task: str, container: str, lines: int) -> dict[str, bytes]:
        """The last lines of the named container, or of each one if the name is empty."""


class Attachment(NamedTuple):
    address: str
    bindings: Mapping[str, tuple[Binding, ...]]
    """By container. One without ports is left out."""


class Network(Protocol):
    async def attach(self, claim: str, definition: TaskDefinition) -> Attachment:
        """Gives an attempt its host ports and, in awsvpc mode, an interface. Raises `PortTaken`."""

    async def detach(self, claim: str) -> None:
        """Returns once the interface is gone. Also follows an attach that did not finish."""

    def is_free(self, port: str) -> bool:
        """Whether a port that `attach` found taken can be had now."""


def bind_ports(
    definition: TaskDefinition, choose: Callable[[str], int]
) -> dict[str, tuple[Binding, ...]]:
    """`choose` is given the protocol of each mapping that has no fixed host port."""
    return {
        container.name: tuple(
            Binding(
                mapping.container_port,
                definition.host_port(mapping) or choose(mapping.protocol),
                mapping.protocol,
            )
            for mapping in container.port_mappings
        )
        for container in definition.container_definitions
        if container.port_mappings
    }
