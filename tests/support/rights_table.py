"""A request for every operation, route and command, and who may make it.

The team `shop` makes them in this order, so the first rows create what the later ones name, and the
last delete it. `$name` stands for an id that an earlier reply gave.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from moorage_api.autoscaling.requests import Resource
from tests.support.load_balancers import NOT_FOUND, forward, on_path
from tests.support.specs import definition


class Who(Enum):
    ANY_KEY = auto()
    UNBOUND_KEYS = auto()
    WRITERS = auto()
    ADMINISTRATORS = auto()
    KEY_MANAGERS = auto()
    NO_KEY = auto()
    """A command that needs another kind of credential, such as a login to Kafka."""


ANY_KEY, UNBOUND_KEYS, WRITERS, ADMINISTRATORS, KEY_MANAGERS, NO_KEY = Who


@dataclass(frozen=True)
class Row:
    api: str
    name: str
    who: Who
    request: object = field(default_factory=dict)
    gives: dict = field(default_factory=dict)
    """For each `$name`, a regular expression that finds it in the owner's reply."""
    creates: bool = False
    """Another team then finds the name taken."""
    shared: bool = False
    """Another team may see the reply change, as with what is free on an instance."""
    shows: str = ""
    """What the reply has for a key that may make the request."""
    fails: bool = False
    """It gets as far as the object, whose state then does not allow it."""


def _rows_of(api):
    return lambda *arguments, **options: Row(api, *arguments, **options)


ecs, ssm, manager, elb, names, moorage, stream, page, action, command = map(
    _rows_of,
    (
        *("ecs", "ssm", "secretsmanager", "elbv2", "servicediscovery", "Moorage"),
        *("stream", "dashboard", "dashboard action", "command"),
    ),
)
scaling = _rows_of("application-autoscaling")
scheduler = _rows_of("scheduler")

ARN = "arn:aws:ecs:us-east-1:000000000000"
ELB_ARN = "arn:aws:elasticloadbalancing:us-east-1:000000000000"
MISSING = {
    "task": "1" * 32,
    "job": "2" * 32,
    "shell": "3" * 32,
    "number": "4" * 19,
    "balancer": f"{ELB_ARN}:loadbalancer/app/shop-front/{'5' * 16}",
    "group": f"{ELB_ARN}:targetgroup/shop-web/{'6' * 16}",
    "listener": f"{ELB_ARN}:listener/app/shop-front/{'5' * 16}/{'7' * 16}",
    "rule": f"{ELB_ARN}:listener-rule/app/shop-front/{'5' * 16}/{'7' * 16}/{'8' * 16}",
    "namespace": f"ns-{'9' * 16}",
    "http_namespace": f"ns-{'a' * 16}",
    "key": f"MOOR{'0' * 16}",
    "registry": f"srv-{'b' * 16}",
}
"""Ids of the right form, which name nothing."""

WEB = {"service": "shop-web"}
WEB_ARN, TASK_ARN = f"{ARN}:service/default/shop-web", f"{ARN}:task/default/$task"
DEPLOYMENT = f"{ARN}:service-deployment/default/shop-web/$number"
REVISION = f"{ARN}:service-revision/default/shop-web/$number"
ECS_TAGS, TAGS = [{"key": "tier", "value": "gold"}], [{"Key": "tier", "Value": "gold"}]
ATTRIBUTE = {"attributes": [{"name": "rack", "value": "7", "targetId": "$instance"}]}
DRAIN = {"containerInstances": ["$instance"], "status": "ACTIVE"}
PROTECTED = {"cluster": "default", "tasks": ["$task"]}
PARAMETER = {"ResourceType": "Parameter", "ResourceId": "/shop/db"}
SECRET = {"SecretId": "shop-db"}
VERSION = "c" * 32
BALANCER, GROUP = {"LoadBalancerArn": "$balancer"}, {"TargetGroupArn": "$group"}
LISTENER = {"ListenerArn": "$listener"}
CERTIFICATES = LISTENER | {"Certificates": [{"CertificateArn": "/shop/db"}]}
REGISTRY = {"ResourceARN": "arn:aws:servicediscovery:us-east-1:000000000000:service/$registry"}
ECS_ONLY = {"ServiceNamespace": "ecs"}
SCALABLE = ECS_ONLY | {
    "ResourceId": "service/default/shop-web",
    "ScalableDimension": "ecs:service:DesiredCount",
}
SCALABLE_ARN = {"ResourceARN": Resource("default", "shop-web").arn}
KEY_ID = "(MOOR[0-9A-F]{16})"
GRANTS = ["processes", "hostNetwork"]
QUEUES = {"queues": [{"name": "root.shop", "grants": GRANTS}, {"name": "root.blog"}]}
EVENT = '{"action": "update", "serviceName": "shop-web", "desiredCount": 3}'
SCHEDULE = {
    "Name": "shop-report",
    "ScheduleExpression": "cron(0 3 1 1 ? 2199)",
    "FlexibleTimeWindow": {"Mode": "OFF"},
    "Target": {
        "Arn": f"{ARN}:cluster/default",
        "RoleArn": "any",
        "EcsParameters": {"TaskDefinitionArn": "shop-web"},
    },
}

