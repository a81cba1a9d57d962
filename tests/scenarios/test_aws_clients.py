"""What AWS's clients expect beyond the main operations: STS, capacity providers, and refusals."""

import aiohttp
import pytest
from botocore.exceptions import ClientError
from botocore.parsers import create_parser

from moorage_api import shapes
from tests.support.ecs import Ecs
from tests.support.specs import definition, service

NETWORK = {"networkConfiguration": {"awsvpcConfiguration": {"subnets": ["subnet-1"]}}}
TAGS = [{"key": "team", "value": "shop"}]
HOSTS = {"name": "hosts", "autoScalingGroupProvider": {"autoScalingGroupArn": "group"}}


def strategy(*names, **fields):
    return [{"capacityProvider": name, **fields} for name in names]


@pytest.fixture
def ecs(api):
    return Ecs(api)


async def test_sts_names_the_key_and_has_no_roles(api, ledger):
    key = await ledger.account.create_key("ci of shop", True, ["root.shop"])
    identity = await Ecs(api, key.id, key.secret, "sts").get_caller_identity()
    assert (identity["Account"], identity["UserId"]) == ("000000000000", key.id)
    assert identity["Arn"] == "arn:aws:iam::000000000000:user/ci-of-shop"

    wrong = Ecs(api, key.id, "wrong", "sts")
    assert (await wrong.refusal("get_caller_identity")).startswith("InvalidSignature")
    refusal = await Ecs(api, service="sts").refusal("get_session_token")
    assert refusal.startswith("InvalidAction: GetSessionToken is not supported by Moorage")


async def test_a_service_that_moorage_lacks_says_so_in_its_own_wire_format(api):
    for name, operation, request in (
        ("logs", "describe_log_groups", {}),  # JSON
        ("sns", "list_topics", {}),  # Query
        ("ec2", "describe_vpcs", {}),
        ("s3", "list_buckets", {}),  # REST XML
        ("route53", "list_hosted_zones", {}),  # REST XML, with another root
        ("lambda", "get_function", {"FunctionName": "hook"}),  # REST JSON
    ):
        assert (await Ecs(api, service=name).refusal(operation, **request)).startswith(
            "UnsupportedFeatureException: This endpoint is Moorage, which does not have the AWS "
            f"service {name}. "
        )
    assert "Classic" in await Ecs(api, service="elb").refusal("describe_load_balancers")


async def test_it_also_says_so_in_cbor_and_to_a_request_for_no_body(api):
    scope = "AWS4-HMAC-SHA256 Credential=KEY/20260101/us-east-1/monitoring/aws4_request"
    headers = {"Authorization": scope, "Smithy-Protocol": "rpc-v2-cbor"}
    url = f"{api.api_url}/service/GraniteServiceVersion20100801/operation/DescribeAlarms"
    async with aiohttp.request("POST", url, headers=headers) as got:
        reply = {"status_code": got.status, "headers": got.headers, "body": await got.read()}
    error = create_parser("smithy-rpc-v2-cbor").parse(reply, None)["Error"]
    assert error["Code"] == "UnsupportedFeatureException"
    assert "does not have the AWS service monitoring" in error["Message"]

    async with aiohttp.request("HEAD", url, headers={"Authorization": scope}) as got:
        assert got.reason == "Not Implemented"


