"""Creates, changes and deletes a schedule. Events and the Scheduler API both come here."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from moorage_core.admission import revisions
from moorage_core.admission.ownership import Ownership
from moorage_core.admission.scheduled_tasks import ScheduledTasks
from moorage_core.errors import Invalid
from moorage_core.model.commit import Change
from moorage_core.model.durations import read_duration
from moorage_core.model.events import Answer, Result
from moorage_core.model.ownership import first_queue
from moorage_core.model.record_kinds import RecordVersion
from moorage_core.model.schedule import MAX_SCHEDULES, Overlap, Schedule, Timing
from moorage_core.model.schedule_expression import local_time
from moorage_core.model.service import Request, Revision
from moorage_core.spec.definition_review import review
from moorage_core.spec.deployment_event import DeploymentEvent, normalized
from moorage_core.spec.field_classes import REFUSED
from moorage_core.spec.schedule import MAX_COUNT, TASK_FIELDS
from moorage_core.spec.secret_uses import secret_uses
from moorage_core.spec.secret_values import Readings, first_problem

MAX_TASK_FIELDS = 32_768
"""In characters. Each firing writes the schedule again."""


def stated_by(event: DeploymentEvent) -> Schedule:
    """Without what admission adds: its revision, its queue, its author and its times."""
    stated = event.schedule
    assert stated
    count = 1 if event.desired_count is None else event.desired_count
    if not 1 <= count <= MAX_COUNT:
        raise Invalid(
            f"desiredCount: a run has 1 to {MAX_COUNT} tasks; `enabled: false` pauses a schedule"
        )
    fields = event.model_dump(mode="json", exclude_defaults=True, exclude={"task_definition"})
    task_fields = normalized({name: fields.get(name) for name in TASK_FIELDS})
    _check_tags(task_fields.get("tags", []))
    if len(text := json.dumps(task_fields, sort_keys=True)) > MAX_TASK_FIELDS:
        raise Invalid(f"schedule: its tags and placement rules exceed {MAX_TASK_FIELDS} characters")
    return Schedule(
        name=event.service_name,
        version=0,
        timing=Timing(
            expression=stated.expression, timezone=stated.timezone, enabled=stated.enabled
        ),
        overlap=Overlap(stated.overlap),
        start_within=read_duration(stated.start_within) or 0,
        retries=stated.retries,
        count=count,
        time_limit=read_duration(stated.time_limit),
        task_fields=text,
    )


def _check_tags(tags: object) -> None:
    if not isinstance(tags, list) or not all(
        isinstance(tag, dict) and type(tag.get("key")) is type(tag.get("value", "")) is str
        for tag in tags
    ):
        raise Invalid("tags: must be a list, each with a key and a value that are text")


def delete(stored: Schedule, request: Request) -> Change:
    change = Change(delete=[RecordVersion.of(stored)])
    reason = "the schedule is deleted; a task that has started is left to finish"
    change.announce(
        Answer(request=request, service=stored.name, result=Result.COMPLETED, reason=reason)
    )
    return change


@dataclass(frozen=True, slots=True)
class ScheduleAdmission:
    """The methods raise `Invalid`."""

    ownership: Ownership
    tasks: ScheduledTasks
    secrets: Readings | None
    others: Mapping[str, Schedule]

    def apply(
        self, event: DeploymentEvent, stored: Schedule | None, request: Request
    ) -> tuple[Change, tuple[str, ...]]:
        """The change has the event's answer, which waits for no run. Returns the warnings too."""
        change, schedule = self.put(event, stated_by(event), stored)
        request = replace(request, warnings=schedule.warnings)
        firing = schedule.firing_after(max(self.tasks.now, schedule.timing_since) - 1)
        if firing is None:
            reason = "it has no firing left" if schedule.timing.enabled else "it is disabled"
        else:
            reason = f"the next firing is at {local_time(firing, schedule.timing.timezone)}"
        result = Result.UNCHANGED if schedule is stored else Result.COMPLETED
        change.announce(
            Answer(request=request, service=schedule.name, result=result, reason=reason)
        )
        return change, schedule.warnings

    def put(
        self, event: DeploymentEvent, stated: Schedule, stored: Schedule | None
    ) -> tuple[Change, Schedule]:
        """`stored` must be the caller's. It is returned itself if nothing changes."""
        caller, now = self.ownership.caller, self.tasks.now
        if stored is None and len(self.others) >= MAX_SCHEDULES:
            raise Invalid(f"schedule: a cluster may have at most {MAX_SCHEDULES}")
        for finding in event.findings:
            if finding.field_class is REFUSED:
                raise Invalid(finding.refusal)
        revision, is_new = self._revision(event, stored)
        by_name = event.task_definition if isinstance(event.task_definition, str) else None
        warnings = (
            *event.warnings,
            *(f"taskDefinition.{each}" for each in review(revision.text).warnings),
            *stated.warnings,
        )
        unstated_queue = stored.queue if stored else caller.default_queue
        wanted = replace(
            stated,
            definition=by_name or revision.name,
            queue=event.queue if "queue" in event.model_fields_set else unstated_queue,
            author_queues=caller.queues,
            warnings=tuple(dict.fromkeys(warnings)),
        )
        if stored:
            kept = "version", "by", "created_at", "modified_at", "timing_since"
            wanted = replace(wanted, **{name: getattr(stored, name) for name in kept})
        taken = self.tasks.create_from(revision, wanted, wanted.count).records
        self._check_secrets(revision, wanted)
        if stored and wanted == stored:
            return Change(), stored
        if stored is None or stored.timing != wanted.timing:
            wanted = replace(wanted, timing_since=now)
            if wanted.timing.enabled and wanted.firing_after(0) is None:
                raise Invalid("schedule.expression: has no firing from now on")
        wanted = replace(
            wanted,
            version=wanted.version + 1,
            by=caller.name,
            created_at=wanted.created_at or now,
            modified_at=now,
        )
        change = Change(
            records=[wanted, *taken],
            revision=revision if is_new else None,
            known_revisions=[] if is_new else [revision],
        )
        return change, wanted

    def _revision(self, event: DeploymentEvent, stored: Schedule | None) -> tuple[Revision, bool]:
        """A schedule keeps a revision that has been deregistered, as a service does."""
        self.ownership.check_family(event)
        return revisions.choose(
            self.tasks.definitions,
            event.task_definition,
            None,
            self.tasks.now,
            rolls_back=stored is not None and stored.definition == event.task_definition,
            first_queue=first_queue(self.ownership.caller),
        )

    def _check_secrets(self, revision: Revision, schedule: Schedule) -> None:
        if self.secrets is None or not schedule.timing.enabled:
            return
        readings = self.ownership.for_tasks(self.secrets, revision, schedule.queue)
        if problem := first_problem(secret_uses(revision.text), readings):
            raise Invalid(f"taskDefinition.{problem.reason}")
