"""The agent's end of an exec stream, with real processes."""

import contextlib
import os

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from moorage_agent.exec_session import ExecSession
from moorage_agent.runtimes.interface import TASK_VARIABLE
from moorage_agent.runtimes.process.execution import ProcessExecution
from moorage_agent.runtimes.process.group import ProcessGroup, ProcessSettings, copy_shim
from moorage_controller import exec_stream
from moorage_core.model.exec_protocol import (
    CHUNK_BYTES,
    INPUT_WINDOW,
    Ended,
    Input,
    Output,
    Size,
    Start,
    Terminal,
    from_agent,
)
from tests.support.plane import until


@pytest.fixture
def run(tmp_path):
    variables = {"PATH": os.defpath, TASK_VARIABLE: "task"}
    settings = ProcessSettings(copy_shim(tmp_path), tmp_path, variables, None)

    def execute(start):
        def spawn(own, record):
            return ProcessGroup.start(start.command, own, record, None)

        return ProcessExecution.start(start, settings, tmp_path / "0", spawn)

    @contextlib.asynccontextmanager
    async def running(script, *messages, terminal=None, idle=60):

        async def serve(request):
            async with exec_stream.accept(request) as socket:
                await ExecSession(socket, execute, idle).run()
            return socket

        app = web.Application()
        app.router.add_get("/", serve)
        async with TestServer(app) as server:
            async with exec_stream.connect([str(server.make_url("/"))], {}, True) as socket:
                for message in Start("app", ("sh", "-c", script), terminal), *messages:
                    await exec_stream.send(socket, message)
                yield socket
            await until(lambda: not list(tmp_path.glob("0.*")))

    return running


async def outcome(socket):
    """Standard output, standard error and the last message."""
    output = {False: b"", True: b""}
    async for frame in exec_stream.frames(socket):
        if isinstance(message := from_agent(frame), Output):
            output[message.stderr] += message.data
        elif isinstance(message, Ended):
            return output[False], output[True], message
    raise AssertionError("The stream ended with no last message")


async def test_pipes_keep_every_byte_and_standard_error_apart(run):
    data = bytes(range(256))
    async with run("cat; echo no >&2; exit 5", Input(data), Input(b"")) as socket:
        assert await outcome(socket) == (data, b"no\n", Ended(5))


async def test_a_command_that_has_closed_its_output_still_gets_its_input(run):
    chunks = [Input(bytes(CHUNK_BYTES))] * 4
    script = "exec >&- 2>&-; sleep 0.1; exit $(($(wc -c) % 256))"
    async with run(script, *chunks, Input(b"abc"), Input(b"")) as socket:
        assert await outcome(socket) == (b"", b"", Ended(3))


async def test_a_terminal_has_its_size_and_kind(run):
    async with run("stty size; echo $TERM", terminal=Terminal(Size(5, 70), "vt100")) as socket:
        assert await outcome(socket) == (b"5 70\r\nvt100\r\n", b"", Ended(0))


async def test_a_command_is_killed_when_its_client_goes(run):
    async with run("sleep 600 & echo $!; wait") as socket:
        child = psutil.Process(int(from_agent((await socket.receive()).data).data))
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


async def test_an_idle_command_is_ended(run):
    async with run("sleep 600", idle=0.2) as socket:
        assert "without input or output" in (await outcome(socket))[2].error


async def test_a_client_that_ignores_the_input_window_is_refused(run):
    async with run("sleep 600", *[Input(bytes(CHUNK_BYTES))] * (3 * INPUT_WINDOW)) as socket:
        assert "too much input" in (await outcome(socket))[2].error
