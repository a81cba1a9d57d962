"""AWS's Session Manager plugin, which `aws ecs execute-command` starts."""

from moorage_stack.software import from_conda_forge

VERSION = "1.2.398.0"


def plugin_directory():
    """It also has version 2 of the aws CLI, on which the package depends."""
    return from_conda_forge("AWS's exec plugin", "aws-session-manager-plugin", VERSION) / "bin"
