"""Every field of ECS's requests is honoured, refused or without meaning, and users are told."""

import json
from pathlib import Path

import pytest

from moorage_api import shapes
from moorage_core.spec.capabilities import as_admitted, required_capabilities
from moorage_core.spec.definition_review import review
from moorage_core.spec.deployment_event import DeploymentConfiguration, DeploymentEvent
from moorage_core.spec.field_classes import HONOURED, REFUSED, TABLES, WITHOUT_MEANING
from moorage_core.spec.field_use import findings
from moorage_core.spec.host_needs import host_needs
from moorage_core.spec.known_fields import declared_fields
from moorage_core.spec.memberships import Memberships
from moorage_core.spec.service_connect import ServiceConnect
from moorage_core.spec.strategy import StrategyFields
from moorage_core.spec.task_definition import TaskDefinition
from tests.support.field_page import page

APP = "containerDefinitions[0]"
DATA = {"volumes": [{"name": "data"}]}
MOUNT = {"mountPoints": [{"sourceVolume": "data", "containerPath": "/data"}]}


def leaves(fields, prefix=""):
    for name, inner in fields.items():
        yield from leaves(inner, f"{prefix}{name}.") if inner else [prefix + name]


def covers(path, rows, leaf):
    """A row that is not honoured, whatever the value, covers all that is under it."""
    if path == leaf:
        return True
    whole = any(row.field_class is not HONOURED for row in rows)
    honoured_in_part = path == "containerDefinitions.logConfiguration"
    return leaf.startswith(f"{path}.") and whole and not honoured_in_part


@pytest.mark.parametrize("operation", TABLES)
def test_the_table_has_every_leaf_of_botocores_shape_and_no_other(operation):
    known, table = list(leaves(shapes.fields_in(f"{operation}Request"))), TABLES[operation]
    unclassed = [leaf for leaf in known if not any(covers(*each, leaf) for each in table.items())]
    assert unclassed == []
    unknown = [
        path for path in table if not any(f"{each}.".startswith(f"{path}.") for each in known)
    ]
    assert unknown == []


@pytest.mark.parametrize(
    ("operation", "declared", "read_elsewhere"),
    [
        ("RegisterTaskDefinition", declared_fields(TaskDefinition), ("tags",)),
        (
            "CreateService",
            declared_fields(DeploymentEvent)
            | declared_fields(Memberships)
            | {"serviceConnectConfiguration": declared_fields(ServiceConnect)}
            | {
                "deploymentConfiguration": declared_fields(DeploymentConfiguration)
                | declared_fields(StrategyFields)
            },
            ("tags", "taskDefinition", "clientToken", "deploymentController"),
        ),
    ],
)
def test_the_model_reads_each_honoured_field(operation, declared, read_elsewhere):
    honoured = {
        path
        for path, rows in TABLES[operation].items()
        if any(row.field_class is HONOURED for row in rows) and not path.startswith(read_elsewhere)
    }
    assert honoured - set(leaves(declared)) == set()


def test_the_manuals_page_is_current():
    written = (Path(__file__).parents[4] / "docs/reference/fields.md").read_text()
    assert written == page(), "Run: python -m tests.support.field_page > docs/reference/fields.md"


def stored(task=None, **fields):
    app = {"name": "app", "image": "app", "memory": 64} | fields
    return json.dumps({"family": "web", "containerDefinitions": [app]} | (task or {}))


def paths(messages):
    return [each.partition(":")[0] for each in messages]


