"""Settings. Each field is read from the variable `MOORAGE_<FIELD NAME IN CAPITALS>`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import msgspec

from moorage_bus.home import endpoints_file, home_dir
from moorage_core.errors import MoorageError, Unavailable

Seconds = Annotated[float, msgspec.Meta(gt=0, le=365 * 86_400)]
S = TypeVar("S", bound=msgspec.Struct)


def variable(field: str) -> str:
    return f"MOORAGE_{field.upper()}"


def _read(kind: type[S], environ: Mapping[str, str]) -> S:
    values = {}
    for field in msgspec.structs.fields(kind):
        name = variable(field.name)
        if environ.get(name):
            try:
                values[field.name] = msgspec.convert(environ[name], field.type, strict=False)
            except msgspec.ValidationError as error:
                raise MoorageError(f"{name}={environ[name]!r} is not valid: {error}") from None
    return kind(**values)


class Endpoints(msgspec.Struct, frozen=True, kw_only=True):
    """Where the servers are, and the credentials for them. An empty value means "none"."""

    redis_url: str = ""
    kafka_bootstrap: str = ""
    kafka_username: str = ""
    kafka_password: str = ""
    gateway_url: str = ""
    join_token: str = ""
    operator_token: str = ""
    jaeger_url: str = ""
    api_url: str = ""
    access_key_id: str = ""
    secret_access_key: str = ""

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> Self:
        return _read(cls, environ)

    @classmethod
    def discover(cls) -> Self:
        """What the environment states, over what `moorage up` left in the home."""
        path = endpoints_file(home_dir())
        saved = json.loads(path.read_bytes()) if path.exists() else {}
        return cls.from_env(saved | {name: value for name, value in os.environ.items() if value})

    def as_env(self) -> dict[str, str]:
        fields = msgspec.structs.asdict(self)
        return {variable(field): value for field, value in fields.items() if value}

    def require(self, field: str) -> str:
        value: str = getattr(self, field)
        if not value:
            raise Unavailable(
                f"Moorage is not running in {home_dir()}. Start it with `moorage up`, "
                f"or set {variable(field)} to reach one that runs elsewhere."
            )
        return value

    def __repr__(self) -> str:
        """Without the credentials, since a repr ends up in logs."""
        return f"Endpoints(kafka_bootstrap={self.kafka_bootstrap!r}, ...)"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """How the services behave. docs/operating.md explains each field."""

    stuck_after: Seconds = 30
    assign_timeout: Seconds = 30
    start_timeout: Seconds = 180
    agent_heartbeat: Seconds = 5
    agent_lease: Seconds = 60
    replica_lease: Seconds = 6
    sweep_interval: Seconds = 2
    restart_backoff: Seconds = 1
    healthy_after: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 3
    rebalance_after: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 5
    quarantine: Seconds = 2
    stopped_retention: Seconds = 3600
    kafka_replication: Annotated[int, msgspec.Meta(ge=1)] = 1
    api_rate: Annotated[float, msgspec.Meta(ge=1, le=10**6)] = 200

    api_listen: str = "127.0.0.1:7300"
    gateway_listen: str = "127.0.0.1:7400"
    gateway_advertise: str = ""
    metrics_listen: str = ""
    """HOST:PORT of this process's /metrics and /health. Empty means none."""
    log_format: Literal["text", "json"] = "text"
    zipkin_endpoint: str = ""
    otlp_endpoint: str = ""
    health_file: str = ""

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ) -> Self:
        return _read(cls, environ)

    def report_health(self) -> None:
        """Tell the supervisor, if there is one, that this process is doing its work."""
        if self.health_file:
            Path(self.health_file).touch()
