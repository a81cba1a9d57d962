"""The right that each operation needs. An operation that has no row here is refused to every key.

These rules say whether a key may call an operation at all. Which objects it then finds is decided
by the backend that the operation is given: see `team_view`.
"""

from enum import Enum

from moorage_api.errors import ApiError
from moorage_core.model.caller import Caller
from moorage_ledger.account import AccessKey


class Right(Enum):
    READ = "read"
    """Every key has it."""
    READ_ALL = "read-all"
    """For an answer that is about every team. A key has it unless it is bound to queues."""
    READ_SECRETS = "read-secrets"
    """A key has it unless it is read-only."""
    WRITE = "write"
    """A key has it unless it is read-only."""
    ADMINISTER = "administer"
    """For a change to what all teams share. A key has it unless it is read-only or bound."""
    MANAGE_KEYS = "manage-keys"
    """Only the api service's own key has it, and that of an operator who is not bound."""


READ, READ_ALL, READ_SECRETS, WRITE, ADMINISTER, MANAGE_KEYS = Right

_ECS = {
    "CreateCluster": ADMINISTER,
    "UpdateCluster": ADMINISTER,
    "DeleteCluster": ADMINISTER,
    "DescribeClusters": READ,
    "ListClusters": READ,
    "CreateCapacityProvider": ADMINISTER,
    "UpdateCapacityProvider": ADMINISTER,
    "DeleteCapacityProvider": ADMINISTER,
    "PutClusterCapacityProviders": ADMINISTER,
    "DescribeCapacityProviders": READ,
    "DescribeContainerInstances": READ,
    "ListContainerInstances": READ,
    "UpdateContainerInstancesState": ADMINISTER,
    "DeregisterContainerInstance": ADMINISTER,
    "ListAttributes": READ,
    "PutAttributes": ADMINISTER,
    "DeleteAttributes": ADMINISTER,
    "RegisterTaskDefinition": WRITE,
    "DeregisterTaskDefinition": WRITE,
    "DeleteTaskDefinitions": WRITE,
    "DescribeTaskDefinition": READ,
    "ListTaskDefinitions": READ,
    "ListTaskDefinitionFamilies": READ,
    "CreateService": WRITE,
    "UpdateService": WRITE,
    "DeleteService": WRITE,
    "DescribeServices": READ,
    "ListServices": READ,
    "ContinueServiceDeployment": WRITE,
    "StopServiceDeployment": WRITE,
    "DescribeServiceDeployments": READ,
    "ListServiceDeployments": READ,
    "DescribeServiceRevisions": READ,
    "RunTask": WRITE,
    "StartTask": WRITE,
    "StopTask": WRITE,
    "DescribeTasks": READ,
    "ListTasks": READ,
    "UpdateTaskProtection": WRITE,
    "GetTaskProtection": READ,
    "ExecuteCommand": WRITE,
    "TagResource": WRITE,
    "UntagResource": WRITE,
    "ListTagsForResource": READ,
}

_SSM = {
    "PutParameter": WRITE,
    "DeleteParameter": WRITE,
    "DeleteParameters": WRITE,
    "GetParameter": READ_SECRETS,
    "GetParameters": READ_SECRETS,
    "GetParametersByPath": READ_SECRETS,
    "DescribeParameters": READ,
    "AddTagsToResource": WRITE,
    "RemoveTagsFromResource": WRITE,
    "ListTagsForResource": READ,
}

_SECRETS_MANAGER = {
    "CreateSecret": WRITE,
    "PutSecretValue": WRITE,
    "UpdateSecret": WRITE,
    "UpdateSecretVersionStage": WRITE,
    "DeleteSecret": WRITE,
    "RestoreSecret": WRITE,
    "GetSecretValue": READ_SECRETS,
    "DescribeSecret": READ,
    "GetResourcePolicy": READ,
    "ListSecretVersionIds": READ,
    "ListSecrets": READ,
    "TagResource": WRITE,
    "UntagResource": WRITE,
}

_ELB = {
    "CreateLoadBalancer": WRITE,
    "DeleteLoadBalancer": WRITE,
    "ModifyLoadBalancerAttributes": WRITE,
    "SetSecurityGroups": WRITE,
    "SetSubnets": WRITE,
    "DescribeLoadBalancers": READ,
    "DescribeLoadBalancerAttributes": READ,
    "DescribeCapacityReservation": READ,
    "CreateTargetGroup": WRITE,
    "ModifyTargetGroup": WRITE,
    "DeleteTargetGroup": WRITE,
    "ModifyTargetGroupAttributes": WRITE,
    "DescribeTargetGroups": READ,
    "DescribeTargetGroupAttributes": READ,
    "DescribeTargetHealth": READ,
    "CreateListener": WRITE,
    "ModifyListener": WRITE,
    "DeleteListener": WRITE,
    "ModifyListenerAttributes": WRITE,
    "AddListenerCertificates": WRITE,
    "RemoveListenerCertificates": WRITE,
    "DescribeListeners": READ,
    "DescribeListenerAttributes": READ,
    "DescribeListenerCertificates": READ,
    "CreateRule": WRITE,
    "ModifyRule": WRITE,
    "DeleteRule": WRITE,
    "SetRulePriorities": WRITE,
    "DescribeRules": READ,
    "AddTags": WRITE,
    "RemoveTags": WRITE,
    "DescribeTags": READ,
}

