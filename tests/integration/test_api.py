"""The operations, as boto3 calls them."""

import asyncio
import csv
import json
import re
from datetime import UTC
from pathlib import Path

import pytest
from aws_lambda_powertools.utilities.data_classes import EventBridgeEvent

from moorage_core.model.resources import Resources
from moorage_core.spec.deployment_event import normalized
from moorage_core.spec.task_definition import parse_definition
from tests.support import specs
from tests.support.api import api_client
from tests.support.ecs import Ecs, again, post
from tests.support.plane import until
from tests.support.specs import checked, definition, queue, service

SAMPLES = Path(__file__).parents[3] / "shared" / "data" / "taskdefs"
ONLY_IN_THE_API = {"tags", "attributes", "connectivity", "connectivityAt"}
BREAKER = {"deploymentCircuitBreaker": {"enable": True, "rollback": True}}


def ending(arns):
    return [arn.rpartition("/")[2] for arn in arns]


def tags(**stated):
    return [{"key": key.replace("_", ":"), "value": value} for key, value in stated.items()]


async def stable(ecs, name="web", **request):
    """The rule of the waiter services-stable."""

    async def holds():
        found = await ecs.service(name, **request)
        steady = len(found["deployments"]) == 1 and found["runningCount"] == found["desiredCount"]
        return steady and found["deployments"][0]["rolloutState"] == "COMPLETED" and found

    return await until(holds)


async def test_revisions_are_numbered_listed_in_order_and_retired(ecs):
    await asyncio.gather(*(ecs.register(definition("web")) for _ in range(11)))
    await ecs.register(definition("web-2"))
    await ecs.deregister_task_definition(taskDefinition="web:11")
    await ecs.deregister_task_definition(taskDefinition="web-2:1")

    pages = await ecs.pages("list_task_definitions", "taskDefinitionArns", 6, sort="DESC")
    assert [ending(page) for page in pages] == [
        [f"web:{number}" for number in numbers] for numbers in (range(10, 4, -1), range(4, 0, -1))
    ]
    assert (await ecs.describe_task_definition(taskDefinition="web"))["taskDefinition"][
        "revision"
    ] == 10
    assert await ecs.pages("list_task_definition_families", "families", 1) == [["web"], ["web-2"]]
    assert (await ecs.list_task_definition_families(status="INACTIVE"))["families"] == ["web-2"]
    assert "is inactive" in await ecs.refusal(
        "create_service", serviceName="a", taskDefinition="web:11"
    )

    reply = await ecs.delete_task_definitions(taskDefinitions=["web:11", "web:10", "web:99"])
    assert [each["status"] for each in reply["taskDefinitions"]] == ["DELETE_IN_PROGRESS"]
    assert len(reply["failures"]) == 2
    assert (await ecs.register(definition("web")))["revision"] == 12


@pytest.mark.skipif(not SAMPLES.exists(), reason="the public samples are not beside this checkout")
async def test_public_task_definitions_come_back_whole_and_reserve_what_ecs_would(plane, ecs):
    def within(stated, back):
        if isinstance(stated, dict):
            return all(key in back and within(stated[key], back[key]) for key in stated)
        if isinstance(stated, list):
            return len(stated) == len(back) and all(map(within, stated, back))
        units = {"1 vcpu": "1024", "2 gb": "2048"}
        return str(units.get(stated, stated)).lower() == str(back).lower()

    for row in csv.DictReader((SAMPLES / "expected.csv").read_text().splitlines()):
        text = (SAMPLES / row["file"]).read_text()
        text = re.sub(r'("image": )"(<[^"]*>|\{\{[^"]*\}\})"', r'\1"app:1"', text)
        status, reply = await post(plane, "RegisterTaskDefinition", text.encode())
        if "portBindings" in text:  # ECS has no such field either.
            assert (
                "portBindings: is not a known field; did you mean portMappings" in reply["message"]
            )
            continue
        if "awsfirelens" in text:
            assert "logConfiguration: cannot be honoured" in reply["message"]
            continue
        if row["memory_mib"] == "reject" or "bare" in row["file"]:
            assert status == 400, row["file"]
            assert any(cause in reply["message"] for cause in ("memory", "hostPort", "object"))
            continue
        arn = reply["taskDefinition"]["taskDefinitionArn"]
        back = (await ecs.describe_task_definition(taskDefinition=arn))["taskDefinition"]
        stated = json.loads(text)
        stated = again(stated["taskDefinition"]) if "taskDefinition" in stated else stated
        assert within(normalized(stated), normalized(back)), (row["file"], stated, back)
        [revision] = (await plane.ledger.task_definitions.revisions(ending([arn]))).values()
        demand = parse_definition(revision.text).demand
        assert (demand.cpu, demand.memory) == (int(row["cpu"]), int(row["memory_mib"]))
        held = [*demand.ports, *["1 ENI"] * demand.eni, *["1 GPU"] * demand.gpu]
        assert " ".join(held) == row["also_holds"].replace("dyn/tcp", "")


