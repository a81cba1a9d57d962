import pytest

from moorage_agent.cgroups.cgroup import UNIFIED, V1, V2
from moorage_agent.load_reporter import load_of
from moorage_agent.runtimes.meters import Meter, of_cgroups, of_engine_stats
from moorage_core.model.agent_protocol import Report
from moorage_core.model.lifecycle import RUNNING


def test_both_versions_of_cgroups_are_read_and_an_unused_or_removed_one_is_not(tmp_path):
    files = {
        "v1/cpuacct.usage": "2500000000",
        "v1/memory.usage_in_bytes": "900",
        "v1/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
        "v2/cpu.stat": "usage_usec 2500000",
        "v2/memory.current": "900",
        "v2/memory.stat": "inactive_file 200",
        "unused/cpu.stat": "usage_usec 0",
        "unused/memory.current": "0",
        "unused/memory.stat": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    groups = {name: V2({UNIFIED: tmp_path / name}, name) for name in ("v2", "unused", "removed")}
    groups["v1"] = V1(dict.fromkeys(("cpuacct", "memory"), tmp_path / "v1"), "v1")

    found = {name: meter[1:] for name, meter in of_cgroups(groups).items()}
    assert found == {"v1": (2.5, 700), "v2": (2.5, 700)}


@pytest.mark.parametrize("cache", ["total_inactive_file", "inactive_file"])
def test_an_engines_figures_leave_out_the_cache_and_blank_ones_are_none(cache):
    cpu = {"cpu_stats": {"cpu_usage": {"total_usage": 2 * 10**9}}}
    memory = {"memory_stats": {"usage": 900, "stats": {cache: 200}}}
    assert of_engine_stats(cpu | memory)[1:] == (2, 700)
    assert of_engine_stats(cpu | {"memory_stats": {}}) is None
    assert of_engine_stats({"cpu_stats": {"cpu_usage": {"total_usage": 0}}} | memory) is None


def test_a_count_that_fell_gives_no_load_and_one_that_stood_still_gives_zero():
    report, before = Report(task="a" * 32, attempt=1, state=RUNNING), Meter(10, 5, 0)
    assert load_of(report, before, Meter(14, 7, 2**21)).cpu == 512
    assert load_of(report, before, Meter(14, 5, 2**21)).cpu == 0
    assert load_of(report, before, Meter(14, 1, 2**21)) is None
