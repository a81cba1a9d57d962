"""`moorage exec` and `aws ecs execute-command`, through the real control plane to real tasks."""

import asyncio
import contextlib
import json
import os
import random
import signal
import subprocess
import termios

import psutil
import pytest
from msgspec.structs import replace

from moorage_controller import api_client, exec_stream, tls
from moorage_core.errors import Invalid
from moorage_core.model.exec_protocol import Ended, Output, from_agent
from tests.host.every_runtime import RUNTIMES, host_of
from tests.host.rig import IDLE, RealHost, processes, shell
from tests.host.session_manager import plugin_directory
from tests.support.plane import until
from tests.support.scripted_gateway import TOKEN
from tests.support.stack import MOORAGE
from tests.support.tls import certify

SURROUNDINGS = (
    "id -u; pwd; echo $WHO; readlink /proc/self/ns/net; grep -E 'memory|^0::' /proc/self/cgroup"
)


def service(*containers, enabled=True, **definition):
    stated = {"family": "web", "containerDefinitions": containers, **definition}
    return {"serviceName": "web", "taskDefinition": stated, "enableExecuteCommand": enabled}


def environ_of(plane):
    """As on a machine that reaches only the API."""
    wanted = ("API_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "CA_FILE")
    variables = {k: v for k, v in plane.endpoints.as_env().items() if k.endswith(wanted)}
    return os.environ | variables | {"MOORAGE_HOME": str(plane.directory), "TERM": "vt100"}


async def start(plane, *arguments, **streams):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    return await asyncio.create_subprocess_exec(
        *MOORAGE, "exec", *arguments, env=environ_of(plane), **streams
    )


async def piped(plane, *arguments, given=b""):
    process = await start(plane, *arguments)
    out, errors = await process.communicate(given)
    return process.returncode, out, errors


def running(task, *argv):
    found = []
    for process in processes(task):
        with contextlib.suppress(psutil.Error):
            if process.cmdline() == list(argv):
                found.append(process)
    return found


class Screen:
    """A terminal, with a program in it."""

    async def open(self, *argv, environ):
        self._own, self.device = os.openpty()
        self.text = b""
        self.resize(30, 100)
        self.process = await asyncio.create_subprocess_exec(
            *("setsid", "--ctty", *argv),
            env=environ,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
        )
        asyncio.get_running_loop().add_reader(self._own, self._read)
        return self

    def _read(self):
        self.text += os.read(self._own, 2**16)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._own, (rows, columns))

    def type(self, keys):
        os.write(self._own, keys.encode())

    async def shows(self, text):
        await until(lambda: text.encode() in self.text)

    async def aclose(self):
        print(self.text[-2000:])
        asyncio.get_running_loop().remove_reader(self._own)
        os.close(self._own)
        os.close(self.device)
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        await self.process.wait()


async def use_a_shell(screen, task):
    """It ends with the exit code 3."""
    await screen.shows("ready>")
    for rows, columns in (30, 100), (41, 132):
        screen.resize(rows, columns)
        screen.type(f'until [ "$(stty size)" = "{rows} {columns}" ]; do sleep 0.1; done; ')
        screen.type("echo size=$(stty size)\r")
        await screen.shows(f"size={rows} {columns}")
    screen.type("/bin/sleep 701\r")
    await until(lambda: running(task, "/bin/sleep", "701"))
    screen.type("\x03")
    await until(lambda: not running(task, "/bin/sleep", "701"))
    screen.type("echo interrupted=$?; exit 3\r")
    await screen.shows("interrupted=130")