async def test_a_cluster_and_its_service_are_created_updated_and_deleted(plane, ecs):
    settings = [{"name": "containerInsights", "value": "enabled"}]
    created = await ecs.create_cluster(clusterName="prod", tags=tags(team="shop"))
    where = {"cluster": (arn := created["cluster"]["clusterArn"])}
    await ecs.update_cluster(**where, settings=settings)
    include = ["TAGS", "CONFIGURATIONS", "SETTINGS"]
    [cluster] = (await ecs.describe_clusters(clusters=[arn], include=include))["clusters"]
    assert (cluster["status"], cluster["tags"], cluster["settings"]) == (
        "ACTIVE",
        tags(team="shop"),
        settings,
    )
    agent = await plane.join(cluster="prod", trunking=True)

    extra = {"taskRoleArn": "arn:aws:iam::1:role/app", "requiresCompatibilities": ["EC2"]}
    registered = await ecs.register(definition("web") | extra | {"tags": tags(team="shop")})
    web = {"taskDefinition": registered["taskDefinitionArn"]}
    read = await ecs.describe_task_definition(**web, include=["TAGS"])
    assert (read["tags"], read["taskDefinition"] | extra) == (
        tags(team="shop"),
        read["taskDefinition"],
    )

    stated = web | {
        "serviceName": "web",
        "desiredCount": 2,
        "launchType": "EC2",
        "propagateTags": "SERVICE",
        "enableExecuteCommand": True,
        "healthCheckGracePeriodSeconds": 5,
        "schedulingStrategy": "REPLICA",
        "deploymentController": {"type": "ECS"},
        "placementStrategy": [{"type": "binpack", "field": "memory"}],
        "networkConfiguration": {"awsvpcConfiguration": {"subnets": ["subnet-1"]}},
        "loadBalancers": [],
        "tags": tags(team="shop"),
        **specs.member_of("attribute:ecs.os-type == linux"),
    }
    bounds = {"minimumHealthyPercent": 50, "maximumPercent": 150, **BREAKER}
    creation = where | stated | {"deploymentConfiguration": bounds, "clientToken": "once"}
    first = (await ecs.create_service(**creation))["service"]
    assert (await ecs.create_service(**creation))["service"]["createdAt"] == first["createdAt"]
    assert "idempotent" in await ecs.refusal(
        "create_service", **creation | {"clientToken": "twice"}
    )
    found = await stable(ecs, first["serviceArn"], **where, include=["TAGS"])
    assert found | stated == found

    changes = {"placementStrategy": [], "deploymentConfiguration": {"maximumPercent": 200}}
    updated = (await ecs.update_service(**where, service="web", **changes))["service"]
    assert updated | stated | {"placementStrategy": []} == updated
    kept = updated["deploymentConfiguration"]
    assert (kept["minimumHealthyPercent"], kept["maximumPercent"]) == (50, 200)
    assert kept["deploymentCircuitBreaker"]["rollback"]
    number = updated["deployments"][0]["id"].removeprefix("ecs-svc/")
    briefs = (await ecs.list_service_deployments(**where, service=first["serviceArn"]))[
        "serviceDeployments"
    ]
    [mine] = [each for each in briefs if number in each["targetServiceRevisionArn"]]
    await stable(ecs, **where)
    described = await ecs.describe_service_deployments(
        serviceDeploymentArns=[mine["serviceDeploymentArn"]]
    )
    assert (len(briefs), described["serviceDeployments"][0]["status"]) == (2, "SUCCESSFUL")

    assert (await ecs.refusal("delete_cluster", **where)).startswith("ClusterContainsServices")
    assert "scaled above 0" in await ecs.refusal("delete_service", **where, service="web")
    await ecs.update_service(**where, service="web", desiredCount=0)
    assert (await ecs.delete_service(**where, service="web"))["service"]["status"] != "ACTIVE"

    async def inactive():
        return (await ecs.service(**where))["status"] == "INACTIVE"

    await until(inactive)
    assert (await ecs.deregister_task_definition(**web))["taskDefinition"]["status"] == "INACTIVE"
    assert (await ecs.refusal("delete_cluster", **where)).startswith(
        "ClusterContainsContainerInstances"
    )
    await ecs.deregister_container_instance(**where, containerInstance=agent.instance_id)
    await ecs.delete_cluster(**where)
    reply = await ecs.describe_clusters(clusters=[arn, "never"])
    assert (reply["clusters"][0]["status"], reply["failures"][0]["reason"]) == (
        "INACTIVE",
        "MISSING",
    )


