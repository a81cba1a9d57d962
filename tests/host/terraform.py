"""Terraform and its AWS provider, from conda-forge, on a copy of examples/terraform."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

from moorage_cli.exports import for_aws_tools
from moorage_stack.software import from_conda_forge
from tests.support.ecs import Ecs

EXAMPLE = Path(__file__).parents[2] / "examples/terraform"
MORE = Path(__file__).with_name("terraform_more.tf")
ECS = {"ServiceNamespace": "ecs"}
BUILT_IN = re.compile("cluster/default$|capacity-provider/FARGATE")


def fetch():
    """The program, and the directory of providers. `make soak` fetches them beforehand."""
    terraform = from_conda_forge("Terraform", "terraform", "1.15.5")
    provider = from_conda_forge("Terraform's AWS provider", "terraform-provider-aws", "6.46.0")
    return terraform / "bin/terraform", provider / "plugins"


class Terraform:
    def __init__(self, directory, endpoints):
        self._program, plugins = fetch()
        self.directory = directory
        directory.mkdir()
        for file in *EXAMPLE.glob("*.tf"), MORE:
            shutil.copy(file, directory)
        mirror = f'provider_installation {{\n filesystem_mirror {{\n path = "{plugins}"\n }}\n}}\n'
        (directory / "terraformrc").write_text(mirror)
        self.environ = for_aws_tools(endpoints) | {
            "PATH": os.defpath,
            "HOME": str(directory),
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_CONFIG_FILE": str(directory / "terraformrc"),
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "0",
        }

    def set(self, **variables):
        self.environ |= {f"TF_VAR_{name}": str(value) for name, value in variables.items()}

    async def run(self, *arguments):
        """What it prints. It must exit with 0."""
        process = await asyncio.create_subprocess_exec(
            self._program,
            *arguments,
            cwd=self.directory,
            env=self.environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            text = (await process.communicate())[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        assert process.returncode == 0, text
        return text

    async def apply(self, *arguments):
        return await self.run("apply", "-auto-approve", *arguments)

    async def destroy(self, *arguments):
        return await self.run("destroy", "-auto-approve", *arguments)

    async def check_that_the_plan_is_empty(self):
        assert "No changes." in await self.run("plan", "-detailed-exitcode")


async def what_is_left(endpoints):
    """By listing: all that it has, but for what a new installation has."""
    left = {}
    for service, operation, field, request in (
        ("ecs", "list_clusters", "clusterArns", {}),
        ("ecs", "describe_capacity_providers", "capacityProviders", {}),
        ("ecs", "list_task_definitions", "taskDefinitionArns", {}),
        ("ssm", "describe_parameters", "Parameters", {}),
        ("secretsmanager", "list_secrets", "SecretList", {}),
        ("elbv2", "describe_load_balancers", "LoadBalancers", {}),
        ("elbv2", "describe_target_groups", "TargetGroups", {}),
        ("servicediscovery", "list_namespaces", "Namespaces", {}),
        ("servicediscovery", "list_services", "Services", {}),
        ("application-autoscaling", "describe_scalable_targets", "ScalableTargets", ECS),
        ("application-autoscaling", "describe_scaling_policies", "ScalingPolicies", ECS),
        ("scheduler", "list_schedules", "Schedules", {}),
    ):
        reply = await getattr(Ecs(endpoints, service=service), operation)(**request)
        if found := [each for each in reply[field] if not BUILT_IN.search(str(each))]:
            left[operation] = found
    return left