# fmt: off
CREATES = [
    ssm("PutParameter", WRITERS, {"Name": "/shop/db", "Value": "hunter2", "Type": "SecureString",
        "Overwrite": True}, creates=True),
    manager("CreateSecret", WRITERS, {"Name": "shop-db", "SecretString": "hunter2"}, creates=True),
    elb("CreateLoadBalancer", WRITERS, {"Name": "shop-front"}, creates=True,
        gives={"balancer": "<LoadBalancerArn>(.*?)<"}),
    elb("CreateTargetGroup", WRITERS, {"Name": "shop-web", "Protocol": "HTTP", "Port": 80,
        "TargetType": "ip"}, creates=True, gives={"group": "<TargetGroupArn>(.*?)<"}),
    elb("CreateListener", WRITERS, BALANCER | {"Protocol": "HTTP", "Port": 8080,
        "DefaultActions": forward("$group")}, gives={"listener": "<ListenerArn>(.*?)<"}),
    elb("CreateRule", WRITERS, LISTENER | {"Priority": 1, "Conditions": on_path("/old"),
        "Actions": NOT_FOUND}, gives={"rule": "<RuleArn>(.*?)<"}),
    names("CreatePrivateDnsNamespace", WRITERS, {"Name": "shop.local", "Vpc": "vpc-1"},
          creates=True, gives={"namespace": r"(ns-\w+)"}),
    names("CreateHttpNamespace", WRITERS, {"Name": "shop.internal"}, creates=True,
          gives={"http_namespace": r"(ns-\w+)"}),
    names("CreateService", WRITERS, {"Name": "api", "NamespaceId": "$namespace",
          "DnsConfig": {"DnsRecords": [{"Type": "A", "TTL": 10}]}},
          gives={"registry": r"(srv-\w+)"}),
    ecs("RegisterTaskDefinition", WRITERS, definition("shop-web"), creates=True),
    ecs("CreateService", WRITERS, {"serviceName": "shop-web", "taskDefinition": "shop-web",
        "desiredCount": 1}, creates=True, gives={"number": r"ecs-svc/(\d+)"}),
    scaling("RegisterScalableTarget", WRITERS, SCALABLE | {"MinCapacity": 1, "MaxCapacity": 5}),
    scaling("PutScalingPolicy", WRITERS, SCALABLE | {"PolicyName": "busy",
        "TargetTrackingScalingPolicyConfiguration": {"TargetValue": 90, "DisableScaleIn": True,
        "PredefinedMetricSpecification": {
            "PredefinedMetricType": "ECSServiceAverageMemoryUtilization"}}}),
    scaling("PutScheduledAction", WRITERS, SCALABLE | {"ScheduledActionName": "sale",
        "Schedule": "at(2190-01-01T00:00:00)", "ScalableTargetAction": {"MinCapacity": 2}}),
    scheduler("CreateSchedule", WRITERS, SCHEDULE, creates=True),
    ecs("RunTask", WRITERS, {"taskDefinition": "shop-web", "clientToken": "once"},
        gives={"job": r"task/default/(\w+)"}),
    ecs("StartTask", WRITERS, {"taskDefinition": "shop-web", "containerInstances": ["$instance"]}),
    ecs("StopTask", WRITERS, {"task": "$job"}),
]

