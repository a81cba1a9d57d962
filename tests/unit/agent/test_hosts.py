"""The decisions behind limits, task networks and the engine's requests."""

import grp
import math
import os
import pwd
from ipaddress import IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage_agent.cgroups import cpu_split
from moorage_agent.cgroups.tree import places
from moorage_agent.errors import CannotStart
from moorage_agent.network import addresses
from moorage_agent.runtimes.process.user import names_of
from moorage_core.errors import Invalid
from tests.simulator import put_back
from tests.support.docker import request_for

ALL = math.inf


def run_for(ticks, shares, wants, division=None, threads=None):
    """A kernel with idle cores: under the task's cap it serves threads alike, up to their caps.

    A cap that has just been written is good for three periods of a tick, instead of two.
    """
    division = division or cpu_split.undivided(shares)
    threads = threads or [1] * len(shares)
    by_threads = [sum(shares) * each / sum(threads) for each in threads]
    before = division.caps
    for _ in range(ticks):
        written = [
            old != pytest.approx(new) for old, new in zip(before, division.caps, strict=True)
        ]
        allowed = [
            cap * (1.5 if new else 1) for cap, new in zip(division.caps, written, strict=True)
        ]
        used = cpu_split.max_min(by_threads, list(map(min, wants, allowed)))
        before, division = division.caps, cpu_split.divide(shares, division, used, any(written))
    return used, division


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ([750, 250], [750, 250]),
        ([300, 100], [750, 250]),
        ([500, 0, 0], [500, 250, 250]),
        ([1000, 0], [952, 48]),
    ],
)
def test_shares_fill_the_task_and_starve_nobody(stated, expected):
    assert cpu_split.shares(1000, stated) == pytest.approx(expected, abs=1)


def test_what_a_partly_busy_container_leaves_goes_to_the_others_by_their_shares():
    (light, large, small), _ = run_for(5, [500, 375, 125], [100, ALL, ALL])
    assert light == 100
    assert large + small > 870
    assert large / small == pytest.approx(3)


@pytest.mark.parametrize("threads", [1, 8, 64])
def test_a_share_that_was_lent_is_back_within_a_second(threads):
    (_, alone), lent = run_for(3, [768, 256], [0, ALL])
    assert alone > 1000
    used, _ = run_for(5, [768, 256], [ALL, ALL], lent, [1, threads])
    assert used == pytest.approx([768, 256])


def test_shares_without_the_split_are_caught(monkeypatch):
    put_back.shares_without_the_split(monkeypatch.setattr)
    with pytest.raises(AssertionError, match="512"):
        test_a_share_that_was_lent_is_back_within_a_second(threads=1)


def test_a_container_that_is_held_up_for_a_moment_lends_nothing_but_one_that_slows_does():
    shares = [768, 256]
    division = cpu_split.undivided(shares)
    for large in [768, 500, 768, 600, 450, 650, 768]:
        division = cpu_split.divide(shares, division, [large, 256])
        assert division.caps == pytest.approx(shares)
    (_, small), _ = run_for(7, shares, [500, ALL], division)
    assert small == pytest.approx(1024 - 500 * 1.12 - 10.24)


@given(st.lists(st.tuples(st.integers(0, 400), st.floats(0, 5000)), min_size=1, max_size=10))
def test_no_cap_is_below_its_share_or_above_the_task(containers):
    stated, used = zip(*containers, strict=True)
    shares = cpu_split.shares(4000, stated)
    caps = cpu_split.divide(shares, cpu_split.undivided(shares), used).caps
    assert all(share - 1e-6 <= cap <= 4000 + 1e-6 for share, cap in zip(shares, caps, strict=True))


def test_a_group_is_found_under_a_mount_of_part_of_its_hierarchy():
    mounts = "1 0 0:1 /box /sys/fs/cgroup/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct"
    found = places(mounts, "2:cpu,cpuacct:/box/agent\n1:memory:/")
    assert {name: str(each.directory) for name, each in found.items()} == dict.fromkeys(
        ("cpu", "cpuacct"), "/sys/fs/cgroup/cpu,cpuacct/agent"
    )


def test_a_subnet_that_the_host_routes_is_not_chosen():
    first = addresses.choose_subnet("ab", [])
    assert not addresses.choose_subnet("ab", [first.supernet(4)]).overlaps(first.supernet(4))
    assert addresses.choose_subnet("ab", [IPv4Network("10.0.0.0/8")]) is None


@pytest.mark.parametrize("text", ["10.0.0.1/24", "10.0.0.0/8", "10.0.0.0/31", "fd00::/64"])
def test_a_bad_subnet_is_refused(text):
    with pytest.raises(Invalid, match="--task-subnet"):
        addresses.parse_subnet(text)


def test_a_name_server_on_loopback_is_passed_over():
    stub, real = "nameserver 127.0.0.53\n", "# note\nsearch lan\nnameserver 192.0.2.9\n"
    assert addresses.resolver_file([stub, real], []) == "nameserver 192.0.2.9\nsearch lan\n"
    assert addresses.resolver_file([stub], []) is None
    assert addresses.resolver_file([], ["192.0.2.1"]) == "nameserver 192.0.2.1\n"


def test_a_container_may_name_the_agents_own_user():
    user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(os.getegid()).gr_name
    assert names_of(None) >= {user, f"{user}:{group}", f"{os.geteuid()}:{group}"}
    assert f"{user}:{os.getegid() + 1}" not in names_of(None)


def test_a_container_sees_only_the_gpus_that_it_was_given():
    assert request_for(("1", "3"))["HostConfig"]["DeviceRequests"][0]["DeviceIDs"] == ("1", "3")
    assert "NVIDIA_VISIBLE_DEVICES=void" in request_for()["Env"]
    wants_all = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    variables = request_for(("1", "3"), environment=wants_all)["Env"]
    assert [each for each in variables if "NVIDIA" in each] == ["NVIDIA_VISIBLE_DEVICES=1,3"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image": "a/../../containers/b"}, "not the name of an image"),
        ({"mountPoints": [{"sourceVolume": "v", "containerPath": "/v"}]}, "not among"),
        (
            {
                "mountPoints": [{"sourceVolume": "v", "containerPath": "/v:ro"}],
                "volumes": [{"name": "v"}],
            },
            "no colon",
        ),
    ],
)
def test_text_that_the_engine_would_misread_is_refused(fields, cause):
    with pytest.raises(CannotStart, match=cause):
        request_for(**fields)