async def test_the_github_actions_calls_release_and_keep_moorages_own_rules(plane, ecs):
    for zone, disk in (("a", "ssd"), ("a", "hdd"), ("b", "ssd")):
        await plane.join(zone=zone, attributes={"disk": disk}, trunking=True)
    await create_shop(plane)
    event = service("web", 4, **specs.member_of("attribute:disk == ssd"))
    event["taskDefinition"] |= specs.spread(a=75, b=25) | specs.affinity("attribute:disk exists")
    await plane.complete(
        event | {"queue": "root.shop", "priority": 7} | specs.affinity("attribute:gpu exists")
    )
    before = (await plane.cluster()).services["web"].spec.target

    described = (await ecs.describe_task_definition(taskDefinition="web"))["taskDefinition"]
    arn = (await ecs.register(again(described, image="app:2")))["taskDefinitionArn"]
    exits = {"name": "app", "environment": [{"name": "SIM_EXIT_AFTER_SECONDS", "value": "0"}]}
    run = await ecs.run_task(
        taskDefinition=arn, launchType="FARGATE", overrides={"containerOverrides": [exits]}
    )
    await until(lambda: plane.tasks("STOPPED"))
    migration = await ecs.task(run["tasks"][0]["taskArn"])
    assert [each["exitCode"] for each in migration["containers"]] == [0]
    assert "fault" not in plane.tasks("STOPPED")[0]["moorage"]
    assert (await ecs.service())["deploymentController"] == {"type": "ECS"}
    updated = await ecs.update_service(service="web", taskDefinition=arn, volumeConfigurations=[])
    primary, _ = updated["service"]["deployments"]
    found = await stable(ecs)

    assert (found["taskDefinition"], found["deployments"][0]["id"]) == (arn, primary["id"])
    after = (await plane.cluster()).services["web"].spec.target
    assert (after.rules, after.queue, after.priority) == (before.rules, "root.shop", 7)
    assert after.template_hash != before.template_hash

    unchanged = await ecs.register(
        again((await ecs.describe_task_definition(taskDefinition=arn))["taskDefinition"])
    )
    await ecs.update_service(service="web", taskDefinition=unchanged["taskDefinitionArn"])
    redeployed = (await plane.cluster()).services["web"].spec.target
    assert (redeployed.template_hash != after.template_hash, redeployed.rules) == (
        True,
        before.rules,
    )


async def create_shop(plane):
    await plane.up("quota")
    await api_client(plane.endpoints).apply_quota({"queues": [queue("shop", tasks=20)]})


async def test_a_rollback_is_primary_under_a_new_id_even_if_its_revision_is_deregistered(
    plane, ecs
):
    await plane.join(trunking=True)
    await plane.complete(specs.with_breaker(service("web", 2, **checked())))
    await ecs.register(definition("web", **checked("unhealthy")) | {"cpu": "256"})
    bad = (await ecs.update_service(service="web", taskDefinition="web:2"))["service"][
        "deployments"
    ][0]
    await ecs.deregister_task_definition(taskDefinition="web:1")

    await until(lambda: plane.details("ECS Deployment State Change", eventType="ERROR"))
    [primary] = (found := await stable(ecs))["deployments"]

    assert (ending([primary["taskDefinition"]]), primary["id"] != bad["id"]) == (["web:1"], True)
    alarms = [each["createdAt"] for each in found["events"] if "unable" in each["message"]]
    assert max(alarms) > primary["createdAt"]
    history = (await ecs.list_service_deployments(service="web"))["serviceDeployments"]
    assert [each["status"] for each in history] == ["ROLLBACK_SUCCESSFUL", "SUCCESSFUL"]
    await ecs.update_service(service="web", desiredCount=3)
    assert (await stable(ecs))["deployments"][0]["id"] == primary["id"]