READS = [
    ecs("ListTasks", ANY_KEY, {"serviceName": "shop-web"}, gives={"task": r"task/default/(\w+)"}),
    ecs("ListTasks", ANY_KEY, {"maxResults": 1}, shows="nextToken"),
    ecs("ListTasks", ANY_KEY, {"desiredStatus": "STOPPED"}, shows="$job"),
    ecs("DescribeTasks", ANY_KEY, {"tasks": ["$task", "$job"]}, shows="shop-web"),
    ecs("GetTaskProtection", ANY_KEY, PROTECTED, shows="protectionEnabled"),
    ecs("ListClusters", ANY_KEY, shows="default"),
    ecs("DescribeCapacityProviders", ANY_KEY, shows="FARGATE_SPOT"),
    Row("sts", "GetCallerIdentity", ANY_KEY, shows="000000000000"),
    ecs("DescribeClusters", ANY_KEY, shows='"activeServicesCount":2'),
    ecs("ListContainerInstances", ANY_KEY, {"filter": "task:group == service:shop-web"},
        shows="$instance"),
    ecs("DescribeContainerInstances", ANY_KEY, {"containerInstances": ["$instance"]}, shared=True),
    ecs("ListAttributes", ANY_KEY, {"targetType": "container-instance"}, shows="$instance"),
    ecs("DescribeTaskDefinition", ANY_KEY, {"taskDefinition": "shop-web"}),
    ecs("ListTaskDefinitions", ANY_KEY, shows="shop-web"),
    ecs("ListTaskDefinitionFamilies", ANY_KEY, shows="shop-web"),
    ecs("ListServices", ANY_KEY, shows="shop-web"),
    ecs("DescribeServices", ANY_KEY, {"services": ["shop-web"]}, shows="desiredCount"),
    ecs("ListServiceDeployments", ANY_KEY, WEB, shows="$number"),
    ecs("DescribeServiceDeployments", ANY_KEY, {"serviceDeploymentArns": [DEPLOYMENT]},
        shows="SUCCESSFUL"),
    ecs("DescribeServiceRevisions", ANY_KEY, {"serviceRevisionArns": [REVISION]}, shows="app:1"),
    *(ecs("ListTagsForResource", ANY_KEY, {"resourceArn": each})
      for each in (WEB_ARN, TASK_ARN, f"{ARN}:task-definition/shop-web:1")),

    ssm("GetParameter", WRITERS, {"Name": "/shop/db", "WithDecryption": True}, shows="hunter2"),
    ssm("GetParameters", WRITERS, {"Names": ["/shop/db"], "WithDecryption": True}, shows="hunter2"),
    ssm("GetParametersByPath", WRITERS, {"Path": "/shop"}, shows="/shop/db"),
    ssm("DescribeParameters", ANY_KEY, shows="/shop/db"),
    ssm("ListTagsForResource", ANY_KEY, PARAMETER),
    manager("GetSecretValue", WRITERS, SECRET, shows="hunter2"),
    manager("DescribeSecret", ANY_KEY, SECRET),
    manager("GetResourcePolicy", ANY_KEY, SECRET),
    manager("ListSecretVersionIds", ANY_KEY, SECRET),
    manager("ListSecrets", ANY_KEY, shows="shop-db"),

    elb("DescribeLoadBalancers", ANY_KEY, shows="shop-front"),
    elb("DescribeLoadBalancerAttributes", ANY_KEY, BALANCER),
    elb("DescribeCapacityReservation", ANY_KEY, BALANCER),
    elb("DescribeTargetGroups", ANY_KEY, shows="shop-web"),
    elb("DescribeTargetGroupAttributes", ANY_KEY, GROUP),
    elb("DescribeTargetHealth", ANY_KEY, GROUP),
    elb("DescribeListeners", ANY_KEY, BALANCER, shows="8080"),
    elb("DescribeListenerAttributes", ANY_KEY, LISTENER),
    elb("DescribeListenerCertificates", ANY_KEY, LISTENER),
    elb("DescribeRules", ANY_KEY, {"RuleArns": ["$rule"]}, shows="/old"),
    elb("DescribeTags", ANY_KEY, {"ResourceArns": ["$balancer"]}),

    names("GetOperation", ANY_KEY, {"OperationId": "create_namespace-$namespace"}),
    names("GetNamespace", ANY_KEY, {"Id": "$namespace"}),
    names("ListNamespaces", ANY_KEY, shows="shop.local"),
    names("GetService", ANY_KEY, {"Id": "$registry"}),
    names("ListServices", ANY_KEY, shows="$registry"),
    names("ListInstances", ANY_KEY, {"ServiceId": "$registry"}),
    names("GetInstance", ANY_KEY, {"ServiceId": "$registry", "InstanceId": "$task"}, fails=True,
          shows="InstanceNotFound"),
    names("GetInstancesHealthStatus", ANY_KEY, {"ServiceId": "$registry"}),
    names("DiscoverInstances", ANY_KEY, {"NamespaceName": "shop.local", "ServiceName": "api"}),
    names("ListTagsForResource", ANY_KEY, REGISTRY),
    scaling("DescribeScalableTargets", ANY_KEY, ECS_ONLY, shows="shop-web"),
    scaling("DescribeScalingPolicies", ANY_KEY, ECS_ONLY, shows="busy"),
    scaling("DescribeScheduledActions", ANY_KEY, ECS_ONLY, shows="sale"),
    scaling("DescribeScalingActivities", ANY_KEY, SCALABLE),
    scaling("ListTagsForResource", ANY_KEY, SCALABLE_ARN),

    moorage("GetServiceHistory", ANY_KEY, WEB, shows="create"),
    moorage("ListLogSources", ANY_KEY, {"name": "shop-shell"}, shows="$shell"),
    moorage("ListLogSources", ANY_KEY, {"service": "shop-shell", "cluster": "default"},
            shows="$shell"),
    moorage("ListLogSources", ANY_KEY, {"task": "$job"}, shows="STOPPED"),
    moorage("GetLogs", ANY_KEY, {"cluster": "default", "reads": [{"task": "$shell"}]},
            shows='"app":'),
    moorage("GetTaskStats", ANY_KEY, {"task": "$job"}, fails=True, shows="has stopped"),
    moorage("GetServiceStats", ANY_KEY, WEB, shows="runningTasks"),
    moorage("GetTaskList", ANY_KEY, {"includeStopped": True}, shows="$task"),
    moorage("GetTaskSnapshot", ANY_KEY, {"states": ["RUNNING", "STOPPED"]}, shows="$task"),
    moorage("FindTasks", ANY_KEY, {"tasks": ["$job"]}),
    moorage("GetServiceList", ANY_KEY, shows="shop-web"),
    moorage("GetInstanceList", ANY_KEY, shared=True),
    moorage("GetInstanceSnapshot", ANY_KEY, shared=True),
    moorage("GetSecretList", ANY_KEY, shows="/shop/db"),
    moorage("GetVolumes", ANY_KEY),
    scheduler("GetSchedule", ANY_KEY, {"Name": "shop-report"}, shows="2199"),
    scheduler("ListSchedules", ANY_KEY, shows="shop-report"),
    moorage("GetScheduleList", ANY_KEY, shows="shop-report"),
    moorage("Explain", ANY_KEY, {"name": "shop-report"}),
    moorage("ListLogSources", ANY_KEY, {"name": "shop-report"}),
    moorage("GetProblems", ANY_KEY),
    moorage("GetRoutes", ANY_KEY, shows="shop-front"),
    moorage("GetRoutes", ANY_KEY, WEB, shows="$task"),
    moorage("GetQueues", ANY_KEY, shows="root.shop"),
    moorage("GetDeploymentProgress", ANY_KEY,
            {"events": [WEB | {"position": "0:0", "recordTimestamp": 0}]}),
    moorage("Explain", ANY_KEY, {"name": "shop-web"}),
    moorage("Explain", ANY_KEY, {"name": "$job"}),
    moorage("PlanDeployments", ANY_KEY, {"events": [EVENT]}, shows="completed"),

    page("log-in", ANY_KEY, shared=True),
    page("status", ANY_KEY, shared=True),
    page("overview", ANY_KEY, shared=True, shows="shop-web"),
    page("stuck", ANY_KEY),
    page("services", ANY_KEY, shows="shop-web"),
    page("services/{name}", ANY_KEY, {"name": "shop-web"}),
    page("tasks", ANY_KEY, shows="$task"),
    page("tasks", ANY_KEY, {"state": "STOPPED"}, shows="$job"),
    page("tasks/{name}", ANY_KEY, {"name": "$job"}),
    page("tasks/{name}/logs", ANY_KEY, {"name": "$shell"}, shows="open for business"),
    page("instances", ANY_KEY, shared=True),
    page("instances/{name}", ANY_KEY, {"name": "$instance"}, shared=True, shows="$task"),
    page("queues", ANY_KEY, shows="root.shop"),
    page("schedules", ANY_KEY, shows="shop-report"),
    page("log-out", ANY_KEY),
]

