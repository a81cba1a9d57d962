"""The points in a task's life at which the task runner calls its hooks.

                 a new task                    a task that an earlier agent started
once             prepare_task                  restore_task
each container   prepare_container, start it   restore_container, adopt it

at its end       before_stop, stop and remove the containers, clean_up, report STOPPED
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from moorage_agent.network.interface import Attachment
from moorage_agent.runtimes.interface import Launch
from moorage_core.model.agent_protocol import Assignment, Report
from moorage_core.model.container_secrets import ContainerSecrets
from moorage_core.spec.task_definition import TaskDefinition

TaskFilter = Callable[[TaskDefinition], bool]


@dataclass(slots=True)
class Attempt:
    """One attempt to run a task, as its hooks see it."""

    assignment: Assignment
    definition: TaskDefinition
    attachment: Attachment | None = None
    """Set by the network hook. The journal keeps it for the next agent."""
    report: Report | None = None
    """The task runner's latest, once it has made one."""

    @property
    def id(self) -> str:
        return self.assignment.attempt_id


def every_task(definition: TaskDefinition) -> bool:
    return True


def no_task(definition: TaskDefinition) -> bool:
    return False


class Hook:
    """One object serves all of an agent's tasks. A hook overrides only the methods that it needs.

    A `prepare_` method fails the start by raising `CannotStart` if the user is at fault, or
    `HostFault` if the host is. It is cancelled if the task is stopped meanwhile.
    """

    def __init__(self, applies_to: TaskFilter = every_task) -> None:
        self.applies_to = applies_to

    async def prepare_task(self, attempt: Attempt) -> None:
        """Runs while the task is still ASSIGNED, so it must end within the assign timeout."""

    async def restore_task(self, attempt: Attempt) -> None:
        """Takes over what an earlier agent's `prepare_task` made."""

    async def prepare_container(self, launch: Launch) -> Launch:
        """Returns the launch, with what this hook adds. The container's start timeout covers it."""
        return launch

    async def restore_container(self, launch: Launch) -> Launch:
        """Adds the same for a container that an earlier agent may have started."""
        return launch

    def secrets_of(self, attempt: Attempt) -> Collection[ContainerSecrets] | None:
        """Those that it gave the attempt's containers. None if it no longer knows them."""
        return ()

    async def before_stop(self, attempt: Attempt) -> None:
        """Runs before the containers are signalled, if any is still running.

        The gateway allows a stop only `STOP_GRACE` beyond the containers' own `stopTimeout`.
        """

    async def clean_up(self, attempt: Attempt) -> None:
        """Undoes both `prepare_` methods, once the containers are gone.

        It is always called, though they may have run only in part, in an earlier agent, or never.
        An error is logged, and the other hooks still clean up.
        """

    async def sweep(self, keep: Collection[str]) -> None:
        """When the agent starts: removes what earlier agents left of any attempt but these."""
