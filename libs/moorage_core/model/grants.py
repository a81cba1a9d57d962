"""What a queue can allow the credentials that are bound to it to use on a host."""

from enum import StrEnum


class Grant(StrEnum):
    """As the quota file names it. `spec/host_access.py` says which fields need which."""

    PRIVILEGED = "privileged"
    CAPABILITIES = "capabilities"
    SECURITY_OPTIONS = "securityOptions"
    DEVICES = "devices"
    HOST_PATHS = "hostPaths"
    FILE_SYSTEMS = "fileSystems"
    HOST_NETWORK = "hostNetwork"
    HOST_NAMESPACES = "hostNamespaces"
    HOST_PORTS = "hostPorts"
    LOG_DRIVERS = "logDrivers"
    HOST_LABELS = "hostLabels"
    DAEMONS = "daemons"
    PROCESSES = "processes"
