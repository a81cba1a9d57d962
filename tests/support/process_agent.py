"""An agent in the test's own process, whose tasks are real processes."""

import asyncio
import contextlib

from moorage_agent.agent import Agent
from moorage_agent.cgroups.enforcer import Enforcer
from moorage_agent.connection import Gateway
from moorage_agent.hooks import ForProcesses, hooks_of_real_host
from moorage_agent.hooks.interface import every_task
from moorage_agent.hooks.scratch import ScratchDirectories
from moorage_agent.host import StatedSize, this_machine
from moorage_agent.network.host import HostNetwork
from moorage_agent.runtimes.logs import LogFiles
from moorage_agent.runtimes.process.runtime import ProcessRuntime
from moorage_agent.runtimes.process.user import task_user
from moorage_agent.task_secrets import TaskSecrets
from tests.support.plane import until


def running(script):
    """The options of `specs.definition` for a shell script."""
    return {"network": "host", "command": ["sh", "-c", script], "stopTimeout": 5}


@contextlib.asynccontextmanager
async def process_agent(plane, directory):
    """It stops its tasks at the end."""
    host = this_machine("k" * 64, "default", StatedSize(cpu=8192, memory=8192), {})
    user, network, no_limits = task_user(None), HostNetwork(), Enforcer()
    processes = ForProcesses(every_task, no_limits, ScratchDirectories(directory / "scratch", user))
    async with LogFiles(directory / "logs") as logs:
        runtime = ProcessRuntime(directory, user, logs, no_limits)
        secrets = TaskSecrets(directory / "secrets")
        hooks = hooks_of_real_host(network, logs, secrets, processes, engine=None)
        gateway = Gateway(plane.endpoints.gateway_url, plane.endpoints.join_token)
        agent = Agent(gateway, host, runtime, network, hooks=hooks)
        serving = asyncio.create_task(agent.run())
        try:
            await until(agent.joined.is_set)
            yield agent
        finally:
            agent.leave()
            await serving