async def test_the_api_and_an_event_refuse_alike_and_concurrent_updates_all_count(plane, ecs):
    await ecs.register(definition("web"))
    stated = {"serviceName": "web", "taskDefinition": "web", "desiredCount": 0}
    for bad in (specs.member_of("attribute:a ="), {"tags": tags(moorage_queue="root.none")}):
        reason = (await plane.deploy(stated | bad))["reason"]
        assert (
            await ecs.refusal("create_service", **stated | bad)
            == f"InvalidParameterException: {reason}"
        )

    await create_shop(plane)
    arn = (await ecs.create_service(**stated))["service"]["serviceArn"]
    await asyncio.gather(
        ecs.update_service(service="web", enableExecuteCommand=True),
        ecs.update_service(service="web", desiredCount=1),
        ecs.tag_resource(resourceArn=arn, tags=tags(moorage_queue="root.shop")),
        ecs.tag_resource(resourceArn=arn, tags=tags(moorage_priority="3")),
    )

    found, target = await ecs.service(), (await plane.cluster()).services["web"].spec.target
    assert (found["enableExecuteCommand"], found["desiredCount"]) == (True, 1)
    assert (target.queue, target.priority) == ("root.shop", 3)
    await ecs.untag_resource(resourceArn=arn, tagKeys=["moorage:queue"])
    assert (await plane.cluster()).services["web"].spec.target.queue == "root.default"
    assert (await ecs.list_tags_for_resource(resourceArn=arn))["tags"] == tags(moorage_priority="3")


async def test_a_forced_deployment_replaces_the_tasks_once(plane, ecs):
    await plane.join(trunking=True)
    await plane.complete(service("web", 2))

    await ecs.update_service(service="web", forceNewDeployment=True)
    await stable(ecs)

    assert (await plane.deploy(service("web", 2)))["result"] == "unchanged"
    assert (len(plane.tasks("STOPPED")), len(plane.tasks())) == (2, 4)


async def test_run_task_answers_with_failures_and_a_token_makes_a_retry_harmless(plane, ecs):
    await ecs.register(definition("job"))
    assert "No Container Instances" in await ecs.refusal("run_task", taskDefinition="job")
    agent = await plane.join()
    request = {"taskDefinition": "job", "count": 2, "clientToken": "once", "startedBy": "ci 7"}

    first, retried = await asyncio.gather(ecs.run_task(**request), ecs.run_task(**request))
    full = await ecs.run_task(taskDefinition="job", count=2)

    arns = [task["taskArn"] for task in first["tasks"]]
    assert arns == [task["taskArn"] for task in retried["tasks"]]
    assert (await ecs.refusal("run_task", **request | {"count": 1})).startswith("ConflictException")
    [failure] = full["failures"]
    assert (failure["reason"], ending([failure["arn"]])) == ("RESOURCE:ENI", [agent.instance_id])
    assert (await ecs.list_tasks(startedBy="ci 7"))["taskArns"] == sorted(arns)

    stopped = (await ecs.stop_task(task=arns[0], reason="enough"))["task"]
    assert (stopped["stopCode"], stopped["stoppedReason"]) == ("UserInitiated", "enough")
    await plane.until_ledger(lambda cluster: len(cluster.tasks) == 2)
    assert (await ecs.run_task(**request))["tasks"][0]["lastStatus"] == "STOPPED"
    assert (agent.census().assignments, agent.census().misfits) == (3, 0)


