"""The record of a capacity provider. It is stored and described, and changes no decision."""

import msgspec

BUILT_IN = "FARGATE", "FARGATE_SPOT"
"""These exist without a record."""


class CapacityProvider(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It belongs to no cluster, and is stored with the default one."""

    name: str
    version: int
    auto_scaling_group: str = "{}"
    """ECS's `autoScalingGroupProvider`, as JSON."""
    tags: dict[str, str] = {}