class Joining:
    """What `host_of` needs of a gateway."""

    def __init__(self, plane):
        self.url = plane.endpoints.gateway_url


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=() if kind == "dockerd" else pytest.mark.soak) for kind in RUNTIMES],
)
async def test_a_command_runs_in_its_container_with_pipes_or_a_terminal(
    plane, engine, kind, tmp_path
):
    async def with_pipes():
        data = random.randbytes(3 * 2**20)
        script = f"cat; ({SURROUNDINGS}) >&2; exit 7"
        code, out, errors = await piped(plane, "web", "--", "sh", "-c", script, given=data)
        assert (code, out == data) == (7, True), errors
        own = await api_client.call(plane.endpoints, "DescribeTasks", {"tasks": [task]})
        assert own["tasks"][0]["enableExecuteCommand"]
        [log] = host.state.glob(f"logs/{task}/app/current")
        assert errors.decode().splitlines()[1:3] == ["/tmp", "app"]
        assert all(line in log.read_text() for line in errors.decode().splitlines())

    async def with_a_terminal():
        argv = (*MOORAGE, "exec", task[:8], "--", "env", "PS1=ready>", "/bin/busybox", "sh")
        async with contextlib.aclosing(
            await Screen().open(*argv, environ=environ_of(plane))
        ) as screen:
            await use_a_shell(screen, task)
            assert await screen.process.wait() == 3
            assert termios.tcgetattr(screen.device)[3] & termios.ECHO

    async def with_no_such_program():
        code, out, errors = await piped(plane, "web", "--container", "side", "--", "absent")
        assert code in (126, 127), errors
        assert b"absent" in out + errors

    async def abandoned_while_both_directions_are_full():
        unread, full = os.pipe()
        with open("/dev/zero", "rb") as endless:  # noqa: ASYNC230, PTH123
            script = "/bin/sleep 702 & yes"
            client = await start(plane, "web", "--", "sh", "-c", script, stdin=endless, stdout=full)
        await until(lambda: running(task, "/bin/sleep", "702"))
        await others
        client.kill()
        await client.communicate()
        os.close(unread)
        os.close(full)
        await until(lambda: not running(task, "/bin/sleep", "702"))

    plane.endpoints = replace(plane.endpoints, join_token=TOKEN)
    await plane.up()
    await plane.up("api")
    async with host_of(kind, Joining(plane), engine, tmp_path) as host:
        (await host.start()).outrank_the_machine()
        side = shell(IDLE, "side", essential=False)
        app = shell(f"{SURROUNDINGS}; {IDLE}", workingDirectory="/tmp")
        mode = {"networkMode": "awsvpc"} if kind == "process" else {}
        await plane.complete(service(side, app, **mode))
        [task] = (await plane.cluster()).tasks
        others = asyncio.gather(with_pipes(), with_a_terminal(), with_no_such_program())
        await abandoned_while_both_directions_are_full()

        waiting = await start(plane, "web", "--", "/bin/sleep", "703")
        await until(lambda: running(task, "/bin/sleep", "703"))
        await plane.complete({"action": "delete", "serviceName": "web"})
        await waiting.communicate()
        assert waiting.returncode in (128 + signal.SIGKILL, 255)


async def open_stream(plane, session, url=None):
    """The output, and the last message."""
    trust, out = tls.trusting(plane.endpoints.ca_file), b""
    async with exec_stream.connect([url or session["streamUrl"]], {}, trust) as socket:
        await socket.send_json({"TokenValue": session["tokenValue"]})
        async for frame in exec_stream.frames(socket):
            if isinstance(message := from_agent(frame), Output):
                out += message.data
            elif isinstance(message, Ended):
                return out, message
    raise AssertionError("The stream ended with no last message")


