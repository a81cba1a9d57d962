"""A control plane and an agent to upgrade, and the state that an upgrade must keep."""

import json
import subprocess
from contextlib import ExitStack, suppress

import psutil

from tests.support.stack import Stack, wait_until


class Site:
    """One home and one separately started agent, each of which may run either version."""

    def __init__(self, root, shared, command):
        self.root = root
        self.stack = Stack(root / "home", command)
        self.gate = shared / "gate"
        self.backup = str(root / "released.backup")
        self.agent = None

    def start_agent(self, command):
        options = ["--state-dir", str(self.root / "agent"), "--cpu", "4096", "--memory", "4096"]
        # With no home, it knows only what the release issued to it.
        environ = self.stack.environ | self.join_token | {"MOORAGE_HOME": str(self.root / "none")}
        log = self.root / "agent.log"
        joins = log.read_text().count("joined cluster") if log.exists() else 0
        with log.open("ab") as output:
            self.agent = subprocess.Popen(
                [*command, "agent", *options], env=environ, stdout=output, stderr=output
            )
        wait_until(
            lambda: self.agent.poll() is not None or log.read_text().count("joined cluster") > joins
        )
        assert self.agent.poll() is None, log.read_text()

    def close(self):
        with ExitStack() as steps:
            steps.callback(self.kill_tasks)
            steps.callback(self.stack.run, "down")
            if self.agent:
                steps.callback(self.agent.kill)
                self.agent.terminate()
                self.agent.wait(60)

    def kill_tasks(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def definition(self, family, label, **fields):
        """Its task logs its label, and can be found among the host's processes by it."""
        container = {
            "name": "app",
            "image": "registry.invalid/app:1",
            "cpu": 128,
            "memory": 32,
            "command": ["sh", "-c", "echo $LABEL; exec sleep 1800"],
            "environment": [
                {"name": "LABEL", "value": label},
                {"name": "SITE", "value": str(self.root)},
            ],
        }
        return {"family": family, "containerDefinitions": [container | fields]}

    def processes(self, label=None):
        """The tasks' processes, from the kernel. A restarted process compares as different."""
        return {
            process
            for process in psutil.process_iter(["name", "environ"])
            if process.info["name"] == "sleep"
            and (environ := process.info["environ"] or {}).get("SITE") == str(self.root)
            and label in (None, environ["LABEL"])
        }

    def write(self, name, document):
        (file := self.root / f"{name}.json").write_text(json.dumps(document))
        return str(file)

    def deploy(self, event, *options):
        return self.stack.report("deploy", self.write("event", event), *options, **self.operator)

    def service(self, name):
        [service] = self.ecs.describe_services(services=[name], include=["TAGS"])["services"]
        return service

    def tasks(self, **filters):
        arns = self.ecs.list_tasks(**filters)["taskArns"]
        return self.ecs.describe_tasks(tasks=arns)["tasks"] if arns else []

    def running(self, **filters):
        return [task for task in self.tasks(**filters) if task["lastStatus"] == "RUNNING"]

    def instances(self):
        arns = self.ecs.list_container_instances()["containerInstanceArns"]
        return self.ecs.describe_container_instances(containerInstances=arns)["containerInstances"]

    def state(self):
        """What an upgrade must keep, read with the key that the release made, and its operator."""
        task_fields = "taskDefinitionArn", "containerInstanceArn", "lastStatus", "desiredStatus"
        task_fields += "group", "startedBy", "createdAt", "startedAt"
        instance_fields = "status", "registeredResources", "remainingResources"
        services = self.ecs.list_services()["serviceArns"]
        definitions = self.ecs.list_task_definitions()["taskDefinitionArns"]
        return {
            "processes": self.processes(),
            "tasks": {each["taskArn"]: only(each, task_fields) for each in self.tasks()},
            "instances": {
                each["containerInstanceArn"]: only(each, instance_fields)
                for each in self.instances()
            },
            "services": {arn: lasting(self.service(arn)) for arn in services},
            "definitions": {
                arn: self.ecs.describe_task_definition(taskDefinition=arn)["taskDefinition"]
                for arn in definitions
            },
            "queues": self.stack.report("quota", "show", **self.operator),
            "keys": [
                key
                for key in self.stack.report("keys", "list", **self.operator)
                if not key.get("ofCredential")
            ],
            "credentials": [
                # The operator is issued again, as the upgrade asks.
                only(
                    each,
                    ("name", "kind") if each["name"] == "ops" else ("name", "kind", "issuedAt"),
                )
                for each in self.stack.report("credentials", "list")
            ],
        }


def only(record, fields):
    return {field: record[field] for field in fields if field in record}


def lasting(service):
    """A service, without the fields that describe its latest activity."""
    fields = "id", "status", "taskDefinition", "desiredCount", "rolloutState", "createdAt"
    deployments = [only(deployment, fields) for deployment in service["deployments"]]
    return service | {"deployments": deployments, "events": None}
