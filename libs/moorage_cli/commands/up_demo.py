"""`moorage up --demo`: a web service at an address, a task that cannot fit, and their traces."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp

from moorage import Client, Deployment
from moorage_cli.commands.explain import show
from moorage_cli.commands.tasks import ListedTask, list_tasks
from moorage_cli.commands.up_demo_services import (
    TOO_BIG,
    USUAL_PORT,
    WEB,
    WEB_TASKS,
    oversized_service,
    web_service,
)
from moorage_cli.commands.watch import print_change
from moorage_cli.terminal import say, say_wrapped, short
from moorage_controller.api_client import call
from moorage_controller.home import home_dir
from moorage_controller.settings import Endpoints
from moorage_core.ecs import Json
from moorage_core.errors import MoorageError
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_stack.home import Home
from moorage_stack.ports import LOOPBACK, Ports

T = TypeVar("T")

_TIMEOUT_SECONDS = 60


def run_demo() -> None:
    asyncio.run(_demonstrate(Endpoints.discover()))


async def _demonstrate(endpoints: Endpoints) -> None:
    async with (
        Client(timeout=20) as client,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=3)) as http,
    ):
        if not await _eventually(_addresses_of_real_hosts, 5):
            say()
            say_wrapped("", "The demo needs a host to run on, and no agent has joined one.")
            say_wrapped("", f"Run `{_command()} agent`, and then `{_command()} up --demo` again.")
            return
        serving = await _start_web(client)
        address = await _address()
        await _fetch_pages(http, address)
        waiting = await _deploy_oversized(client)
        await _link_traces(http, endpoints.jaeger_url, serving[0], waiting)
    _suggest(serving[0])
    _heading(f"{WEB} is at {address}")


async def _instances() -> list[Json]:
    instances: list[Json] = (await call(Endpoints.discover(), "Moorage.GetInstanceList", {}))[
        "items"
    ]
    return instances


async def _addresses_of_real_hosts() -> list[str | None]:
    """Of those that take tasks."""
    hosts = (each["moorage"] for each in await _instances())
    return [each["address"] for each in hosts if each["open"] and not each["simulated"]]


async def _web_routes() -> list[Json]:
    reply = await call(Endpoints.discover(), "Moorage.GetRoutes", {"maxTargets": 0})
    return [
        route for each in reply["services"] if each["service"] == WEB for route in each["routes"]
    ]


async def _start_web(client: Client) -> list[ListedTask]:
    _heading(f"1. Deploying {WEB}: {WEB_TASKS} web servers, as processes on this host")
    async with _printing_changes(client, WEB), _web_port() as port:
        handle = await client.deploy(web_service(port, await _bind_address()))
        try:
            answer = await handle.wait(_TIMEOUT_SECONDS)
        except TimeoutError as error:
            cause = (await client.explain(WEB, cluster=DEFAULT_CLUSTER)).cause
            raise MoorageError(f"{WEB} did not start. {error}: {cause}") from None
        if not answer.ok:
            raise MoorageError(f"{WEB} did not start. {answer.result}: {answer.reason}")

        # After a restart of the stack, an unchanged service is still replacing its tasks.
        async def all_running() -> list[ListedTask]:
            running = [task for task in await _tasks(WEB) if task.shown["lastStatus"] == "RUNNING"]
            return running if len(running) >= WEB_TASKS else []

        if not (running := await _eventually(all_running, _TIMEOUT_SECONDS)):
            raise MoorageError(f"{WEB} did not start. `moorage tasks --all` says why.")
    say_wrapped(f"{WEB}: ", f"{answer.result}: {answer.reason}")
    return running


@asynccontextmanager
async def _web_port() -> AsyncIterator[int]:
    """The port that the service has from an earlier demo, or else a free one."""
    for route in await _web_routes():
        address = urlsplit(route["address"] or "")
        yield address.port or (443 if address.scheme == "https" else 80)
        return
    ports = Ports(Home(home_dir()).ports, prefer_usual=True)
    try:
        yield ports.claim(WEB, USUAL_PORT)
    finally:
        ports.release()


async def _bind_address() -> str:
    """The proxy reaches a task at its host's address, which is loopback unless there are others."""
    return LOOPBACK if set(await _addresses_of_real_hosts()) <= {LOOPBACK} else "0.0.0.0"


async def _address() -> str:
    served: list[str] = [each["address"] for each in await _web_routes() if each["served"]]
    if not served:
        raise MoorageError(f"{WEB} has no address. `moorage routes {WEB}` says why.")
    return served[0]


