"""ELB's API through boto3, and services that have `loadBalancers`."""

import asyncio
import json

import pytest
from botocore.exceptions import ClientError

from moorage_api import query_protocol, rights, shapes
from moorage_api.elb import API, rules
from moorage_api.errors import ApiError
from moorage_api.request_checks import checked
from moorage_cli.commands.restore_go_back import go_back
from moorage_core.errors import Invalid
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Change
from moorage_core.model.routes import TargetCheck
from moorage_core.model.service import ServiceState
from moorage_core.routing.listener_table import listener_table
from moorage_core.routing.service_table import service_table
from moorage_core.routing.table import by_port
from moorage_ledger.account import AccessKey
from tests.support.load_balancers import (
    NOT_FOUND,
    apis_without_kafka,
    balanced,
    forward,
    give_addresses,
    on_host,
    on_path,
    redirect,
    weighted,
    with_port,
)
from tests.support.routed_specs import routed
from tests.support.specs import deletion


@pytest.fixture
async def api(ledger, redis):
    async with apis_without_kafka(redis) as served:
        yield served


@pytest.fixture
def elb(api):
    return api.elb


async def code_of(call):
    with pytest.raises(ClientError) as error:
        await call
    return "{Code}: {Message}".format(**error.value.response["Error"])


async def answer_to(world, event):
    position = await world.publish(event)
    await world.settle()
    return world.answer(position)


async def test_a_load_balancer_from_creation_to_deletion(elb):
    assert "LoadBalancerNotFound" in await elb.refusal("describe_load_balancers", Names=["front"])
    arn = await elb.balancer(SecurityGroups=["sg-1"])
    assert await elb.balancer(SecurityGroups=["sg-1"]) == arn
    assert "DuplicateLoadBalancerName" in await code_of(elb.balancer(Type="network"))
    [found] = (await elb.describe_load_balancers(Names=["front"]))["LoadBalancers"]
    assert (found["DNSName"], found["State"]["Code"]) == ("127.0.0.1", "active")
    assert "not acted on: SecurityGroups" in found["State"]["Reason"]

    group = await elb.group(ProtocolVersion="")  # As Terraform sends it.
    listener = await elb.listener(forward(group), balancer=arn)
    assert await elb.listener(forward(group), balancer=arn) == listener
    assert "ResourceInUse" in await elb.refusal("delete_target_group", TargetGroupArn=group)
    [described] = (await elb.describe_target_groups(LoadBalancerArn=arn))["TargetGroups"]
    assert described["LoadBalancerArns"] == [arn]

    async def protect(value):
        stated = [{"Key": "deletion_protection.enabled", "Value": value}]
        await elb.modify_load_balancer_attributes(LoadBalancerArn=arn, Attributes=stated)

    await protect("true")
    assert "OperationNotPermitted" in await elb.refusal("delete_load_balancer", LoadBalancerArn=arn)
    await protect("false")
    await elb.delete_load_balancer(LoadBalancerArn=arn)
    assert "ListenerNotFound" in await elb.refusal("describe_listeners", ListenerArns=[listener])
    await elb.delete_target_group(TargetGroupArn=group)
    assert (await elb.describe_target_groups())["TargetGroups"] == []


async def test_a_port_has_one_listener_even_if_requests_race(elb):
    balancers = [await elb.balancer(f"front-{number}") for number in range(4)]
    racing = (elb.listener(balancer=each) for each in balancers)
    results = await asyncio.gather(*racing, return_exceptions=True)
    [winner] = [each for each in results if isinstance(each, str)]
    assert sum("DuplicateListener" in str(each) and winner in str(each) for each in results) == 3

    await elb.modify_listener(ListenerArn=winner, Port=8081)
    await elb.listener(port=8080)
    assert "DuplicateListener" in await elb.refusal(
        "modify_listener", ListenerArn=winner, Port=8080
    )


async def test_a_listener_and_an_ingress_cannot_share_a_port(elb, world):
    await world.publish(routed(port=8080))
    assert "DuplicateListener: Port:" in await code_of(elb.listener(port=8080))
    listener = await elb.listener(port=8081)
    assert "listener" in world.answer(await world.publish(routed("api", port=8081))).reason
    await elb.delete_listener(ListenerArn=listener)
    assert world.answer(await world.publish(routed("api", port=8081))) is None


