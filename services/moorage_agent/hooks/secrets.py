"""Gives each container the values that the gateway read from the secret store for it."""

import logging
from collections.abc import Collection

import msgspec

from moorage_agent.errors import SECRETS_LOST, CannotStart, HostFault
from moorage_agent.hooks.interface import Attempt, Hook, TaskFilter
from moorage_agent.runtimes.interface import SECRETS_DIRECTORY, Launch
from moorage_agent.runtimes.process.user import User
from moorage_agent.slug import slug
from moorage_agent.task_secrets import (
    TaskSecrets,
    Values,
    write_files_for_engine,
    write_files_for_process,
)
from moorage_core.model.container_secrets import NO_SECRETS, ContainerSecrets

log = logging.getLogger(__name__)


class SecretsHook(Hook):
    def __init__(self, kept: TaskSecrets, in_engine: TaskFilter, task_user: User | None) -> None:
        """`in_engine` says which tasks run in an engine. The others run as `task_user`."""
        super().__init__()
        self._kept = kept
        self._in_engine = in_engine
        self._task_user = task_user
        self._values: dict[str, Values | None] = {}
        """By attempt id. None if they were lost while no agent ran."""

    async def prepare_task(self, attempt: Attempt) -> None:
        values = self._values[attempt.id] = attempt.assignment.secrets or {}
        if not values:
            return
        try:
            self._kept.keep(slug(attempt.id), values)
        except (HostFault, OSError) as error:
            raise HostFault(f"The task's secrets cannot be kept on this host: {error}") from None

    async def restore_task(self, attempt: Attempt) -> None:
        self._values[attempt.id] = self._kept.recall(slug(attempt.id))
        if self._values[attempt.id] is None:
            log.warning("Task %s runs on, but its secrets are gone", attempt.assignment.task)

    async def prepare_container(self, launch: Launch) -> Launch:
        values, container = self._values[launch.attempt_id], launch.container
        if values is None:
            raise HostFault(SECRETS_LOST)
        if container.name not in values:
            for field in ("secrets", "environmentFiles"):
                if (container.model_extra or {}).get(field):
                    raise CannotStart(f"it has {field}, which the gateway did not supply")
        launch = await self.restore_container(launch)
        if directory := launch.secret_files:
            if self._in_engine(launch.definition):
                write_files_for_engine(directory, launch.secrets.files)
            else:
                write_files_for_process(directory, launch.secrets.files, self._task_user)
        return launch

    async def restore_container(self, launch: Launch) -> Launch:
        own = (self._values[launch.attempt_id] or {}).get(launch.container.name, NO_SECRETS)
        if not own.files:
            return launch._replace(secrets=own)
        directory = self._kept.files_directory(slug(launch.attempt_id), launch.position)
        seen_at = SECRETS_DIRECTORY if self._in_engine(launch.definition) else directory
        paths = {f"{name}_FILE": f"{seen_at}/{name}" for name in own.files}
        own = msgspec.structs.replace(own, variables=paths | own.variables)
        return launch._replace(secrets=own, secret_files=directory)

    def secrets_of(self, attempt: Attempt) -> Collection[ContainerSecrets] | None:
        values = self._values.get(attempt.id, {})
        return None if values is None else list(values.values())

    async def clean_up(self, attempt: Attempt) -> None:
        self._values.pop(attempt.id, None)
        self._kept.remove(slug(attempt.id))

    async def sweep(self, keep: Collection[str]) -> None:
        for name in self._kept.names() - set(map(slug, keep)):
            self._kept.remove(name)