async def _fetch_pages(http: aiohttp.ClientSession, address: str) -> None:
    _heading("2. Fetching pages from its address, where the proxy takes the tasks in turn")
    for _ in range(WEB_TASKS):
        if not (page := await _get(http, address, 10)):
            raise MoorageError(f"{address} does not answer. See `moorage routes {WEB}`.")
        say_wrapped(f"GET {address}  ", page.strip())


async def _deploy_oversized(client: Client) -> ListedTask:
    resources = [each for host in await _instances() for each in host["registeredResources"]]
    largest = max(each["integerValue"] for each in resources if each["name"] == "MEMORY")
    gibibytes = 2 ** (largest // 1024).bit_length()
    _heading(f"3. Deploying {TOO_BIG}: a task that wants {gibibytes} GiB, more than any host has")
    async with _printing_changes(client, TOO_BIG):
        blocker = await _first_blocker(await client.deploy(oversized_service(gibibytes * 1024)))
    say_wrapped(f"{TOO_BIG}: ", f"blocked: {blocker}")
    say_wrapped("", "It waits without holding up other tasks, and starts if such a host joins.")
    waiting = (await _tasks(TOO_BIG))[-1]
    _heading(f"4. Asking why: {_command()} explain {short(waiting.id)}")
    show(await client.explain(waiting.id, cluster=DEFAULT_CLUSTER), link=False)
    return waiting


async def _first_blocker(handle: Deployment) -> str:
    with suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            async for action in handle.actions():
                if action.level != "INFO":
                    return action.reason
    raise MoorageError(f"{TOO_BIG} was not reported as blocked. See `moorage services`.")


async def _link_traces(
    http: aiohttp.ClientSession, jaeger: str, served: ListedTask, waits: ListedTask
) -> None:
    _heading("5. Each task's life is a trace")
    if not jaeger:
        say_wrapped("", "This stack has no Jaeger to link to. A task's id is its trace id.")
        return
    for task, latest_span in ((served, "reached RUNNING"), (waits, "blocked: ")):
        if await _get(http, f"{jaeger}/api/traces/{task.id}", 20, containing=latest_span):
            say(f"{task.service:12}  {jaeger}/trace/{task.id}")
        else:
            say_wrapped(f"{task.service:12}  ", f"Jaeger at {jaeger} has no trace {task.id} yet")


def _suggest(task: ListedTask) -> None:
    _heading("Next")
    for command, purpose in {
        "tasks": "each task, and why it is in its state",
        "routes": "each address and name, and the tasks behind it",
        f"explain {WEB}": "the state of a service; or of a task, by its id",
        f"logs {short(task.id)}": "what a web server has printed",
        "watch": "changes as they happen; try killing a server",
        "deploy FILE --wait": "a service of your own",
        "down": "stop it all",
    }.items():
        say_wrapped(f"  {_command()} {command:20}", purpose)


def _command() -> str:
    """What to type to run this program, which `make demo` does not put on the PATH."""
    program = Path(sys.argv[0]).absolute()
    if program.name != "moorage" or shutil.which("moorage") == str(program):
        return "moorage"
    here = Path.cwd()
    return shlex.quote(str(program.relative_to(here) if here in program.parents[1:] else program))


def _heading(text: str) -> None:
    say()
    say_wrapped("", text)


async def _tasks(service: str) -> list[ListedTask]:
    """Those that are meant to run, oldest first."""
    listed = await list_tasks(DEFAULT_CLUSTER, service)
    return [each for each in listed if each.shown["desiredStatus"] == "RUNNING"]


@asynccontextmanager
async def _printing_changes(client: Client, service: str) -> AsyncIterator[None]:
    async with client.task_changes(service=service, cluster=DEFAULT_CLUSTER) as changes:

        async def print_each() -> None:
            async for change in changes:
                print_change(change)

        printing = asyncio.create_task(print_each())
        try:
            yield
        finally:
            printing.cancel()
            await asyncio.wait([printing])


async def _get(
    http: aiohttp.ClientSession, url: str, seconds: float, containing: str = ""
) -> str | None:
    """A process runs a moment before it listens, and a span takes a moment to be stored."""

    async def once() -> str | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with http.get(url, raise_for_status=True) as reply:
                if containing in (text := await reply.text()):
                    return text
        return None

    return await _eventually(once, seconds)


async def _eventually(look: Callable[[], Awaitable[T]], seconds: float) -> T | None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while clock() < deadline:
        if found := await look():
            return found
        await asyncio.sleep(0.1)
    return None