CHANGES = [
    ecs("ExecuteCommand", WRITERS, {"task": "$shell", "command": "true", "interactive": True}),
    moorage("StartExec", WRITERS, {"target": "shop-shell", "command": ["true"]}, shows="$shell"),
    stream("exec", WRITERS, {"task": "$shell", "command": ["echo", "let in"]}, shows="let in"),
    ecs("UpdateTaskProtection", WRITERS, PROTECTED | {"protectionEnabled": False},
        shows="protectionEnabled"),
    *(row for arn in (WEB_ARN, TASK_ARN, f"{ARN}:task-definition/shop-web:1") for row in (
        ecs("TagResource", WRITERS, {"resourceArn": arn, "tags": ECS_TAGS}),
        ecs("UntagResource", WRITERS, {"resourceArn": arn, "tagKeys": ["tier"]}),
    )),
    ecs("UpdateService", WRITERS, WEB | {"desiredCount": 2}),
    ecs("ContinueServiceDeployment", WRITERS, {"serviceDeploymentArn": DEPLOYMENT, "hookId": "x"},
        fails=True, shows="not paused"),
    ecs("StopServiceDeployment", WRITERS, {"serviceDeploymentArn": DEPLOYMENT}, fails=True,
        shows="no longer in progress"),
    moorage("RollBackService", WRITERS, WEB, fails=True, shows="revision"),
    action("UpdateService", WRITERS, WEB | {"desiredCount": 1}),
    action("ContinueServiceDeployment", WRITERS,
           {"serviceDeploymentArn": DEPLOYMENT, "hookId": "x"}, fails=True, shows="not paused"),
    action("Moorage.RollBackService", WRITERS, WEB, fails=True, shows="revision"),
    action("StopTask", WRITERS, {"task": "$job"}),

    ssm("AddTagsToResource", WRITERS, PARAMETER | {"Tags": TAGS}),
    ssm("RemoveTagsFromResource", WRITERS, PARAMETER | {"TagKeys": ["tier"]}),
    manager("PutSecretValue", WRITERS,
            SECRET | {"SecretString": "new", "ClientRequestToken": VERSION}),
    manager("UpdateSecret", WRITERS, SECRET | {"Description": "The database"}),
    manager("UpdateSecretVersionStage", WRITERS,
            SECRET | {"VersionStage": "next", "MoveToVersionId": VERSION}),
    manager("TagResource", WRITERS, SECRET | {"Tags": TAGS}),
    manager("UntagResource", WRITERS, SECRET | {"TagKeys": ["tier"]}),

    elb("ModifyLoadBalancerAttributes", WRITERS, BALANCER | {"Attributes": [
        {"Key": "deletion_protection.enabled", "Value": "false"}]}),
    elb("SetSecurityGroups", WRITERS, BALANCER | {"SecurityGroups": ["sg-1"]}),
    elb("SetSubnets", WRITERS, BALANCER | {"Subnets": ["subnet-1"]}),
    elb("ModifyTargetGroup", WRITERS, GROUP | {"HealthCheckPath": "/up"}),
    elb("ModifyTargetGroupAttributes", WRITERS, GROUP | {"Attributes": [
        {"Key": "deregistration_delay.timeout_seconds", "Value": "1"}]}),
    elb("ModifyListener", WRITERS, LISTENER | {"DefaultActions": NOT_FOUND}),
    elb("ModifyListenerAttributes", WRITERS, LISTENER | {"Attributes": [
        {"Key": "routing.http.response.server.enabled", "Value": "true"}]}),
    elb("AddListenerCertificates", WRITERS, CERTIFICATES, fails=True, shows="HTTPS listener"),
    elb("RemoveListenerCertificates", WRITERS, CERTIFICATES),
    elb("ModifyRule", WRITERS, {"RuleArn": "$rule", "Conditions": on_path("/older")}),
    elb("SetRulePriorities", WRITERS, {"RulePriorities": [{"RuleArn": "$rule", "Priority": 2}]}),
    elb("AddTags", WRITERS, {"ResourceArns": ["$group"], "Tags": TAGS}),
    elb("RemoveTags", WRITERS, {"ResourceArns": ["$group"], "TagKeys": ["tier"]}),

    names("UpdatePrivateDnsNamespace", WRITERS,
          {"Id": "$namespace", "Namespace": {"Description": "Ours"}}),
    names("UpdateHttpNamespace", WRITERS,
          {"Id": "$http_namespace", "Namespace": {"Description": "Ours"}}),
    names("UpdateService", WRITERS, {"Id": "$registry", "Service": {"Description": "Ours"}}),
    names("TagResource", WRITERS, REGISTRY | {"Tags": TAGS}),
    names("UntagResource", WRITERS, REGISTRY | {"TagKeys": ["tier"]}),
    scaling("TagResource", WRITERS, SCALABLE_ARN | {"Tags": {"tier": "gold"}}),
    scaling("UntagResource", WRITERS, SCALABLE_ARN | {"TagKeys": ["tier"]}),
]