async def test_rules_are_kept_in_order_of_priority_and_none_is_lost_in_a_race(elb, monkeypatch):
    listener = await elb.listener()
    made = await asyncio.gather(*(elb.rule(listener, n, on_path(f"/{n}")) for n in (30, 4, 200)))
    assert "PriorityInUse" in await code_of(elb.rule(listener, 4, on_path("/other")))
    swap = [{"RuleArn": made[0], "Priority": 4}, {"RuleArn": made[1], "Priority": 30}]
    await elb.set_rule_priorities(RulePriorities=swap)

    pages = await elb.pages("describe_rules", "Rules", 3, ListenerArn=listener)
    assert [[each["Priority"] for each in page] for page in pages] == [
        ["4", "30", "200"],
        ["default"],
    ]
    assert pages[0][0]["Conditions"][0]["PathPatternConfig"] == {"Values": ["/30"]}
    default = pages[1][0]["RuleArn"]
    assert "OperationNotPermitted" in await elb.refusal("delete_rule", RuleArn=default)
    monkeypatch.setattr(rules, "MAX_RULES", 3)
    assert "TooManyRules" in await code_of(elb.rule(listener, 5, on_path("/5")))
    await elb.delete_rule(RuleArn=made[2])
    await elb.rule(listener, 5, on_path("/5"))


async def test_every_kind_of_resource_has_tags(elb):
    listener = await elb.listener()
    arns = [await elb.balancer(), await elb.group(), listener]
    arns.append(await elb.rule(listener, 1, on_path("/")))
    team = {"Key": "team", "Value": "<shop & co>"}
    await elb.add_tags(ResourceArns=arns, Tags=[team, {"Key": "old"}])
    await elb.remove_tags(ResourceArns=arns, TagKeys=["old"])
    described = (await elb.describe_tags(ResourceArns=arns))["TagDescriptions"]
    assert described == [{"ResourceArn": arn, "Tags": [team]} for arn in arns]


async def test_what_would_change_traffic_and_is_not_acted_on_is_refused_by_name(elb):
    group, listener = await elb.group(), await elb.listener()
    sticky = weighted({group: 1})
    sticky[0]["ForwardConfig"]["TargetGroupStickinessConfig"] = {"Enabled": True}
    by_source = [{"Field": "source-ip", "SourceIpConfig": {"Values": ["10.0.0.0/8"]}}]
    by_regex = [{"Field": "path-pattern", "PathPatternConfig": {"RegexValues": ["^/a"]}}]
    acm = [{"CertificateArn": "arn:aws:acm:us-east-1:000000000000:certificate/1"}]
    stickiness = [{"Key": "stickiness.enabled", "Value": "true"}]

    def rule(conditions=None, actions=NOT_FOUND):
        return elb.rule(listener, 1, conditions or on_path("/"), actions)

    for call, words in (
        (rule(actions=[{"Type": "authenticate-oidc"}, *forward(group)]), "authenticate-oidc"),
        (rule(actions=sticky), "TargetGroupStickinessConfig"),
        (rule(actions=forward(group + "0")), "TargetGroupNotFound"),
        (rule(actions=forward(await elb.group("db", Protocol="TCP"))), "IncompatibleProtocols"),
        (rule(actions=redirect(Query="a=b")), "would loop"),
        (rule(actions=redirect(Path="/{{.}}")), "RedirectConfig.Path"),
        (rule(by_source), "source-ip"),
        (rule(by_regex), "RegexValues"),
        (rule(on_path("/a`) || Host(`b")), "Conditions[0].Values"),
        (rule(on_host("{{.}}")), "Conditions[0].Values"),
        (elb.listener(port=443, Protocol="HTTPS", Certificates=acm), "must name a secret"),
        (elb.listener(port=443, MutualAuthentication={"Mode": "verify"}), "MutualAuthentication"),
        (elb.listener(port=443, Protocol="TLS"), "UnsupportedProtocol"),
        (elb.group("other", Protocol="HTTPS"), "Protocol: must be HTTP or TCP"),
        (elb.group("other", TargetType="lambda"), "TargetType"),
        (elb.group("other", HealthCheckPath="/a\r\nb"), "HealthCheckPath"),
        (elb.set_delay(group, 3601), "from 0 to 3600"),
        (
            elb.modify_target_group_attributes(TargetGroupArn=group, Attributes=stickiness),
            "stickiness.enabled can only be false",
        ),
        (elb.register_targets(TargetGroupArn=group, Targets=[{"Id": "a"}]), "InvalidAction"),
    ):
        assert words in await code_of(call)
    assert len((await elb.describe_rules(ListenerArn=listener))["Rules"]) == 1


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"Names.member.1=a&Names.member.1=b", "given twice"),
        (b"Names=a&Names.member.1=b", "given twice"),
        (b"Names.member.x=a", "Names: must be a list"),
        (b"PageSize=many", "PageSize: must be a whole number"),
        (b"Marker.a=b", "Marker: must be text"),
        (b"Marker=%00", "control characters"),
        (b"Marker=%ff", "UTF-8"),
        (b"Nmes.member.1=a", "did you mean Names"),
    ],
)
def test_a_bad_form_is_refused(body, words):
    shape = shapes.model("elbv2").operation_model("DescribeLoadBalancers").input_shape
    with pytest.raises(Invalid, match=words):
        checked(query_protocol.as_json(query_protocol.read_form(body), shape), shape)


