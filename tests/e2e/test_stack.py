"""`up`, `down`, `status` and `env`, as a user runs them, on the real servers and services."""

import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import redis
from aiokafka.errors import TopicAuthorizationFailedError

from moorage_controller import kafka
from moorage_stack import software
from moorage_stack.probes import KafkaMetadata
from moorage_stack.servers import KafkaServer, RedisServer
from tests.support.specs import service
from tests.support.stack import MOORAGE, Stack, stack_in, wait_until, wait_until_healthy
from tests.support.tls import certify

SERVERS = ["redis", "kafka", "jaeger"] if software.jaeger_is_available() else ["redis", "kafka"]
SERVICES = [
    "deployment",
    "placement",
    "quota",
    "preemption",
    "agent-gateway",
    "relay",
    "watchdog",
    "api",
    "ingress",
    "proxy",
]


class TestTwoHomesStartedAtOnce:
    @pytest.fixture(scope="class")
    @staticmethod
    def stacks(tmp_path_factory):
        root = tmp_path_factory.mktemp("homes")
        with stack_in(root / "first home") as first, stack_in(root / "second") as second:
            made = certify(root / "certificates", "127.0.0.1")
            secure = ["--ca-file", made.ca_file, "--tls-cert", made.cert_file]
            secure += ["--tls-key", made.key_file]
            with ThreadPoolExecutor() as pool:
                starts = [
                    pool.submit(first.run, "up", "--detach", "--replicas", "placement=2"),
                    pool.submit(second.run, "up", "--detach", "--no-agent", *secure),
                ]
            for start in starts:
                start.result()
            yield first, second

    def test_status_has_a_healthy_row_for_each_replica(self, stacks):
        first, second = stacks
        replicated = [*SERVICES[:2], "placement", *SERVICES[2:]]
        assert [row["name"] for row in first.status()] == [*SERVERS, *replicated, "agent"]
        assert [row["name"] for row in second.status()] == [*SERVERS, *SERVICES]
        for stack in stacks:
            wait_until_healthy(stack)

    def test_they_share_no_address_and_no_credential(self, stacks):
        first, second = (stack.env() for stack in stacks)
        assert [name for name in first if first[name] == second[name]] == [
            "MOORAGE_KAFKA_USERNAME",
            "MOORAGE_KAFKA_MECHANISM",
            "AWS_REGION",
            "AWS_DEFAULT_REGION",
        ]

    def test_the_exports_of_one_do_not_steer_the_other(self, stacks):
        first, second = stacks
        exports = second.env()
        assert first.env(**exports) == first.env()
        assert "already up" in first.run("up", **exports).stdout

    def test_redis_and_kafka_demand_credentials(self, stacks):
        env = stacks[0].env()
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", urlsplit(env["MOORAGE_REDIS_URL"]).port, retry=None).ping()
        bootstrap, username = env["MOORAGE_KAFKA_BOOTSTRAP"], env["MOORAGE_KAFKA_USERNAME"]
        assert not KafkaMetadata(bootstrap, username, env["MOORAGE_KAFKA_PASSWORD"]).problem()
        assert KafkaMetadata(bootstrap, username, "wrong").problem()
        assert KafkaMetadata(bootstrap, "", "").problem()

    async def test_what_env_prints_deploys_and_issues_but_forges_no_state(self, stacks):
        stack = stacks[0]
        async with stack.client(timeout=30) as client, client.task_changes(group_id="any"):
            assert (await (await client.deploy(service("web", 0))).wait(60)).ok
        for topic in kafka.TASK_STATE, kafka.TRANSITIONS, kafka.CLUSTER_EVENTS:
            async with kafka.producer(stack.endpoints(), timeout=30) as producer:
                with pytest.raises(TopicAuthorizationFailedError):
                    await producer.send_and_wait(topic, b"{}")
        issued = stack.report("credentials", "issue", "viewer", "someone")
        assert "web" in stack.run("services", **issued).stdout

    def test_with_a_certificate_the_api_and_the_gateway_speak_tls(self, stacks):
        stack = stacks[1]
        env = stack.env()
        assert env["MOORAGE_GATEWAY_URL"].startswith("https://")
        aws = [sys.executable, "-m", "awscli", "ecs", "list-container-instances"]
        with stack.simulating(1):
            listed = subprocess.check_output(aws, env=stack.environ | env)
        assert len(json.loads(listed)["containerInstanceArns"]) == 1

    def test_a_new_join_token_drops_no_agent(self, stacks):
        stack = stacks[0]
        old = stack.env()["MOORAGE_JOIN_TOKEN"]
        said = stack.run("credentials", "rotate-join-token").stdout
        assert said == f"export MOORAGE_JOIN_TOKEN={stack.env()['MOORAGE_JOIN_TOKEN']}\n"
        late = stack.run("agent", "--simulate", "m5.large", succeeds=False, MOORAGE_JOIN_TOKEN=old)
        assert "refused the join token" in late.stderr

        pids = {row["name"]: row["pid"] for row in stack.status()}
        os.kill(pids["agent-gateway"], signal.SIGKILL)
        wait_until(lambda: stack.home.log("agent-gateway").read_text().count(" joined ") >= 2)
        assert stack.status()[-1]["pid"] == pids["agent"]
        with stack.simulating(1):
            wait_until_healthy(stack)

    def test_nothing_is_open_to_other_hosts_or_users(self, stacks):
        stack = stacks[0]
        env = stack.env()
        secrets = [
            value for name, value in env.items() if name.endswith(("PASSWORD", "TOKEN", "KEY"))
        ]
        secrets.append(urlsplit(env["MOORAGE_REDIS_URL"]).password)
        for process in stack.processes():
            assert {each.laddr.ip for each in process.net_connections()} <= {"127.0.0.1"}
            assert not any(secret in " ".join(process.cmdline()) for secret in secrets)
        assert stat.S_IMODE(stack.home.root.stat().st_mode) == 0o700
        for path in *stack.home.root.glob("*"), *stack.home.root.glob("*/*"):
            if path.is_file() and any(secret.encode() in path.read_bytes() for secret in secrets):
                assert stat.S_IMODE(path.stat().st_mode) == 0o600, path

    def test_status_names_a_hung_service_and_its_log(self, stacks):
        stack = stacks[0]
        [pid] = [row["pid"] for row in stack.status() if row["name"] == "quota"]
        os.kill(pid, signal.SIGSTOP)
        try:
            said = stack.run("status").stdout
        finally:
            os.kill(pid, signal.SIGCONT)
        assert f"did not answer within 3 s\n{'':34}its log is {stack.home.log('quota')}\n" in said
        targets = json.loads(stack.run("status", "--targets").stdout)
        assert {"quota", "api"} <= {each["labels"]["service"] for each in targets}
        wait_until_healthy(stack)

    def test_killed_processes_are_restarted(self, stacks):
        stack = stacks[0]
        victims = {row["pid"] for row in stack.status() if row["name"] in ("redis", "relay")}
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not victims & {row["pid"] for row in stack.status()})
        wait_until_healthy(stack)

    def test_down_after_the_supervisor_was_killed_stops_that_home_only(self, stacks):
        first, second = stacks
        second.kill_supervisor()
        assert "has died" in second.run("status", succeeds=False).stderr
        second.run("down")
        assert second.processes() == []
        wait_until_healthy(first)

    def test_up_after_the_supervisor_was_killed_keeps_ports_and_credentials(self, stacks):
        stack = stacks[0]
        env, abandoned = stack.env(), stack.processes()
        stack.kill_supervisor()
        stack.run("up", "--detach")
        assert stack.env() == env
        assert not set(abandoned) & set(stack.processes())
        wait_until_healthy(stack)


