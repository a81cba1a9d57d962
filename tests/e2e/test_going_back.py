"""`moorage restore --go-back`, on real tasks, with an issued operator's credential."""

import json

import pytest

from tests.support.stack import stack_in, wait_until


@pytest.mark.soak
def test_going_back_undoes_a_release_and_a_deletion(tmp_path):
    def deploy(name, seconds):
        container = {"name": "app", "memory": 32, "command": ["sleep", seconds]}
        definition = {"family": name, "containerDefinitions": [container]}
        publish({"serviceName": name, "minHealthyTime": "1s", "taskDefinition": definition})

    def publish(event):
        (file := tmp_path / "event.json").write_text(json.dumps(event))
        stack.run("deploy", "--wait", str(file))

    def running():
        tasks = [each for each in stack.report("tasks") if each["lastStatus"] == "RUNNING"]
        return sorted(each["taskDefinitionArn"].rpartition("/")[2] for each in tasks)

    backup = str(tmp_path / "backup")
    with stack_in(tmp_path / "home") as stack:
        stack.run("up", "--detach")
        deploy("web", "600")
        deploy("jobs", "600")
        stack.run("backup", backup)
        deploy("web", "700")
        publish({"action": "delete", "serviceName": "jobs"})

        said = stack.run("restore", "--go-back", "--dry-run", backup).stdout
        assert "web: 1 to start, 1 to stop" in said
        assert running() == ["web:2"]

        assert stack.report("restore", "--go-back", backup)["applied"]
        wait_until(lambda: running() == ["jobs:1", "web:1"])
        assert "Nothing is to be changed" in stack.run("restore", "--go-back", backup).stdout
        stack.run("audit")