async def test_capacity_providers_are_stored_and_say_that_they_are_not_acted_on(ecs):
    created = (await ecs.create_capacity_provider(**HOSTS))["capacityProvider"]
    assert "not acted on" in created["updateStatusReason"]
    assert "already exists" in await ecs.refusal("create_capacity_provider", **HOSTS)
    scaling = {"managedScaling": {"targetCapacity": 80}}
    await ecs.update_capacity_provider(name="hosts", autoScalingGroupProvider=scaling)
    await ecs.tag_resource(resourceArn=(arn := created["capacityProviderArn"]), tags=TAGS)
    reply = await ecs.describe_capacity_providers(capacityProviders=[arn, "no"], include=["TAGS"])
    [found], [failure] = reply["capacityProviders"], reply["failures"]
    group = found["autoScalingGroupProvider"]
    assert (group["autoScalingGroupArn"], group["managedScaling"]["targetCapacity"]) == (
        "group",
        80,
    )
    assert (found["tags"], failure["reason"]) == (TAGS, "MISSING")

    none = {"cluster": "default", "capacityProviders": [], "defaultCapacityProviderStrategy": []}
    both = {"capacityProviders": ["hosts", "FARGATE"]}
    both["defaultCapacityProviderStrategy"] = strategy("hosts", weight=1)
    put = "put_cluster_capacity_providers"
    assert "none named other" in await ecs.refusal(put, **none | {"capacityProviders": ["other"]})
    await ecs.put_cluster_capacity_providers(**none | both)
    [cluster] = (await ecs.describe_clusters())["clusters"]
    assert cluster | both == cluster
    assert cluster["statistics"][0]["value"].startswith("capacityProviders: is stored, but not")

    await ecs.register(definition("web"))
    web = {"serviceName": "web", "taskDefinition": "web", "desiredCount": 0}
    await ecs.create_service(**web, capacityProviderStrategy=strategy("hosts"))
    assert (await ecs.refusal(put, **none)).startswith("ResourceInUseException")
    assert "in use" in await ecs.refusal("delete_capacity_provider", capacityProvider="hosts")
    await ecs.update_service(service="web", capacityProviderStrategy=[])
    await ecs.put_cluster_capacity_providers(**none)
    await ecs.delete_capacity_provider(capacityProvider=arn)
    left = (await ecs.describe_capacity_providers())["capacityProviders"]
    assert [each["name"] for each in left] == ["FARGATE", "FARGATE_SPOT"]
    assert "built in" in await ecs.refusal("delete_capacity_provider", capacityProvider="FARGATE")


async def test_a_deployment_and_its_revision_have_the_services_stored_fields(ecs):
    await ecs.register(definition("web", portMappings=[{"name": "http", "containerPort": 80}]))
    connect = {"enabled": True, "services": [{"portName": "http", "clientAliases": [{"port": 80}]}]}
    stated = NETWORK | {"launchType": "FARGATE", "platformVersion": "1.4.0"}
    stated["serviceConnectConfiguration"] = connect
    await ecs.create_service(serviceName="web", taskDefinition="web", role="balancer", **stated)

    web = await ecs.service()
    [deployment] = web["deployments"]
    arn = web["currentServiceDeployment"].replace("service-deployment", "service-revision")
    reply = await ecs.describe_service_revisions(serviceRevisionArns=[arn])
    for shape in deployment, *reply["serviceRevisions"]:
        assert shape | stated == shape
    assert web["roleArn"] == "arn:aws:iam::000000000000:role/balancer"

    spot = strategy("FARGATE_SPOT", weight=1)
    web = (await ecs.update_service(service="web", capacityProviderStrategy=spot))["service"]
    for shape in web, web["deployments"][0]:
        assert (shape["capacityProviderStrategy"], shape.get("launchType")) == (spot, None)