DELETES = [
    scaling("DeleteScheduledAction", WRITERS, SCALABLE | {"ScheduledActionName": "sale"}),
    scaling("DeleteScalingPolicy", WRITERS, SCALABLE | {"PolicyName": "busy"}),
    scaling("DeregisterScalableTarget", WRITERS, SCALABLE),
    scheduler("UpdateSchedule", WRITERS, SCHEDULE | {"State": "DISABLED"}),
    scheduler("DeleteSchedule", WRITERS, {"Name": "shop-report"}),
    ecs("DeleteService", WRITERS, WEB | {"force": True}),
    ecs("DeregisterTaskDefinition", WRITERS, {"taskDefinition": "shop-web:1"}),
    ecs("DeleteTaskDefinitions", WRITERS, {"taskDefinitions": ["shop-web:1"]}, shows="DELETE"),
    ssm("DeleteParameters", WRITERS, {"Names": ["/shop/db"]}, shows='"DeletedParameters":["/shop'),
    ssm("PutParameter", WRITERS, {"Name": "/shop/db", "Value": "x", "Type": "String"},
        creates=True),
    ssm("DeleteParameter", WRITERS, {"Name": "/shop/db"}),
    moorage("PutSecret", WRITERS, {"name": "/shop/db", "value": "x"}, creates=True),
    moorage("RemoveSecret", WRITERS, {"name": "/shop/db"}),
    manager("DeleteSecret", WRITERS, SECRET),
    manager("RestoreSecret", WRITERS, SECRET),
    elb("DeleteRule", WRITERS, {"RuleArn": "$rule"}),
    elb("DeleteListener", WRITERS, LISTENER),
    elb("DeleteTargetGroup", WRITERS, GROUP),
    elb("DeleteLoadBalancer", WRITERS, BALANCER),
    names("DeleteService", WRITERS, {"Id": "$registry"}),
    names("DeleteNamespace", WRITERS, {"Id": "$namespace"}),
]