@pytest.mark.parametrize(
    ("text", "refused", "warned"),
    [
        (stored(DATA, readonlyRootFilesystem=True, hostname="a", **MOUNT), [], []),
        (stored({"taskRoleArn": "", "volumes": [{"configuredAtLaunch": False}]}), [], []),
        (stored({"requiresCompatibilities": ["EC2", "FARGATE"]}), [], []),
        (stored(logConfiguration={"logDriver": "awsfirelens"}), [], [f"{APP}.logConfiguration"]),
        (
            stored(logConfiguration={"logDriver": "awsfirelens", "options": {"Name": "loki"}}),
            [f"{APP}.logConfiguration"],
            [],
        ),
        (stored({"requiresCompatibilities": ["FARGATE"]}), [], ["requiresCompatibilities"]),
        (
            stored({"volumes": [{"configuredAtLaunch": True}]}),
            ["volumes[0].configuredAtLaunch"],
            [],
        ),
        (
            stored({"runtimePlatform": {"operatingSystemFamily": "WINDOWS_SERVER_2022_CORE"}}),
            ["runtimePlatform.operatingSystemFamily"],
            [],
        ),
        (stored(logConfiguration={"logDriver": "syslog", "options": {"tag": "a"}}), [], []),
        (
            stored(logConfiguration={"logDriver": "awslogs", "options": {"awslogs-group": "a"}}),
            [],
            [f"{APP}.logConfiguration"],
        ),
        (stored(DATA, image="", **MOUNT), [f"{APP}.mountPoints"], []),
        (
            stored(image="", linuxParameters={"capabilities": {"add": ["KILL"], "drop": ["ALL"]}}),
            [f"{APP}.linuxParameters.capabilities.drop"],
            [f"{APP}.linuxParameters.capabilities.add"],
        ),
        (stored({"pidMode": "task"}, image="", readonlyRootFilesystem=False), [], ["pidMode"]),
        # These three could be registered only with an earlier release.
        (stored(enviroment=[{"name": "A"}]), [], [f"{APP}.enviroment"]),
        (stored(restartPolicy="always"), [], [f"{APP}.restartPolicy"]),
        (stored(secrets=[{"name": "A"}]), [f"{APP}.secrets[0].valueFrom"], []),
    ],
)
def test_a_definition_is_reviewed_by_the_table(text, refused, warned):
    reviewed = review(text)
    assert paths(reviewed.refusals) == refused
    assert sorted(paths(reviewed.warnings)) == sorted(warned + refused)


@pytest.mark.parametrize(
    ("volume", "target", "field"),
    [
        ({"name": "other"}, "/data", f"{APP}.mountPoints[0].sourceVolume"),
        ({"name": "data"}, "data", f"{APP}.mountPoints[0].containerPath"),
        ({"name": "data", "host": {"sourcePath": "/a:b"}}, "/data", "volumes[0].host.sourcePath"),
    ],
)
def test_a_mount_that_no_engine_could_make_is_refused(volume, target, field):
    mount = {"sourceVolume": "data", "containerPath": target}
    assert paths(review(stored({"volumes": [volume]}, mountPoints=[mount])).refusals) == [field]


def test_an_old_revision_runs_without_an_option_that_is_now_invalid():
    text = stored(links=["nowhere"], hostname="a")
    sent = json.loads(as_admitted(text, required_capabilities(text, [])))
    assert sent == json.loads(stored(hostname="a"))


def test_run_task_is_reviewed_by_the_table():
    request = {
        "launchType": "EC2",
        "propagateTags": "SERVICE",
        "overrides": {"cpu": "1", "taskRoleArn": "job"},
        "volumeConfigurations": [{"name": "data"}],
    }
    assert [each[:2] for each in findings("RunTask", request)] == [
        ("propagateTags", WITHOUT_MEANING),
        ("overrides.taskRoleArn", WITHOUT_MEANING),
        ("volumeConfigurations", REFUSED),
    ]


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (stored(hostname="a", logConfiguration={"logDriver": "json-file"}), []),
        (
            stored(dockerSecurityOptions=["apparmor:unconfined", "label:type:a"]),
            ["engine:dockerSecurityOptions", "security-module:selinux"],
        ),
        (stored({"runtimePlatform": {"cpuArchitecture": "X86_64"}}), ["architecture:x86_64"]),
    ],
)
def test_a_definition_needs_of_its_host_only_what_it_uses(text, needs):
    assert list(host_needs(text)) == needs


@pytest.mark.parametrize(
    ("task", "memory", "linux", "warned"),
    [
        ({}, 64, {"swappiness": 0}, ["swappiness"]),
        ({}, 64, {"swappiness": 0, "maxSwap": 0}, []),
        ({}, None, {"maxSwap": 0}, ["maxSwap"]),
        ({"memory": "64"}, None, {"maxSwap": 0}, []),
        ({"ipcMode": "host"}, 64, {"sharedMemorySize": 8}, ["sharedMemorySize"]),
        ({"ipcMode": "task"}, 64, {"sharedMemorySize": 8}, []),
    ],
)
def test_a_field_that_another_leaves_without_effect_is_warned_of(task, memory, linux, warned):
    found = review(stored(task, memory=memory, memoryReservation=32, linuxParameters=linux))
    assert paths(found.warnings) == [f"{APP}.linuxParameters.{name}" for name in warned]
