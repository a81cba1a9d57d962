"""What the next agent in a state directory needs to know, to adopt the attempts of this one."""

import logging
from pathlib import Path

import msgspec

from moorage_agent.endings import Ending
from moorage_agent.runtime import Attachment, slug
from moorage_core.errors import MoorageError
from moorage_core.lifecycle import STOPPED
from moorage_core.protocol import Assignment, Report

log = logging.getLogger(__name__)


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """Written before an attempt's first container starts, and on each change. A later release
    must be able to read it, so fields are only ever added, with defaults."""

    assignment: Assignment
    gpu_ids: tuple[str, ...]
    attachment: Attachment
    report: Report
    ending: Ending | None


class _Page(msgspec.Struct):
    boot: str
    runtime: str
    entry: Entry


class Journal:
    """It is never synced: no container outlives the kernel's memory of these files."""

    def __init__(self, directory: Path, runtime: str) -> None:
        self._directory = directory
        self._runtime = runtime
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        directory.mkdir(mode=0o700, exist_ok=True)

    def read(self) -> list[Entry]:
        entries = []
        for path in sorted(self._directory.iterdir()):
            try:
                page = msgspec.json.decode(path.read_bytes(), type=_Page)
            except msgspec.DecodeError:
                page = None
            if page is None or path.suffix or page.boot != self._boot:
                path.unlink()
                continue
            if page.runtime != self._runtime and page.entry.report.state is not STOPPED:
                raise MoorageError(
                    f"--runtime: tasks of the {page.runtime} runtime are still on this instance. "
                    f"Start the agent with --runtime {page.runtime}, and stop it with SIGTERM."
                )
            entries.append(page.entry)
        return entries

    def write(self, entry: Entry) -> None:
        path = self._directory / slug(entry.report.claim)
        draft = path.with_suffix(".new")
        try:
            draft.write_bytes(msgspec.json.encode(_Page(self._boot, self._runtime, entry)))
            draft.replace(path)
        except OSError as error:
            log.error("Task %s may not outlive this agent: %s", entry.report.task, error)

    def erase(self, claim: str) -> None:
        (self._directory / slug(claim)).unlink(missing_ok=True)