async def test_tasks_and_clusters_have_what_include_asks_for(ecs, world):
    settings = [{"name": "containerInsights", "value": "enabled"}]
    configuration = {"executeCommandConfiguration": {"logging": "NONE"}}
    stated = {"tags": TAGS, "settings": settings, "configuration": configuration}
    await ecs.create_cluster(clusterName=world.name, **stated)
    await world.join("a")
    await world.deploy(service("web", 1))
    [running] = (await ecs.describe_tasks(cluster=world.name, tasks=[world.tasks()[0].id]))["tasks"]
    assert running["connectivityAt"] <= running["startedAt"]
    assert running["overrides"] == {"containerOverrides": [{"name": "app"}]}

    await ecs.register(definition("job", memoryReservation=64))
    where = {"cluster": world.name}
    overrides = {"containerOverrides": [{"name": "app", "memory": 128}]}
    request = {"taskDefinition": "job", "tags": TAGS, "overrides": overrides}
    where["tasks"] = [(await ecs.run_task(**where, **request))["tasks"][0]["taskArn"]]

    [task] = (await ecs.describe_tasks(**where))["tasks"]
    [app] = task["containers"]
    assert (app["cpu"], app["memory"], app["memoryReservation"]) == ("256", "128", "64")
    assert (task["tags"], task["overrides"]) == ([], overrides)
    assert (await ecs.describe_tasks(**where, include=["TAGS"]))["tasks"][0]["tags"] == TAGS

    [bare] = (await ecs.describe_clusters(clusters=[world.name]))["clusters"]
    assert (bare["tags"], bare["settings"], bare.get("configuration")) == ([], [], None)
    everything = shapes.model().shape_for("ClusterField").enum
    [whole] = (await ecs.describe_clusters(clusters=[world.name], include=everything))["clusters"]
    assert whole | stated == whole
    assert {"name": "runningEC2TasksCount", "value": "1"} in whole["statistics"]


async def test_what_ecs_refuses_is_refused_with_the_field_named(ecs):
    await ecs.register(definition("web"))
    await ecs.register(definition("bridged", network="bridge"))
    fargate, providers = {"launchType": "FARGATE"}, "capacityProviderStrategy"
    no_subnets = {"networkConfiguration": {"awsvpcConfiguration": {"subnets": []}}}
    for fields, words in (
        (fargate | {providers: strategy("FARGATE")}, "launchType: must be left out"),
        ({providers: strategy("a", "a", weight=1)}, "[1].capacityProvider: is given twice"),
        ({providers: strategy("a", "b")}, "must have a weight"),
        ({providers: strategy("a", "b", base=1, weight=1)}, "only one item may have a base"),
        ({providers: strategy("a", weight=1001)}, "[0].weight: the maximum is 1000"),
        ({providers: strategy("a", "FARGATE", weight=1)}, "both Fargate's"),
        ({"launchType": "EC2", "platformVersion": "1.4.0"}, "platformVersion:"),
        (fargate | {"placementStrategy": [{"type": "random"}]}, "placementStrategy:"),
        (fargate | {"taskDefinition": "bridged"}, "launchType: FARGATE needs"),
        (NETWORK | {"taskDefinition": "bridged"}, "networkConfiguration: is only for"),
        (no_subnets, "subnets: must have from 1"),
        ({"tags": [{"key": "aws:mine", "value": "1"}]}, "tags[0].key:"),
    ):
        request = {"taskDefinition": "web"} | fields
        assert words in await ecs.refusal("create_service", serviceName="web", **request)
        assert words in await ecs.refusal("run_task", **request)

    web = {"serviceName": "web", "taskDefinition": "web"}
    compatible = {"requiresCompatibilities": ["FARGATE"]}
    for operation, request, words in (
        ("create_service", web | fargate | {"schedulingStrategy": "DAEMON"}, "a DAEMON cannot"),
        ("create_service", web | {"clientToken": "x" * 37}, "clientToken:"),
        ("run_task", {"taskDefinition": "web", "propagateTags": "SERVICE"}, "propagateTags:"),
        ("list_tasks", {"startedBy": "ci", "family": "web"}, "family: must be left out"),
        ("register_task_definition", definition("web") | compatible, "cpu: is required"),
        ("create_cluster", {"defaultCapacityProviderStrategy": strategy("a")}, "must be in"),
        ("create_capacity_provider", HOSTS | {"name": "ecs-hosts"}, "name:"),
        ("create_capacity_provider", {"name": "hosts"}, "autoScalingGroupArn:"),
    ):
        assert words in await ecs.refusal(operation, **request)
    assert (await ecs.list_services())["serviceArns"] == []

    await ecs.create_service(serviceName="web", taskDefinition="bridged")
    with pytest.raises(ClientError, match="networkConfiguration: is only for"):
        await ecs.update_service(service="web", **NETWORK)
    await ecs.update_service(service="web", taskDefinition="web", **NETWORK)
