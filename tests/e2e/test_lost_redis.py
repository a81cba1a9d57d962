"""`moorage up` on a home whose Redis has lost its data, while another host runs a real task."""

import json
import shutil
import subprocess

import psutil
import pytest

from tests.support.stack import MOORAGE, stack_in, wait_until, wait_until_healthy

SLEEPER = {"name": "app", "memory": 32, "command": ["sleep", "600"]}


@pytest.mark.soak
def test_up_keeps_the_servers_for_a_restore_and_the_task_runs_on(tmp_path):
    event, backup = tmp_path / "event.json", str(tmp_path / "backup")
    definition = {"family": "web", "containerDefinitions": [SLEEPER]}
    event.write_text(json.dumps({"serviceName": "web", "taskDefinition": definition}))

    def sleepers():
        return [each for each in agent.children(recursive=True) if each.name() == "sleep"]

    def statuses():
        return [(task["taskArn"], task["lastStatus"]) for task in stack.report("tasks", "--all")]

    with stack_in(tmp_path / "home") as stack:
        stack.run("up", "--detach", "--no-agent")
        stack.run("backup", backup)
        command = [*MOORAGE, "agent", "--state-dir", str(tmp_path / "agent")]
        with psutil.Popen(command, env=stack.environ, stdout=subprocess.DEVNULL) as agent:
            try:
                stack.run("deploy", "--wait", str(event))
                [process], before = sleepers(), statuses()
                stack.run("down")
                shutil.rmtree(stack.home.root / "redis" / "appendonlydir")

                assert "moorage restore" in stack.run("up", "--detach", succeeds=False).stderr
                # The api service may start only after `up` has given up.
                wait_until(lambda: "no ledger" in stack.run("services", succeeds=False).stderr)
                for listing in ("services", "tasks", "audit"):
                    assert "holds no ledger" in stack.run(listing, succeeds=False).stderr
                stack.run("restore", backup)

                wait_until_healthy(stack)
                wait_until(lambda: statuses() == before)
                stack.run("deploy", "--wait", str(event))
                assert sleepers() == [process]
                stack.run("audit")
            finally:
                agent.terminate()
