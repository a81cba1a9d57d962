"""The simulator's quick set, and proof that it can fail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulator import put_back, schedules

SEEDS = 15


def simulate(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tests.simulator", *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_promises_hold_under_faults_and_a_seed_replays_exactly():
    code, output = simulate(0, SEEDS, "--jobs", 2)
    assert code == 0, output
    passed = re.findall(r"^seed \d+ \w+ passed$", output, re.MULTILINE)
    assert len(passed) == SEEDS

    # In another process, on another Redis, and without the seeds that came before.
    assert simulate(SEEDS - 1)[1].splitlines()[0] == passed[-1]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_seeds_that_have_found_faults_pass():
    seeds = {
        178: "a repair that overbooks",
        1693: "RunTask on a lost cluster",
        1698: "a release behind a held daemon",
        3171: "a revision's number that is used twice",
        4269: "a task that is stopped because its definition was lost",
        6113: "a reservation that leaks as an agent reconnects",
        6219: "a gap that a second failover hides",
    }
    code, output = simulate(*(number for seed in seeds for number in (seed, 1)))
    assert code == 0, output


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_firing_of_a_schedule_is_lost_or_doubled():
    code, output = simulate(schedules.SEEDS[0], 6, "--jobs", 2)
    assert code == 0, output
    assert "runs succeeded" in output


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("fault", "first", "complaint"),
    [
        (put_back.a_reservation_without_its_eni_check, 33, "RESOURCE:ENI: .* more is|eni=-"),
        (put_back.a_gang_that_is_reserved_task_by_task, 125, "a gang is partly reserved"),
        (put_back.a_firing_that_is_dropped_in_an_outage, 300_000, "a firing is lost"),
        (put_back.a_firing_that_a_restore_forgets, 300_001, "a firing is doubled"),
        (put_back.an_autoscaler_with_no_gap_between_its_thresholds, 11, "does not come to rest"),
        (put_back.an_agent_that_queues_what_does_not_fit, 48, "queues what it has not admitted"),
        (put_back.a_deadline_that_restarts_with_its_service, 92, "a deadline of root.. passed"),
        (put_back.a_release_that_need_not_prove_itself, 69, "a bad release leaves"),
        (put_back.a_quota_request_that_outlives_a_restore, 114, "a quota file is applied"),
        (put_back.a_sigterm_that_does_not_wait_for_the_proxies, 2, "before its drain had ended"),
    ],
)
def test_the_simulator_catches(fault, first, complaint):
    """To save time it begins at a seed that has caught the fault. Any later one will do."""
    code, output = simulate(first, 400, "--jobs", 1, "--put-back", fault.__name__)
    assert code == 1
    assert re.search(f"^AssertionError: .*({complaint})", output, re.MULTILINE), output
