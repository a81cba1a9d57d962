"""The demo, the commands that deploy and look, and the examples, as a user runs them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis
import requests

from moorage_stack import software
from tests.support.stack import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
MOORAGE = [sys.executable, "-m", "moorage_cli"]
PATIENCE = 60

needs_jaeger = pytest.mark.skipif(
    not software.jaeger_is_available(), reason="Jaeger has no build for this processor"
)


class Shell:
    """Has none of the variables of a stack that the developer may be running."""

    def __init__(self, home, **variables):
        self.home = home
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("MOORAGE_") or name in ("MOORAGE_CACHE", "MOORAGE_SERVICE_NAMES")
        }
        self.environ = inherited | {"MOORAGE_HOME": str(home), "no_proxy": "127.0.0.1"} | variables

    def run(self, *command, status=0, stdin=""):
        result = subprocess.run(
            command, env=self.environ, input=stdin, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def moorage(self, *arguments, **options):
        return self.run(*MOORAGE, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.moorage(*arguments, "--json", **options).stdout)

    def deploy(self, event, *arguments, **options):
        return self.moorage("deploy", "-", *arguments, stdin=json.dumps(event), **options)

    def example(self, name):
        return self.run(sys.executable, EXAMPLES / name).stdout

    @contextmanager
    def started(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=self.environ, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A shell whose home holds a running stack, and what the demo printed as it started."""
    shell = Shell(tmp_path_factory.mktemp("home"), MOORAGE_HEALTHY_AFTER="0.5")
    try:
        yield shell, shell.moorage("up", "--detach", "--demo").stdout
    finally:
        shell.moorage("down")


@pytest.fixture(scope="module")
def shell(demo):
    return demo[0]


@pytest.fixture(scope="module")
def elsewhere(shell, tmp_path_factory):
    """A shell that knows of the stack only what `moorage env` prints."""
    return Shell(tmp_path_factory.mktemp("empty"), **shell.json("env"))


def service(name, script="exec sleep 600", *, count=1, memory=16):
    container = {"name": "app", "memory": memory, "command": ["sh", "-c", script]}
    definition = {"family": name, "containerDefinitions": [container]}
    return {"serviceName": name, "desiredCount": count, "taskDefinition": definition}


def write(shell, event):
    path = shell.home / f"{event['serviceName']}.json"
    path.write_text(json.dumps(event))
    return path


def delete(shell, name):
    shell.deploy({"action": "delete", "serviceName": name}, "--wait")


def task_id(task):
    return task["taskArn"].rpartition("/")[2]


def row(table, word):
    return next(line for line in table.splitlines() if word in line.split())


def read_until(stream, words):
    lines = []
    for line in stream:
        lines.append(line)
        if words in line:
            return lines
    pytest.fail(f"The output ended without {words!r}: {lines}")


def get(url):
    with requests.Session() as session:
        session.trust_env = False
        reply = session.get(url, timeout=PATIENCE)
    reply.raise_for_status()
    return reply


def test_the_demo_starts_servers_that_answer_and_shows_a_task_that_cannot_fit(demo):
    _, printed = demo
    pages = re.findall(r"GET (\S+)  (Hello from process \d+)", printed)
    assert len(set(pages)) == 3
    address = printed.splitlines()[-1].removeprefix("demo-web is at ")
    assert {(address, get(address).text.strip()) for _ in pages} == set(pages)
    assert len(set(re.findall(r"(\w+) +demo-web +RUNNING", printed))) == 3
    assert "demo-too-big: blocked: RESOURCE:MEMORY" in printed
    assert re.search(r"^To do +Lower the task's memory from \d+ to \d+", printed, re.M)


@needs_jaeger
def test_the_demo_links_to_the_trace_of_each_kind_of_task(demo):
    _, printed = demo
    links = dict(re.findall(r"^(\S+) +(\S+/trace/\w{32})$", printed, re.M))

    def spans(name):
        [trace] = get(links[name].replace("/trace/", "/api/traces/")).json()["data"]
        return {span["operationName"] for span in trace["spans"]}

    assert "reached RUNNING" in spans("demo-web")
    assert "blocked: RESOURCE:MEMORY" in spans("demo-too-big")


def test_the_demo_run_again_replaces_nothing(demo):
    shell, first = demo
    again = shell.moorage("up", "--detach", "--demo").stdout
    assert "demo-web: unchanged" in again
    assert set(re.findall("GET .*", again)) == set(re.findall("GET .*", first))


