"""A field that cannot be honoured holds a release back before it stops anything."""

import json

import pytest

from moorage_core.model.lifecycle import WAITING
from moorage_core.model.service import Revision
from moorage_core.spec.capabilities import capability_names
from tests.support.specs import DAEMON, definition, service

PROCESS = {"moorage.runtime": "process", "moorage.task-user": "65534 nobody"}
DOCKER = {"moorage.runtime": "docker"}
STOP_FIRST = (0, 100)
EBS = {"volumeConfigurations": [{"name": "data", "managedEBSVolume": {"roleArn": "role"}}]}


def release(task=None, **container):
    event = service("web", 2, bounds=STOP_FIRST, env={"RELEASE": 2}, **container)
    event["taskDefinition"] |= task or {}
    return event


async def answer_to(world, event):
    world.forget()
    position = await world.publish(event)
    await world.settle()
    return world.answer(position)


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (release(image="", readonlyRootFilesystem=True), "[0].readonlyRootFilesystem"),
        (
            release({"volumes": [{"name": "data", "configuredAtLaunch": True}]}),
            "configuredAtLaunch",
        ),
        (service("web", 2, fields=EBS), "volumeConfigurations"),
    ],
)
async def test_what_no_host_could_honour_is_refused_by_name(world, event, field):
    await world.join("simulated", simulated=True)
    await world.deploy(service("web", 2, bounds=STOP_FIRST))
    assert f"{field}: cannot be honoured" in (await world.plan(event)).reason
    answer = await answer_to(world, event)
    assert (answer.result, world.stopped) == ("rejected", [])
    assert f"{field}: cannot be honoured" in answer.reason


@pytest.mark.parametrize(
    ("event", "unable", "reason", "able"),
    [
        (release(readonlyRootFilesystem=True), PROCESS, "its readonlyRootFilesystem", DOCKER),
        (release(user="postgres"), PROCESS, "as the user postgres", DOCKER),
        (
            release(image="", user="shop"),
            PROCESS,
            "--task-user",
            PROCESS | {"moorage.task-user": "1000 shop"},
        ),
        (
            release(dockerSecurityOptions=["apparmor:shop"]),
            DOCKER,
            "an engine with apparmor",
            DOCKER | {"moorage.capability.apparmor": ""},
        ),
        (
            release(logConfiguration={"logDriver": "gelf"}),
            DOCKER,
            "the log driver gelf",
            DOCKER | {"moorage.capability.log-driver.gelf": ""},
        ),
        (
            release({"runtimePlatform": {"cpuArchitecture": "ARM64"}}),
            {"ecs.cpu-architecture": "x86_64"},
            "arm64 processor",
            {"ecs.cpu-architecture": "arm64"},
        ),
    ],
)
async def test_a_release_stops_nothing_until_a_host_can_honour_it(
    world, event, unable, reason, able
):
    await world.join("unable", attributes=unable)
    await world.deploy(service("web", 2, bounds=STOP_FIRST))
    assert reason in (await world.plan(event)).forecast.blocker
    assert await world.deploy(event) == "blocked"
    assert world.stopped == []
    assert {each.blocker for each in world.tasks(state=WAITING)} <= {"CAPABILITY"}

    await world.join("able", attributes=able, capabilities=capability_names())
    await world.settle()
    assert world.layout() == {"able": 2}


async def test_a_daemons_release_stops_nothing_while_no_host_can_honour_it(world):
    await world.join("unable", attributes=PROCESS)
    await world.deploy(service("web", 1, fields=DAEMON))
    read_only = service("web", 1, fields=DAEMON, readonlyRootFilesystem=True)
    assert await world.deploy(read_only) == "blocked"
    assert world.stopped == []


async def test_a_revision_is_warned_of_whether_it_is_inline_or_named(world):
    await world.join("a")
    inline = release({"taskRoleArn": "shop"})
    named = inline | {"serviceName": "other", "taskDefinition": "web:1"}
    for event in (inline, named):
        planned = (await world.plan(event)).warnings
        [warning] = (await answer_to(world, event)).request.warnings
        assert planned == (warning,)
        assert warning.startswith("taskDefinition.taskRoleArn: is stored, but not acted on")


async def test_an_old_revision_with_a_field_that_is_now_refused_makes_no_release(world):
    await world.join("a")
    text = json.dumps(definition("web", credentialSpecs=["credentialspec:arn"]))
    await world.ledger.task_definitions.add(
        Revision(family="web", number=1, digest="0", text=text, registered_at=1)
    )
    answer = await answer_to(world, {"serviceName": "web", "taskDefinition": "web:1"})
    assert "credentialSpecs: cannot be honoured" in answer.reason


async def test_a_service_from_before_the_upgrade_scales_where_it_ran(world, monkeypatch):
    await world.join("a", attributes={"ecs.cpu-architecture": "x86_64"})
    arm = {"runtimePlatform": {"cpuArchitecture": "ARM64"}}
    event = release(arm, credentialSpecs=["credentialspec:arn"]) | EBS
    with monkeypatch.context() as before:
        before.setattr("moorage_core.admission.update.check_fields", lambda *_: None)
        before.setattr("moorage_core.admission.apply.required_capabilities", lambda *_: ())
        await world.deploy(event)

    answer = await answer_to(world, event | {"desiredCount": 3})
    assert (answer.result, world.layout(), world.stopped) == ("completed", {"a": 3}, [])
    warnings = " ".join(answer.request.warnings)
    assert all(each in warnings for each in ("credentialSpecs", "volumeConfigurations", "arm64"))
    assert (await answer_to(world, event | {"forceNewDeployment": True})).result == "rejected"
