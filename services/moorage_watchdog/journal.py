"""What the tracer remembers between commits: the tasks that are in the middle of a span.

A write to a Faust table costs more than several spans, so tasks are kept in pages, 256 to a
cluster, and a page is written once for a whole batch of commits. Each page notes the last commit
that it has seen. So whichever pages a crash leaves unwritten, a replay brings exactly those
forward.
"""

from collections.abc import Callable

import msgspec

from moorage_core.commit import Commit
from moorage_core.lifecycle import Instant
from moorage_watchdog.span import Span
from moorage_watchdog.story import Stay, tell, trace_id


class Page(msgspec.Struct):
    sequence: int = 0
    at: Instant = 0
    stays: dict[str, Stay] = {}

    def has_seen(self, commit: Commit) -> bool:
        """A ledger that was wiped or restored uses its numbers again, but at later times."""
        return commit.sequence <= self.sequence and commit.at <= self.at


_decode_page = msgspec.msgpack.Decoder(Page).decode


class Journal:
    """One batch of commits, laid over the stored pages."""

    def __init__(self, stored: Callable[[str], bytes | None]) -> None:
        self.spans: list[Span] = []
        self._stored = stored
        self._pages: dict[str, Page] = {}
        self._changed: set[str] = set()

    def record(self, commit: Commit) -> None:
        """Raises ValueError, having changed nothing, if a task's id could not be a trace's."""
        names = [f"{commit.cluster}/{trace_id(task) % 256:02x}" for task in commit.tasks]
        behind = {name for name in set(names) if not self._page(name).has_seen(commit)}
        for name, task in zip(names, commit.tasks, strict=True):
            if name in behind:
                stays = self._pages[name].stays
                spans, stay = tell(commit.cluster, stays.pop(task.id, None), task, commit.at)
                self.spans += spans
                if stay:
                    stays[task.id] = stay
        for name in behind:
            self._pages[name].sequence, self._pages[name].at = commit.sequence, commit.at
        self._changed |= behind

    def changed_pages(self) -> dict[str, bytes]:
        return {name: msgspec.msgpack.encode(self._pages[name]) for name in self._changed}

    def _page(self, name: str) -> Page:
        if name not in self._pages:
            stored = self._stored(name)
            self._pages[name] = _decode_page(stored) if stored else Page()
        return self._pages[name]