def test_routes_has_the_demos_address_and_its_targets(demo, elsewhere):
    shell, printed = demo
    [web] = elsewhere.json("routes", "demo-web")["services"]
    assert [each["address"] for each in web["routes"]] == [printed.split()[-1]]
    assert [each["health"] for each in web["targets"]] == ["healthy"] * 3
    for words in shell.moorage("routes").stdout, shell.moorage("explain", "demo-web").stdout:
        assert printed.split()[-1] in row(words, "Address")
        assert "demo-web.default.moorage.internal" in words
        assert "3 of 3 tasks in rotation" in words
    assert "did you mean demo-web?" in shell.moorage("routes", "demo-wbe", status=1).stderr


def test_tasks_are_listed_with_their_reasons(shell):
    [waiting] = shell.json("tasks", "--service", "demo-too-big")
    assert waiting["lastStatus"] == "PROVISIONING"
    assert waiting["moorage"]["blocker"] == "RESOURCE:MEMORY"
    table = shell.moorage("tasks").stdout
    assert re.search("WAITING .* RESOURCE:MEMORY: needs", row(table, task_id(waiting)[:8]))
    assert re.search(r"RUNNING .* port \d+", row(table, "demo-web"))


def test_explain_says_the_same_in_words_and_in_json_from_any_machine(shell, elsewhere):
    [waiting] = shell.json("tasks", "--service", "demo-too-big")
    found = elsewhere.json("explain", task_id(waiting)[:8])
    assert (found["name"], found["code"]) == (task_id(waiting), "RESOURCE:MEMORY")
    assert found["outages"] == []
    printed = shell.moorage("explain", "demo-too-big").stdout
    assert all(words in printed for words in (found["cause"], *found["advice"]))
    assert "did you mean demo-web?" in shell.moorage("explain", "demo-wbe", status=1).stderr


def test_watch_begins_with_a_snapshot_of_the_states_that_are_asked_for(shell):
    options = "--snapshot", "--state", "waiting", "--json"
    with shell.started(*MOORAGE, "watch", *options) as watch:
        assert json.loads(watch.stdout.readline())["detail"]["group"] == "service:demo-too-big"
    with shell.started(*MOORAGE, "watch", "--snapshot", "--service", "none") as watch:
        assert "Watching" in watch.stderr.readline()
        assert "No task matches" in watch.stderr.readline()
    assert (
        "must be one of user, platform" in shell.moorage("watch", "--fault", "x", status=1).stderr
    )


def test_a_deployment_continues_the_trace_of_the_job_that_ran_it(shell):
    traceparent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    job = Shell(shell.home, TRACEPARENT=traceparent)
    answer = job.deploy(
        {"serviceName": "unknown", "action": "delete"}, "--wait", "--json", status=1
    )
    assert json.loads(answer.stdout)["traceparent"] == traceparent


def test_services_are_listed_with_their_blockers(shell):
    counts = {each["serviceName"]: each["runningCount"] for each in shell.json("services")}
    assert (counts["demo-web"], counts["demo-too-big"]) == (3, 0)
    table = shell.moorage("services").stdout
    assert row(table, "demo-web").split() == ["demo-web", "demo-web:1", "3/3", "steady"]
    assert "blocked: RESOURCE:MEMORY" in row(table, "demo-too-big")


def test_an_instance_has_the_room_that_its_tasks_leave(shell):
    [instance] = shell.json("instances")
    free, total = (
        next(each["integerValue"] for each in instance[key] if each["name"] == "MEMORY")
        for key in ("remainingResources", "registeredResources")
    )
    placed = [task for task in shell.json("tasks") if "containerInstanceArn" in task]
    assert total - free == sum(int(task["memory"]) for task in placed) > 0
    assert socket.gethostname() in row(shell.moorage("instances").stdout, f"{free}/{total}")


def test_the_example_files_deploy_and_a_repeat_is_unchanged(shell):
    files = EXAMPLES / "web.yaml", EXAMPLES / "clock.json"
    first = shell.moorage("deploy", *files, "--wait").stdout
    assert "web: completed" in first
    assert "clock: completed" in first
    again = shell.moorage("deploy", *files, "--wait", "--json").stdout
    answers = {
        (each["serviceName"], each["result"]) for each in map(json.loads, again.splitlines())
    }
    assert answers == {("web", "unchanged"), ("clock", "unchanged")}


