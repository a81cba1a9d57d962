"""Every field that Moorage acts on either needs a grant, or is listed here as needing none."""

import json
import typing

import pydantic
import pytest

from moorage_core.spec.deployment_event import DeploymentEvent
from moorage_core.spec.field_classes import HONOURED, TABLES
from moorage_core.spec.host_access import RULES, host_uses
from moorage_core.spec.task_definition import TaskDefinition

PLACEMENT = "placementConstraints affinities spread placementStrategy"
OF_CONTAINER = f"""
    {PLACEMENT} name cpu memory memoryReservation essential entryPoint command workingDirectory user
    environment.name environment.value environmentFiles.type environmentFiles.value secrets.name
    secrets.valueFrom repositoryCredentials.credentialsParameter versionConsistency
    ulimits.softLimit ulimits.hardLimit portMappings.containerPort portMappings.protocol
    portMappings.name portMappings.appProtocol dependsOn.containerName dependsOn.condition
    startTimeout stopTimeout healthCheck.command healthCheck.interval healthCheck.timeout
    healthCheck.retries healthCheck.startPeriod restartPolicy.enabled restartPolicy.ignoredExitCodes
    restartPolicy.restartAttemptPeriod resourceRequirements.type resourceRequirements.value
    readonlyRootFilesystem disableNetworking interactive pseudoTerminal mountPoints.sourceVolume
    mountPoints.containerPath mountPoints.readOnly volumesFrom.sourceContainer volumesFrom.readOnly
    systemControls.value linuxParameters.capabilities.drop linuxParameters.tmpfs.containerPath
    linuxParameters.tmpfs.size linuxParameters.initProcessEnabled linuxParameters.sharedMemorySize
    linuxParameters.maxSwap linuxParameters.swappiness hostname links dnsServers dnsSearchDomains
    extraHosts.hostname extraHosts.ipAddress logConfiguration.options
    logConfiguration.secretOptions.name logConfiguration.secretOptions.valueFrom
"""
OF_DEFINITION = f"""
    {PLACEMENT} family cpu memory tags runtimePlatform volumes.name
    volumes.dockerVolumeConfiguration.scope volumes.dockerVolumeConfiguration.autoprovision
"""
OF_SERVICE = f"""
    {PLACEMENT} id action cluster serviceName deploymentId hookId desiredCount clientToken tags
    forceNewDeployment minHealthyTime healthCheckGracePeriodSeconds availabilityZoneRebalancing
    deploymentConfiguration deploymentController beforeRelease.command beforeRelease.container
    beforeRelease.timeout gang
    schedule.expression schedule.timezone schedule.enabled schedule.overlap schedule.timeLimit
    schedule.startWithin schedule.retries
"""
OF_RUN_TASK = f"""
    {PLACEMENT} cluster clientToken tags count group startedBy overrides.cpu overrides.memory
"""
OF_OVERRIDE = "name command cpu memory memoryReservation environment environmentFiles"
WITH_CHECKS_OF_THEIR_OWN = """
    taskDefinition queue priority schedulingStrategy enableExecuteCommand ingress loadBalancers
    serviceRegistries serviceConnectConfiguration autoscaling
"""


def declared(model, prefix=""):
    for field in model.model_fields.values():
        if field.exclude:
            continue
        kinds, models = [field.annotation], []
        for kind in kinds:
            kinds += typing.get_args(kind)
            if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
                models.append(kind)
        if not models:
            yield prefix + field.alias
        for each in models:
            yield from declared(each, f"{prefix}{field.alias}.")


def unclassed(operation, model, classed):
    table = TABLES[operation]
    fields = {path for path in table if any(row.field_class is HONOURED for row in table[path])}
    fields |= set(declared(model) if model else ())
    return sorted(f for f in fields if not any(f"{f}.".startswith(f"{c}.") for c in classed))


