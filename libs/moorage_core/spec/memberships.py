"""A service's `loadBalancers` and `serviceRegistries`.

They are read from the fields that the service stores as written, and only when they are to be acted
on. So a service that stored them unchecked, before the upgrade, can still be scaled.
"""

import json
from typing import Annotated, Any

from pydantic import Field

from moorage_core.spec.fields import Document, Number, Text, validate
from moorage_core.spec.ingress import Port

FIELDS = "loadBalancers", "serviceRegistries"


class AdvancedConfiguration(Document):
    alternate_target_group_arn: Text = ""
    production_listener_rule: Text = ""
    test_listener_rule: Text = ""


class LoadBalancer(Document):
    target_group_arn: Text = ""
    container_name: Text = ""
    container_port: Port | None = None
    advanced_configuration: AdvancedConfiguration | None = None


class ServiceRegistry(Document):
    registry_arn: Text
    container_name: Text = ""
    container_port: Annotated[Number, Field(ge=0, le=65535)] | None = None
    port: Annotated[Number, Field(ge=0, le=65535)] | None = None


class Memberships(Document):
    load_balancers: Annotated[tuple[LoadBalancer, ...], Field(max_length=5)] = ()
    service_registries: Annotated[tuple[ServiceRegistry, ...], Field(max_length=1)] = ()


def stated_in(extra_fields: str) -> dict[str, Any]:
    """Empty for a service that has neither field."""
    stored = json.loads(extra_fields)
    return {name: stored[name] for name in FIELDS if stored.get(name)}


def read_memberships(stated: dict[str, Any]) -> Memberships:
    """Raises `Invalid`, naming the field."""
    return validate(Memberships, stated)
