"""The messages between an agent and the gateway: one msgpack message in each WebSocket frame.

An agent connects to `AGENT_ROUTE` with the join token as its bearer token, and sends `Hello`. The
gateway reconciles the ledger with the inventory in it, and answers `Welcome` or `TurnedAway`.
Liveness is WebSocket ping and pong. The gateway's ping holds the seconds until its next, in digits.

Nothing is resent on one connection. If a connection breaks, the next `Hello` covers what was lost,
since an agent lists every attempt that it was given until the gateway lets it forget one.

Agents of earlier releases use these names too, the messages' class names included. So rename none,
and add only fields that have a default.
"""

import hashlib
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from moorage_core.model.container_secrets import ContainerSecrets, RegistryLogin
from moorage_core.model.early_pulls import PullState
from moorage_core.model.image_pins import Digest, StaleImage
from moorage_core.model.instance import HelloNumber
from moorage_core.model.lifecycle import Fault, Health, Listening, State, StopCode
from moorage_core.model.protection import MAX_MINUTES
from moorage_core.model.resources import Demand, Port, Resources
from moorage_core.model.routes import TargetCheck
from moorage_core.model.service_names import ServiceNames
from moorage_core.model.task import MAX_REASON as MAX_REASON
from moorage_core.model.task import ContainerStatus, LastLines, Reason, Text, attempt_id
from moorage_core.model.task_network import NetworkState, Peer

PROTOCOL = 1
AGENT_ROUTE = "/v1/agent"
MAX_FRAME_BYTES = 8 * 2**20
MAX_LOG_BYTES = 2**20
LOG_RETENTION = 3 * 24 * 3600
"""Seconds for which an agent keeps a stopped task's logs."""
SHUT_DOWN_REASON = "Stopped because the agent was shut down"

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,255}\Z")]
TaskId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
CapabilityName = Annotated[str, Meta(pattern=r"\A[a-z0-9.-]{1,64}\Z")]
AttributeName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_./\\-]{1,128}\Z")]


def instance_id(key: str) -> str:
    """The hash of a secret that only the instance's agent has, so no agent can pose as another."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]


class Message(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, tag=True):
    pass


class Report(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """The whole state of one attempt on its host.

    WAITING is a refusal. WAITING and STOPPED both promise that the attempt holds nothing.
    """

    task: TaskId
    attempt: Annotated[int, Meta(ge=1, lt=2**31)]
    state: State
    reason: Reason = ""
    fault: Fault | None = None
    stop_code: StopCode | None = None
    containers: Annotated[tuple[ContainerStatus, ...], Meta(max_length=10)] = ()
    health: Health = Health.UNKNOWN
    listening: Listening = Listening.UNKNOWN
    target_health: Health = Health.UNKNOWN
    target_failure: Text = ""
    address: Text = ""
    start_allowance: Annotated[float, Meta(ge=0, le=10**6)] = 0
    """While STARTING: the seconds within which the next report will come, if above the default."""
    fault_in_doubt: bool = False
    """The start failed in a way that either the host or the definition could have caused."""
    last_lines: LastLines = ""
    """When an assignment with `runs_once` has STOPPED, unless that container exited with 0."""

    @property
    def attempt_id(self) -> str:
        return attempt_id(self.task, self.attempt)


class Holding(msgspec.Struct, frozen=True):
    """One attempt in an agent's inventory, and the resources that it needs."""

    report: Report
    demand: Demand


class Inventory(Message, frozen=True, kw_only=True):
    """A host's capacity and its attempts. Sent before each refusal, and when the host changes."""

    capacity: Resources
    holdings: tuple[Holding, ...] = ()
    """Every attempt that has not been forgotten, finished ones included."""
    reserved_ports: Annotated[tuple[Port, ...], Meta(max_length=1000)] = ()
    leaving: bool = False
    """The agent is shutting down, and takes no new tasks."""
    drains_within: Annotated[float, Meta(ge=0, le=3600)] = 0
    """If set, it waits up to that many seconds for an order to stop each task, so that those
    which get traffic can leave the rotation first."""
    impairment: Text = ""
    """Why it cannot start any task now. Empty if it can."""
    network: NetworkState | None = None
    """Only an agent that states this is sent `Subnets`."""