def test_a_blocked_deployment_says_why_and_fails_when_time_is_up(shell):
    event = service("huge", memory=2**29)
    with shell.started(*MOORAGE, "deploy", write(shell, event), "--wait") as waiting:
        read_until(waiting.stdout, "huge: blocked: RESOURCE:MEMORY")
        answer = json.loads(shell.deploy(event, "--timeout", "1", "--json", status=1).stdout)
        assert answer["result"] is None
        assert answer["reason"].startswith("timed out after 1 s")

        delete(shell, "huge")
        assert "huge: superseded" in waiting.stdout.read()
        assert waiting.wait() == 1


def test_an_operator_promotes_rolls_back_scales_and_restarts(shell):
    hook = {"targetType": "PAUSE", "lifecycleStages": ["PRE_SCALE_UP"]}
    gated = service("gated", "exec sleep 601") | {
        "deploymentConfiguration": {"lifecycleHooks": [hook]}
    }
    shell.deploy(service("gated"), "--wait")
    assert shell.json("restart", "gated", "--wait")["result"] == "completed"
    assert "rejected: serviceName:" in shell.moorage("promote", "gated", "--wait", status=1).stdout
    with shell.started(*MOORAGE, "deploy", write(shell, gated), "--wait") as waiting:
        read_until(waiting.stdout, "`moorage promote gated`")
        assert shell.json("explain", "gated")["code"] == "PAUSED"
        shell.moorage("promote", "gated", "--wait")
        assert waiting.wait() == 0
    shell.moorage("rollback", "gated", "--to", "1", "--wait")
    shell.moorage("scale", "gated", "0", "--wait")
    assert row(shell.moorage("services").stdout, "gated").split()[1:3] == ["gated:1", "0/0"]


def test_an_event_that_the_services_reject_fails(shell):
    event = {"serviceName": "orphan", "taskDefinition": "unheard-of:1"}
    answer = json.loads(shell.deploy(event, "--wait", "--json", status=1).stdout)
    assert answer["result"] == "rejected"
    assert answer["reason"].startswith("taskDefinition: unheard-of:1")


def test_one_bad_file_keeps_the_good_ones_from_being_published(shell):
    good, bad = write(shell, service("good", count=0)), write(shell, service("bad", count=-1))
    result = shell.moorage("deploy", good, bad, status=1)
    assert f"rejected: {bad}: desiredCount: " in result.stdout
    assert "good: completed" in shell.moorage("deploy", good, "--wait").stdout  # not "unchanged"


def test_watch_prints_one_services_changes_until_ctrl_c(shell):
    with shell.started(*MOORAGE, "watch", "--json", "--service", "watched") as watch:
        read_until(watch.stderr, "Watching")
        shell.moorage(
            "deploy", write(shell, service("unwatched")), write(shell, service("watched"))
        )
        events = [json.loads(line) for line in read_until(watch.stdout, '"state": "RUNNING"')]
        watch.send_signal(signal.SIGINT)
        assert (watch.wait(), watch.stderr.read()) == (130, "")
    assert {(each["detail-type"], each["detail"]["group"]) for each in events} == {
        ("ECS Task State Change", "service:watched")
    }
    assert [each["detail"]["moorage"]["state"] for each in events[:2]] == ["WAITING", "ASSIGNED"]


def test_a_closed_pipe_is_not_taken_for_a_failure(shell):
    with shell.started(*MOORAGE, "watch", "--from-start") as watch:
        watch.stdout.close()
        assert watch.wait() == 128 + signal.SIGPIPE
        assert len(watch.stderr.readlines()) == 1


def test_a_crash_shows_its_exit_code_and_leaves_its_logs(shell):
    shell.deploy(service("crashing", r"printf 'first\n\033[2Jlast\n'; exit 3"))
    with shell.started(*MOORAGE, "watch", "--from-start", "--service", "crashing") as watch:
        stopped = read_until(watch.stdout, "STOPPED")[-1]
    delete(shell, "crashing")
    task = stopped.split()[1]
    assert "app exited with 3; user fault" in stopped
    assert "app exited with 3; user fault" in row(shell.moorage("tasks", "--all").stdout, task)
    assert shell.moorage("logs", task, "--lines", "1").stdout == "\\x1b[2Jlast\n"
    assert shell.json("logs", task) == {"app": "first\n\x1b[2Jlast\n"}