async def test_a_read_only_key_may_only_describe():
    key = AccessKey(id="VIEWER", secret="secret", read_only=True)
    rights.check(key, API.service, "DescribeTargetHealth")
    with pytest.raises(ApiError, match="read-only"):
        await API.answer(None, key, "ModifyRule", dict)


@pytest.mark.parametrize(("scheme", "internal"), [("internal", True), ("internet-facing", False)])
async def test_a_load_balancers_scheme_reaches_the_proxies(elb, ledger, scheme, internal):
    await elb.listener(balancer=await elb.balancer(Scheme=scheme))
    default = Cluster(snapshot := await ledger.cluster("default").snapshot())
    assert (
        by_port([listener_table(default, *snapshot.listeners)])[8080].listener.internal is internal
    )
    assert "Scheme" in await elb.refusal("create_load_balancer", Name="other", Scheme="Internal")


async def test_the_tasks_of_another_cluster_are_served_by_a_listeners_rules(elb, world, ledger):
    blue, green = await elb.group("blue"), await elb.group("green", ProtocolVersion="HTTP2")
    listener = await elb.listener()
    await elb.rule(listener, 2, on_host("*.Example.com"), weighted({blue: 9, green: 1}))
    await elb.rule(listener, 1, on_path("/old/*"), redirect(Protocol="HTTPS", Port="443"))
    await world.join("one")
    assert await world.deploy(balanced(blue)) == "completed"
    await give_addresses(world)
    assert (await elb.health(blue), await elb.health(green)) == (["healthy"] * 2, [])

    default = Cluster(snapshot := await ledger.cluster("default").snapshot())
    tables = (
        listener_table(default, *snapshot.listeners),
        service_table(world.cluster, world.service()),
    )
    served = by_port(tables)[8080]
    first, second, last = sorted(served.rules, key=lambda rule: -rule.priority)
    assert (first.path_patterns, first.redirect.status) == (("/old/*",), 301)
    assert second.hosts == ("*.example.com",)
    assert [(each.backend, each.weight) for each in second.forward] == [(blue, 9), (green, 1)]
    assert last.answer.status == 404
    backends = {each.name: (len(each.servers), each.http2) for each in served.backends}
    assert backends == {blue: (2, False), green: (0, True)}

    await elb.delete_listener(ListenerArn=listener)
    assert "the service web" in await elb.refusal("delete_target_group", TargetGroupArn=blue)
    assert await world.deploy(balanced(blue, count=1)) == "completed"
    await world.deploy(deletion("web"))
    await elb.delete_target_group(TargetGroupArn=blue)


