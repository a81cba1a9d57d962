"""What each kind of credential may do. docs/how-to/credentials.md says the same in words."""

from typing import Literal, NamedTuple

from moorage_controller.kafka import CLUSTER_EVENTS, DEPLOYMENTS, TASK_STATE
from moorage_core.model.credential_kinds import Kind
from moorage_ledger.credentials import Credential

Resource = Literal["topic", "group", "transactional id"]
Operation = Literal["read", "write", "create", "alter", "describe configs", "alter configs"]


class Acl(NamedTuple):
    """One of Kafka's. To read or write implies to describe."""

    operation: Operation
    resource: Resource
    name: str
    prefix: bool = False
    allow: bool = True


OURS = "moorage."
"""The start of the names of Moorage's topics and groups."""

_SUBSCRIBE = [Acl("read", "topic", TASK_STATE), Acl("read", "topic", CLUSTER_EVENTS)]
_PUBLISH = [*_SUBSCRIBE, Acl("write", "topic", DEPLOYMENTS)]
_OPERATE = [Acl("read", "topic", OURS, prefix=True), Acl("write", "topic", DEPLOYMENTS)]
_SERVE = [
    Acl("read", "topic", OURS, prefix=True),
    Acl("write", "topic", OURS, prefix=True),
    Acl("create", "topic", OURS, prefix=True),
    Acl("alter", "topic", OURS, prefix=True),
    Acl("describe configs", "topic", OURS, prefix=True),
    Acl("alter configs", "topic", OURS, prefix=True),
    Acl("read", "group", OURS, prefix=True),
]
KAFKA = {
    Kind.SUBSCRIBER: _SUBSCRIBE,
    Kind.PUBLISHER: _PUBLISH,
    Kind.VIEWER: _SUBSCRIBE,
    Kind.OPERATOR: _OPERATE,
    Kind.SERVICE: _SERVE,
}


def acls(credential: Credential) -> list[Acl]:
    """A credential may use only the groups and transactional ids of its own name.

    Whoever may read a group may move its offsets, and whoever may use a transactional id may
    abort its transactions. One that is bound to queues gets no right to any shared topic.
    """
    kind, name, topics = credential.kind, credential.name, credential.topics
    if kind is Kind.SERVICE:
        return KAFKA[kind]
    granted = _own("read", "group", name)
    if credential.queues:
        streams = topics.task_state, topics.cluster_events
        granted += [Acl("read", "topic", each) for each in streams]
    else:
        granted += KAFKA[kind]
    if credential.may_publish:
        granted.append(Acl("write", "topic", topics.deployments))
        granted += _own("write", "transactional id", name)
    return granted


def _own(operation: Operation, resource: Resource, name: str) -> list[Acl]:
    return [Acl(operation, resource, name), Acl(operation, resource, f"{name}.", prefix=True)]


# Not @connection, whose CLIENT TRACKING tells the names of all keys.
_GREET = ["+hello", "+ping", "+client|setinfo"]
_FIND_SHARDS = ["+cluster|info", "+cluster|slots", "+cluster|shards"]
# The channel, ROLE and WAIT are for a Redis that has replicas.
_CONNECT = ["-@dangerous", *_GREET, "+select", "&moorage:barrier", "+publish", "+role", "+wait"]
REDIS = [
    *("~moorage:*", "+@read", "+@write", "+@transaction", "+@scripting", "+time", *_CONNECT),
    *("-function", "-script|flush", "-script|kill", "-script|debug", "+info"),
    *("+config|get", "+bgrewriteaof", *_FIND_SHARDS),
]
"""Of a service. No other kind has a user in Redis."""

SENTINEL = [*_GREET, "+sentinel|master", "+sentinel|get-master-addr-by-name"]
"""For whoever has rights in Redis: enough to find the primary."""

API = {Kind.VIEWER, Kind.OPERATOR}
"""The kinds that come with an access key."""
