"""The default runtime: the engine runs tasks that name images, and the host runs the others."""

from collections.abc import Callable, Collection, Mapping

from moorage_agent.errors import HostFault
from moorage_agent.runtimes.docker.runtime import DockerRuntime
from moorage_agent.runtimes.interface import Launch, Runtime, Started
from moorage_agent.runtimes.meters import Meter, Running
from moorage_agent.runtimes.process.runtime import ProcessRuntime
from moorage_core.model.agent_protocol import Excerpt, TaskUsage
from moorage_core.model.runtimes import REQUIREMENTS, TaskRuntime
from moorage_core.spec.images import runtime_of
from moorage_core.spec.task_definition import TaskDefinition


def names_images(definition: TaskDefinition) -> bool:
    return runtime_of(definition) is TaskRuntime.DOCKER


def names_no_image(definition: TaskDefinition) -> bool:
    return runtime_of(definition) is TaskRuntime.PROCESS


class RuntimeByImage:
    def __init__(self, processes: ProcessRuntime, containers: DockerRuntime | None) -> None:
        self._processes = processes
        self._runtimes: dict[TaskRuntime, Runtime] = {TaskRuntime.PROCESS: processes}
        if containers:
            self._runtimes = {TaskRuntime.DOCKER: containers, **self._runtimes}
        self._chosen: dict[str, Runtime] = {}
        """By attempt id."""

    async def start(self, launch: Launch) -> Started:
        return await self._choose(launch).start(launch)

    async def restart(self, launch: Launch) -> Started:
        return await self._choose(launch).restart(launch)

    async def adopt(self, launch: Launch) -> Started | None:
        return await self._choose(launch).adopt(launch)

    def watch_impairment(self, listener: Callable[[str], None]) -> None:
        for runtime in self._runtimes.values():
            runtime.watch_impairment(listener)

    async def release(self, task: str, attempt_id: str) -> None:
        # If this agent started none of its containers, an earlier one may have, in either runtime.
        chosen = self._chosen.pop(attempt_id, None)
        for runtime in [chosen] if chosen else self._runtimes.values():
            await runtime.release(task, attempt_id)

    async def sweep(self, keep: Collection[str]) -> None:
        for runtime in self._runtimes.values():
            await runtime.sweep(keep)

    async def logs(
        self, task: str, container: str, lines: int, after: Mapping[str, int] | None, since: int
    ) -> dict[str, Excerpt]:
        """Both runtimes keep their logs in one place."""
        return await self._processes.logs(task, container, lines, after, since)

    async def usage(self, attempt_id: str) -> TaskUsage:
        return await self._chosen.get(attempt_id, self._processes).usage(attempt_id)

    def has_meter(self, attempt_id: str) -> bool:
        return True

    async def read_meters(self, running: Running) -> dict[str, Meter]:
        found: dict[str, Meter] = {}
        for runtime in self._runtimes.values():
            if own := {
                name: running[name] for name in running if self._chosen.get(name) is runtime
            }:
                found |= await runtime.read_meters(own)
        return found

    def _choose(self, launch: Launch) -> Runtime:
        needed = runtime_of(launch.definition)
        if needed not in self._runtimes:
            # It was placed before this agent said what it can run, which is not the user's fault.
            raise HostFault(f"this is not an instance that {REQUIREMENTS[needed]}")
        self._chosen[launch.attempt_id] = self._runtimes[needed]
        return self._runtimes[needed]