ADMINISTRATION = [
    ecs("CreateCluster", ADMINISTRATORS, {"clusterName": "spare"}),
    ecs("UpdateCluster", ADMINISTRATORS, {"cluster": "spare"}),
    ecs("CreateCapacityProvider", ADMINISTRATORS, {"name": "hosts",
        "autoScalingGroupProvider": {"autoScalingGroupArn": "group"}}),
    ecs("UpdateCapacityProvider", ADMINISTRATORS, {"name": "hosts"}),
    ecs("TagResource", ADMINISTRATORS, {"resourceArn": f"{ARN}:capacity-provider/hosts",
        "tags": ECS_TAGS}),
    ecs("DeleteCapacityProvider", ADMINISTRATORS, {"capacityProvider": "hosts"}),
    ecs("PutClusterCapacityProviders", ADMINISTRATORS, {"cluster": "spare",
        "capacityProviders": ["FARGATE"], "defaultCapacityProviderStrategy": []}),
    ecs("DeleteCluster", ADMINISTRATORS, {"cluster": "spare"}),
    *(row for arn in ("cluster/default", "container-instance/default/$instance") for row in (
        ecs("TagResource", ADMINISTRATORS, {"resourceArn": f"{ARN}:{arn}", "tags": ECS_TAGS}),
        ecs("UntagResource", ADMINISTRATORS, {"resourceArn": f"{ARN}:{arn}", "tagKeys": ["tier"]}),
    )),
    ecs("PutAttributes", ADMINISTRATORS, ATTRIBUTE),
    ecs("DeleteAttributes", ADMINISTRATORS, ATTRIBUTE),
    ecs("UpdateContainerInstancesState", ADMINISTRATORS, DRAIN),
    action("UpdateContainerInstancesState", ADMINISTRATORS, DRAIN),
    moorage("DrainInstances", ADMINISTRATORS, {"instances": ["$instance"], "undo": True}),
    moorage("GetDrainProgress", UNBOUND_KEYS, {"instances": ["$instance"]}),
    moorage("TieVolume", ADMINISTRATORS, {"volume": "data", "instance": "$instance"}),
    moorage("GetChanges", UNBOUND_KEYS, shows="shop-web"),
    moorage("Audit", ADMINISTRATORS),
    moorage("CreateAccessKey", KEY_MANAGERS, {"name": "new"}, gives={"key": KEY_ID}),
    moorage("ListAccessKeys", KEY_MANAGERS, shows="$key"),
    moorage("RevokeAccessKey", KEY_MANAGERS, {"accessKeyId": "$key"}),
    moorage("GetEncryptionKey", KEY_MANAGERS),
    moorage("ChangeEncryptionKey", KEY_MANAGERS, {"number": 0}, fails=True, shows="number"),
    moorage("EncryptAgain", KEY_MANAGERS),
    moorage("ApplyQuota", ADMINISTRATORS, {"file": QUEUES}),
    ecs("DeregisterContainerInstance", ADMINISTRATORS,
        {"containerInstance": "$instance", "force": True}),
]

