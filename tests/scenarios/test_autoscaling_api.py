"""Application Auto Scaling's API through boto3."""

from datetime import UTC, datetime

import pytest

from moorage_api.autoscaling.policies import CONFIGURATION
from moorage_core.ecs import definition_arn
from tests.support.ecs import Ecs
from tests.support.scaling_world import ScalingWorld, autoscaled
from tests.support.specs import queue

ECS = {"ServiceNamespace": "ecs"}
WEB = ECS | {"ResourceId": "service/default/web", "ScalableDimension": "ecs:service:DesiredCount"}
LIMITS = WEB | {"MinCapacity": 3, "MaxCapacity": 5}
PLAIN = autoscaled(2, {"autoscaling": None, "queue": "root.shop"}, {"privileged": True})


def policy(metric="ECSServiceAverageCPUUtilization", **more):
    stated = {"TargetValue": 50, "PredefinedMetricSpecification": {"PredefinedMetricType": metric}}
    kind = {"PolicyName": "busy", "PolicyType": "TargetTrackingScaling"}
    return WEB | kind | {CONFIGURATION: stated | more}


def client(api, *key):
    return Ecs(api, *key, service="application-autoscaling")


@pytest.fixture
async def world(ledger, api):
    world = await ScalingWorld.create(ledger, name="default")
    await world.join("a", cpu=2000, memory=4000, eni=40)
    await world.quota(queue("shop"), queue("blog"))
    assert await world.deploy(PLAIN) == "completed"
    return world


async def test_a_target_from_registration_to_removal(world, api):
    scaling = client(api)
    reply = await scaling.register_scalable_target(**LIMITS, Tags={"a": "1"})
    tagged = {"ResourceARN": reply["ScalableTargetARN"]}
    await scaling.tag_resource(**tagged, Tags={"b": "2"})
    await scaling.untag_resource(**tagged, TagKeys=["a"])
    assert (await scaling.list_tags_for_resource(**tagged))["Tags"] == {"b": "2"}
    stated = policy(ScaleInCooldown=60, DisableScaleIn=True)
    await scaling.put_scaling_policy(**stated)
    [described] = (await scaling.describe_scaling_policies(**WEB))["ScalingPolicies"]
    assert described.items() >= stated.items()
    sale = WEB | {
        "ScheduledActionName": "sale",
        "Schedule": "cron(0 8 ? * MON *)",
        "Timezone": "Asia/Tokyo",
        "StartTime": datetime(2090, 1, 1, tzinfo=UTC),
        "ScalableTargetAction": {"MinCapacity": 4},
    }
    await scaling.put_scheduled_action(**sale)
    [described] = (await scaling.describe_scheduled_actions(**ECS))["ScheduledActions"]
    assert described.items() >= sale.items()

    await world.reload()
    assert await world.run(40) == [3]
    world.cpu = 400
    assert await world.run(40) == [5]
    world.cpu = 0
    assert await world.run(400) == []
    assert await world.deploy(PLAIN) == "unchanged"
    pages = await scaling.pages("describe_scaling_activities", "ScalingActivities", 1, **WEB)
    assert [(it["Cause"], it["StatusCode"]) for [it] in pages[::-1]] == [
        (said, "Successful") for said in world.said()
    ]
    more = await scaling.describe_scaling_activities(**ECS, IncludeNotScaledActivities=True)
    assert sum("its max is 5" in it["Cause"] for it in more["ScalingActivities"]) == 1
    [service] = (await Ecs(api).describe_services(services=["web"]))["services"]
    assert sum("from 3 to 5: CPU" in it["message"] for it in service["events"]) == 1

    await scaling.register_scalable_target(
        **WEB, MaxCapacity=9, SuspendedState={"DynamicScalingOutSuspended": True}
    )
    [target] = (await scaling.describe_scalable_targets(**ECS))["ScalableTargets"]
    assert (target["MinCapacity"], target["MaxCapacity"]) == (3, 9)
    await world.reload()
    world.cpu = 900
    assert await world.run(60) == []

    await scaling.delete_scaling_policy(**WEB, PolicyName="busy")
    await scaling.delete_scheduled_action(**WEB, ScheduledActionName="sale")
    await scaling.deregister_scalable_target(**WEB)
    assert (await scaling.describe_scalable_targets(**ECS))["ScalableTargets"] == []
    assert "ObjectNotFoundException" in await scaling.refusal("deregister_scalable_target", **WEB)


