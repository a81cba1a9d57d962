"""When scheduled actions fire, and the limits that they leave."""

from bisect import bisect_left

from msgspec.structs import replace

from moorage_core.model.autoscaling import Autoscaling, ScheduledAction
from moorage_core.model.lifecycle import Instant
from moorage_core.model.schedule_expression import read_expression


def armed(action: ScheduledAction, now: Instant) -> ScheduledAction:
    """With its first firing after `now`."""
    return replace(action, next_at=_next_after(action, now))


def fire(scaling: Autoscaling, now: Instant) -> Autoscaling:
    """After an outage, the limits are those that the missed firings would have left."""
    due = [each for each in scaling.actions if 0 < each.next_at <= now]
    if not due:
        return scaling
    actions = tuple(armed(each, now) if each in due else each for each in scaling.actions)
    scaling = replace(scaling, actions=actions)
    if scaling.schedule_suspended:
        return scaling
    for action in sorted(due, key=lambda each: _last_firing(each, now)):
        # If it sets only one limit, and that passes the other, the other follows.
        least = scaling.min if action.min is None else action.min
        most = max(scaling.max, least) if action.max is None else action.max
        by = f"the scheduled action {action.name}"
        scaling = replace(scaling, min=min(least, most), max=most, new_limits=by)
    return scaling


def _next_after(action: ScheduledAction, instant: Instant) -> Instant:
    expression = read_expression(action.expression, action.timezone)
    start = action.start_at or action.created_at
    found = expression.next_after(max(instant, action.start_at - 1), start)
    return found if found and not 0 < action.end_at < found else 0


def _last_firing(action: ScheduledAction, now: Instant) -> Instant:
    """The first instant since it was due after which it had no more to fire."""
    since = range(action.next_at, now + 1)
    return since[bisect_left(since, True, key=lambda at: not 0 < _next_after(action, at) <= now)]
