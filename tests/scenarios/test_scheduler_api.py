"""The Scheduler API through boto3, the commands that show schedules, and RunTask's time limit."""

import asyncio
import json
from datetime import UTC, datetime

import boto3
import pytest
from botocore.exceptions import ClientError

from moorage_cli.commands.explain import print_explanation
from moorage_cli.commands.schedules import print_schedules
from moorage_controller.api_client import call
from moorage_core.errors import Invalid
from moorage_core.model.schedule import Schedule
from tests.support.schedules import advance, scheduled
from tests.support.specs import definition
from tests.support.world import World

ARN = "arn:aws:ecs:us-east-1:000000000000"
TARGET = {
    "Arn": f"{ARN}:cluster/default",
    "RoleArn": "arn:aws:iam::000000000000:role/any",
    "Input": json.dumps({"containerOverrides": [{"name": "app", "command": ["report"]}]}),
    "EcsParameters": {
        "TaskDefinitionArn": f"{ARN}:task-definition/job",
        "TaskCount": 2,
        "Tags": [{"key": "moorage:time-limit", "value": "2h"}, {"team": "shop"}],
    },
}
REQUEST = {
    "Name": "nightly",
    "ScheduleExpression": "rate(1 day)",
    "FlexibleTimeWindow": {"Mode": "OFF"},
    "Target": TARGET,
}


@pytest.fixture
async def world(api, ledger):
    world = await World.create(ledger, name="default")
    world.now = ledger.now()
    await world.join("a")
    await call(api, "RegisterTaskDefinition", definition("job"))
    return world


@pytest.fixture
def scheduler(api, world):
    client = boto3.client(
        "scheduler",
        endpoint_url=api.api_url,
        region_name="us-east-1",
        aws_access_key_id=api.access_key_id,
        aws_secret_access_key=api.secret_access_key,
    )
    return lambda operation, **request: asyncio.to_thread(getattr(client, operation), **request)


async def refusal(answer):
    with pytest.raises(ClientError) as raised:
        await answer
    error = raised.value.response["Error"]
    return f"{error['Code']}: {error['Message']}"


async def test_a_schedule_is_returned_as_it_was_sent_until_it_is_deleted(scheduler):
    named = {"Name": "night.ly", "GroupName": "shop"}
    stated = REQUEST | named | {"StartDate": datetime(2100, 1, 1, tzinfo=UTC), "Description": "é"}
    for _ in range(2):
        created = await scheduler("create_schedule", **stated, ClientToken="once")
    assert created["ScheduleArn"].endswith(":schedule/shop/night.ly")
    assert (await refusal(scheduler("create_schedule", **stated))).startswith("ConflictException")
    found = await scheduler("get_schedule", **named)
    assert found["Target"].pop("RetryPolicy")["MaximumEventAgeInSeconds"] == 86400
    assert {field: found[field] for field in stated} == stated

    await scheduler("update_schedule", **stated, State="DISABLED")
    await scheduler("create_schedule", **REQUEST)
    first = await scheduler("list_schedules", MaxResults=1)
    rest = await scheduler("list_schedules", NextToken=first["NextToken"])
    assert [each["State"] for each in first["Schedules"] + rest["Schedules"]] == [
        "ENABLED",
        "DISABLED",
    ]
    assert len((await scheduler("list_schedules", GroupName="shop"))["Schedules"]) == 1

    await scheduler("delete_schedule", **named)
    assert (await refusal(scheduler("get_schedule", **named))).startswith("ResourceNotFoundExcep")


async def test_it_runs_the_latest_revision_and_the_commands_know_it(api, world, scheduler, capsys):
    await scheduler("create_schedule", **REQUEST)
    await call(api, "RegisterTaskDefinition", definition("job", image="app:2"))
    await world.reload()
    world.now = world.ledger.now()
    await advance(world)
    first, _ = tasks = world.cluster.tasks.values()
    assert (first.definition, first.time_limit) == ("job:2", 7_200_000)
    assert (first.overrides, json.loads(first.tags)) == (TARGET["Input"], {"team": "shop"})

    sources = await call(api, "Moorage.ListLogSources", {"name": "nightly"})
    assert {each["task"] for each in sources["sources"]} == {task.id for task in tasks}
    for printing, words in (
        (print_schedules(None, "default", False), "rate(1 day)"),
        (print_schedules("nightly", "default", False), "2 tasks of job in root.default"),
        (print_explanation("nightly", None, False), "Schedule nightly (job) is ENABLED"),
    ):
        await printing
        assert words in (printed := capsys.readouterr().out)
        assert "running" in printed


async def test_an_update_from_what_get_returns_keeps_an_event_s_rules(world, scheduler):
    await world.deploy(scheduled(timeLimit="2h", retries=2, startWithin="1h") | {"priority": 3})
    found = await scheduler("get_schedule", Name="report")
    await scheduler("update_schedule", **{name: found[name] for name in REQUEST}, State="DISABLED")
    await world.reload()
    it = world.cluster.records(Schedule)["report"]
    assert (it.overlap, it.time_limit, it.retries, it.start_within) == ("forbid", 72e5, 2, 36e5)
    assert json.loads(it.task_fields)["priority"] == 3
    assert not it.timing.enabled


async def test_bad_requests_are_refused_with_the_field(scheduler):
    unknown = {"EcsParameters": {"TaskDefinitionArn": "nothing"}}
    for change, words in (
        ({"ScheduleExpression": "cron(0 3 * * *)"}, "ScheduleExpression: cron() takes 6 fields"),
        ({"ScheduleExpressionTimezone": "Berlin"}, "ScheduleExpressionTimezone: "),
        ({"Target": TARGET | {"Arn": "arn:aws:sqs:x:1:queue"}}, "Target: must have the Arn of an"),
        ({"Target": TARGET | {"Arn": f"{ARN}:cluster/none"}}, "Target.Arn: there is no cluster"),
        ({"Target": TARGET | {"Input": "{"}}, "Target.Input: must be JSON"),
        ({"Target": TARGET | {"Input": '{"containerOverrides": [{"name": "x"}]}'}}, "overrides."),
        ({"Target": TARGET | unknown}, "taskDefinition: nothing is not registered"),
    ):
        refused = await refusal(scheduler("create_schedule", **REQUEST | change))
        assert refused.startswith(f"ValidationException: {words}")
    assert (await scheduler("list_schedules"))["Schedules"] == []
    assert "is not supported" in await refusal(scheduler("create_schedule_group", Name="shop"))


async def test_run_task_takes_a_time_limit_as_a_tag(api, world):
    def run(limit):
        tags = [{"key": "moorage:time-limit", "value": limit}]
        return call(api, "RunTask", {"taskDefinition": "job", "tags": tags})

    with pytest.raises(Invalid, match="The tag moorage:time-limit: must be a time"):
        await run("soon")
    await run("90s")
    await world.reload()
    await advance(world)
    await advance(world, 90)
    assert [task.reason for task in world.stopped] == ["it reached its time limit of 1m30s"]
