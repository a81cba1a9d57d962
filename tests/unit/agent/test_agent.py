"""The agent's decisions, and its files."""

import asyncio
import os
import subprocess

import pytest

from moorage_agent.connection import Gateway
from moorage_agent.health_check import HealthTracker
from moorage_agent.host import StatedSize, parse_attributes
from moorage_agent.inventory import AttemptInventory
from moorage_agent.resource_tracker import Oversubscription, ResourceTracker
from moorage_agent.runtimes import logs
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.process.group import ProcessGroup
from moorage_agent.simulated.instance_types import capacity_of
from moorage_agent.state_dir import locked_state_dir
from moorage_core.errors import Invalid, MoorageError
from moorage_core.model.agent_protocol import Report
from moorage_core.model.lifecycle import STOPPED, Health
from moorage_core.model.resources import Demand, Resources
from moorage_core.spec.task_definition import HealthCheck

HOST = Resources(cpu=1024, memory=1024, eni=1, gpu=2)


def test_a_refusal_names_all_that_is_lacking():
    resources = ResourceTracker(HOST)
    resources.admit("a/1", Demand(eni=1, ports=("80/tcp",)))
    assert resources.admit("b/1", Demand(eni=1, ports=("80/tcp", "80/udp"))).shortage == (
        "RESOURCE:ENI, RESOURCE:PORTS: the task needs an ENI slot, with 0 of 1 free; "
        "host port 80/tcp, which is taken"
    )


@pytest.mark.parametrize(
    ("demand", "admitted"),
    [
        (Demand(cpu=2048, memory=2048), True),
        (Demand(cpu=2048, eni=2), False),
        (Demand(gpu=3), False),
        (Demand(ports=("22/tcp",)), False),
    ],
)
def test_only_cpu_and_memory_can_be_oversubscribed(demand, admitted):
    resources = ResourceTracker(HOST, Oversubscription.RUN)
    assert resources.admit("a/1", demand).admitted is admitted
    assert resources.misfits == 1


def test_capacity_and_gpus_are_released_once():
    resources = ResourceTracker(HOST)
    assert resources.admit("a/1", Demand(cpu=512, gpu=1)).gpu_ids == ("0",)
    assert resources.admit("b/1", Demand(cpu=512, gpu=1)).gpu_ids == ("1",)
    resources.release("a/1")
    resources.release("a/1")
    assert resources.admit("c/1", Demand(gpu=1)).gpu_ids == ("0",)
    assert resources.held == Resources(cpu=512, gpu=2)
    assert resources.peak == Resources(cpu=1024, gpu=2)


def test_only_the_latest_forgotten_attempts_are_remembered():
    inventory = AttemptInventory(remembered=2)
    reports = [Report(task="a" * 32, attempt=number, state=STOPPED) for number in (1, 2, 3)]
    for report in reports:
        inventory.add(report)
        inventory.forget([report.attempt_id])
    assert [inventory.was_forgotten(report.attempt_id) for report in reports] == [False, True, True]


@pytest.mark.parametrize(("start_period", "unhealthy_at"), [(0, 30), (60, 80)])
def test_early_probes_do_not_shorten_a_containers_time(start_period, unhealthy_at):
    tracker = HealthTracker(
        HealthCheck(command=["x"], interval=10, retries=3, startPeriod=start_period)
    )
    age = 0
    while tracker.health is Health.UNKNOWN:
        age += tracker.pause(age)
        tracker.record(False, age)
    assert age == pytest.approx(unhealthy_at, abs=0.5)


def test_only_failures_in_a_row_make_a_container_unhealthy():
    tracker = HealthTracker(HealthCheck(command=["x"], retries=2))
    for age, passed in enumerate([True, False, True, False]):
        tracker.record(passed, age)
    assert tracker.health is Health.HEALTHY
    tracker.record(False, 4)
    assert tracker.health is Health.UNHEALTHY


def process_of_the_first_release(files, root):
    (root / "task/app").mkdir(parents=True)
    output = (root / "task/app/current").open("ab")
    files.adopt("task", "app")
    return output


def test_logs_are_cut_back_under_a_writer_and_keep_their_last_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    files = LogFiles(tmp_path / "logs")
    with process_of_the_first_release(files, tmp_path / "logs") as output:
        for number in range(1000):
            os.write(output.fileno(), b"%d\n" % number)
            files.trim(["task"])
    kept = (tmp_path / "logs/task/app" / name for name in ("current", "previous"))
    assert sum(each.stat().st_size for each in kept) <= 200
    assert files.read("task", "", 20)["app"].text.split() == [b"%d" % n for n in range(980, 1000)]
    assert files.read("task", "../task", 20) == {}


def test_a_follower_misses_and_repeats_nothing_when_a_log_is_cut_back(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    files, seen, end = LogFiles(tmp_path / "logs"), b"", 0
    with process_of_the_first_release(files, tmp_path / "logs") as output:
        for number in range(1000):
            os.write(output.fileno(), b"%d\n" % number)
            files.trim(["task"])
            if number % 10 == 9:
                text, end, _ = files.read("task", "", 1, {"app": end})["app"]
                seen += text
    assert seen.split() == [b"%d" % number for number in range(1000)]


def test_only_the_logs_of_long_stopped_tasks_expire(tmp_path):
    files = LogFiles(root := tmp_path / "logs")
    for task in ("running", "old", "recent"):
        files.open(task, "app")
        os.utime(root / task, (0, 0))
    files.close("recent")
    files.expire(running=["running"])
    assert sorted(each.name for each in root.iterdir()) == ["recent", "running"]


async def test_a_process_that_reuses_a_recorded_id_is_spared(tmp_path):
    stranger = await asyncio.create_subprocess_exec(
        "cat", stdin=subprocess.PIPE, start_new_session=True
    )
    (tmp_path / "record").write_text(f"task {'a' * 32}\npid {stranger.pid}\n")
    await (await ProcessGroup.find(tmp_path / "record")).kill()
    await stranger.communicate(b"still here")
    assert stranger.returncode == 0


def test_two_agents_cannot_share_a_state_directory(tmp_path):
    with (
        locked_state_dir(tmp_path, "default"),
        pytest.raises(MoorageError, match="another agent"),
        locked_state_dir(tmp_path, "default"),
    ):
        pass


def test_a_stated_amount_overrides_or_completes_an_instance_type():
    assert capacity_of("m5.xlarge", False, StatedSize(eni=0)) == Resources(4096, 16384, 0)
    assert capacity_of("m5.metal", True, StatedSize(eni=9)).eni == 9


@pytest.mark.parametrize(
    ("instance_type", "advice"),
    [("m5.xlarg", "did you mean m5.xlarge"), ("a1.large", "pass --cpu and --memory$")],
)
def test_an_instance_type_without_figures_gets_advice(instance_type, advice):
    with pytest.raises(Invalid, match=advice):
        capacity_of(instance_type, False, StatedSize())


@pytest.mark.parametrize(
    "pair", ["disk", "=ssd", "a b=c", "a=b\n", "a=" + "x" * 129, "moorage.capability.x="]
)
def test_a_bad_attribute_is_refused(pair):
    with pytest.raises(Invalid, match="--attribute"):
        parse_attributes([pair])


@pytest.mark.parametrize("url", ["localhost:7400", "http://", "http://127.0.0.1:port"])
def test_a_bad_gateway_url_is_refused(url):
    with pytest.raises(Invalid, match="MOORAGE_GATEWAY_URL"):
        Gateway(url, "token")
