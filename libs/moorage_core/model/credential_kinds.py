"""The kinds of credential."""

from enum import StrEnum


class Kind(StrEnum):
    SUBSCRIBER = "subscriber"
    PUBLISHER = "publisher"
    VIEWER = "viewer"
    OPERATOR = "operator"
    AGENT = "agent"
    SERVICE = "service"


PUBLISHING = frozenset({Kind.PUBLISHER, Kind.OPERATOR})
