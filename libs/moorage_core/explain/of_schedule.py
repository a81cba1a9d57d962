"""Explains a schedule: how its last run went, and when it fires next."""

from moorage_core.explain.of_task import explain_task
from moorage_core.explain.situation import Situation
from moorage_core.model.explanation import Explanation, HeldUpTasks, TimelineEntry, when
from moorage_core.model.lifecycle import WAITING
from moorage_core.model.other_names import told_to
from moorage_core.model.schedule import Run, RunState, Schedule
from moorage_core.schedules.report import next_firing, result_of, runs_of


def explain_schedule(schedule: Schedule, situation: Situation) -> Explanation:
    cluster, runs = situation.cluster, runs_of(schedule, situation.cluster)

    def in_words(run: Run) -> str:
        return told_to(situation.caller, ": ".join(filter(None, result_of(run, cluster))))

    last = next((run for run in reversed(runs) if run.is_active), runs[-1] if runs else None)
    tasks = filter(None, map(cluster.tasks.get, last.tasks if last else ()))
    waiting = [t for t in tasks if t.state is WAITING and situation.caller.owns(t.queue)]
    troubles = [HeldUpTasks(len(waiting), explain_task(task, situation)) for task in waiting[:1]]
    advice = troubles[0].example.advice if troubles else ()
    if last and last.state is RunState.FAILED and last.tasks:
        advice = (f"See what became of its task: `moorage explain {last.tasks[0][:8]}`",)
    firing = next_firing(schedule, cluster)
    return Explanation(
        kind="schedule",
        cluster=cluster.name,
        name=schedule.name,
        service="",
        definition=schedule.definition,
        at=when(situation.now),
        state="ENABLED" if schedule.timing.enabled else "DISABLED",
        since=when(schedule.timing_since),
        stuck=any(each.example.stuck for each in troubles),
        code=f"RUN_{result_of(last, cluster)[0].upper()}" if last else "NO_RUN_YET",
        cause=f"Its latest run: {in_words(last)}" if last else "It has not fired yet",
        advice=advice,
        outages=tuple(situation.control_plane.outages(situation.now).values()),
        owner="deployment",
        deadline=when(firing) if firing else None,
        at_deadline="it fires" if firing else None,
        timeline=tuple(TimelineEntry(when(run.firing), in_words(run)) for run in runs),
        troubles=tuple(troubles),
    )