LOCAL_COMMANDS = {"up", "down", "env", "status", "serve", "agent", "credentials rotate-join-token"}
"""They run or print what is on their own host, and take no access key."""
KAFKA, REDIS = "MOORAGE_KAFKA_BOOTSTRAP", "MOORAGE_REDIS_URL"

COMMANDS = [
    command("services", ANY_KEY, "", shows="shop-web"),
    command("tasks", ANY_KEY, "--all --json", shows="$job"),
    command("instances", ANY_KEY, "--json", shared=True),
    command("routes", ANY_KEY, "shop-web"),
    command("history", ANY_KEY, "shop-web", shows="create"),
    command("explain", ANY_KEY, "shop-web"),
    command("plan", ANY_KEY, "web.json", shows="2 to start"),
    command("logs", ANY_KEY, "shop-shell", shows="open for business"),
    command("stats", ANY_KEY, "shop-web", shows="MEASURED"),
    command("stats", ANY_KEY, "$job", fails=True, shows="has stopped"),
    command("quota show", ANY_KEY, "", shows="shop"),
    command("schedules", ANY_KEY, "", shows="shop-report"),
    command("volume list", ANY_KEY, ""),
    command("secret list", ANY_KEY, "", shows="/shop/db"),
    command("open", ANY_KEY, "--no-browser", shared=True),
    command("run", WRITERS, "shop-web"),
    command("stop", WRITERS, "$job"),
    command("exec", WRITERS, "shop-web -- true", fails=True, shows="enableExecuteCommand"),
    command("secret set", WRITERS, "/shop/key --file value", creates=True),
    command("secret move", WRITERS, "/shop/key --queue root.shop"),
    command("secret delete", WRITERS, "/shop/key"),
    command("changes", UNBOUND_KEYS, "", shows="shop"),
    command("audit", ADMINISTRATORS, ""),
    command("quota apply", ADMINISTRATORS, "queues.json"),
    command("drain", ADMINISTRATORS, "$instance --undo"),
    command("volume tie", ADMINISTRATORS, "data $instance"),
    command("volume release", ADMINISTRATORS, "data"),
    command("keys create", KEY_MANAGERS, "spare --json", gives={"key": KEY_ID}),
    command("keys list", KEY_MANAGERS, "", shows="spare"),
    command("keys revoke", KEY_MANAGERS, "$key"),
    command("secret rotate-key", KEY_MANAGERS, "", fails=True, shows="no-such-file"),
    *(command(name, NO_KEY, arguments, shows=KAFKA) for name, arguments in (
        ("deploy", "web.json"), ("promote", "shop-web"), ("rollback", "shop-web"),
        ("scale", "shop-web 0"), ("restart", "shop-web"), ("watch", ""),
    )),
    *(command(name, NO_KEY, arguments, shows=REDIS) for name, arguments in (
        ("backup", "copy"), ("restore", "--afresh"), ("credentials issue", "publisher ci"),
        ("credentials list", ""), ("credentials revoke", "ci"),
    )),
]
# fmt: on

ROWS = [*CREATES, *READS, *COMMANDS, *CHANGES, *DELETES, *ADMINISTRATION]