async def test_overrides_rules_and_a_stated_instance_decide_where_a_task_runs(plane, ecs):
    small, large = await plane.join("m5.large"), await plane.join("m5.2xlarge")
    await ecs.register(definition("job", network="none"))
    bigger = {"containerOverrides": [{"name": "app", "cpu": 4096}]}

    [task] = (await ecs.run_task(taskDefinition="job", overrides=bigger))["tasks"]
    apart = await ecs.run_task(taskDefinition="job", count=3, group="pets", **specs.DISTINCT)
    hosts = [small.instance_id, large.instance_id, "gone"]
    started = await ecs.start_task(taskDefinition="job", containerInstances=hosts, overrides=bigger)

    assert (ending([task["containerInstanceArn"]]), task["cpu"]) == ([large.instance_id], "4096")
    assert [each["reason"] for each in apart["failures"]] == [
        "DistinctInstance placement constraint unsatisfied."
    ]
    assert sorted(each["reason"] for each in started["failures"]) == [
        "MISSING",
        *["RESOURCE:CPU"] * 2,
    ]
    await until(lambda: large.resources.held.cpu == 4096 + 256)
    [there] = (await ecs.start_task(taskDefinition="job", containerInstances=hosts[:1]))["tasks"]
    assert ending([there["containerInstanceArn"]]) == [small.instance_id]
    wrong = {"containerOverrides": [{"name": "web"}]}
    assert "name: must be one of app" in await ecs.refusal(
        "run_task", taskDefinition="job", overrides=wrong
    )


@pytest.mark.parametrize("elsewhere", [True, False])
async def test_a_refused_standalone_task_is_placed_elsewhere_or_stops_with_the_reason(
    plane, elsewhere
):
    await plane.up(stuck_after=1)
    await plane.up("api")
    ecs, liar = Ecs(plane.endpoints), await plane.join()
    liar.resources.capacity = Resources(cpu=1, memory=16384, eni=3)
    await plane.join("m5.2xlarge" if elsewhere else "m5.large")
    await ecs.register(definition("job", 4096))

    await ecs.run_task(taskDefinition="job", **specs.strategy("binpack cpu"))

    [task] = await until(lambda: plane.tasks("RUNNING" if elsewhere else "STOPPED"))
    assert task["moorage"]["attempt"] == 2
    if not elsewhere:
        assert task["stoppedReason"].startswith("RESOURCE:CPU")
        assert (await plane.cluster()).tasks == {}


async def test_a_standalone_task_counts_against_its_queue_and_can_be_its_victim(plane, ecs):
    await plane.up("quota", "preemption")
    await plane.join(trunking=True)
    await ecs.register(definition("job"))
    client = api_client(plane.endpoints)
    await client.apply_quota({"queues": [queue("shop", "0s", tasks=2)]})

    reply = await ecs.run_task(taskDefinition="job", count=3, tags=tags(moorage_queue="root.shop"))
    await client.apply_quota({"queues": [queue("shop", "0s", tasks=1)]})

    assert [each["reason"] for each in reply["failures"]] == ["QUOTA:TASKS"]
    await plane.until_ledger(lambda cluster: len(cluster.tasks) == 1)


async def test_tasks_and_services_are_paged_and_filtered(plane, ecs):
    a, b = await plane.join(trunking=True), await plane.join(trunking=True)
    await asyncio.gather(*(plane.complete(service(f"s{number:02}", 2)) for number in range(11)))
    await plane.complete(service("s00", 12))
    await plane.complete(service("s00", 5))

    async def listed(size, **request):
        pages = await ecs.pages("list_tasks", "taskArns", size, **request)
        assert max(map(len, pages)) <= size
        return sorted(arn for page in pages for arn in page)

    def seen(state, **where):
        return sorted(task["taskArn"] for task in plane.tasks(state, **where))

    assert await listed(7) == seen("RUNNING")
    assert await listed(2, serviceName="s00", containerInstance=a.instance_id) == seen(
        "RUNNING", service="s00", on=a
    )
    assert await listed(2, desiredStatus="STOPPED") == seen("STOPPED")
    assert await listed(1, desiredStatus="STOPPED", containerInstance=b.instance_id) == seen(
        "STOPPED", on=b
    )
    assert await listed(9, desiredStatus="PENDING") == await listed(9, family="none") == []
    assert len((await ecs.list_services())["serviceArns"]) == 10
    assert list(map(len, await ecs.pages("list_services", "serviceArns", 4))) == [4, 4, 3]


