"""The unmodified aws CLI and ecs-deploy, and `run`, `stop` and `keys`, with real processes."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import dns.message
import dns.query
import pytest
import requests

from moorage_cli.commands.up_demo_services import web_service
from moorage_stack.ports import Ports
from tests.support.load_balancers import on_host, on_path, redirect, weighted
from tests.support.stack import stack_in, wait_until
from tests.support.tls import certify

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_in(tmp_path_factory.mktemp("tools") / "home") as stack:
        # These tools expect every container to name an image.
        up = ("up", "--detach", "--runtime", "process")
        stack.run(*up, MOORAGE_HEALTHY_AFTER="1", MOORAGE_RESTART_BACKOFF="0.1")
        stack.exports = stack.env()
        yield stack


@pytest.fixture
def writable():
    """A directory for tasks, which run as `nobody` if the agent is root."""
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o777)
        yield directory


def tool(stack, *command, succeeds=True, **variables):
    environ = stack.environ | stack.exports | {"no_proxy": "127.0.0.1"} | variables
    result = subprocess.run(
        [BIN / command[0], *command[1:]], env=environ, capture_output=True, text=True
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout + result.stderr


def aws(stack, line, *more, **options):
    printed = tool(stack, "aws", "ecs", *line.split(), *more, **options)
    return json.loads(printed) if printed.startswith("{") else printed


def definition(family, script="exec sleep 600"):
    container = {"name": "app", "image": "app:1", "memory": 16, "command": ["sh", "-c", script]}
    container["logConfiguration"] = {"logDriver": "awsfirelens"}  # For a warning in replies.
    return {"family": family, "containerDefinitions": [container]}


def register(stack, *stated):
    aws(stack, "register-task-definition --cli-input-json", json.dumps(definition(*stated)))


def running(stack, service):
    tasks = stack.report("tasks", "--service", service)
    return [
        task["taskDefinitionArn"].rpartition("/")[2]
        for task in tasks
        if task["lastStatus"] == "RUNNING"
    ]


def test_the_aws_cli_and_its_four_waiters(stack):
    register(stack, "cli", "echo $GREETING; exec sleep 600")
    aws(stack, "create-service --service-name cli --task-definition cli --desired-count 2")
    aws(stack, "wait services-stable --services cli")
    assert running(stack, "cli") == ["cli:1"] * 2

    overrides = {"name": "app", "environment": [{"name": "GREETING", "value": "hello"}]}
    run = aws(
        stack,
        "run-task --task-definition cli --overrides",
        json.dumps({"containerOverrides": [overrides]}),
    )
    arn = run["tasks"][0]["taskArn"]
    aws(stack, f"wait tasks-running --tasks {arn}")
    wait_until(lambda: stack.run("logs", arn).stdout == "hello\n")
    aws(stack, f"stop-task --task {arn}")
    aws(stack, f"wait tasks-stopped --tasks {arn}")
    assert "STOPPED" in aws(stack, f"wait tasks-running --tasks {arn}", succeeds=False)

    aws(stack, "delete-service --service cli --force")
    aws(stack, "wait services-inactive --services cli")
    assert running(stack, "cli") == []


def test_ecs_deploy_releases_scales_runs_and_fails_a_bad_release(stack):
    register(stack, "web", 'test -z "$BROKEN" && exec sleep 600')
    breaker = "deploymentCircuitBreaker={enable=true,rollback=true}"
    aws(
        stack,
        "create-service --service-name web --task-definition web --desired-count 2",
        f"--deployment-configuration={breaker}",
    )
    wait_until(lambda: stack.report("services")[0]["moorage"]["steady"])

    assert "Deployment successful" in tool(stack, "ecs", "deploy", "default", "web", "--tag", "2")
    assert running(stack, "web") == ["web:2"] * 2

    tool(stack, "ecs", "scale", "default", "web", "3")
    assert running(stack, "web") == ["web:2"] * 3

    assert "started 1 instances" in tool(stack, "ecs", "run", "default", "web", "-c", "app", "true")

    printed = tool(
        stack, "ecs", "deploy", "default", "web", "-e", "app", "BROKEN", "1", succeeds=False
    )
    assert "Rolling back to web:2" in printed
    assert running(stack, "web") == ["web:2"] * 3


def test_a_described_task_definition_deploys_as_a_service_of_its_family(stack, tmp_path):
    register(stack, "described")
    path = tmp_path / "described.json"
    text = tool(stack, "aws", "ecs", "describe-task-definition", "--task-definition", "described")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert "a new service: 1 to start" in stack.run("plan", path).stdout
    assert "warning: image: is not used" in stack.run("deploy", path, "--wait").stdout

    assert running(stack, "described") == ["described:1"]
    path.write_text(json.dumps(definition("a")["containerDefinitions"]))
    assert '"family": NAME' in stack.run("deploy", path, succeeds=False).stdout


def test_the_output_of_describe_services_deploys_as_it_is(stack, tmp_path):
    register(stack, "copy")
    aws(stack, "create-service --service-name copy --task-definition copy --desired-count 1")
    path = tmp_path / "services.json"
    path.write_text(tool(stack, "aws", "ecs", "describe-services", "--services", "copy"))
    aws(stack, "update-service --service copy --desired-count 0")

    stack.run("deploy", path, "--wait")

    assert running(stack, "copy") == ["copy:1"]


def test_run_reports_how_a_task_ended_and_stop_ends_one(stack, tmp_path):
    path = tmp_path / "job.json"
    path.write_text(json.dumps(definition("job")))

    ran = stack.run("run", path, "--wait", "--", "true")
    assert "STOPPED" in ran.stdout
    assert "logConfiguration: is stored, but not acted on" in ran.stderr
    failed = stack.run("run", "job", "--wait", "--", "sh", "-c", "exit 3", succeeds=False)
    assert "container app exited with 3" in failed.stdout

    [task] = stack.report("run", "job:1")["tasks"]
    [stopping] = stack.report("stop", task["taskArn"][-32:-24], "--reason", "enough")
    assert stopping["stoppedReason"] == "enough"
    assert (
        "there is none named root.lab"
        in stack.run("run", "job", "--queue", "root.lab", succeeds=False).stderr
    )


def test_a_gang_stops_whole_when_one_of_its_tasks_does(stack, writable):
    register(stack, "gang")
    first_fails = f"mkdir {writable}/first && exit 3; exec sleep 600"
    run = ("run", "gang", "--gang", "--count", "3", "--wait", "--", "sh", "-c", first_fails)
    assert "Its gang lost task" in stack.run(*run, succeeds=False).stdout

    def arns():
        tasks = stack.report("tasks", "--service", "gang")
        return {task["taskArn"] for task in tasks if task["lastStatus"] == "RUNNING"}

    create = "create-service --service-name gang --task-definition gang --desired-count 2"
    aws(stack, create, "--tags", "key=moorage:gang,value=true")
    wait_until(lambda: len(arns()) == 2)
    old = arns()
    stack.run("stop", min(old))
    wait_until(lambda: len(arns() - old) == 2)
    aws(stack, "delete-service --service gang --force")


def test_schedules_run_real_tasks_and_a_time_limit_stops_one(stack, tmp_path, writable):
    def last_run(name):
        [schedule] = stack.report("schedules", name)
        return [(run["result"], run["reason"]) for run in schedule["runs"][:1]]

    event = {
        "serviceName": "report",
        "taskDefinition": definition("report", f"echo ran | tee -a {writable}/runs"),
        "schedule": {"expression": "rate(1 day)"},
    }
    (path := tmp_path / "report.json").write_text(json.dumps(event))
    assert "a schedule to create" in stack.run("plan", path).stdout
    stack.run("deploy", path, "--wait")

    register(stack, "endless")
    limit = {"key": "moorage:time-limit", "value": "1s"}
    parameters = {"TaskDefinitionArn": "endless", "Tags": [limit]}
    target = {"Arn": "arn:aws:ecs:::cluster/default", "RoleArn": "-", "EcsParameters": parameters}
    create = [
        "aws",
        "scheduler",
        "create-schedule",
        "--name",
        "endless",
        "--flexible-time-window",
        "Mode=OFF",
    ]
    tool(stack, *create, "--schedule-expression", "rate(1 day)", "--target", json.dumps(target))

    wait_until(lambda: last_run("report") == [("succeeded", "exited with 0")])
    assert "| ran" in stack.run("logs", "report").stdout
    assert "succeeded" in stack.run("explain", "report").stdout
    wait_until(lambda: last_run("endless") == [("failed", "it reached its time limit of 1s")])
    limited = stack.run("run", "endless", "--time-limit", "1s", "--wait", succeeds=False)
    assert "time limit of 1s" in limited.stdout

    tool(stack, "aws", "scheduler", "delete-schedule", "--name", "endless")
    path.write_text(json.dumps({"action": "delete", "serviceName": "report"}))
    stack.run("deploy", path, "--wait")
    assert stack.report("schedules") == []
    assert (writable / "runs").read_text() == "ran\n"


def test_a_created_key_works_until_it_is_revoked(stack):
    key = stack.report("keys", "create", "viewer", "--read-only")
    own = {"AWS_ACCESS_KEY_ID": key["accessKeyId"], "AWS_SECRET_ACCESS_KEY": key["secretAccessKey"]}

    assert aws(stack, "list-clusters", **own)["clusterArns"]
    assert "AccessDeniedException" in aws(stack, "create-cluster", succeeds=False, **own)
    listing = stack.run("keys", "list").stdout
    assert ("viewer" in listing, key["secretAccessKey"] in listing) == (True, False)

    stack.run("keys", "revoke", key["accessKeyId"])
    assert "revoked" in aws(stack, "list-clusters", succeeds=False, **own)


def test_secrets_are_shared_with_the_aws_cli_and_outlast_a_new_encryption_key(stack, tmp_path):
    key = stack.report("keys", "create", "pipeline")
    own = {"AWS_ACCESS_KEY_ID": key["accessKeyId"], "AWS_SECRET_ACCESS_KEY": key["secretAccessKey"]}
    (file := tmp_path / "password").write_text("hunter2\n")
    tool(stack, "aws", "secretsmanager", "create-secret", "--name", "db", "--secret-string", "old")
    for name in "db", "/shop/db":
        stack.run("secret", "set", name, "--file", file)

    rotated = stack.run("secret", "rotate-key").stdout
    assert "Changed to encryption key 2" in rotated
    for line in (
        "ssm get-parameter --name /shop/db --with-decryption --query Parameter.Value",
        "secretsmanager get-secret-value --secret-id db --query SecretString",
    ):
        assert json.loads(tool(stack, "aws", *line.split(), **own)) == "hunter2"

    assert "hunter2" not in stack.run("secret", "set", "db", "hunter2", succeeds=False).stderr
    stack.run("secret", "delete", "/shop/db")
    listed = [(each["kind"], each["version"]) for each in stack.report("secret", "list")]
    assert listed == [("secret", 2)]


def test_requests_reach_tasks_through_a_load_balancer_and_cloud_map(stack, tmp_path, route_port):
    def made(query, line, *more):
        arguments = (each if isinstance(each, str) else json.dumps(each) for each in more)
        return json.loads(tool(stack, "aws", *line.split(), *arguments, "--query", query))

    certified = certify(tmp_path / "tls", "127.0.0.1")
    pem = tmp_path / "both.pem"
    pem.write_text(Path(certified.cert_file).read_text() + Path(certified.key_file).read_text())
    stack.run("secret", "set", "/front/tls", "--file", pem)
    ports = Ports(tmp_path / "ports.json")
    secure_port = ports.claim("https")

    balancer = made("LoadBalancers[0]", "elbv2 create-load-balancer --name front")
    group = made(
        "TargetGroups[0].TargetGroupArn",
        "elbv2 create-target-group --name web --protocol HTTP --port 80",
    )
    create_listener = f"elbv2 create-listener --load-balancer-arn {balancer['LoadBalancerArn']}"
    gone = {"StatusCode": "410", "MessageBody": "{{ gone }}"}
    listener = made(
        "Listeners[0].ListenerArn",
        f"{create_listener} --protocol HTTPS --port {secure_port} "
        "--certificates CertificateArn=/front/tls --default-actions",
        [{"Type": "fixed-response", "FixedResponseConfig": gone}],
    )
    made(
        "Listeners",
        f"{create_listener} --protocol HTTP --port {route_port} --default-actions",
        redirect(Protocol="HTTPS", Port=str(secure_port)),
    )
    made(
        "Rules",
        f"elbv2 create-rule --listener-arn {listener} --priority 1 --actions",
        weighted({group: 5}),
        "--conditions",
        on_path("/shop/*") + on_host("127.0.0.?"),
    )
    discovery = "servicediscovery create-private-dns-namespace --name shop.local --vpc any"
    operation = f"servicediscovery get-operation --operation-id {made('OperationId', discovery)}"
    namespace = made("Operation.Targets.NAMESPACE", operation)
    registry = made(
        "Service.Arn",
        f"servicediscovery create-service --name web --namespace-id {namespace} --dns-config",
        {"DnsRecords": [{"Type": "SRV", "TTL": 10}]},
    )

    port = {"containerName": "web", "containerPort": 80}
    event = {
        "serviceName": "balanced",
        "desiredCount": 2,
        "taskDefinition": web_service(0, "127.0.0.1")["taskDefinition"],
        "loadBalancers": [{"targetGroupArn": group} | port],
        "serviceRegistries": [{"registryArn": registry} | port],
    }
    (path := tmp_path / "event.json").write_text(json.dumps(event))
    stack.run("deploy", path, "--wait")

    with requests.Session() as session:
        session.trust_env, session.verify = False, certified.ca_file
        address = f"http://{balancer['DNSName']}:{route_port}"
        replies = [session.get(f"{address}/shop/cart?a=1", timeout=30) for _ in range(4)]
        other = session.get(f"{address}/shopping", timeout=30)
    assert {each.url for each in replies} == {f"https://127.0.0.1:{secure_port}/shop/cart?a=1"}
    assert len({each.text for each in replies if each.text.startswith("Hello")}) == 2
    assert (other.status_code, other.text) == (410, "{{ gone }}")

    targets = made(
        "TargetHealthDescriptions[?TargetHealth.State=='healthy'].Target.Port",
        f"elbv2 describe-target-health --target-group-arn {group}",
    )
    host, dns_port = stack.exports["MOORAGE_DNS_ADDRESS"].rsplit(":", 1)
    query = dns.message.make_query("web.shop.local", "SRV")
    [records] = dns.query.udp(query, host, port=int(dns_port), timeout=10).answer
    assert len(targets) == 2
    assert {each.port for each in records} == set(targets)
    tool(stack, "aws", "elbv2", "delete-listener", "--listener-arn", listener)
    ports.release()
