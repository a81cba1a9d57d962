"""Staged releases, as boto3 follows, continues and stops them."""

from tests.support.plane import until
from tests.support.specs import definition

CANARY = {
    "strategy": "CANARY",
    "canaryConfiguration": {"canaryPercent": 20, "canaryBakeTimeInMinutes": 0},
    "lifecycleHooks": [
        {"targetType": "PAUSE", "lifecycleStages": ["PRE_PRODUCTION_TRAFFIC_SHIFT"]}
    ],
}


async def test_a_paused_canary_is_continued_or_rolled_back(plane, ecs):
    async def described(arn):
        reply = await ecs.describe_service_deployments(serviceDeploymentArns=[arn])
        return reply["serviceDeployments"][0]

    async def reaches(arn, status):
        async def holds():
            return (await described(arn))["status"] == status

        await until(holds)

    async def hook_of(arn):
        async def waiting():
            return (await described(arn)).get("lifecycleHookDetails")

        [hook] = await until(waiting)
        assert (hook["status"], hook["timeoutAction"]) == ("AWAITING_ACTION", "ROLLBACK")
        return {"serviceDeploymentArn": arn, "hookId": hook["hookId"]}

    async def release(number):
        await ecs.register(definition("web", env={"V": number}))
        reply = await ecs.update_service(service="web", taskDefinition="web")
        return reply["service"]["currentServiceDeployment"]

    await plane.join(trunking=True)
    await ecs.register(definition("web"))
    created = await ecs.create_service(
        serviceName="web", taskDefinition="web", desiredCount=1, deploymentConfiguration=CANARY
    )
    await reaches(created["service"]["currentServiceDeployment"], "SUCCESSFUL")

    first = await hook_of(arn := await release(2))
    await ecs.continue_service_deployment(**first)
    second, shape = await hook_of(arn), await described(arn)
    revisions = shape["targetServiceRevision"], *shape["sourceServiceRevisions"]
    assert [each["requestedProductionTrafficWeight"] for each in revisions] == [20, 80]
    assert "hookId:" in await ecs.refusal("continue_service_deployment", **first)
    await ecs.continue_service_deployment(**second)
    await reaches(arn, "SUCCESSFUL")
    stop = "stop_service_deployment"
    assert (await ecs.refusal(stop, serviceDeploymentArn=arn)).startswith("ConflictException")
    assert "NotFound" in await ecs.refusal(stop, serviceDeploymentArn=arn + "0")

    await ecs.continue_service_deployment(
        **await hook_of(arn := await release(3)), action="ROLLBACK"
    )
    await reaches(arn, "ROLLBACK_SUCCESSFUL")
    arn = await release(4)
    await ecs.stop_service_deployment(serviceDeploymentArn=arn, stopType="ROLLBACK")
    await reaches(arn, "ROLLBACK_SUCCESSFUL")
    assert (await ecs.service())["taskDefinition"].endswith("/web:2")

    await ecs.deregister_task_definition(taskDefinition="web:1")
    await plane.complete({"action": "rollback", "serviceName": "web"})
    assert (await ecs.service())["taskDefinition"].endswith("/web:1")
