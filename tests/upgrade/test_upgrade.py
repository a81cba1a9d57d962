"""A stack of the last release is upgraded in use: first its control plane, then its agent.

Everything is done as an operator would do it, with the default settings.
"""

import asyncio
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from moorage_core.model.exec_protocol import EXEC
from moorage_core.model.instance import CAPABILITY_PREFIX
from moorage_core.spec.capabilities import capability_names
from moorage_stack.servers import RedisServer
from tests.support.api import api_without_kafka
from tests.support.ecs import Ecs
from tests.support.names import look_up
from tests.support.stack import MOORAGE, wait_until, wait_until_healthy
from tests.upgrade import release
from tests.upgrade.site import Site

WAIT = "--wait", "--timeout", "120"
QUOTA = {"queues": [{"name": "root.shop", "max": {"cpu": 1024, "memory": 1024, "tasks": 4}}]}


def assert_kept(before, after, path="state"):
    """A later version may add fields to a record, and may change nothing else."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in after, f"{path} has lost {key}"
            assert_kept(value, after[key], f"{path}.{key}")
    elif isinstance(before, list):
        assert len(after) == len(before), f"{path} was {before}, and is {after}"
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            assert_kept(old, new, f"{path}[{index}]")
    else:
        assert after == before, path


def web(site):
    """It has fields that the release only stored. Acting on them must not break it."""
    stored = {
        "logConfiguration": {"logDriver": "awslogs", "options": {"awslogs-group": "web"}},
        "ulimits": [{"name": "nofile", "softLimit": 1024, "hardLimit": 1024}],
    }
    return {
        "serviceName": "web",
        "queue": "root.shop",
        "tags": [{"key": "team", "value": "shop"}],
        "taskDefinition": site.definition("web", "web", **stored),
    }


def second_api_release(site):
    """Its tasks turn healthy only once the gate exists, so the rollout spans the upgrade."""
    check = {"command": ["CMD", "test", "-e", str(site.gate)], "interval": 5}
    check |= {"startPeriod": 300, "retries": 10}
    definition = site.definition("api", "api-2", healthCheck=check)
    return {"id": "second-release", "serviceName": "api", "taskDefinition": definition}


def redis_files_have(site, text):
    try:
        files = site.stack.home.data("redis").rglob("*")
        return any(text in path.read_bytes() for path in files if path.is_file())
    except FileNotFoundError:  # Redis is replacing its append-only file.
        return redis_files_have(site, text)


def use_the_release(site):
    stack = site.stack
    stack.run("up", "--detach", "--no-agent")
    site.join_token = stack.report("credentials", "issue", "agent", "hosts")
    site.operator = stack.report("credentials", "issue", "operator", "ops")
    key = stack.report("keys", "create", "pipeline")
    api = SimpleNamespace(api_url=stack.env()["AWS_ENDPOINT_URL"])
    site.ecs = Ecs(api, key["accessKeyId"], key["secretAccessKey"]).client
    site.access_key = {
        "MOORAGE_ACCESS_KEY_ID": key["accessKeyId"],
        "MOORAGE_SECRET_ACCESS_KEY": key["secretAccessKey"],
    }
    site.key_secret = key["secretAccessKey"].encode()
    assert redis_files_have(site, site.key_secret)
    site.start_agent(stack.command)

    stack.run("quota", "apply", site.write("quota", QUOTA))
    too_big = site.definition("too-big", "too-big", memory=10**6)
    site.deploy({"serviceName": "too-big", "taskDefinition": too_big})
    site.deploy(web(site) | {"desiredCount": 2}, *WAIT)
    first = site.definition("api", "api-1")
    site.deploy({"serviceName": "api", "desiredCount": 2, "taskDefinition": first}, *WAIT)
    site.ecs.register_task_definition(**site.definition("job", "job"))
    site.ecs.run_task(taskDefinition="job", startedBy="cron")
    site.deploy(second_api_release(site))

    wait_until(lambda: len(site.running()) == len(site.processes()) == 7)
    assert site.service("api")["deployments"][0]["rolloutState"] == "IN_PROGRESS"
    stack.run("backup", site.backup)


def upgrade_the_control_plane(site):
    before, exports = site.state(), site.stack.env()
    site.stack.run("down")
    site.stack.command = MOORAGE
    site.stack.run("up", "--detach", "--no-agent")
    wait_until(lambda: len(site.running()) == 7 and site.service("web")["runningCount"] == 2)
    wait_until(lambda: site.instances()[0]["agentConnected"])
    issue_the_operator_again(site)

    assert_kept(before, site.state())
    assert site.stack.env()["AWS_SECRET_ACCESS_KEY"] == exports["AWS_SECRET_ACCESS_KEY"]
    assert site.stack.env()["MOORAGE_JOIN_TOKEN"] == exports["MOORAGE_JOIN_TOKEN"]
    wait_until(lambda: not redis_files_have(site, site.key_secret))
    assert_audit_passes(site)

    assert {"ingress", "proxy"} <= {row["name"] for row in site.stack.status()}
    wait_until_healthy(site.stack)
    name_server = site.stack.env()["MOORAGE_DNS_ADDRESS"]
    wait_until(lambda: asyncio.run(look_up(name_server, "web", "A")))


def issue_the_operator_again(site):
    """Until then it has a login to Redis and no access key, and is told what to do."""
    stack, again = site.stack, ("credentials", "issue", "operator", "ops", "--replace")
    assert "--replace" in stack.run("tasks", succeeds=False, **site.operator).stderr
    assert " ".join(again) in stack.run("credentials", "list").stderr
    stack.run("backup", site.root / "as-before", **site.operator)
    earlier, site.operator = site.operator, stack.report(*again)
    assert "refused" in stack.run("backup", site.root / "no", succeeds=False, **earlier).stderr


def scale_on_the_released_agent(site):
    before = site.processes("web")
    answer = site.deploy(web(site) | {"desiredCount": 3}, *WAIT)
    assert any("image" in warning for warning in answer["warnings"])
    wait_until(lambda: len(site.processes("web")) == 3)
    assert site.processes("web") > before


def capabilities(site):
    [instance] = site.instances()
    names = (attribute["name"] for attribute in instance["attributes"])
    return {name.removeprefix(CAPABILITY_PREFIX) for name in names if CAPABILITY_PREFIX in name}


def upgrade_the_agent(site):
    before = site.state()
    assert capabilities(site) == set()
    site.agent.send_signal(signal.SIGUSR1)
    assert site.agent.wait(60) == 0
    site.start_agent(MOORAGE)
    wait_until(lambda: capabilities(site) == {*capability_names(), EXEC})
    wait_until(lambda: site.service("web")["runningCount"] == 3)

    assert_kept(before, site.state())
    assert_audit_passes(site)
    [job] = site.running(startedBy="cron")
    for credential in site.operator, site.access_key:
        assert site.stack.report("logs", job["taskArn"], **credential) == {"app": "job\n"}


def replace_the_oldest_task(site):
    """It is one that was started before the upgrade."""
    before = site.processes("web")
    stopped_before = {task["taskArn"] for task in site.tasks(desiredStatus="STOPPED")}
    oldest = min(before, key=psutil.Process.create_time)
    oldest.kill()
    wait_until(lambda: len(site.processes("web") - {oldest}) == 3)
    wait_until(lambda: len(site.running(serviceName="web")) == 3)
    assert site.processes("web") > before - {oldest}
    stopped = site.tasks(desiredStatus="STOPPED")
    [killed] = [task for task in stopped if task["taskArn"] not in stopped_before]
    assert killed["containers"][0]["exitCode"] == 128 + signal.SIGKILL


def finish_the_rollout(site):
    started_by_the_release = site.processes("api-2")
    assert len(site.processes("api-1")) == 2
    site.gate.touch()
    # The same id asks for the answer to the event that the release accepted.
    assert site.deploy(second_api_release(site), *WAIT)["result"] == "completed"
    assert site.processes("api-1") == set()
    assert site.processes("api-2") == started_by_the_release


def scale_up_to_the_quota(site):
    site.ecs.update_service(service="web", desiredCount=5)

    def blockers():
        tasks = site.stack.report("tasks", "--service", "web")
        return [task["moorage"].get("blocker") for task in tasks if "startedAt" not in task]

    wait_until(lambda: blockers() == ["QUOTA:TASKS"])
    wait_until(lambda: len(site.processes("web")) == 4)


def restore_the_backup_into_an_empty_redis(site):
    with RedisServer(site.root / "empty") as redis:
        site.stack.run("restore", site.backup, MOORAGE_REDIS_URL=redis.url)
        asyncio.run(check_through_an_api(site, redis))


async def check_through_an_api(site, redis):
    def check(elsewhere):
        services = site.stack.report("services", **elsewhere)
        counts = {each["serviceName"]: each["desiredCount"] for each in services}
        assert counts == {"api": 2, "too-big": 1, "web": 2}
        assert len(site.stack.report("tasks", **elsewhere)) == 8
        # The operator got its key after the backup.
        created = [key for key in site.stack.report("keys", "list") if not key["ofCredential"]]
        assert site.stack.report("keys", "list", **elsewhere) == created

    async with api_without_kafka(redis) as endpoints:
        await asyncio.to_thread(check, endpoints.as_env())


def restore_the_backup_under_the_running_stack(site):
    """The ledger is rolled forward from the backup, so the work since then is kept too."""
    before = site.processes()
    site.stack.run("restore", "--replace", site.backup)
    wait_until(lambda: site.service("web")["desiredCount"] == 5)
    wait_until(lambda: len(site.running()) == len(before))
    wait_until(lambda: site.instances()[0]["agentConnected"])
    site.deploy({"action": "delete", "serviceName": "too-big"}, *WAIT)
    assert site.processes() == before
    wait_until(lambda: not redis_files_have(site, site.key_secret))
    assert_audit_passes(site)


def assert_audit_passes(site):
    [audit] = site.stack.report("audit", **site.operator)
    assert (audit["agents"], audit["mismatches"]) == (1, [])


@pytest.fixture
def site(tmp_path):
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o755)  # A root agent runs tasks as nobody.
        site = Site(tmp_path, Path(shared), release.install())
        try:
            yield site
        finally:
            site.close()


@pytest.mark.timeout(900)
def test_an_upgrade_restarts_no_task_and_loses_nothing(site):
    use_the_release(site)
    job = site.processes("job")

    upgrade_the_control_plane(site)
    scale_on_the_released_agent(site)
    replace_the_oldest_task(site)

    upgrade_the_agent(site)
    replace_the_oldest_task(site)
    finish_the_rollout(site)
    scale_up_to_the_quota(site)
    restore_the_backup_into_an_empty_redis(site)
    restore_the_backup_under_the_running_stack(site)

    assert site.processes("job") == job
