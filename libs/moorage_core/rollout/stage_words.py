"""A strategy's steps, and where a release stands among them, as the commands print them."""

import math

from moorage_core.model.durations import duration_in_words
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import Service
from moorage_core.model.strategy import Stage, Strategy

_DOING = {
    Stage.PRE_SCALE_UP: "no new task has started",
    Stage.SCALE_UP: "the new tasks are starting beside the old ones",
    Stage.POST_SCALE_UP: "the new tasks are up, and get no traffic",
    Stage.TEST_TRAFFIC_SHIFT: "test traffic is moving to the new tasks",
    Stage.POST_TEST_TRAFFIC_SHIFT: "the new tasks get only test traffic",
    Stage.CLEAN_UP: "the old tasks are stopping",
}


def describe_steps(strategy: Strategy, desired: int) -> list[str]:
    """One line for each, in order."""

    def pauses(stage: Stage) -> list[str]:
        return [
            f"pause at {stage} until it is promoted; after {_time(hook.timeout)}, "
            + ("go on" if hook.continues_on_timeout else "roll back")
            for hook in strategy.hooks
            if stage in hook.stages
        ]

    lines = pauses(Stage.PRE_SCALE_UP)
    if not strategy.steps:
        return [*lines, "replace the tasks by a rolling update"]
    tasks = "1 new task" if desired == 1 else f"{desired:,} new tasks"
    lines += f"start {tasks} beside the old ones", *pauses(Stage.POST_SCALE_UP)
    lines += pauses(Stage.POST_TEST_TRAFFIC_SHIFT)
    for step in strategy.steps:
        lines += pauses(Stage.PRE_PRODUCTION_TRAFFIC_SHIFT)
        waits = step.bake_time and step.percent < 100
        wait = f", and wait {_time(step.bake_time)}" if waits else ""
        lines.append(f"send {step.percent:g}% of the traffic to the new tasks{wait}")
    lines += pauses(Stage.POST_PRODUCTION_TRAFFIC_SHIFT)
    if bake_time := strategy.steps[-1].bake_time:
        lines.append(f"keep the old tasks for {_time(bake_time)}, for an instant rollback")
    return [*lines, "stop the old tasks"]


def describe_stage(service: Service, now: Instant) -> str | None:
    """None unless a staged release is under way."""
    staged = service.deployment.staged
    if staged is None or not service.deployment.in_progress:
        return None
    if not (staged.strategy.steps or staged.pause):
        return None
    doing = _DOING.get(staged.stage, f"the new tasks get {staged.percent:g}% of the traffic")
    name = staged.strategy.name
    if pause := staged.pause:
        then = "goes on" if pause.continues_on_timeout else "is rolled back"
        return (
            f"the {name} release is paused at {staged.stage}: {doing}. "
            f"Unless it is promoted, it {then} in {_left(pause.expires_at, now)}"
        )
    if staged.bake_ends > now:
        following = "the old tasks stop" if staged.stage is Stage.BAKE_TIME else "the next step is"
        doing += f", and {following} in {_left(staged.bake_ends, now)}"
    return f"the {name} release is at {staged.stage}: {doing}"


def _time(seconds: float) -> str:
    return duration_in_words(round(seconds * 1000))


def _left(deadline: Instant, now: Instant) -> str:
    """Rounded up, so that a CI log gets few lines of a countdown."""
    seconds = max(deadline - now, 1) / 1000
    unit = 3600 if seconds > 3600 else 60 if seconds > 60 else 5
    return _time(unit * math.ceil(seconds / unit))
