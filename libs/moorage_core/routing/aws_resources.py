"""All that has been made through the APIs of ELB and Cloud Map, by ARN."""

from functools import cached_property

from moorage_core.model.caller import Caller
from moorage_core.model.cloud_map import Namespace, Registry
from moorage_core.model.load_balancing import Listener, LoadBalancer, Rule, TargetGroup
from moorage_core.model.record_kinds import Records, kind_of

KINDS = (
    kind_of(LoadBalancer),
    kind_of(Listener),
    kind_of(TargetGroup),
    kind_of(Namespace),
    kind_of(Registry),
)

Owned = LoadBalancer | TargetGroup | Namespace | Registry


class AwsResources:
    def __init__(self, records: Records | None = None) -> None:
        """`records` are the default cluster's."""
        records = records or Records()
        self.load_balancers = {each.arn: each for each in records.load_balancers}
        self.listeners = {each.arn: each for each in records.listeners}
        self.target_groups = {each.arn: each for each in records.target_groups}
        self.namespaces = {each.arn: each for each in records.namespaces}
        self.registries = {each.arn: each for each in records.registries}
        self.whole = self
        """With every team's, even in the result of `seen_by`."""

    def seen_by(self, caller: Caller) -> "AwsResources":
        if not caller.is_bound:
            return self
        balancers = {arn: it for arn, it in self.load_balancers.items() if caller.owns(it.queue)}
        own = Records(
            load_balancers=tuple(balancers.values()),
            listeners=tuple(it for it in self.listeners.values() if it.load_balancer in balancers),
            target_groups=tuple(it for it in self.target_groups.values() if caller.owns(it.queue)),
            namespaces=tuple(it for it in self.namespaces.values() if caller.owns(it.queue)),
            registries=tuple(it for it in self.registries.values() if caller.owns(it.queue)),
        )
        seen = AwsResources(own)
        seen.whole = self
        return seen

    @cached_property
    def owned(self) -> dict[str, Owned]:
        """Those that have a queue of their own."""
        return {**self.load_balancers, **self.target_groups, **self.namespaces, **self.registries}

    def listeners_of(self, load_balancer: str) -> list[Listener]:
        return [each for each in self.listeners.values() if each.load_balancer == load_balancer]

    @cached_property
    def listeners_by_port(self) -> dict[int, Listener]:
        return {each.port: each for each in self.listeners.values()}

    @cached_property
    def rules(self) -> dict[str, tuple[Listener, Rule]]:
        return {rule.arn: (each, rule) for each in self.listeners.values() for rule in each.rules}

    @cached_property
    def load_balancers_by_group(self) -> dict[str, set[str]]:
        """Only for the target groups that some listener forwards to."""
        found: dict[str, set[str]] = {}
        for listener in self.listeners.values():
            for group in listener.target_groups:
                found.setdefault(group, set()).add(listener.load_balancer)
        return found