async def test_the_aws_cli_and_tokens_across_replicas_and_over_tls(plane, tmp_path):
    made = certify(tmp_path / "tls", "127.0.0.1")
    first = plane.endpoints.gateway_url.replace("http:", "https:")
    plane.endpoints = replace(plane.endpoints, ca_file=made.ca_file, gateway_url=first)
    await plane.up(tls_cert_file=made.cert_file, tls_key_file=made.key_file)
    await plane.up("agent-gateway", exec_idle_timeout=5)
    await plane.up("api")
    other_api = plane.endpoints.api_url.replace("http:", "wss:") + "/exec"
    port = plane.reserve_port()
    plane.endpoints = replace(plane.endpoints, api_url=f"http://127.0.0.1:{port}")
    await plane.up("api")
    plane.endpoints = at = replace(plane.endpoints, api_url=f"https://127.0.0.1:{port}")
    key = await plane.ledger.account.create_key("ann", read_only=False)
    ann = replace(at, access_key_id=key.id, secret_access_key=key.secret)

    async def session(*command, endpoints=ann):
        request = {"target": "web", "command": command}
        return (await api_client.call(endpoints, "Moorage.StartExec", request))["session"]

    async def with_the_aws_cli():
        environ = os.environ | {
            "PATH": f"{plugin_directory()}:{os.environ['PATH']}",
            "AWS_ACCESS_KEY_ID": key.id,
            "AWS_SECRET_ACCESS_KEY": key.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": at.api_url,
            "AWS_CA_BUNDLE": made.ca_file,
            "SSL_CERT_FILE": made.ca_file,
            "no_proxy": "127.0.0.1",
        }
        script = "seq 30000; PS1='ready>' exec /bin/busybox sh"
        argv = ("aws", "ecs", "execute-command", "--interactive", "--task", task, "--command")
        screen = await Screen().open(*argv, f'sh -c "{script}"', environ=environ)
        async with contextlib.aclosing(screen):
            await use_a_shell(screen, task)
            assert await screen.process.wait() == 0
            await screen.shows("The command exited with 3")
        numbers = [int(each) for each in screen.text.splitlines() if each.isdigit()]
        assert numbers == list(range(1, 30001))

    async def left_idle():
        _, ended = await open_stream(plane, await session("/bin/sleep", "704"))
        assert "5 s without input or output" in ended.error
        assert not running(task, "/bin/sleep", "704")

    async def with_its_output_closed():
        script = "exec >&- 2>&-; exit $(($(wc -c) % 256))"
        code, _, _ = await piped(plane, "web", "--", "sh", "-c", script, given=bytes(2**20 + 9))
        assert code == 9

    # As behind a load balancer: the agent's own connection reaches the second gateway, and those
    # of its streams the first.
    async with balancing(*reversed(plane.gateway_urls)) as balanced:
        host = RealHost(tmp_path / "agent", f"https://127.0.0.1:{balanced}", at.join_token)
        host.environ["MOORAGE_CA_FILE"] = made.ca_file
        try:
            (await host.start()).outrank_the_machine()
            await plane.complete(service(shell(IDLE)))
            [task] = (await plane.cluster()).tasks
            once = await session("echo", "hello")
            assert await open_stream(plane, once, other_api) == (b"hello\n", Ended(0))
            assert "has been used" in (await open_stream(plane, once))[1].error
            await asyncio.gather(with_the_aws_cli(), left_idle(), with_its_output_closed())

            unused = await session("true")
            await plane.ledger.account.revoke_key(key.id)
            assert "revoked" in (await open_stream(plane, unused))[1].error
            reader = await plane.ledger.account.create_key("bob", read_only=True)
            bob = replace(at, access_key_id=reader.id, secret_access_key=reader.secret)
            with pytest.raises(Invalid, match="read-only"):
                await session("true", endpoints=bob)
            await plane.complete(service(shell(IDLE), enabled=False))
            code, _, errors = await piped(plane, "web", "--", "true")
            assert (code, b"enableExecuteCommand: is not set" in errors) == (255, True)
        finally:
            await host.close()

    events = plane.details("Moorage Command Executed", accessKeyId=key.id)
    assert sorted(each["command"][0] for each in events) == ["/bin/sleep", "echo", "sh"]
    assert {each["accessKeyName"] for each in events} == {"ann"}
    assert "stty" not in json.dumps(plane.cluster_events)


@contextlib.asynccontextmanager
async def balancing(first_url, other_url):
    """A port whose first connection goes to one server, and all later ones to the other."""
    urls = iter([first_url])

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        port = int(next(urls, other_url).rpartition(":")[2])
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]
