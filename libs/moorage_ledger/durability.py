"""The start-up check that Redis keeps what it has acknowledged."""

import logging

import redis

from moorage_core.errors import MoorageError, Unavailable
from moorage_ledger.connection import IS_A_CLUSTER, Connection
from moorage_ledger.sharded.connection import ShardedConnection

log = logging.getLogger(__name__)

_EVICTION, _CLUSTER = "maxmemory-policy", "cluster-enabled"
_REQUIRED = {_EVICTION: "noeviction", "appendonly": "yes", "appendfsync": "always"}
_ALTERNATIVE = (
    "If this Redis cannot do that, and its replicas keep the data instead, "
    "set MOORAGE_REDIS_ALLOW_UNSYNCED=true."
)


async def check_durability(connection: Connection, allow_unsynced: bool) -> None:
    """Refuses a Redis that could lose a reservation. One that evicts keys is never allowed."""
    if not isinstance(connection, ShardedConnection):
        config = await _read_config(connection)
        if config.get(_CLUSTER) == "yes":
            raise MoorageError(IS_A_CLUSTER)
        _check("Redis", config, allow_unsynced)
        return
    for address, url in (await connection.node_urls()).items():
        node = Connection(f"{url}&wait=0", connection.timeout)
        try:
            _check(f"Redis at {address}", await _read_config(node), allow_unsynced)
        finally:
            await node.close()


def _check(server: str, config: dict[str, str], allow_unsynced: bool) -> None:
    if not config and not allow_unsynced:
        raise MoorageError(
            f"{server} answers neither CONFIG GET nor INFO, so Moorage cannot check that it keeps "
            "its data. Give this user `+info`."
        )
    for name, wanted in _REQUIRED.items():
        if name not in config:
            log.warning("%s does not show `%s`. Make sure that it is `%s`.", server, name, wanted)
        elif config[name] != wanted:
            problem = (
                f"{server} has `{name} {config[name]}`, so it could lose a reservation and "
                "reserve the same capacity twice."
            )
            if name == _EVICTION:
                raise MoorageError(f"{problem} Set `{name} {wanted}`.")
            if not allow_unsynced:
                raise MoorageError(f"{problem} Set `{name} {wanted}`. {_ALTERNATIVE}")
            log.warning("%s MOORAGE_REDIS_ALLOW_UNSYNCED allows that.", problem)
            return


async def _read_config(connection: Connection) -> dict[str, str]:
    shown = await _ask(connection, "CONFIG GET", *_REQUIRED, _CLUSTER)
    return shown or await _config_from_info(connection)


async def _config_from_info(connection: Connection) -> dict[str, str]:
    """Managed Redis hides CONFIG. INFO shows all that is needed but `appendfsync`."""
    info = await _ask(connection, "INFO")
    if not info:
        return {}
    config = {"appendonly": "yes" if info.get("aof_enabled") else "no"}
    config[_CLUSTER] = "yes" if info.get("cluster_enabled") else "no"
    if "maxmemory_policy" in info:
        config[_EVICTION] = info["maxmemory_policy"]
    return config


async def _ask(connection: Connection, *command: str) -> dict[str, str]:
    """Empty if Redis refuses the command. An outage is raised, so it cannot pass for a refusal."""
    try:
        return dict(await connection.call(*command))
    except Unavailable as error:
        if not isinstance(error.__cause__, redis.ResponseError):
            raise
    await connection.call("PING")  # A Redis that is busy with a script refuses everything.
    return {}
