"""What agents report of their tasks' use, with and without cgroups of their own."""

import pytest

from moorage_core.model.agent_protocol import Hello, Loads, Welcome
from tests.host.measuring import started
from tests.host.rig import busy
from tests.support.scripted_gateway import eventually

NO_CGROUPS = 'mount -rt tmpfs none /sys/fs/cgroup; exec "$@"'


@pytest.mark.parametrize(
    ("runtime", "enforced"),
    [
        pytest.param("process", True, marks=pytest.mark.soak),
        ("docker", True),
        pytest.param("docker", False, marks=pytest.mark.soak),
    ],
)
async def test_a_busy_task_is_measured(gateway, unstarted, enforced):
    gateway.answer = Welcome("instance", takes_loads=True)
    if not enforced:
        unstarted.prefix = ["unshare", "--mount", "sh", "-c", NO_CGROUPS, "sh"]
    await unstarted.start()
    assert (gateway.said(Hello)[0].attributes["moorage.limits"] == "enforced") == enforced
    order, _ = await started(gateway, busy("one"), busy("two"), cpu=256)

    load, *_ = await eventually(lambda: [t for each in gateway.said(Loads) for t in each.tasks])
    assert load.task == order.task
    assert 64 < load.cpu < (300 if enforced else 2300)
    assert 0 < load.memory < 64
