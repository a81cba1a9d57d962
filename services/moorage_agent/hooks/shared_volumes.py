"""Makes sure that a task's shared Docker volumes exist, and that no other task writes them."""

from moorage_agent.errors import CannotStart
from moorage_agent.hooks.interface import Attempt, Hook, TaskFilter
from moorage_agent.runtimes.docker.volumes import SharedVolumes
from moorage_agent.runtimes.interface import Launch


class SharedVolumesHook(Hook):
    """The volumes exist before the task is STARTING, which is when the gateway records the tie."""

    def __init__(self, volumes: SharedVolumes, applies_to: TaskFilter) -> None:
        super().__init__(lambda each: applies_to(each) and bool(each.demand.tied_volumes))
        self._volumes = volumes
        self._writers: dict[str, Attempt] = {}
        """By volume. The ledger allows only one writer, but may have lost a reservation."""

    async def prepare_task(self, attempt: Attempt) -> None:
        if attempt.assignment.volumes_unchecked:
            raise CannotStart(
                "Its service was deployed before Moorage had shared volumes. Deploy it again"
            )
        written = attempt.definition.demand.written_volumes
        for name in written:
            if (writer := self._writers.setdefault(name, attempt)) is not attempt:
                raise CannotStart(f"Task {writer.assignment.task} writes the shared volume {name}")
        if written:
            await self._volumes.check_not_written(written)
        for volume in attempt.definition.mounted_volumes:
            if volume.is_shared and (stated := volume.docker_volume_configuration):
                order = attempt.assignment
                was_here = volume.name in order.existing_volumes
                cluster = order.cluster if volume.name in order.team_volumes else ""
                await self._volumes.provide(
                    volume.name, stated, was_here=was_here, for_team_of=cluster
                )

    async def restore_task(self, attempt: Attempt) -> None:
        self._writers |= dict.fromkeys(attempt.definition.demand.written_volumes, attempt)

    async def prepare_container(self, launch: Launch) -> Launch:
        """If a volume was pruned during the pull, the engine would make an empty one."""
        for volume in launch.definition.mounted_volumes:
            if volume.is_shared and (stated := volume.docker_volume_configuration):
                await self._volumes.provide(volume.name, stated, was_here=True)
        return launch

    async def clean_up(self, attempt: Attempt) -> None:
        self._writers = {name: each for name, each in self._writers.items() if each is not attempt}