_AUTOSCALING = {
    "RegisterScalableTarget": WRITE,
    "DeregisterScalableTarget": WRITE,
    "DescribeScalableTargets": READ,
    "PutScalingPolicy": WRITE,
    "DeleteScalingPolicy": WRITE,
    "DescribeScalingPolicies": READ,
    "PutScheduledAction": WRITE,
    "DeleteScheduledAction": WRITE,
    "DescribeScheduledActions": READ,
    "DescribeScalingActivities": READ,
    "TagResource": WRITE,
    "UntagResource": WRITE,
    "ListTagsForResource": READ,
}

_CLOUD_MAP = {
    "CreatePrivateDnsNamespace": WRITE,
    "CreateHttpNamespace": WRITE,
    "UpdatePrivateDnsNamespace": WRITE,
    "UpdateHttpNamespace": WRITE,
    "DeleteNamespace": WRITE,
    "GetNamespace": READ,
    "ListNamespaces": READ,
    "GetOperation": READ,
    "CreateService": WRITE,
    "UpdateService": WRITE,
    "DeleteService": WRITE,
    "GetService": READ,
    "ListServices": READ,
    "GetInstance": READ,
    "ListInstances": READ,
    "GetInstancesHealthStatus": READ,
    "DiscoverInstances": READ,
    "TagResource": WRITE,
    "UntagResource": WRITE,
    "ListTagsForResource": READ,
}

_SCHEDULER = {
    "CreateSchedule": WRITE,
    "UpdateSchedule": WRITE,
    "DeleteSchedule": WRITE,
    "GetSchedule": READ,
    "ListSchedules": READ,
}

_MOORAGE = {
    "StartExec": WRITE,
    "GetServiceHistory": READ,
    "RollBackService": WRITE,
    "ListLogSources": READ,
    "GetLogs": READ,
    "GetTaskStats": READ,
    "GetServiceStats": READ,
    "GetTaskList": READ,
    "GetTaskSnapshot": READ,
    "FindTasks": READ,
    "GetServiceList": READ,
    "GetInstanceList": READ,
    "GetInstanceSnapshot": READ,
    "GetVolumes": READ,
    "GetScheduleList": READ,
    "GetProblems": READ,
    "GetRoutes": READ,
    "GetDeploymentProgress": READ,
    "Explain": READ,
    "PlanDeployments": READ,
    "GetQueues": READ,
    "GetChanges": READ_ALL,
    "ApplyQuota": ADMINISTER,
    "DrainInstances": ADMINISTER,
    "GetDrainProgress": READ_ALL,
    "TieVolume": ADMINISTER,
    "Audit": ADMINISTER,
    "PutSecret": WRITE,
    "RemoveSecret": WRITE,
    "GetSecretList": READ,
    "CreateAccessKey": MANAGE_KEYS,
    "ListAccessKeys": MANAGE_KEYS,
    "RevokeAccessKey": MANAGE_KEYS,
    "GetEncryptionKey": MANAGE_KEYS,
    "ChangeEncryptionKey": MANAGE_KEYS,
    "EncryptAgain": MANAGE_KEYS,
}

_STREAMS = {"exec": WRITE}

_DASHBOARD = {
    "log-in": READ,
    "log-out": READ,
    "status": READ,
    "actions": READ,  # Each action is an operation above, and needs that one's right too.
    "overview": READ,
    "stuck": READ,
    "services": READ,
    "services/{name}": READ,
    "tasks": READ,
    "tasks/{name}": READ,
    "tasks/{name}/logs": READ,
    "instances": READ,
    "instances/{name}": READ,
    "queues": READ,
    "schedules": READ,
}

RULES: dict[str, dict[str, Right]] = {
    "ecs": _ECS,
    "sts": {"GetCallerIdentity": READ},
    "ssm": _SSM,
    "secretsmanager": _SECRETS_MANAGER,
    "elbv2": _ELB,
    "application-autoscaling": _AUTOSCALING,
    "servicediscovery": _CLOUD_MAP,
    "scheduler": _SCHEDULER,
    "Moorage": _MOORAGE,
    "stream": _STREAMS,
    "dashboard": _DASHBOARD,
}


class AccessDenied(ApiError):
    def __init__(self, message: str, api: str = "ecs") -> None:
        super().__init__("AccessDenied" if api == "elbv2" else "AccessDeniedException", message)


def check(key: AccessKey, api: str, operation: str) -> None:
    """It reads nothing of the request, so a refusal cannot tell what exists."""
    if (right := RULES[api].get(operation)) is None:
        raise AccessDenied(f"No key may call {api}:{operation}, since it has no rule", api)
    if why := why_not(key, right):
        needs = f"{api}:{operation} needs the right `{right.value}`"
        raise AccessDenied(f"{needs}, and the access key {key.id} {why}", api)


def refuse_if_bound(caller: Caller, what: str) -> None:
    """For the part of an operation that needs more than its row states."""
    if caller.is_bound:
        needs = f"{what} needs the right `{ADMINISTER.value}`"
        raise AccessDenied(f"{needs}, and {caller.name} {_is_bound(caller.queues)}")


def why_not(key: AccessKey, right: Right) -> str:
    """Empty if the key has the right."""
    if key.read_only and right not in (READ, READ_ALL):
        return "is read-only"
    if key.queues and right not in (READ, READ_SECRETS, WRITE):
        return _is_bound(key.queues)
    if right is MANAGE_KEYS and not key.manages_keys:
        return "is neither an operator's nor the one that `moorage env` prints"
    return ""


def _is_bound(queues: tuple[str, ...]) -> str:
    return f"is bound to {', '.join(queues)}"