def test_a_task_that_was_never_placed_has_its_blocker_instead_of_logs(shell):
    [task] = shell.json("tasks", "--service", "demo-too-big")
    assert "RESOURCE:MEMORY" in shell.moorage("logs", task["taskArn"], status=1).stderr


SHIFT_FREE_CPU = """
local instance, stored = unpack(redis.call('HGETALL', KEYS[1]))
local room = cmsgpack.unpack(stored)
room.cpu = room.cpu + ARGV[1]
redis.call('HSET', KEYS[1], instance, cmsgpack.pack(room))
return instance
"""


def test_audit_passes_until_a_counter_is_wrong(elsewhere):
    [audit] = elsewhere.json("audit")
    assert (audit["agents"], audit["mismatches"]) == (1, [])
    assert audit["reservations"] >= 3

    with redis.Redis.from_url(elsewhere.environ["MOORAGE_REDIS_URL"]) as ledger:
        instance = ledger.eval(SHIFT_FREE_CPU, 1, "moorage:{default}:rooms", 7).decode()
        try:
            printed = elsewhere.moorage("audit", status=1).stdout
        finally:
            ledger.eval(SHIFT_FREE_CPU, 1, "moorage:{default}:rooms", -7)
    assert re.search(f"instance {instance[:8]}: .*CPU: the counter says", row(printed, "MISMATCH"))


def test_plan_tells_what_a_change_moves_and_a_drain_empties_an_instance(shell):
    simulate = ["agent", "--simulate", "m5.xlarge", "--count", "3", "--zones", "a,b", "--trunking"]

    def web(a, b, **fields):
        rule = {"attribute": "ecs.availability-zone", "targets": {"a": a, "b": b}}
        return service("web", count=10) | {"cluster": "rehearsal", "spread": [rule]} | fields

    def look(*arguments, **options):
        return shell.json(*arguments, "--cluster", "rehearsal", **options)

    with shell.started(*MOORAGE, *simulate, "--cluster", "rehearsal") as agents:
        read_until(agents.stdout, "joined")
        shell.deploy(web(50, 50), "--wait")
        before = look("tasks")

        printed = shell.moorage("plan", write(shell, web(60, 40))).stdout
        [plan] = look("plan", write(shell, web(60, 40)))
        assert "rehearsal/web: 0 to start, 0 to stop, 1 to move, 9 to stay" in printed
        assert plan["changes"] == [{"field": "spread", "effect": "steer"}]
        assert look("tasks") == before

        shell.deploy(web(60, 40), "--wait")
        [new] = [task for task in look("tasks") if task["taskArn"] not in plan["stay"]]
        assert new["containerInstanceArn"] == plan["move"][0]["to"]["containerInstanceArn"]

        too_large = service("web", memory=10**6)["taskDefinition"]
        printed = shell.moorage("plan", write(shell, web(60, 40, taskDefinition=too_large))).stdout
        assert "taskDefinition.containerDefinitions[0].memory (replaces every task)" in printed
        assert "no fit   10 tasks: RESOURCE:MEMORY" in printed
        [refused] = look("plan", write(shell, web(60, 50)), status=1)
        assert "spread[0].targets: add up to 110 percent" in refused["reason"]

        arn = new["containerInstanceArn"]
        [drained] = look("drain", arn, "--wait")
        assert (drained["status"], drained["runningTasksCount"]) == ("DRAINING", 0)
        assert len(look("tasks")) == 10
        assert [each["status"] for each in look("drain", arn[-32:-24], "--undo")] == ["ACTIVE"]
        assert "No instance" in shell.moorage("drain", "nowhere", status=1).stderr

        agents.terminate()
        agents.wait()
        shell.deploy({"action": "delete", "serviceName": "web", "cluster": "rehearsal"}, "--wait")
        assert (len(look("instances")), len(look("instances", "--all"))) == (0, 3)


