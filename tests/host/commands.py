"""The `moorage` command, run against a test's control plane."""

import asyncio
import os
import subprocess

from tests.support.stack import MOORAGE


async def command(plane, *arguments):
    variables = plane.endpoints.as_env()
    if arguments[0] in ("logs", "stats"):  # As on a machine that reaches only the API.
        names = "MOORAGE_API_URL", "MOORAGE_ACCESS_KEY_ID", "MOORAGE_SECRET_ACCESS_KEY"
        variables = {name: variables[name] for name in names}
    environ = os.environ | variables | {"MOORAGE_HOME": str(plane.directory)}
    return await asyncio.create_subprocess_exec(
        *MOORAGE, *arguments, env=environ, stdout=subprocess.PIPE
    )


async def printed(plane, *arguments):
    process = await command(plane, *arguments)
    text, _ = await process.communicate()
    assert process.returncode == 0
    return text.decode()
