"""Rollouts, the breaker, moves and drains, through the services and simulated agents."""

import asyncio
from collections import Counter
from datetime import datetime

import pytest

from moorage_api.extensions.drain import set_draining
from moorage_core.ecs import describe_service
from tests.support.plane import Hanging, until
from tests.support.specs import DAEMON, checked, on_port, service, spread, with_breaker


def deployments(plane, name="web"):
    changes = plane.details("ECS Deployment State Change", serviceName=name)
    return [
        (each["eventName"].removeprefix("SERVICE_DEPLOYMENT_"), each["deploymentId"])
        for each in changes
    ]


async def described(plane, name="web"):
    cluster = await plane.cluster()
    tasks = cluster.tasks_of(f"service:{name}")
    return describe_service("default", cluster.services[name], tasks, cluster.instances)


@pytest.mark.slow
async def test_a_full_cluster_says_what_to_change_and_then_rolls_one_at_a_time(plane):
    await plane.up()
    await plane.up_ingress()
    for _ in range(3):
        await plane.join()
    options = on_port(8080) | checked()
    await plane.complete(service("web", 3, **options))
    since = await plane.mark()

    blocked = await plane.publish(service("web", 3, bounds=(100, 200), image="app:2", **options))

    [reason] = await until(lambda: plane.errors("web"))
    assert "host port 8080/tcp" in reason
    assert "lower minimumHealthyPercent to 66" in reason
    assert (plane.revisions("web"), plane.answers(blocked)) == (["web:1"] * 3, [])

    await plane.complete(service("web", 3, bounds=(50, 200), image="app:2", **options))

    await until(lambda: plane.revisions("web") == ["web:2"] * 3)
    assert plane.extremes("web", since)[0] == 2
    assert plane.errors("web") == [reason]


@pytest.mark.parametrize(
    ("desired", "bounds", "floor", "ceiling"),
    [
        (1, (100, 134), 1, 1),
        (2, (100, 134), 2, 2),
        (3, (100, 134), 3, 4),
        (1, (50, 150), 1, 1),
        (3, (50, 100), 2, 3),
    ],
)
async def test_bounds_round_as_on_ecs_and_an_impossible_pair_is_reported(
    plane, desired, bounds, floor, ceiling
):
    await plane.up()
    await plane.join(trunking=True)
    await plane.complete(service("web", desired, **checked()))
    since = await plane.mark()

    position = await plane.publish(
        service("web", desired, bounds=bounds, image="app:2", **checked())
    )

    if floor == ceiling:
        [reason] = await until(lambda: plane.errors("web"))
        assert f"at least {floor} healthy, and maximumPercent {bounds[1]} allows at most" in reason
        assert "raise maximumPercent" in reason
        assert len(plane.tasks()) == desired
    else:
        assert (await plane.answer(position))["result"] == "completed"
        await until(lambda: plane.revisions("web") == ["web:2"] * desired)
    assert plane.extremes("web", since) == (floor, ceiling)


async def test_the_breaker_catches_a_crash_loop_and_the_old_revision_never_dips(plane):
    await plane.up(healthy_after=600, restart_backoff=0.3)
    await plane.join(trunking=True)
    await plane.complete(service("web", 2, **checked()))

    crashing = service("web", 2, env={"SIM_EXIT_AFTER_SECONDS": 0.1, "SIM_EXIT_CODE": 1})
    answer = await plane.deploy(with_breaker(crashing))

    assert answer["result"] == "failed"
    assert "Rolling back to web:1" in answer["reason"]
    await until(lambda: len(deployments(plane)) == 6)
    await until(lambda: len(plane.tasks("STOPPED")) == 4)
    old, failed = plane.tasks()[:2], plane.tasks()[2:]
    assert [task["lastStatus"] for task in old] == ["RUNNING"] * 2
    # The third and the fourth start together, and may fail in one commit.
    assert sum("fault" in task["moorage"] for task in failed) in (3, 4)
    first_exit = min(datetime.fromisoformat(task["stoppedAt"]) for task in failed)
    assert (datetime.fromisoformat(failed[2]["createdAt"]) - first_exit).total_seconds() >= 0.3


async def test_a_failed_health_check_rolls_back_under_a_new_deployment_id(plane):
    await plane.up()
    await plane.join(trunking=True)
    await plane.complete(service("web", 3, **checked()))

    answer = await plane.deploy(with_breaker(service("web", 3, **checked("unhealthy"))))

    assert answer["result"] == "failed"
    await until(lambda: len(deployments(plane)) == 6)
    first, _, (_, bad), failed, (_, rollback), completed = deployments(plane)
    assert (failed, completed) == (("FAILED", bad), ("COMPLETED", rollback))
    assert len({first[1], bad, rollback}) == 3
    [primary] = (await described(plane))["deployments"]
    assert (primary["id"], primary["status"], primary["runningCount"]) == (rollback, "PRIMARY", 3)
    assert primary["taskDefinition"].endswith("/web:1")


async def test_a_first_deployment_that_fails_stays_failed_and_launches_nothing_more(plane):
    await plane.up()
    await plane.join()

    answer = await plane.deploy(with_breaker(service("web", 1, **checked("unhealthy"))))

    assert answer["result"] == "failed"
    assert "no completed deployment to go back to" in answer["reason"]
    retry_at = (await plane.cluster()).services["web"].status.backoff.retry_at
    await until(lambda: plane.ledger.now() > retry_at)
    await plane.complete(service("bystander", 1))
    assert [each["rolloutState"] for each in (await described(plane))["deployments"]] == ["FAILED"]
    await plane.mark()
    assert len(plane.tasks(service="web")) == 3


