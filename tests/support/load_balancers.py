"""Clients of ELB and Cloud Map, and the resources that most tests begin with."""

import contextlib
from types import SimpleNamespace

import msgspec

from moorage_core.model.commit import Change
from tests.support.api import api_without_kafka
from tests.support.ecs import Ecs
from tests.support.specs import service

NOT_FOUND = [{"Type": "fixed-response", "FixedResponseConfig": {"StatusCode": "404"}}]


def forward(group):
    return [{"Type": "forward", "TargetGroupArn": group}]


def weighted(weights):
    groups = [{"TargetGroupArn": arn, "Weight": weight} for arn, weight in weights.items()]
    return [{"Type": "forward", "ForwardConfig": {"TargetGroups": groups}}]


def redirect(**config):
    return [{"Type": "redirect", "RedirectConfig": {"StatusCode": "HTTP_301"} | config}]


def on_path(*patterns):
    return [{"Field": "path-pattern", "Values": list(patterns)}]


def on_host(*names):
    return [{"Field": "host-header", "HostHeaderConfig": {"Values": list(names)}}]


def balanced(group, name="web", count=2, **options):
    """The event of a service in a target group."""
    item = {"targetGroupArn": group, "containerName": "app", "containerPort": 80}
    return with_port(name, count, **options) | {"loadBalancers": [item]}


def with_port(name="web", count=2, **options):
    return service(name, count, **{"portMappings": [{"containerPort": 80}]} | options)


async def give_addresses(world):
    """A world's agents report none."""
    tasks = [
        msgspec.structs.replace(task, version=task.version + 1, address=f"240.0.0.{number}")
        for number, task in enumerate(world.tasks(), 1)
    ]
    await world.commit(Change(tasks=tasks))


class Elb(Ecs):
    """Its own methods return the ARN of what they create."""

    def __init__(self, endpoints, *key):
        super().__init__(endpoints, *key, service="elbv2")

    async def balancer(self, name="front", **request):
        reply = await self.create_load_balancer(Name=name, **request)
        return reply["LoadBalancers"][0]["LoadBalancerArn"]

    async def group(self, name="web", **request):
        request = {"Protocol": "HTTP", "Port": 80, "TargetType": "ip"} | request
        reply = await self.create_target_group(Name=name, **request)
        return reply["TargetGroups"][0]["TargetGroupArn"]

    async def listener(self, actions=NOT_FOUND, port=8080, balancer=None, **request):
        reply = await self.create_listener(
            LoadBalancerArn=balancer or await self.balancer(),
            **{"Protocol": "HTTP", "Port": port, "DefaultActions": actions} | request,
        )
        return reply["Listeners"][0]["ListenerArn"]

    async def rule(self, listener, priority, conditions, actions=NOT_FOUND):
        reply = await self.create_rule(
            ListenerArn=listener, Priority=priority, Conditions=conditions, Actions=actions
        )
        return reply["Rules"][0]["RuleArn"]

    async def served_group(self, name="web", port=8080, **request):
        await self.listener(forward(group := await self.group(name, **request)), port)
        return group

    async def set_delay(self, group, seconds):
        delay = {"Key": "deregistration_delay.timeout_seconds", "Value": str(seconds)}
        await self.modify_target_group_attributes(TargetGroupArn=group, Attributes=[delay])

    async def health(self, group):
        reply = await self.describe_target_health(TargetGroupArn=group)
        return [each["TargetHealth"]["State"] for each in reply["TargetHealthDescriptions"]]


class CloudMap(Ecs):
    def __init__(self, endpoints, *key):
        super().__init__(endpoints, *key, service="servicediscovery")

    async def namespace(self, name="shop.local", **request):
        """Its id."""
        begun = await self.create_private_dns_namespace(Name=name, Vpc="vpc-1", **request)
        operation = (await self.get_operation(OperationId=begun["OperationId"]))["Operation"]
        assert operation["Status"] == "SUCCESS"
        return operation["Targets"]["NAMESPACE"]

    async def registry(self, namespace, name="api", kinds=("A",), **request):
        """Its ARN."""
        dns = {"DnsRecords": [{"Type": kind, "TTL": 10} for kind in kinds]}
        reply = await self.create_service(
            Name=name, NamespaceId=namespace, DnsConfig=dns, **request
        )
        return reply["Service"]["Arn"]


@contextlib.asynccontextmanager
async def apis_without_kafka(redis):
    async with api_without_kafka(redis) as endpoints:
        yield SimpleNamespace(
            endpoints=endpoints, ecs=Ecs(endpoints), elb=Elb(endpoints), names=CloudMap(endpoints)
        )