async def test_a_service_is_checked_as_on_ecs(api, elb, world):
    group, unserved = await elb.served_group(), await elb.group("unserved")
    elsewhere = await elb.served_group("elsewhere", 8081, HealthCheckPort="9000")

    def naming(**changes):
        event = balanced(group)
        return event | {"loadBalancers": [event["loadBalancers"][0] | changes]}

    for event, words in (
        (balanced("arn:tg"), "loadBalancers[0].targetGroupArn: there is no target group"),
        (balanced(unserved), "does not have an associated load balancer"),
        (balanced(group, network="bridge"), "the network mode bridge needs instance"),
        (balanced(elsewhere), "checks port 9000"),
        (naming(containerName="other"), "loadBalancers[0].containerName"),
        (naming(containerPort=81), "loadBalancers[0].containerPort"),
        (naming(containerPort="http"), "loadBalancers[0].containerPort"),
    ):
        assert words in (await answer_to(world, event)).reason
    assert "there is no target group" in str(await world.plan(balanced("arn:tg")))
    assert "there is no target group" not in str(await world.plan(balanced(group)))

    event = balanced(group)
    event["taskDefinition"] = (await api.ecs.register(event["taskDefinition"]))["family"]
    created = (await api.ecs.create_service(**event))["service"]
    assert created["loadBalancers"] == event["loadBalancers"]
    assert "loadBalancers" not in str(created["events"])


async def test_a_change_to_a_target_group_waits_for_the_next_release(api, elb, world):
    group = await elb.served_group(HealthCheckPath="/up", Matcher={"HttpCode": "200-299"})
    await world.join("one")
    await world.deploy(balanced(group))
    check = TargetCheck(container_port=80, path="/up", codes="200-299", interval=30, timeout=5)
    routing = world.service().spec.target.routing
    assert (routing.checks, routing.deregistration_delay) == ((check,), 300)

    await elb.modify_target_group(TargetGroupArn=group, HealthCheckPath="/ready")
    await elb.set_delay(group, 5)
    assert "from its next release" in str((await api.ecs.service(cluster=world.name))["events"])
    update = {"serviceName": "web", "action": "update"}
    for scaling in (balanced(group, count=3), update | {"desiredCount": 4}):
        world.forget()
        assert "from its next release" in str((await answer_to(world, scaling)).request.warnings)
        assert (len(world.started), world.stopped) == (1, [])

    assert (await answer_to(world, update | {"forceNewDeployment": True})).request.warnings == ()
    assert [task.target_checks[0].path for task in world.tasks()] == ["/ready"] * 4
    assert world.service().spec.target.routing.deregistration_delay == 5


async def test_a_healthy_threshold_is_warned_of(elb, world):
    group = await elb.served_group(HealthyThresholdCount=3)
    await world.join("one")
    [warning] = (await answer_to(world, balanced(group))).request.warnings
    assert "HealthyThresholdCount" in warning


async def deploy_as_before_the_upgrade(world):
    await world.join("one")
    await world.deploy(with_port())
    stored, event = world.service(), balanced("arn:tg")
    fields = json.dumps({"loadBalancers": event["loadBalancers"]}, sort_keys=True)
    older = stored.with_spec(extra_fields=fields).with_status(last_extra_fields=fields)
    await world.commit(Change(service=older.amend(version=stored.version + 1)))


async def test_going_back_to_a_service_that_only_stored_the_field(world):
    await deploy_as_before_the_upgrade(world)
    backup, before = await world.ledger.back_up(), world.service().spec
    await world.deploy(deletion("web"))

    await go_back(world.ledger, backup, dry_run=False)
    await world.reload()
    assert (world.service().state, world.service().spec) == (ServiceState.ACTIVE, before)


async def test_a_service_that_only_stored_the_field_scales_until_its_next_release(world):
    await deploy_as_before_the_upgrade(world)

    answer = await answer_to(world, balanced("arn:tg", count=3))
    assert (answer.result, len(world.tasks())) == ("completed", 3)
    assert "as before the upgrade" in str(answer.request.warnings)
    assert await world.deploy(balanced("arn:tg", env={"RELEASE": 2})) == "rejected"


async def test_going_back_undoes_the_deletion_of_a_service_and_its_load_balancer(elb, world):
    group = await elb.served_group()
    await world.publish(balanced(group))
    backup = await world.ledger.back_up()
    await world.deploy(deletion("web"))
    await elb.delete_load_balancer(LoadBalancerArn=await elb.balancer())
    await elb.delete_target_group(TargetGroupArn=group)

    await go_back(world.ledger, backup, dry_run=False)
    await world.reload()
    assert world.service().state is ServiceState.ACTIVE
    assert [each.arn for each in world.service().spec.target.routing.target_groups] == [group]
    [described] = (await elb.describe_target_groups(TargetGroupArns=[group]))["TargetGroups"]
    assert described["LoadBalancerArns"] == [await elb.balancer()]
