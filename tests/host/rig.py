"""Real agents, as processes, and the kernel's own view of what they run."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from moorage_agent.cgroups.tree import places
from moorage_core.model.agent_protocol import ReadLogs, instance_id
from tests.support.scripted_gateway import PATIENCE, container

IMAGE = "localhost/moorage-test:1"
BUSYBOX = "/bin/busybox"
IDLE = "while :; do sleep 0.1; done"
BUSY = "while :; do :; done"
V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()


def shell(script, name="app", env=None, **fields):
    """A container that means the same to both runtimes."""
    fields = {"image": IMAGE, "memory": 32, "stopTimeout": 0} | fields
    variables = {"WHO": name} | (env or {})
    return container(name, variables, entryPoint=[BUSYBOX, "sh", "-c"], command=[script], **fields)


def busy(name, threads=1, **fields):
    return shell(f"({BUSY}) & " * threads + "echo ready; wait", name, **fields)


def run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


async def output(gateway, order, name="app", until="\n"):
    async with asyncio.timeout(PATIENCE):
        while True:
            logs = await gateway.ask(ReadLogs, task=order.task, container=name, lines=100)
            if until in (text := logs.output.get(name, b"").decode()):
                return text


def processes(task, name=None, running=""):
    """The oldest first. With `running`, only those that have it in their command line."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            variables = process.environ()
            is_its = variables.get("MOORAGE_TASK_ID") == task
            is_named = name in (None, variables.get("WHO"))
            if is_its and is_named and running in " ".join(process.cmdline()):
                found.append((process.create_time(), process.pid, process))
    return [process for *_, process in sorted(found)]


def signal_all(group, number):
    for process in group:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


async def cores(groups, seconds):
    """What each group of processes uses over that time, by the scheduler's count for each."""

    def used():
        return [sum(sum(each.cpu_times()[:2]) for each in group) for group in groups]

    began, before = time.monotonic(), used()
    await asyncio.sleep(seconds)
    after, elapsed = used(), time.monotonic() - began
    return [(new - old) / elapsed for old, new in zip(before, after, strict=True)]


class RealHost:
    """One instance, whose agent can be started again and again."""

    def __init__(self, directory, gateway_url, token, runtime="process", engine=None):
        self.state = directory
        self.log = directory.with_suffix(".log")
        self.environ = {"MOORAGE_GATEWAY_URL": gateway_url, "MOORAGE_JOIN_TOKEN": token}
        self.options = ["--state-dir", str(directory), "--cpu", "16384", "--runtime", runtime]
        self.runtime, self.engine = runtime, engine
        if runtime == "docker":
            self.environ["DOCKER_HOST"] = engine.url
            self.environ["DOCKER_CONFIG"] = str(directory.with_suffix(".docker"))
            self.options += ["--image-pull", "missing"]
        self.prefix = []
        self.process = None

    @property
    def instance_id(self):
        return instance_id((self.state / "instance-key").read_text().strip())

    def pull_as_by_default(self):
        self.options = [each for each in self.options if each not in ("--image-pull", "missing")]
        return self

    def log_in(self, registry):
        """As `docker login` would."""
        config = Path(self.environ["DOCKER_CONFIG"])
        config.mkdir()
        auths = {"auths": {registry.address: {"auth": registry.auth}}}
        (config / "config.json").write_text(json.dumps(auths))

    async def start(self, *options):
        self.options += options
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(*self.prefix, sys.executable, "-m", "moorage_cli", "agent", *self.options),
                env=os.environ | self.environ,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert b"joined" in await self.process.stdout.readline(), self.log.read_text()
        return self

    async def end(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        await self.process.communicate()
        return self.process.returncode

    async def close(self):
        """Fails if anything of the instance is left on the host."""
        if self.process is None:
            return
        if self.process.returncode is not None:
            await self.start()
        status = await self.end()
        print(self.log.read_text())
        assert status == 0
        assert "Traceback" not in self.log.read_text()
        assert self.traces(self.instance_id[:12]) == []
        assert self.leftovers() == []

    def outrank_the_machine(self):
        """Raises its tasks' CPU weight, so that they get what they would on an idle host."""
        for root in _cgroups(self.instance_id[:12]):
            for file, most in (("cpu.shares", 262_144), ("cpu.weight", 10_000)):
                if (root / file).exists():
                    (root / file).write_text(str(most))
            # A weight counts only among siblings, and in a scope the root's one sibling is the
            # agent. systemd puts a unit's file back to what it was told, so it must be told.
            if root.suffix == ".slice":
                run("systemctl", "set-property", "--runtime", root.name, "CPUWeight=10000")
            elif root.parent.suffix == ".scope" and root.stat().st_uid == 0:
                run("systemctl", "set-property", "--runtime", root.parent.name, "CPUWeight=10000")
        return self

    def cap_the_agent(self, cores):
        for root in _cgroups(self.instance_id[:12]):
            for file in (root / "cpu.cfs_quota_us", root / "cpu.max"):
                if file.exists():
                    file.write_text(str(round(cores * 100_000)))

    def leftovers(self):
        """What it has for any task."""
        name = self.instance_id
        found = [each for each in psutil.net_if_addrs() if each.startswith(f"moor{name[:4]}")]
        found = [each for each in found if not each.endswith("names")]  # That one is the agent's.
        found += Path("/run/netns").glob(f"moorage-{name[:12]}-*")
        found += [task for root in _cgroups(name[:12]) for task in root.glob("*/")]
        found += [*self.state.glob("scratch/*"), *self.state.glob("keepers/*")]
        found += self.state.glob("secrets/*")
        return found + (self.engine.labelled(name) if self.runtime == "docker" else [])

    @staticmethod
    def traces(name):
        tables = [each for each in run("nft", "list", "tables").splitlines() if name in each]
        return tables + _cgroups(name)


def _cgroups(name):
    own = places(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())
    tops = {each.mount if V2 else each.directory for each in own.values()}
    return [
        Path(directory, child)
        for top in tops
        for directory, children, _ in os.walk(top)
        for child in children
        if child in (f"moorage-{name}", f"moorage_{name}.slice")
        or child in (f"moorage-{name}-engine", f"moorage_{name}_engine.slice")
    ]
