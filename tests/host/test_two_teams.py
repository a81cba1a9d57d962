"""Two teams share the cluster of examples/shop, as the manual says, with default settings.

Each has only its file of exports, and the firewall closes Redis's port to it.
"""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.host.rig import run
from tests.host.shop import bridged_dockerd, copy_example, push_images
from tests.support.stack import get, stack_in, wait_until

TEAMS_GROUP = 64_321
QUOTA = """
queues:
  - {name: root.shop, max: {cpu: 6 vCPU, memory: 16 GB}, maxPriority: 100}
  - {name: root.lab, max: {cpu: 1 vCPU, memory: 1 GB}, maxPriority: 10}
"""


class Team:
    def __init__(self, stack, name, directory):
        self.directory = directory
        directory.mkdir(exist_ok=True)
        issued = stack.run("credentials", "issue", "operator", name, "--queue", f"root.{name}")
        (directory / "team.env").write_text(issued.stdout)

    def types(self, line, succeeds=True):
        """All that a shell prints for the line."""
        environ = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        environ["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
        result = subprocess.run(
            ["sh", "-c", f". ./team.env && {line}"],
            cwd=self.directory,
            env=environ | {"HOME": str(self.directory)},
            group=TEAMS_GROUP,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"{self.directory.name}$ {line}\n{result.stdout}")
        assert (result.returncode == 0) == succeeds
        return result.stdout

    def deploys(self, event, succeeds=True):
        (self.directory / "event.json").write_text(json.dumps(event))
        return self.types("moorage deploy event.json --wait", succeeds)


@pytest.fixture
def stack(registry, tmp_path):
    with bridged_dockerd() as dockerd, stack_in(tmp_path / "home") as stack:
        push_images(dockerd, registry, tmp_path)
        stack.run("up", "--detach", DOCKER_HOST=dockerd.url, DOCKER_CONFIG=str(tmp_path / "none"))
        (quota := tmp_path / "quota.yaml").write_text(QUOTA)
        stack.run("quota", "apply", str(quota))
        yield stack


@pytest.fixture
def closed_port(stack):
    port = urlsplit(stack.endpoints().redis_url).port
    rule = f"meta skgid {TEAMS_GROUP} tcp dport {port} counter reject with tcp reset"
    chain = f"chain out {{ type filter hook output priority 0; {rule}; }}"
    run("nft", f"table inet teams {{ {chain}; }}")
    yield port
    run("nft", "delete table inet teams")


def experiment(registry, name="trial", container=(), **fields):
    stated = {
        "name": "app",
        "image": registry.image("shop/app:1"),
        "repositoryCredentials": {"credentialsParameter": "/lab/login"},
        "command": ["python", "-c", "import signal; print('trying', flush=True); signal.pause()"],
        "cpu": 64,
        "memory": 64,
        "stopTimeout": 2,
        "portMappings": [{"containerPort": 8080}],
    }
    definition = {"family": "trial", "containerDefinitions": [stated | dict(container)]}
    return {"serviceName": name, "desiredCount": 1, "taskDefinition": definition} | fields


def the_lab_cannot_reach_the_shop(lab, registry, port, shop_task):
    seen = lab.types("moorage services && moorage tasks --all && moorage routes")
    seen += lab.types("moorage secret list && moorage volume list")
    seen += lab.types("moorage quota show && aws ecs list-task-definitions")
    assert "trial" in seen
    assert "shop" not in seen
    for command in "scale {} 0", "rollback {}", "logs {}", "explain {}", "exec {} -- true":
        theirs, missing = (
            lab.types(f"moorage {command.format(name)}", succeeds=False).replace(name, "NAME")
            for name in ("shop-web", "gone-web")
        )
        assert theirs == missing
    lab.types(f"moorage stop {shop_task}", succeeds=False)
    lab.types("aws ssm get-parameter --name /shop/db-password --with-decryption", succeeds=False)

    secret = {"name": "STOLEN", "valueFrom": "/shop/db-password"}
    for field, event in {
        "queue": experiment(registry, queue="root.shop"),
        "priority": experiment(registry, priority=50),
        "privileged": experiment(registry, container={"privileged": True}),
        "valueFrom": experiment(registry, container={"secrets": [secret]}),
        "cpu": experiment(registry, container={"cpu": 0}),
        "serviceName": experiment(registry, name="shop-web"),
        "ingress": experiment(registry, ingress=[{"port": port, "containerPort": 8080}]),
    }.items():
        assert field in lab.deploys(event, succeeds=False)


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_two_teams_share_a_cluster(stack, closed_port, registry, route_port, tmp_path):
    copy_example(tmp_path / "shop", registry, route_port)
    shop, lab = (Team(stack, name, tmp_path / name) for name in ("shop", "lab"))
    for team, name in (shop, "/shop/registry-login"), (lab, "/lab/login"):
        (team.directory / "login.json").write_text(registry.secret)
        team.types(f"moorage secret set {name} --file login.json")
    shop.types(f"echo {secrets.token_hex(24)} | moorage secret set /shop/db-password")
    shop.types("moorage plan db.yaml && moorage deploy db.yaml api.yaml web.yaml --wait")
    lab.deploys(experiment(registry, enableExecuteCommand=True))
    wait_until(lambda: "trying" in lab.types("moorage logs trial"))
    assert "inside" in lab.types("moorage exec trial -- python -c 'print(\"inside\")'")
    assert get(f"http://127.0.0.1:{route_port}").strip() == "The shop. Orders: 0"

    before = json.loads(shop.types("moorage tasks --json"))
    assert len(before) == 5
    the_lab_cannot_reach_the_shop(lab, registry, route_port, before[0]["taskArn"])
    after = json.loads(shop.types("moorage tasks --json"))
    assert [each["taskArn"] for each in after] == [each["taskArn"] for each in before]

    shop.types("moorage scale shop-web 3 --wait && moorage explain shop-web")
    assert json.loads(shop.types("moorage history shop-web --json"))[0]["by"].startswith("shop")
    assert "root.shop" in stack.run("changes", "--refused").stdout

    assert "packets 0 " in run("nft", "list table inet teams")
    connect = f"import socket; socket.create_connection(('127.0.0.1', {closed_port}))"
    assert "refused" in lab.types(f'python -c "{connect}"', succeeds=False)
    stack.run("audit")
