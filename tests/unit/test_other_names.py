"""No reason that a team is given names another team's service, task or queue."""

import ast
import re
from pathlib import Path

import pytest

import moorage_core
from moorage_core.model.other_names import without_other_names

CORE = Path(moorage_core.__file__).parent
READ_EVERY_TEAMS_RECORDS = ("scheduler", "preemption", "explain", "plan")
MAY_BE_A_NAME = re.compile(
    r"\b(names?|services?|groups?|queues?|id|definition|kept_for|writer|daemons)\b|_queue|_name"
)

REMOVED_BY_A_PHRASE = {
    "scheduler/instance_rules.py": [
        "daemons",
        *2 * ["fleet.kept_for(row, self.share_of)"],
        "task.id[:8]",
        "task.service or task.group",
        "writer",
    ],
    "preemption/for_task/preempt.py": [
        "guaranteeing_queue",
        "service.name",
        "service.spec.target.priority",
    ],
}
THE_READERS_OWN = {
    "scheduler/feasibility.py": [*2 * ["queue.name"]],
    "scheduler/instance_rules.py": ["name", *4 * ["self._name"]],
    "scheduler/fleet.py": ["name"],
    "scheduler/gang_fit.py": [
        "in_words(queue.max, [index])",
        "queue.max[index] // wanted",
        "queue.name",
    ],
    "scheduler/volume_ties.py": ["task.id[:8]", "task.service"],
    "preemption/for_quota/choose_victims.py": [
        "', '.join(names[:_MAX_NAMED_QUEUES])",
        "queue.name",
    ],
    "preemption/for_task/preempt.py": ["victim.queue"],
    "explain/diagnosis.py": [
        "container.name",
        "host.id[:8]",
        "service.upper().replace('-', '_')",
        *2 * ["task.id[:8]"],
    ],
    "explain/of_drain.py": ["name"],
    "explain/of_gang.py": ["waiting.queue"],
    "explain/of_service.py": [
        "release.spec.target.definition",
        "service.status.blocker",
        *2 * ["task.id[:8]"],
    ],
    "explain/of_task.py": ["service.status.blocker", "task.id"],
    "explain/remedies.py": [
        "each.id[:8]",
        "each.queue",
        "each.service or each.group",
        "full.queue",
        *2 * ["host.id[:8]"],
        "name",
        "words.listed(names)",
    ],
    "explain/situation.py": ["name"],
    "explain/stall_remedies.py": ["queue"],
    "explain/traffic.py": ["each.name"],
    "explain/why_here.py": ["counts[host.id]"],
    "explain/why_stopped.py": ["task.definition", *2 * ["task.id[:8]"], "task.queue"],
    "plan/deployment_plan.py": ["plan.service"],
}
"""Or shared by all, as a host and the queues above its own are, or for administrators alone."""


def names_in_messages(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    values = (ast.unparse(each.value) for each in nodes if isinstance(each, ast.FormattedValue))
    return sorted(filter(MAY_BE_A_NAME.search, values))


def test_every_name_in_a_message_has_been_thought_about():
    """For a new one that can be another team's, add a phrase to other_names.py and a case below."""
    paths = (path for each in READ_EVERY_TEAMS_RECORDS for path in (CORE / each).rglob("*.py"))
    found = {str(path.relative_to(CORE)): names_in_messages(path) for path in paths}
    assert {file: names for file, names in found.items() if names} == {
        file: sorted(REMOVED_BY_A_PHRASE.get(file, []) + THE_READERS_OWN.get(file, []))
        for file in REMOVED_BY_A_PHRASE | THE_READERS_OWN
    }


@pytest.mark.parametrize(
    "reason",
    [
        "Preempted in queue root.a for service theirs, which has the higher priority -3",
        "Preempted in queue q for service a, which is within the guarantee of queue root.theirs",
        "Preempted in queue root.a for service theirs, which is within the guar",
        "lacks 1 cpu: 0 of 8 free, and 2 kept for it, theirs and 3 more, and 1 held",
        "host port 80/tcp is kept for family:theirs, other, theirs-2",
        "a daemon must start there first; capacity is kept for theirs",
        "the shared volume data is written by task 0theirs0 (theirs)",
        "Task 0theirs0 writes the shared volume data (refused by a)",
        "it is impaired: no engine; and quarantined: cannot pull theirs:1",
    ],
)
def test_a_name_is_removed_once_and_for_all(reason):
    plain = without_other_names(reason)
    assert "theirs" not in plain
    assert without_other_names(plain) == plain


def test_a_reason_that_names_nothing_is_left_alone():
    reason = "waiting for tasks to stop; capacity on a is kept for it"
    assert without_other_names(reason) == reason
