"""Runs docker-compose.yml where there is no engine.

The real Compose reads the file. Each container then becomes a machine with the stated mounts,
variables, command and health check, but with the host's programs in place of an image, and as root.
"""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from itertools import chain

from moorage_stack import software
from tests.host.lan import CHECKOUT
from tests.support.plane import until


def tool():
    prefix = software.from_conda_forge("Compose", "docker-compose", "5.5.1")
    return next(path for path in prefix.rglob("docker-compose") if path.is_file())


def read(project, **environ):
    command = [tool(), "config", "--format", "json"]
    return subprocess.run(command, cwd=project, env=environ, capture_output=True, text=True)


def prepare(project, host):
    """A copy of what Compose needs from the checkout, with secrets made as the manual says."""
    shutil.copytree(CHECKOUT / "deploy", project / "deploy")
    shutil.copy(CHECKOUT / "docker-compose.yml", project)
    subprocess.run(["deploy/make-secrets.sh", "etc", host], cwd=project, check=True)


def entrypoint(service):
    if "build" in service:
        dockerfile = (CHECKOUT / service["build"]["dockerfile"]).read_text()
        return json.loads(re.search("^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    if "jaeger" in service["image"]:
        return [sys.executable, "-I", str(CHECKOUT / "tests/host/collector.py")]
    return []


class Container:
    def __init__(self, lan, model, name, number):
        self.service = service = model["services"][name]
        self.machine = machine = lan.add(f"{name}-{number}", name)
        for secret in service.get("secrets", ()):
            machine.mount(model["secrets"][secret["source"]]["file"], secret["target"])
        self._directory = service.get("working_dir", "/")
        for volume in service.get("volumes", ()):
            if volume["type"] == "bind":
                machine.mount(volume["source"], volume["target"])
            elif volume["target"] == self._directory:
                self._directory = "/var/lib"  # A machine cannot make directories at its root.
        self._environ = {
            variable: value.replace("/tmp/", "/run/")  # The machines share the test's /tmp.
            for variable, value in service.get("environment", {}).items()
        }
        self.process = None

    async def start(self):
        command = [word.replace("$$", "$") for word in self.service["command"]]
        argv = entrypoint(self.service) + command
        self.process = await self.machine.start(argv, self._environ, self._directory)

    async def is_healthy(self):
        kind, *words = self.service["healthcheck"]["test"]
        script = words[0] if kind == "CMD-SHELL" else shlex.join(words)
        script = script.replace("$$", "$").replace("/tmp/", "/run/")
        status, _ = await self.machine.run(["sh", "-c", script], self._environ, self._directory)
        return status == 0

    async def reach(self, condition):
        if condition == "service_completed_successfully":
            assert await self.process.wait() == 0
            return

        async def healthy():
            assert self.process.returncode is None, f"{self.machine.name} has ended"
            return await self.is_healthy() or await asyncio.sleep(0.5)

        await until(healthy, timeout=180)


async def up(containers):
    """`containers` holds a list for each service. Returns when all are healthy, or have done."""
    needs = {name: each[0].service.get("depends_on", {}) for name, each in containers.items()}
    for name in TopologicalSorter(needs).static_order():
        for needed, how in needs[name].items():
            for container in containers[needed]:
                await container.reach(how["condition"])
        for container in containers[name]:
            await container.start()
    for container in chain(*containers.values()):
        if "healthcheck" in container.service:
            await container.reach("service_healthy")
