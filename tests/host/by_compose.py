"""docker-compose.yml, read by the real Compose, and run without an engine."""

import asyncio
import contextlib
import json
import os

import pytest

from moorage_stack.options import SERVICES
from tests.host import compose
from tests.host.lan import Lan
from tests.support.plane import until
from tests.support.specs import service
from tests.support.stack import MOORAGE
from tests.support.tls import forwarding


@pytest.fixture
def project(tmp_path):
    compose.prepare(directory := tmp_path / "a project", "localhost")
    return directory


@pytest.fixture
def model(project):
    result = compose.read(project, MOORAGE_HOST="localhost")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_nothing_has_a_default_password_or_is_open_to_other_hosts(project, model):
    assert "MOORAGE_HOST" in compose.read(project).stderr
    assert model["services"].keys() >= SERVICES.keys()
    for name, each in model["services"].items():
        assert "container_name" not in each
        assert {port["host_ip"] for port in each.get("ports", ())} <= {"127.0.0.1"}
        assert not [v for v in each.get("environment", ()) if v.endswith(("PASSWORD", "TOKEN"))]
        administrators = {"redis-password", "kafka-password"}
        held = administrators & {secret["source"] for secret in each.get("secrets", ())}
        assert bool(held) == (name == "credentials")
    assert "ports" not in model["services"]["placement"]


@pytest.mark.timeout(600)
async def test_its_commands_and_settings_run_a_service_and_trace_it(project, model, tmp_path):
    async def moorage(*arguments):
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", '. etc/admin.env; exec "$@"', "-", *MOORAGE, *arguments),
            cwd=project,
            env={"PATH": os.defpath, "MOORAGE_HOME": str(tmp_path / "none")},
            stdout=asyncio.subprocess.PIPE,
        )
        said, _ = await process.communicate()
        assert process.returncode == 0, said
        return said.decode()

    async with contextlib.AsyncExitStack() as stack:
        lan = stack.enter_context(Lan(tmp_path))
        lan.script("wget", 'exec busybox wget "$@"')
        scale = dict.fromkeys(model["services"], 1) | {"placement": 3}
        containers = {
            name: [compose.Container(lan, model, name, number) for number in range(count)]
            for name, count in scale.items()
        }
        for name, [first, *_] in containers.items():
            assert name == "credentials" or not await first.is_healthy()
            for port in first.service.get("ports", ()):
                published = port["host_ip"], int(port["published"])
                inside = first.machine.address, port["target"]
                await stack.enter_async_context(forwarding(published, inside))
        await compose.up(containers)

        [credentials] = containers["credentials"]
        await credentials.start()  # As at every later `up`.
        await credentials.reach("service_completed_successfully")
        event = service("web", 2, network="host", command=["sh", "-c", "echo up; sleep 600"])
        (project / "web.json").write_text(json.dumps(event))
        await moorage("deploy", "web.json", "--wait")
        tasks = [task["taskArn"][-32:] for task in json.loads(await moorage("tasks", "--json"))]
        assert len(tasks) == 2
        assert "up" in await moorage("logs", tasks[0])
        spans = containers["jaeger"][0].machine.root / "log"
        await until(lambda: all(task in spans.read_text() for task in tasks), timeout=120)
