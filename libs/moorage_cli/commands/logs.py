"""`moorage logs`: prints what the agents have kept of a task's output, or of a service's."""

import re
from datetime import datetime, timedelta

from moorage import LogLine
from moorage._logs import LogReader
from moorage_cli import terminal
from moorage_controller.settings import Endpoints
from moorage_core.model.durations import read_duration
from moorage_core.model.lifecycle import Instant

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d)?")


def read_since(text: str, now: datetime) -> Instant:
    """A duration before `now`, or a time, which is local unless it has a zone. Else ValueError."""
    if (length := read_duration(text)) is not None:
        return max(round(now.timestamp() * 1000) - length, 0)
    if _TIME_OF_DAY.fullmatch(text):
        hour, minute, second = [*map(int, text.split(":")), 0][:3]
        moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
        moment -= timedelta(days=moment > now)
    else:
        moment = datetime.fromisoformat(text)
    return max(round(moment.timestamp() * 1000), 0)


async def print_logs(
    name: str,
    cluster: str | None,
    *,
    container: str,
    lines: int,
    since: Instant | None,
    follow: bool,
    timestamps: bool,
    as_json: bool,
) -> None:
    reader = LogReader(
        Endpoints.discover(),
        terminal.say_to_stderr,
        container=container,
        lines=lines,
        since=since,
        follow=follow,
    )
    found = await reader.open(name, cluster)
    if as_json and not (follow or found.service):
        await _print_exact_output(reader)
        return
    silent = True
    async for batch in reader.batches():
        silent = False
        width = max(map(len, reader.containers)) if len(reader.containers) > 1 else 0
        for line in batch:
            if as_json:
                terminal.json_line(_as_json(line))
            else:
                terminal.say(_lead(line, timestamps, bool(found.service), width) + line.text)
    if silent and not follow:
        subject = found.service or f"Task {terminal.short(found.sources[0].task)}"
        if not found.sources:
            terminal.say_to_stderr(f"{subject} has no task with logs. See `moorage explain`.")
        else:
            terminal.say_to_stderr(f"{subject} has written nothing{' since then' * bool(since)}.")


async def _print_exact_output(reader: LogReader) -> None:
    lines = [line async for batch in reader.batches() for line in batch]
    output = {
        name: b"".join(each.raw for each in lines if each.container == name)
        for name in sorted(reader.containers)
    }
    terminal.json_document({name: raw.decode(errors="replace") for name, raw in output.items()})


def _as_json(line: LogLine) -> dict[str, str | None]:
    return {
        "task": line.task_id,
        "container": line.container,
        "time": line.time.isoformat(timespec="milliseconds") if line.time else None,
        "line": line.raw.decode(errors="replace").removesuffix("\n"),
    }


def _lead(line: LogLine, with_time: bool, with_task: bool, container_width: int) -> str:
    parts = []
    if with_time:
        local = line.time.astimezone().isoformat(timespec="milliseconds") if line.time else "-"
        parts.append(f"{local:29}")
    if with_task:
        parts.append(terminal.short(line.task_id))
    if container_width:
        parts.append(f"{line.container:{container_width}}")
    return f"{' '.join(parts)} | " if parts else ""