async def test_a_spread_from_50_50_to_49_51_is_one_start_and_one_stop(plane):
    await plane.up()
    for zone in "ab":
        await plane.join(zone=zone, size={"eni": 51})

    def web(a, b):
        return service("web", 100, 16, 16, fields=spread(a=a, b=b), **checked())

    await plane.complete(web(50, 50))
    since = await plane.mark()
    before = {task["taskArn"] for task in plane.tasks()}

    await plane.complete(web(49, 51))

    await until(lambda: plane.tasks("STOPPED"))
    running = plane.tasks("RUNNING")
    assert (len(plane.tasks()), len(plane.tasks("STOPPED"))) == (101, 1)
    assert len(before & {task["taskArn"] for task in running}) == 99
    assert Counter(task["availabilityZone"] for task in running) == {"a": 49, "b": 51}
    assert plane.extremes("web", since) == (100, 101)
    assert (await plane.deploy(web(49, 51)))["result"] == "unchanged"

    blocked = await plane.publish(web(48, 52))

    [reason] = await until(lambda: plane.errors("web"))
    assert "b has 51 of the 52 tasks" in reason
    assert "RESOURCE:ENI" in reason
    assert len((await plane.cluster()).tasks) == 100

    await plane.join(zone="b")
    assert (await plane.answer(blocked))["result"] == "completed"


async def test_a_daemon_outlasts_the_replicas_of_a_draining_host(plane):
    await plane.up()
    host = await plane.join()
    await plane.complete(service("logs", None, fields=DAEMON, **checked()))
    await plane.complete(service("web", 1, **checked(SIM_STOP_SECONDS=0.5)))

    await set_draining(plane.ledger, "default", [host.instance_id], draining=True)

    [reason] = await until(lambda: plane.errors("web"))
    assert f"unable to drain {host.host.hostname}" in reason
    assert "minimumHealthyPercent" in reason
    assert [task.state for task in (await plane.cluster()).tasks.values()] == ["RUNNING"] * 2

    since = await plane.mark()
    elsewhere = await plane.join()

    await until(lambda: len(plane.tasks("STOPPED", on=host)) == 2)

    def when(group, agent, **fields):
        return next(
            number
            for number, event in enumerate(plane.task_events[since:])
            if event["detail"]["group"] == f"service:{group}"
            and event["detail"].get("containerInstanceArn", "").endswith(agent.instance_id)
            and fields.items() <= event["detail"].items()
        )

    order = [
        when("web", elsewhere, healthStatus="HEALTHY"),
        when("web", host, desiredStatus="STOPPED"),
        when("web", host, lastStatus="STOPPED"),
        when("logs", host, desiredStatus="STOPPED"),
    ]
    assert order == sorted(order)


@pytest.mark.parametrize("trouble", ["no spare slot", "a faulty host"])
async def test_five_services_redeployed_at_once_all_finish_and_trip_no_breaker(plane, trouble):
    await plane.up("relay", "deployment", "agent-gateway", assign_timeout=2)
    await plane.up("placement", "placement", "placement", process=True)
    agents = [await plane.join(trunking=True, zone=zone) for zone in "ab"]

    def release(number, image):
        options = checked(SIM_START_SECONDS=0.05, SIM_STOP_SECONDS=0.1)
        event = service(f"s{number}", 8, 64, 128, bounds=(50, 200), image=image, **options)
        return with_breaker(event, resetOnHealthyTask=False)

    await asyncio.gather(*(plane.complete(release(number, "app:1")) for number in range(5)))
    if trouble == "a faulty host":
        agents.append(await plane.join(trunking=True, zone="a", network=Hanging()))
    since = await plane.mark()

    await asyncio.gather(*(plane.complete(release(number, "app:2")) for number in range(5)))

    await plane.mark()
    for name in (f"s{number}" for number in range(5)):
        assert plane.revisions(name) == [f"{name}:2"] * 8
        assert "FAILED" not in dict(deployments(plane, name))
        fewest, most = plane.extremes(name, since)
        assert fewest >= 4
        assert most <= 16
    faults = Counter(task["moorage"].get("fault") for task in plane.tasks("STOPPED"))
    assert (faults["user"], faults["platform"] > 3) == (0, trouble == "a faulty host")
    assert [agent.census().misfits for agent in agents] == [0] * len(agents)


async def test_a_rollout_goes_on_from_where_a_killed_deployment_service_left_it(plane):
    await plane.up("relay", "placement", "agent-gateway", replica_lease=1)
    await plane.up("deployment", process=True)
    await plane.join(size={"eni": 6})
    options = checked(SIM_START_SECONDS=0.1, SIM_STOP_SECONDS=0.1)
    await plane.complete(service("web", 6, **options))
    since = await plane.mark()
    position = await plane.publish(service("web", 6, bounds=(80, 100), image="app:2", **options))
    await until(lambda: plane.tasks("STOPPING"))

    await plane.stop("deployment")
    await plane.up("deployment")

    assert (await plane.answer(position))["result"] == "completed"
    await plane.mark()
    assert (len(plane.tasks()), plane.extremes("web", since)) == (12, (5, 6))


async def test_a_zone_that_joins_gets_its_share(plane):
    await plane.up()
    await plane.join(zone="a", trunking=True)
    await plane.complete(service("web", 4))

    late = await plane.join(zone="b", trunking=True)

    await until(lambda: len(plane.tasks("RUNNING", on=late)) == len(plane.tasks("STOPPED")) == 2)
    assert "availabilityZoneRebalancing" in plane.tasks("STOPPED")[0]["stoppedReason"]
