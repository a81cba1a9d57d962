"""What follows from the statuses of a task's containers: who may start, and whether it is over."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from moorage_agent import endings
from moorage_agent.endings import Ending
from moorage_core.lifecycle import Health
from moorage_core.task import ContainerStatus
from moorage_core.task_definition import Container, TaskDefinition


class Wait(NamedTuple):
    """A `dependsOn` entry that is not met."""

    waiter: str
    target: str
    condition: str

    def __str__(self) -> str:
        return f"Container {self.waiter} waits for {self.target} to reach {self.condition}"


class Progress:
    def __init__(self, definition: TaskDefinition) -> None:
        self._containers = definition.container_definitions
        self._unlaunched = list(self._containers)
        self._statuses = {
            each.name: ContainerStatus(each.name, "PENDING") for each in self._containers
        }

    def update(self, name: str, **changes: Any) -> None:
        self._statuses[name] = msgspec.structs.replace(self._statuses[name], **changes)

    def restore(self, status: ContainerStatus) -> None:
        """Of a container that an earlier agent launched."""
        self._statuses[status.name] = status
        self._unlaunched = [each for each in self._unlaunched if each.name != status.name]

    def finish(self) -> None:
        """Containers that never started are STOPPED too, with no exit code."""
        for name in self._statuses:
            self.update(name, status="STOPPED")

    def take_ready(self) -> list[Container]:
        """The containers to launch now. Each is returned once."""
        waiters = {wait.waiter for wait in self._waits()}
        ready = [each for each in self._unlaunched if each.name not in waiters]
        self._unlaunched = [each for each in self._unlaunched if each.name in waiters]
        return ready

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        return tuple(self._statuses.values())

    @property
    def health(self) -> Health:
        verdicts = {
            self._statuses[each.name].health
            for each in self._containers
            if each.essential and each.health_check
        }
        if Health.UNHEALTHY in verdicts:
            return Health.UNHEALTHY
        return Health.HEALTHY if verdicts == {Health.HEALTHY} else Health.UNKNOWN

    @property
    def awaited(self) -> str:
        """What keeps the task from RUNNING, or nothing if every container has started."""
        waits = list(self._waits())
        waiters = {wait.waiter for wait in waits}
        # In a chain of waits, the one on a container that does not itself wait is the cause.
        if cause := next((wait for wait in waits if wait.target not in waiters), None):
            return str(cause)
        pending = [name for name, each in self._statuses.items() if each.status == "PENDING"]
        return f"Waiting for container {', '.join(pending)} to start" if pending else ""

    @property
    def ending(self) -> Ending | None:
        """Why the task cannot go on, if it cannot."""
        for wait in self._waits():
            if obstacle := _obstacle(self._statuses[wait.target], wait.condition):
                return endings.user_failed_start(f"{wait}, but {wait.target} {obstacle}")
        for name, status in self._statuses.items():
            if status.status == "STOPPED" and status.exit_code is None:
                return endings.user_failed_start(f"Container {name} {_obstacle(status)}")
        for each in self._containers:
            if each.essential and self._statuses[each.name].status == "STOPPED":
                return endings.ESSENTIAL_EXITED
        return endings.UNHEALTHY if self.health is Health.UNHEALTHY else None

    def overdue(self, target: Container) -> Ending | None:
        """What it means that this container's `startTimeout` has passed."""
        for wait in self._waits():
            if wait.target == target.name:
                return endings.user_failed_start(
                    f"{wait}, but its startTimeout of {target.start_timeout} s has passed"
                )
        return None

    def dependents(self, name: str) -> set[str]:
        """The containers that must be gone before this one is stopped."""
        direct = {
            each.name
            for each in self._containers
            if any(dependency.container_name == name for dependency in each.depends_on)
        }
        return direct.union(*map(self.dependents, direct))

    def _waits(self) -> Iterator[Wait]:
        for container in self._unlaunched:
            for dependency in container.depends_on:
                if not _meets(self._statuses[dependency.container_name], dependency.condition):
                    yield Wait(container.name, dependency.container_name, dependency.condition)


def _meets(status: ContainerStatus, condition: str) -> bool:
    exited = status.exit_code is not None
    return {
        "START": status.status == "RUNNING" or exited,
        "COMPLETE": exited,
        "SUCCESS": status.exit_code == 0,
        "HEALTHY": status.status == "RUNNING" and status.health is Health.HEALTHY,
    }[condition]


def _obstacle(status: ContainerStatus, condition: str = "") -> str:
    """Why a container will never meet a condition that it does not meet now, if it will not."""
    if status.exit_code is not None:
        return f"exited with code {status.exit_code}"
    if status.status == "STOPPED":
        return f"could not start: {status.reason}"
    if condition == "HEALTHY" and status.health is Health.UNHEALTHY:
        return "failed its health check"
    return ""
