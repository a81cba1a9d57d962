"""A schedule, which starts a run of standalone tasks at each firing, and the record of its runs."""

from enum import StrEnum

import msgspec

from moorage_core.errors import Invalid
from moorage_core.model.lifecycle import Instant
from moorage_core.model.queue import DEFAULT_QUEUE
from moorage_core.model.schedule_expression import read_expression

MAX_SCHEDULES = 1000
"""In one cluster."""
MAX_START_WITHIN = 86_400_000


class Overlap(StrEnum):
    """What a firing does while an earlier run has not ended."""

    FORBID = "forbid"
    ALLOW = "allow"
    REPLACE = "replace"


class Timing(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    expression: str = ""
    timezone: str = ""
    enabled: bool = True
    start_date: Instant | None = None
    end_date: Instant | None = None


class Schedule(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What its author asked for. Lengths of time are in milliseconds."""

    name: str
    """GROUP/NAME if it is in a schedule group other than the default."""
    version: int
    timing: Timing = Timing()
    timing_since: Instant = 0
    """When `timing` last changed. Nothing fires for an earlier time."""
    overlap: Overlap = Overlap.FORBID
    start_within: int = MAX_START_WITHIN
    """How long after its firing a run may still start, or be tried again."""
    retries: int = 0
    delete_when_done: bool = False

    definition: str = ""
    """"family:revision", or a family, whose latest revision is taken at each firing."""
    count: int = 1
    queue: str = DEFAULT_QUEUE
    time_limit: int | None = None
    task_fields: str = "{}"
    """As JSON: the fields of a deployment event that place and describe its tasks."""
    overrides: str = ""
    group: str = ""

    by: str = ""
    """The credential that last changed it."""
    author_queues: tuple[str, ...] = ()
    """Those to which that credential is bound. Each run is checked as if it had asked."""
    created_at: Instant = 0
    modified_at: Instant = 0
    warnings: tuple[str, ...] = ()
    api_request: str = ""
    """If it came through the Scheduler API: that request, as JSON."""

    def firing_after(self, instant: Instant) -> Instant | None:
        timing = self.timing
        if not timing.enabled:
            return None
        start = timing.start_date or self.timing_since
        try:
            expression = read_expression(timing.expression, timing.timezone)
        except Invalid:  # This host lacks the zone. One schedule must not stop the others.
            return None
        firing = expression.next_after(max(instant, start - 1, self.timing_since - 1), start)
        return None if firing and timing.end_date and firing > timing.end_date else firing


class RunState(StrEnum):
    """The values are public."""

    PENDING = "pending"
    """It has no task: it is to be tried again, or waits for the run that it replaces to stop."""
    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    MISSED = "missed"
    UNKNOWN = "unknown"


class Run(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What became of one firing, or of several in a row that started nothing."""

    firing: Instant
    firings: int = 1
    """If several, `firing` is the first."""
    state: RunState
    reason: str = ""
    attempt: int = 0
    tasks: tuple[str, ...] = ()
    """Those of its latest attempt."""
    to_start: int = 0
    start_at: Instant = 0
    """While it is PENDING: how many tasks it will start, and when at the earliest."""
    ended_at: Instant | None = None

    @property
    def is_active(self) -> bool:
        return self.state in (RunState.PENDING, RunState.STARTED)


class ScheduleStatus(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It outlives its schedule by a day, so one that a restore brings back repeats no firing."""

    name: str
    version: int
    decided_until: Instant = 0
    """No firing up to this time will be decided again."""
    schedule_created_at: Instant = 0
    """Tells whose `runs` these are, if the name has been used again."""
    runs: tuple[Run, ...] = ()
    """Oldest first."""

    def runs_of(self, schedule: Schedule) -> tuple[Run, ...]:
        return self.runs if schedule.created_at == self.schedule_created_at else ()