async def test_attributes_and_the_state_of_an_instance_move_tasks_and_outlast_a_reconnect(
    plane, ecs
):
    a, b = await plane.join(), await plane.join()

    def ssd(agent):
        return [{"name": "disk", "value": "ssd", "targetId": agent.instance_id}]

    await ecs.put_attributes(attributes=ssd(a))
    await plane.complete(service("web", 1, fields=specs.member_of("attribute:disk == ssd")))
    await ecs.put_attributes(attributes=ssd(b))
    await ecs.delete_attributes(attributes=ssd(a))
    await until(lambda: plane.tasks("RUNNING", on=b) and plane.tasks("STOPPED", on=a))

    b.running.cancel()
    b = await plane.join(key=b.host.key)
    found = await ecs.list_attributes(targetType="container-instance", attributeName="disk")
    assert ending(each["targetId"] for each in found["attributes"]) == [b.instance_id]
    chosen = await ecs.list_container_instances(
        filter="attribute:disk !exists and agentConnected == true"
    )
    assert ending(chosen["containerInstanceArns"]) == [a.instance_id]

    await ecs.update_container_instances_state(
        containerInstances=[a.instance_id], status="DRAINING"
    )
    assert ending(
        (await ecs.list_container_instances(status="DRAINING"))["containerInstanceArns"]
    ) == [a.instance_id]
    await until(lambda: len(plane.tasks("RUNNING")) == 1 and len(plane.tasks()) == 3)
    assert "running tasks" in await ecs.refusal(
        "deregister_container_instance", containerInstance=b.instance_id
    )
    gone = await ecs.deregister_container_instance(containerInstance=b.instance_id, force=True)
    assert gone["containerInstance"]["status"] == "INACTIVE"
    await until(lambda: plane.blocked() and not plane.tasks("RUNNING"))


async def test_stream_events_parse_as_eventbridges_and_agree_with_describe_tasks(plane, ecs):
    """This includes a task that never ran."""
    await plane.join()
    await plane.complete(service("web", 1, **checked()))
    await ecs.register(definition("broken", env={"SIM_START_SECONDS": "soon"}))
    await ecs.run_task(taskDefinition="broken")
    await until(lambda: plane.tasks("STOPPED"))
    await plane.mark()

    events = [EventBridgeEvent(each) for each in plane.task_events + plane.cluster_events]
    assert {(each.source, each.version, len(each.resources)) for each in events} == {
        ("aws.ecs", "0", 1)
    }
    last = {
        each.resources[0]: each.detail
        for each in events
        if each.detail_type == "ECS Task State Change"
    }
    assert len(last) == 2
    for arn, detail in last.items():
        task = await ecs.task(arn)
        for field in detail.keys() - {"moorage", "updatedAt", "containers"}:
            value = task[field]
            if field.endswith("At"):
                value = (
                    value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
                )
            if field == "attachments":  # As on ECS, events have a shorter name for the type.
                assert {each["type"] for each in value} <= {"ElasticNetworkInterface"}
                value = [each | {"type": "eni"} for each in value]
            if field == "overrides":  # The API also names the containers that have none.
                assert value.pop("containerOverrides") == [{"name": "app"}]
                value["containerOverrides"] = []
            assert value == detail[field], field
        [container], [in_event] = task["containers"], detail["containers"]
        for interface in container["networkInterfaces"]:
            del interface["attachmentId"]
        assert {field: container[field] for field in in_event} == in_event
        assert container.keys() - in_event.keys() <= {"memory", "networkBindings"}
        assert task.keys() - detail.keys() <= ONLY_IN_THE_API
        assert ("startedAt" in task) == (task["group"] == "service:web")


async def test_an_arn_of_another_cluster_and_a_misspelt_tag_are_refused(ecs):
    await ecs.register(definition("web"))
    await ecs.create_cluster(clusterName="staging")
    stated = {"serviceName": "web", "taskDefinition": "web", "desiredCount": 0}
    await ecs.create_service(**stated)
    arn = (await ecs.create_service(**stated, cluster="staging"))["service"]["serviceArn"]

    assert "is of cluster staging" in await ecs.refusal("delete_service", service=arn)
    assert (await ecs.service())["status"] == "ACTIVE"
    misspelt = tags(moorage_Queue="root.shop")
    assert "moorage:Queue is not" in await ecs.refusal(
        "tag_resource", resourceArn=arn, tags=misspelt
    )


async def test_a_standalone_task_gives_way_to_a_service_of_higher_priority(plane, ecs):
    await plane.up("preemption")
    await plane.join()
    await ecs.register(definition("job", 4096))
    await ecs.run_task(taskDefinition="job")

    await plane.complete(service("web", 1, fields={"priority": 1}))

    assert "Preempted" in plane.tasks("STOPPED")[0]["stoppedReason"]
