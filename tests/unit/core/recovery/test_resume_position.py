"""Which deployment events are decided after a recovery, given the positions that Kafka has."""

import pytest
from msgspec.structs import replace

from moorage_core.model.commit import Position
from moorage_core.recovery.account import resume_position

EARLIER_GENERATION, GENERATION = 10**6, 10**9


def time_of(offset):
    return 1000 + offset


def at(offset, ordinal=None, **fields):
    return Position(
        partition=0,
        version=1,
        ordinal=ordinal or offset + 1,
        offset=offset,
        timestamp=time_of(offset),
        **fields,
    )


def repaired_at(offset, **fields):
    return at(offset, EARLIER_GENERATION, recovered=True, **fields)


def resume(published, gap=False):
    return resume_position(at(0), {each.ordinal: each for each in published}, GENERATION, gap=gap)


@pytest.mark.parametrize(
    ("published", "gap", "to_decide"),
    [
        pytest.param([at(1), at(2)], False, [3, 4], id="all were published"),
        pytest.param([at(1), at(3)], False, [2, 4], id="one was not"),
        pytest.param([at(1), at(3)], True, [4], id="it may have been, in a gap"),
        pytest.param(
            [at(1), at(2), repaired_at(2), at(3, EARLIER_GENERATION + 1)],
            False,
            [4],
            id="across an earlier repair",
        ),
        pytest.param(
            [at(2), repaired_at(2), at(3, EARLIER_GENERATION + 1)],
            False,
            [1, 4],
            id="an earlier repair counted one that was never published",
        ),
        pytest.param([at(1), repaired_at(2)], False, [2, 3, 4], id="the same, for its last"),
        pytest.param(
            [repaired_at(2, decided_until=time_of(1))],
            False,
            [3, 4],
            id="an earlier repair had a gap",
        ),
    ],
)
def test_no_event_is_skipped_or_decided_twice(published, gap, to_decide):
    resumed = resume(published, gap)
    assert [each for each in range(5) if not resumed.covers(each, time_of(each))] == to_decide


def test_an_event_that_was_decided_ahead_is_told_from_another_topics_at_its_offset():
    from_the_start = replace(resume([at(3)]), offset=-1)
    assert from_the_start.covers(3, time_of(3))
    assert not from_the_start.covers(3, time_of(3) + 60_000)
