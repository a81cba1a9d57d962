"""How a release with traffic steps divides requests between its new tasks and the old ones."""

from collections.abc import Collection
from typing import NamedTuple

from moorage_core.model.service import Service
from moorage_core.model.strategy import StagedRelease
from moorage_core.model.task import Task


class Split(NamedTuple):
    """A service's usable tasks, by revision."""

    new: list[Task]
    old: list[Task]
    percent: float | None
    """The new ones' share. None if every task gets the same, as in a rolling update."""

    @property
    def by_proxy(self) -> list[Task]:
        """Those that get requests from the proxies."""
        if self.percent == 0:
            return self.old
        return self.new if self.percent == 100 else self.old + self.new

    @property
    def by_name(self) -> list[Task]:
        """A name has no weights, so it stays with the old tasks until the last step."""
        return self.by_proxy if self.percent in (None, 100) else self.old


def shifting(service: Service) -> StagedRelease | None:
    """Its release, if that moves traffic in steps."""
    staged = service.deployment.staged
    return staged if staged and staged.strategy.steps else None


def holds_back(service: Service) -> bool:
    """Whether a task may be ready, and yet get no traffic."""
    return bool(service.deployment.withdrawn or shifting(service))


def split(service: Service, usable: Collection[Task]) -> Split:
    """A revision with no usable task gets no share, whatever the release asks for."""
    if withdrawn := service.deployment.withdrawn:
        usable = [task for task in usable if task.template_hash not in withdrawn] or usable
    template_hash, staged = service.spec.target.template_hash, shifting(service)
    new = [task for task in usable if task.template_hash == template_hash]
    old = [task for task in usable if task.template_hash != template_hash]
    if staged is None:
        return Split(new, old, None)
    return Split(new, old, staged.percent if new and old else 100 if new else 0)


def new_gets_test_traffic(service: Service) -> bool:
    staged = shifting(service)
    return staged is not None and staged.gets_test_traffic


def shift_of(service: Service) -> str:
    """Changes whenever its release moves traffic. Empty if it has no steps."""
    if (staged := shifting(service)) is None:
        return ""
    return f"{service.deployment.id} {staged.percent:g}{' test' * new_gets_test_traffic(service)}"