async def test_what_is_not_supported_or_not_valid_is_refused_by_name(world, api):
    scaling = client(api)
    assert "ObjectNotFoundException" in await scaling.refusal("put_scaling_policy", **policy())
    await scaling.register_scalable_target(**LIMITS)
    action = WEB | {"ScheduledActionName": "a", "ScalableTargetAction": {"MinCapacity": 1}}
    refusals = {
        "register_scalable_target": [
            (LIMITS | {"MinCapacity": 6}, "MinCapacity: is 6"),
            (LIMITS | {"ResourceId": "web"}, "ResourceId: must be like"),
            (LIMITS | {"ResourceId": "service/other/web"}, "ECS service doesn't exist"),
            (LIMITS | {"ServiceNamespace": "dynamodb"}, "ServiceNamespace: only ecs"),
        ],
        "put_scaling_policy": [
            (policy() | {"PolicyType": "StepScaling"}, "StepScaling is not supported"),
            (policy() | {"StepScalingPolicyConfiguration": {}}, "step scaling is not supported"),
            (policy(CustomizedMetricSpecification={}), "a custom metric is not supported"),
            (policy("RDSReaderAverageCPUUtilization"), "RDSReaderAverageCPUUtilization is not"),
            (policy("ALBRequestCountPerTarget"), "needs an HTTP route"),
            (policy(TargetValue=0), "TargetValue: must be a percentage"),
        ],
        "put_scheduled_action": [
            (action | {"Schedule": "cron(0 25 * * ? *)"}, "Schedule: in cron's hours"),
            (action | {"Schedule": "rate(1 day)", "Timezone": "Mars"}, "Timezone: must be"),
        ],
    }
    sequence = await world.cluster_ledger.sequence()
    for operation, cases in refusals.items():
        for request, reason in cases:
            refusal = await scaling.refusal(operation, **request)
            assert refusal.startswith("ValidationException")
            assert reason in refusal
    assert await world.cluster_ledger.sequence() == sequence


async def test_a_team_can_autoscale_only_what_it_could_scale_out_itself(world, api, ledger):
    keys = [await ledger.account.create_key(it, False, [f"root.{it}"]) for it in ("shop", "blog")]
    shop, blog = (client(api, key.id, key.secret) for key in keys)
    assert "privileged" in await shop.refusal("register_scalable_target", **LIMITS)
    owner = [{"key": "moorage:queue", "value": "root.shop"}]
    await Ecs(api).tag_resource(resourceArn=definition_arn("web:1"), tags=owner)
    block = {"action": "update", "serviceName": "web", "autoscaling": {"max": 9, "cpu": 50}}
    [plan] = await world.plan_events([block], keys[0].caller)
    assert "privileged" in plan.forecast.answer.reason

    await world.quota(queue("shop") | {"grants": ["privileged"]}, queue("blog"))
    await shop.register_scalable_target(**LIMITS)
    assert "doesn't exist" in await blog.refusal("register_scalable_target", **LIMITS)
    assert "ObjectNotFound" in await blog.refusal("deregister_scalable_target", **WEB)
    assert (await blog.describe_scalable_targets(**ECS))["ScalableTargets"] == []
    assert len((await shop.describe_scalable_targets(**ECS))["ScalableTargets"]) == 1
    [entry] = await world.cluster_ledger.history.entries("web", 1)
    assert (entry.change.by, entry.change.fields[0].field) == (
        keys[0].caller.name,
        "autoscaling.min",
    )