def test_a_lowered_quota_is_foreseen_shown_and_enforced(shell):
    tree = (EXAMPLES / "quota.yaml").read_text()

    def apply(text, *options, status=0):
        return shell.moorage("quota", "apply", "-", *options, stdin=text, status=status)

    assert "root.shop: the queue is created" in apply(tree).stdout
    assert "already is as stated" in apply(tree).stdout
    till = service("till", count=3) | {"queue": "root.shop.batch"}
    till["taskDefinition"]["cpu"] = 32
    shell.deploy(till, "--wait")
    lowered = tree.replace("tasks: 40", "tasks: 1")

    rehearsed = apply(lowered, "--dry-run").stdout
    assert len(re.findall(r"till +in \w+ +Preempted: .* root.shop ", rehearsed)) == 2
    refusal = apply(lowered.replace("60s", "soon"), status=1).stderr
    assert "queues[0].preemption.delay: must be a time" in refusal
    assert "3 of 40" in shell.moorage("quota", "show").stdout

    victims = json.loads(apply(lowered, "--json").stdout)["victims"]
    shown = shell.moorage("quota", "show").stdout
    assert re.search(
        r"tasks +\[#+!+\] 3 of 1, 2 over\n.* in \w+: tasks are stopped to bring", shown
    )

    apply(lowered.replace("60s", "0s"))
    wait_until(lambda: "2 waiting" in shell.moorage("quota", "show").stdout)
    tasks = shell.json("tasks", "--all", "--service", "till")
    stopped = {task["taskArn"] for task in tasks if task["desiredStatus"] == "STOPPED"}
    assert stopped == {victim["taskArn"] for victim in victims}
    delete(shell, "till")


def test_the_quota_example(elsewhere):
    joining = ("agent", "--simulate", "m5.large", "--cluster", "quota-example")
    with elsewhere.started(*MOORAGE, *joining) as agent:
        read_until(agent.stdout, "joined")
        printed = elsewhere.example("quota.py")
    assert len(re.findall(r"STOPPED +Preempted: the quota of queue root.lab", printed)) == 2


def test_the_publishing_example(elsewhere):
    assert "sleepers: completed: 3 tasks" in elsewhere.example("publish.py")


def test_the_subscribing_example_carries_on_where_it_left_off(elsewhere):
    def subscribe_until(name):
        elsewhere.deploy(service(name))
        with elsewhere.started(sys.executable, EXAMPLES / "subscribe.py") as subscriber:
            lines = read_until(subscriber.stdout, f" {name} RUNNING")
            subscriber.send_signal(signal.SIGINT)
            assert (subscriber.wait(), subscriber.stderr.read()) == (0, "")
        return "".join(lines)

    assert " demo-web " in subscribe_until("earlier")
    resumed = subscribe_until("later")
    assert " later WAITING" in resumed
    assert " demo-web " not in resumed


@needs_jaeger
def test_the_tracing_example_prints_a_whole_life(elsewhere):
    names = re.findall(r"^ *\d+ ms  ([^,:\n]+)", elsewhere.example("tracing.py"), re.M)
    assert names[:3] == ["task traced", "WAITING", "ASSIGNED"]
    assert names[-1] == "STOPPED"
    assert "RUNNING" in names


def test_plain_kafka_clients_can_deploy_and_follow_tasks(elsewhere):
    words = [line.split()[:2] for line in elsewhere.example("plain_kafka.py").splitlines()]
    running, stopped = ({task for task, told in words if told == s} for s in ("RUNNING", "STOPPED"))
    assert len(running) == 2
    assert stopped == running
    assert [first for first, _ in words].count("completed:") == 2


NEED_THE_STACK = [
    ("deploy", str(EXAMPLES / "clock.json"), "--wait"),
    ("watch",),
    ("tasks",),
    ("services",),
    ("instances",),
    ("logs", "abc"),
    ("audit",),
    ("plan", str(EXAMPLES / "clock.json")),
    ("drain", "abc"),
    ("quota", "show"),
]


@pytest.mark.parametrize("command", NEED_THE_STACK, ids=lambda command: command[0])
def test_with_no_stack_a_command_says_how_to_start_one(tmp_path, command):
    result = Shell(tmp_path).moorage(*command, "--json", status=1)
    assert result.stdout == ""
    assert "Start it with `moorage up`" in result.stderr


@pytest.mark.parametrize("command", NEED_THE_STACK[:3], ids=lambda command: command[0])
def test_with_the_variables_of_a_stack_that_is_gone_a_command_names_the_server(tmp_path, command):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        stale = Shell(
            tmp_path,
            MOORAGE_KAFKA_BOOTSTRAP=address,
            MOORAGE_REDIS_URL=f"redis://:secret@{address}",
            MOORAGE_API_URL=f"http://{address}",
            MOORAGE_ACCESS_KEY_ID="MOORTEST",
            MOORAGE_SECRET_ACCESS_KEY="secret",
        )
        [message] = stale.moorage(*command, status=1).stderr.splitlines()
    assert address in message
    assert "secret" not in message