class Hello(Message, frozen=True, kw_only=True):
    protocol: int
    key: Annotated[str, Meta(min_length=32, max_length=255)]
    cluster: Name
    hostname: Text
    agent_version: Text
    attributes: Annotated[dict[AttributeName, Text], Meta(max_length=100)]
    capabilities: Annotated[tuple[CapabilityName, ...], Meta(max_length=100)] = ()
    """See `spec/capabilities.py`. Agents of the first release state none."""
    simulated: bool = False
    address: Text = ""
    """See `Instance.address`. If it is empty, the gateway takes the connection's."""
    number: HelloNumber = HelloNumber()
    inventory: Inventory


class Reports(Message, frozen=True):
    """Every change, in the order in which it happened."""

    reports: tuple[Report, ...]


Mark = tuple[int, int]
"""A position in a container's output, and the instant at which what follows it was written."""


class Excerpt(NamedTuple):
    """Some of a container's output, and the position in the whole at which that ends."""

    text: bytes
    end: int
    times: tuple[Mark, ...] = ()


class Logs(Message, frozen=True, kw_only=True):
    """Answers `ReadLogs`, with the output of each container by name."""

    request: int
    output: dict[str, bytes] = {}
    ends: dict[str, int] = {}
    """Pass these as `ReadLogs.after` to get the output that follows."""
    times: dict[str, tuple[Mark, ...]] = {}
    """In order. Output that an earlier release has written or read has none."""
    error: str = ""