def test_every_field_needs_a_grant_or_is_known_to_need_none():
    of_containers = [f"containerDefinitions.{each}" for each in OF_CONTAINER.split()]
    classed = [*(rule.field for rule in RULES), *of_containers, *OF_DEFINITION.split()]
    assert unclassed("RegisterTaskDefinition", TaskDefinition, classed) == []
    checked = WITH_CHECKS_OF_THEIR_OWN.split()
    assert unclassed("CreateService", DeploymentEvent, OF_SERVICE.split() + checked) == []
    overrides = (*OF_OVERRIDE.split(), "resourceRequirements")
    checked += (f"overrides.containerOverrides.{each}" for each in overrides)
    assert unclassed("RunTask", None, OF_RUN_TASK.split() + checked) == []


def grants(container=None, **task):
    stated = {"name": "app", "image": "app", "memory": 64} | (container or {})
    text = json.dumps({"family": "web", "containerDefinitions": [stated], **task})
    return [each.grant for each in host_uses(text)]


def volume(**stated):
    return {"volumes": [{"name": "data", **stated}]}


def tmpfs(option):
    mount = {"containerPath": "/t", "size": 1, "mountOptions": [option]}
    return {"linuxParameters": {"tmpfs": [mount]}}


@pytest.mark.parametrize(
    ("container", "task", "grant"),
    [
        ({"privileged": True}, {}, "privileged"),
        ({"privileged": "true"}, {}, "privileged"),
        ({"systemControls": [{"namespace": "net.a/b", "value": "1"}]}, {}, "privileged"),
        ({"image": ""}, {}, "processes"),
        ({"linuxParameters": {"capabilities": {"add": ["cap_net_admin"]}}}, {}, "capabilities"),
        ({"ulimits": [{"name": "rtprio", "softLimit": 9, "hardLimit": 9}]}, {}, "capabilities"),
        ({"linuxParameters": {"devices": [{"hostPath": "/dev/fuse"}]}}, {}, "devices"),
        (tmpfs("rbind"), {}, "hostPaths"),
        ({"dockerSecurityOptions": ["seccomp:unconfined"]}, {}, "securityOptions"),
        ({"dockerSecurityOptions": ["no-new-privileges:false"]}, {}, "securityOptions"),
        ({"portMappings": [{"containerPort": 80, "hostPort": 80}]}, {}, "hostPorts"),
        ({"logConfiguration": {"logDriver": "Syslog"}}, {}, "logDrivers"),
        ({"dockerLabels": {"io.containers.autoupdate": "registry"}}, {}, "hostLabels"),
        ({"portMappings": [{"containerPort": 80}]}, {"networkMode": "HOST"}, "hostNetwork"),
        ({}, {"pidMode": "host"}, "hostNamespaces"),
        ({}, {"ipcMode": "Host"}, "hostNamespaces"),
        ({}, volume(host={"sourcePath": "/srv"}), "hostPaths"),
        ({}, volume(dockerVolumeConfiguration={"driverOpts": {"type": "nfs"}}), "hostPaths"),
        ({}, volume(dockerVolumeConfiguration={"driver": "sshfs"}), "hostPaths"),
        ({}, volume(dockerVolumeConfiguration={"labels": {"com.docker.x": "y"}}), "hostLabels"),
        ({}, volume(efsVolumeConfiguration={"fileSystemId": "fs-1"}), "fileSystems"),
    ],
)
def test_what_reaches_the_host_needs_its_grant(container, task, grant):
    assert grants(container, **task) == [grant]


def test_what_stays_in_the_task_needs_none():
    container = tmpfs("noexec") | {
        "privileged": False,
        "portMappings": [{"containerPort": 80, "hostPort": 80}],
        "dockerSecurityOptions": ["no-new-privileges"],
        "systemControls": [{"namespace": "net.core.somaxconn", "value": "1024"}],
        "logConfiguration": {"logDriver": "awslogs"},
        "dockerLabels": {"team": "shop"},
    }
    shared = volume(dockerVolumeConfiguration={"scope": "shared", "autoprovision": True})
    assert grants(container, networkMode="awsvpc", pidMode="task", **shared) == []
    assert grants({"portMappings": [{"containerPort": 80}]}, **volume(host={})) == []