def test_in_the_foreground_on_own_servers_until_ctrl_c(tmp_path):
    with (
        RedisServer(tmp_path / "redis") as own_redis,
        KafkaServer(tmp_path / "kafka") as own_kafka,
        stack_in(tmp_path / "home") as stack,
    ):
        options = [
            f"--redis-url=redis://127.0.0.1:{own_redis.port}",
            f"--kafka-bootstrap={own_kafka.bootstrap}",
            f"--kafka-username={own_kafka.username}",
            f"--kafka-password-file={own_kafka.directory / 'password'}",
        ]
        assert "Cannot use your redis" in stack.run("up", *options, succeeds=False).stderr

        options.append(f"--redis-password-file={own_redis.directory / 'password'}")
        command = [*MOORAGE, "up", *options]
        with subprocess.Popen(command, env=stack.environ, stdout=subprocess.PIPE, text=True) as up:
            try:
                assert any("Ctrl-C" in line for line in up.stdout)
                assert stack.status()[:2] == [
                    {"name": "redis", "pid": None, "healthy": True},
                    {"name": "kafka", "pid": None, "healthy": True},
                ]
            finally:
                up.send_signal(signal.SIGINT)
            assert up.wait() == 0
        assert stack.processes() == []
        assert redis.Redis.from_url(own_redis.url).ping()


@pytest.mark.parametrize("command", ["status", "env"])
def test_a_stack_that_is_down_is_said_to_be(tmp_path, command):
    result = Stack(tmp_path).run(command, "--json", succeeds=False)
    assert result.stdout == ""
    [message] = result.stderr.splitlines()
    assert "not running" in message


def test_a_bad_setting_is_refused_before_anything_starts(tmp_path):
    with stack_in(tmp_path / "home") as stack:
        result = stack.run("up", succeeds=False, MOORAGE_STUCK_AFTER="[bold]soon")
        assert "MOORAGE_STUCK_AFTER='[bold]soon'" in result.stderr
        assert not stack.home.root.exists()