class Usage(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    cpu: int
    """CPU units, over the last second."""
    cpu_share: int
    """The CPU units that it gets when all containers are busy."""
    cpu_seconds: float
    throttled_seconds: float
    memory_bytes: int
    memory_limit_bytes: int | None


class TaskUsage(msgspec.Struct, frozen=True, kw_only=True):
    task: Usage
    capped: bool
    """Whether the task has a CPU limit. If not, its containers' shares are only weights."""
    containers: dict[str, Usage]


class Stats(Message, frozen=True, kw_only=True):
    """Answers `ReadStats`."""

    request: int
    usage: TaskUsage | None = None
    error: str = ""


class TaskLoad(msgspec.Struct, frozen=True, array_like=True, gc=False):
    task: TaskId
    attempt: int
    cpu: Annotated[float, Meta(ge=0, le=2**31)]
    """CPU units, on average since it was last measured."""
    memory: Annotated[float, Meta(ge=0, le=2**31)]
    """MiB."""


class Loads(Message, frozen=True):
    """What the running tasks use, every few seconds. One that could not be measured is left out."""

    tasks: tuple[TaskLoad, ...]


class Census(Message, frozen=True, kw_only=True):
    """Answers `TakeCensus` with the agent's own figures, which the audit compares to the ledger."""

    request: int
    inventory: Inventory
    assignments: int
    """How many attempts this agent has been sent since it started."""
    misfits: int
    """How many of those did not fit, whether it refused or ran them."""
    peak: Resources
    """The most of each resource that it has held at once."""


class PullReport(Message, frozen=True):
    """Answers `PullImages`: every few seconds while it is under way, and at its end."""

    service: Name
    request: int
    state: PullState
    progress: Reason = ""
    error: Reason = ""
    fault: Fault | None = None


class AskProtection(Message, frozen=True, kw_only=True):
    """A task sets or reads its scale-in protection. The gateway answers with `Protection`."""

    request: int
    task: TaskId
    attempt: int
    minutes: Annotated[int, Meta(ge=0, le=MAX_MINUTES)] | None = None
    """0 ends it, and None only reads it."""


class Protection(Message, frozen=True, kw_only=True):
    request: int
    until: int | None = None
    failure: str = ""
    detail: str = ""


class Welcome(Message, frozen=True):
    instance: str
    protects_tasks: bool = False
    """Whether the gateway knows `AskProtection`. An earlier one would disconnect its sender."""
    takes_loads: bool = False
    """The same, for `Loads`."""


class Subnets(Message, frozen=True, kw_only=True):
    """Sent before `Welcome`, and whenever it changes."""

    subnet: str = ""
    """This host's. An agent that cannot take it says so in an `Inventory`."""
    problem: str = ""
    """Why the host gets no new awsvpc tasks."""
    peers: tuple[Peer, ...] = ()
    """Every host with a subnet, in all clusters."""


class TurnedAway(Message, frozen=True):
    """The gateway refuses this agent for good, so the agent stops its tasks and exits."""

    reason: str


class Assignment(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    task: TaskId
    attempt: int
    definition: str
    """The task definition, as JSON."""
    attach_timeout: float
    start_timeout: float
    image_digests: dict[str, Digest] = {}
    """By container: what its release has resolved its image's tag to."""
    stale_image: StaleImage = StaleImage.IF_UNREACHABLE
    existing_volumes: tuple[str, ...] = ()
    """The shared volumes that this instance is known to hold. None of them is created anew."""
    team_volumes: tuple[str, ...] = ()
    """Those that a team has named. One that the engine has for another purpose is refused."""
    volumes_unchecked: bool = False
    """It was admitted before placement knew of shared volumes, so it must not mount one."""
    secrets: dict[str, ContainerSecrets] | None = None
    """By container, for those that refer to the secret store. The journal leaves them out."""
    cluster: str = ""
    group: str = ""
    revision: str = ""
    """"family:revision". These three are empty if the control plane is of an earlier release."""
    tags: str = ""
    """The task's, as a JSON object."""
    target_checks: tuple[TargetCheck, ...] = ()
    runs_once: str = ""
    """A container that must never be started twice. Only for the capability `before-release`."""

    @property
    def attempt_id(self) -> str:
        return attempt_id(self.task, self.attempt)


class Stop(msgspec.Struct, frozen=True, gc=False):
    """An agent that does not know the attempt reports it STOPPED, and never starts it later."""

    task: TaskId
    attempt: int


class Orders(Message, frozen=True, kw_only=True):
    assign: tuple[Assignment, ...] = ()
    stop: tuple[Stop, ...] = ()
    forget: tuple[str, ...] = ()
    """The ids of attempts whose end the ledger has recorded."""


class PullImages(Message, frozen=True, kw_only=True):
    """Pulls what a task of this definition would. Only for the capability `pull-first`."""

    service: str
    request: int
    definition: str
    start_timeout: float
    image_digests: dict[str, Digest] = {}
    stale_image: StaleImage = StaleImage.IF_UNREACHABLE
    logins: dict[str, RegistryLogin] = {}
    """By container."""


class Names(Message, frozen=True, kw_only=True):
    """For an agent with the capability `service-names`: every service at first, then changes."""

    services: tuple[ServiceNames, ...] = ()
    removed: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    """In the last of a connection's first messages: the names of all services that there are."""


class ReadLogs(Message, frozen=True, kw_only=True):
    """Asks for the last lines of each container, at most `MAX_LOG_BYTES` in all."""

    request: int
    task: TaskId
    container: str = ""
    lines: int
    after: dict[str, int] | None = None
    """In place of the last lines: what follows these positions, or all of a container with none."""
    since: int = 0
    """With `after`: a container with no position begins at this instant. Earlier releases ignore
    it, and answer with no `times`."""


class ReadStats(Message, frozen=True, kw_only=True):
    request: int
    task: TaskId
    attempt: int


class OpenExec(Message, frozen=True):
    """Has an agent with the capability `exec` open a stream: see `exec_protocol`."""

    stream: str
    task: TaskId
    attempt: int
    idle_seconds: float


class TakeCensus(Message, frozen=True):
    request: int


Answer = Logs | Stats | Census
FromAgent = AskProtection | Hello | Inventory | Reports | Loads | PullReport | Answer
FromGateway = (
    Protection
    | Welcome
    | Subnets
    | Names
    | TurnedAway
    | Orders
    | PullImages
    | ReadLogs
    | OpenExec
    | ReadStats
    | TakeCensus
)

encode = msgspec.msgpack.Encoder().encode
from_agent = msgspec.msgpack.Decoder[FromAgent](FromAgent).decode
from_gateway = msgspec.msgpack.Decoder[FromGateway](FromGateway).decode
