"""The class of every field of a task definition, a service and RunTask.

Warnings and refusals are made from this table, and so is docs/reference/fields.md. A test walks
botocore's shapes, and fails on a leaf that has no row. A row that is not HONOURED covers all that
lies under its field. Honoured fields are listed down to their leaves, so that a field which AWS
adds is never taken for honoured.

Refuse a field only if ignoring it would make a task less safe, or lose its data.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

from moorage_core.spec.container_options import AWS_LOG_DRIVERS


class FieldClass(StrEnum):
    HONOURED = "Honoured"
    REFUSED = "Refused"
    WITHOUT_MEANING = "Without meaning"


HONOURED, REFUSED, WITHOUT_MEANING = FieldClass


class Row(NamedTuple):
    field_class: FieldClass
    names: str
    """Dotted paths through any lists, separated by spaces."""
    note: str = ""
    """For users: what happens, or what to do instead."""
    when: Callable[[Any], bool] | None = None
    """The values that the row is about, if not all. The note says which. Others are honoured."""
    without_image: FieldClass = HONOURED
    """The class of an honoured field in a container that runs as a process on the host."""


def _is_not(*values: str) -> Callable[[Any], bool]:
    return lambda stated: str(stated).upper() not in values


def _turned_on(key: str) -> Callable[[Any], bool]:
    return lambda stated: isinstance(stated, dict) and bool(stated.get(key))


def _has_lambda_hook(stated: Any) -> bool:
    """A hook that states no type is one."""
    hooks = [each for each in stated if isinstance(each, dict)] if isinstance(stated, list) else []
    return any(str(each.get("targetType")).upper() != "PAUSE" for each in hooks)


def _asks_for_aws_logs(stated: Any) -> bool:
    driver = str(stated.get("logDriver")).lower() if isinstance(stated, dict) else ""
    if driver == "awslogs":
        return bool(stated.get("options") or stated.get("secretOptions"))
    return driver in AWS_LOG_DRIVERS


def _routes_through_firelens(stated: Any) -> bool:
    """Its options say where the logs must go, and they would never arrive."""
    if not isinstance(stated, dict) or str(stated.get("logDriver")).lower() != "awsfirelens":
        return False
    return bool(stated.get("options") or stated.get("secretOptions"))


_OWN_HOSTS = "Every task runs on an instance whose agent you started"
_NO_IAM = "There is no IAM, so tasks get no AWS credentials"
_NO_DISK_LIMIT = "A task may use whatever disk its host has"
_NO_ACCELERATORS = "The only accelerators are GPUs"
_WHOLE_GPUS = "A container gets whole GPUs"
_OTHER_VOLUMES = "Use a host path, a Docker volume or an EFS volume"
_NO_BALANCER = "No traffic comes this way. Use `loadBalancers` or `ingress`"

CONTAINER = (
    Row(
        HONOURED,
        "name image cpu memory memoryReservation essential entryPoint command workingDirectory "
        "environment.name environment.value ulimits.name ulimits.softLimit ulimits.hardLimit "
        "portMappings.containerPort portMappings.hostPort portMappings.protocol "
        "dependsOn.containerName dependsOn.condition startTimeout stopTimeout",
    ),
    Row(
        HONOURED,
        "healthCheck.command healthCheck.interval healthCheck.timeout healthCheck.retries "
        "healthCheck.startPeriod",
    ),
    Row(
        HONOURED,
        "restartPolicy.enabled restartPolicy.ignoredExitCodes restartPolicy.restartAttemptPeriod",
    ),
    Row(
        HONOURED,
        "secrets.name secrets.valueFrom environmentFiles.type environmentFiles.value",
        "Values come from Moorage's own store",
    ),
    Row(HONOURED, "dockerLabels", "A host process has no labels, but Moorage's own still apply"),
    Row(HONOURED, "user", "A host process can run only as its agent's `--task-user`"),
    Row(
        HONOURED,
        "resourceRequirements.type resourceRequirements.value",
        "Any type but `GPU` is refused",
    ),
    Row(
        HONOURED,
        "readonlyRootFilesystem dockerSecurityOptions disableNetworking "
        "linuxParameters.capabilities.drop",
        without_image=REFUSED,
    ),
    Row(
        HONOURED,
        "mountPoints.sourceVolume mountPoints.containerPath mountPoints.readOnly "
        "volumesFrom.sourceContainer volumesFrom.readOnly linuxParameters.tmpfs.containerPath "
        "linuxParameters.tmpfs.size linuxParameters.tmpfs.mountOptions",
        without_image=REFUSED,
    ),
    Row(
        HONOURED,
        "repositoryCredentials.credentialsParameter versionConsistency",
        without_image=WITHOUT_MEANING,
    ),
    Row(
        HONOURED,
        "privileged interactive pseudoTerminal systemControls.namespace systemControls.value "
        "linuxParameters.capabilities.add linuxParameters.devices.hostPath "
        "linuxParameters.devices.containerPath linuxParameters.devices.permissions "
        "linuxParameters.initProcessEnabled linuxParameters.sharedMemorySize",
        without_image=WITHOUT_MEANING,
    ),
    Row(
        HONOURED,
        "linuxParameters.maxSwap linuxParameters.swappiness",
        "As on ECS, `swappiness` needs `maxSwap`, and does nothing on cgroup v2",
        without_image=WITHOUT_MEANING,
    ),
    Row(
        HONOURED,
        "hostname links dnsServers dnsSearchDomains extraHosts.hostname extraHosts.ipAddress",
        without_image=WITHOUT_MEANING,
    ),
    Row(
        HONOURED,
        "logConfiguration.logDriver logConfiguration.options logConfiguration.secretOptions.name "
        "logConfiguration.secretOptions.valueFrom",
        "Docker's own drivers. `awslogs` means Moorage's logs",
        without_image=WITHOUT_MEANING,
    ),
    Row(REFUSED, "credentialSpecs", "There is no support for Active Directory"),
    Row(REFUSED, "portMappings.containerPortRange", "Give each port a mapping of its own"),
    Row(
        REFUSED,
        "logConfiguration",
        "With `awsfirelens` and options, the logs would never reach their destination. Use one of "
        "Docker's drivers, such as `fluentd`",
        when=_routes_through_firelens,
    ),
    Row(
        WITHOUT_MEANING,
        "logConfiguration",
        "With `awslogs`, or a bare `awsfirelens`, output goes to `moorage logs` and options are "
        "not used",
        when=_asks_for_aws_logs,
    ),
    Row(
        WITHOUT_MEANING,
        "firelensConfiguration",
        "The log router runs as an ordinary container. It gets no logs and no configuration, so "
        "remove any health check that needs them",
    ),
    Row(
        HONOURED,
        "portMappings.name portMappings.appProtocol",
        "Service Connect finds a mapping by its name, and `ingress` speaks HTTP/2 to one that is "
        "`grpc` or `http2`",
    ),
    Row(
        WITHOUT_MEANING,
        "portMappings.appProtocol",
        "Any value but `http`, `http2` and `grpc`",
        when=_is_not("HTTP", "HTTP2", "GRPC"),
    ),
    Row(WITHOUT_MEANING, "resourceRequirements.sharingStrategy", _WHOLE_GPUS),
)

VOLUME = (
    Row(HONOURED, "name host.sourcePath"),
    Row(
        HONOURED,
        "dockerVolumeConfiguration.scope dockerVolumeConfiguration.autoprovision "
        "dockerVolumeConfiguration.driver dockerVolumeConfiguration.driverOpts "
        "dockerVolumeConfiguration.labels",
    ),
    Row(
        HONOURED,
        "efsVolumeConfiguration.fileSystemId efsVolumeConfiguration.rootDirectory "
        "efsVolumeConfiguration.authorizationConfig.accessPointId",
        "They name a path that the operator has mounted, and declared to the agent. That mount, "
        "and not the access point, decides who owns the files",
    ),
    Row(
        REFUSED,
        "fsxWindowsFileServerVolumeConfiguration s3filesVolumeConfiguration configuredAtLaunch",
        _OTHER_VOLUMES,
    ),
    Row(
        WITHOUT_MEANING,
        "efsVolumeConfiguration.transitEncryption efsVolumeConfiguration.authorizationConfig.iam",
        "`ENABLED` changes nothing: the operator's mount decides on encryption and access",
        when=_is_not("DISABLED"),
    ),
    Row(
        WITHOUT_MEANING,
        "efsVolumeConfiguration.transitEncryptionPort",
        "The operator's mount decides on encryption",
    ),
)

TASK_DEFINITION = (
    Row(
        HONOURED,
        "family networkMode cpu memory placementConstraints.type placementConstraints.expression "
        "tags.key tags.value",
    ),
    Row(HONOURED, "pidMode ipcMode", without_image=WITHOUT_MEANING),
    Row(HONOURED, "runtimePlatform.cpuArchitecture", "Only instances of that kind get the task"),
    Row(
        REFUSED,
        "runtimePlatform.operatingSystemFamily",
        "It must be `LINUX`",
        when=_is_not("LINUX"),
    ),
    Row(
        REFUSED,
        "trustedExecutionConfiguration.isolationMode",
        "It must be `SHARED`, since tasks share their host's kernel",
        when=_is_not("SHARED"),
    ),
    Row(REFUSED, "trustedExecutionConfiguration.attestationPolicy", "Hosts are not attested"),
    Row(WITHOUT_MEANING, "taskRoleArn", _NO_IAM),
    Row(WITHOUT_MEANING, "executionRoleArn", "Images and secrets are fetched without a role"),
    Row(
        WITHOUT_MEANING,
        "requiresCompatibilities",
        "Tasks run on your own instances, even if it names neither `EC2` nor `EXTERNAL`",
        when=lambda kinds: "EC2" not in str(kinds) and "EXTERNAL" not in str(kinds),
    ),
    Row(WITHOUT_MEANING, "ephemeralStorage", _NO_DISK_LIMIT),
    Row(WITHOUT_MEANING, "proxyConfiguration", "No traffic is redirected to the proxy"),
    Row(WITHOUT_MEANING, "inferenceAccelerators", _NO_ACCELERATORS),
    Row(WITHOUT_MEANING, "enableFaultInjection", "There are no endpoints for fault injection"),
)

SERVICE_AND_RUN_TASK = (
    Row(
        HONOURED,
        "cluster taskDefinition clientToken tags.key tags.value placementConstraints.type "
        "placementConstraints.expression placementStrategy.type placementStrategy.field",
    ),
    Row(REFUSED, "volumeConfigurations", f"There is no EBS. {_OTHER_VOLUMES}"),
    Row(
        WITHOUT_MEANING,
        "launchType",
        "Tasks run on your own instances, even if it is neither `EC2` nor `EXTERNAL`",
        when=_is_not("EC2", "EXTERNAL"),
    ),
    Row(WITHOUT_MEANING, "capacityProviderStrategy platformVersion", _OWN_HOSTS),
    Row(
        WITHOUT_MEANING,
        "networkConfiguration",
        "A task's address comes from its host, and no security group filters its traffic",
    ),
    Row(
        WITHOUT_MEANING,
        "propagateTags",
        "No tags are copied to tasks, as with `NONE`",
        when=_is_not("NONE"),
    ),
    Row(WITHOUT_MEANING, "enableECSManagedTags", "No tags are added to tasks"),
    Row(HONOURED, "enableExecuteCommand", "See [Run a command in a task](../how-to/exec.md)"),
)

SERVICE = (
    Row(
        HONOURED,
        "serviceName desiredCount schedulingStrategy availabilityZoneRebalancing "
        "healthCheckGracePeriodSeconds",
    ),
    Row(HONOURED, "deploymentController.type", "Any type but `ECS` is refused"),
    Row(WITHOUT_MEANING, "role", "There is no IAM"),
    Row(
        HONOURED,
        "loadBalancers.targetGroupArn loadBalancers.containerName loadBalancers.containerPort "
        "serviceRegistries.registryArn serviceRegistries.port serviceRegistries.containerName "
        "serviceRegistries.containerPort",
        "See [Load balancers and Cloud Map](load-balancers.md)",
    ),
    Row(WITHOUT_MEANING, "loadBalancers.loadBalancerName", "The target group decides"),
    Row(
        HONOURED,
        "loadBalancers.advancedConfiguration.alternateTargetGroupArn "
        "loadBalancers.advancedConfiguration.productionListenerRule "
        "loadBalancers.advancedConfiguration.testListenerRule",
        "See [Blue/green](load-balancers.md#bluegreen)",
    ),
    Row(WITHOUT_MEANING, "loadBalancers.advancedConfiguration.roleArn", "There is no IAM"),
    Row(WITHOUT_MEANING, "vpcLatticeConfigurations gatewayConnectors", _NO_BALANCER),
    Row(WITHOUT_MEANING, "monitoring", "Nothing is sent to CloudWatch"),
)

SERVICE_CONNECT = (
    Row(
        HONOURED,
        "enabled namespace services.portName services.discoveryName services.clientAliases.port "
        "services.clientAliases.dnsName",
        "See [Service Connect](deployment-event.md#service-connect)",
    ),
    Row(REFUSED, "services.tls", "Traffic to an alias is not encrypted. Use TLS in the tasks"),
    Row(
        WITHOUT_MEANING,
        "services.timeout services.ingressPortOverride services.clientAliases.testTrafficRules "
        "logConfiguration accessLogConfiguration containerConfigurations",
        "Traffic to an alias goes straight to a task, with no proxy",
    ),
)

DEPLOYMENT_CONFIGURATION = (
    Row(
        HONOURED,
        "minimumHealthyPercent maximumPercent deploymentCircuitBreaker.enable "
        "deploymentCircuitBreaker.rollback deploymentCircuitBreaker.resetOnHealthyTask "
        "deploymentCircuitBreaker.thresholdConfiguration.type "
        "deploymentCircuitBreaker.thresholdConfiguration.value",
    ),
    Row(
        HONOURED,
        "strategy bakeTimeInMinutes canaryConfiguration.canaryPercent "
        "canaryConfiguration.canaryBakeTimeInMinutes linearConfiguration.stepPercent "
        "linearConfiguration.stepBakeTimeInMinutes lifecycleHooks.targetType "
        "lifecycleHooks.lifecycleStages lifecycleHooks.timeoutConfiguration.timeoutInMinutes "
        "lifecycleHooks.timeoutConfiguration.action",
        "See [Strategies and hooks](deployment-event.md#strategies-and-hooks)",
    ),
    Row(
        REFUSED,
        "lifecycleHooks",
        "Moorage cannot call Lambda, so each hook needs `targetType: PAUSE`. "
        "Run your check during the pause, and then `moorage promote`",
        when=_has_lambda_hook,
    ),
    Row(REFUSED, "lifecycleHooks.hookTargetArn", "A `PAUSE` hook calls nothing"),
    Row(
        WITHOUT_MEANING,
        "lifecycleHooks.roleArn lifecycleHooks.hookDetails",
        "A `PAUSE` hook calls nothing",
    ),
    Row(
        REFUSED,
        "alarms",
        "Moorage cannot read CloudWatch alarms, so `enable` must be false. "
        "Have your own alert run `moorage rollback`",
        when=_turned_on("enable"),
    ),
    Row(WITHOUT_MEANING, "earlySuccessCriteria", "A release completes when all its tasks are up"),
)

RUN_TASK = (
    Row(HONOURED, "count group startedBy overrides.cpu overrides.memory"),
    Row(WITHOUT_MEANING, "referenceId", "AWS keeps it for its own use"),
    Row(WITHOUT_MEANING, "overrides.taskRoleArn overrides.executionRoleArn", _NO_IAM),
    Row(WITHOUT_MEANING, "overrides.ephemeralStorage", _NO_DISK_LIMIT),
    Row(WITHOUT_MEANING, "overrides.inferenceAcceleratorOverrides", _NO_ACCELERATORS),
)

CONTAINER_OVERRIDE = (
    Row(
        HONOURED,
        "name command environment.name environment.value environmentFiles.type "
        "environmentFiles.value resourceRequirements.type resourceRequirements.value",
    ),
    Row(HONOURED, "cpu memory memoryReservation", "An amount of 0 changes nothing"),
    Row(WITHOUT_MEANING, "resourceRequirements.sharingStrategy", _WHOLE_GPUS),
)


def _by_path(*parts: tuple[str, tuple[Row, ...]]) -> dict[str, list[Row]]:
    table: dict[str, list[Row]] = {}
    for prefix, rows in parts:
        for row in rows:
            for name in row.names.split():
                table.setdefault(prefix + name, []).append(row)
    return table


TABLES = {
    "RegisterTaskDefinition": _by_path(
        ("", TASK_DEFINITION), ("containerDefinitions.", CONTAINER), ("volumes.", VOLUME)
    ),
    "CreateService": _by_path(
        ("", SERVICE),
        ("", SERVICE_AND_RUN_TASK),
        ("serviceConnectConfiguration.", SERVICE_CONNECT),
        ("deploymentConfiguration.", DEPLOYMENT_CONFIGURATION),
    ),
    "RunTask": _by_path(
        ("", RUN_TASK),
        ("", SERVICE_AND_RUN_TASK),
        ("overrides.containerOverrides.", CONTAINER_OVERRIDE),
    ),
}
"""For each operation, the rows of each dotted path."""
