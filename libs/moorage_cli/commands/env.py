"""`moorage env`: prints the stack's addresses and credentials."""

import json

from moorage_cli.exports import for_aws_tools, print_variables
from moorage_controller.home import home_dir
from moorage_controller.settings import Endpoints
from moorage_stack.home import Home
from moorage_stack.status import environment


def print_environment(as_json: bool) -> None:
    variables = environment(Home(home_dir()))
    variables |= for_aws_tools(Endpoints.from_env(variables))
    if as_json:
        print(json.dumps(variables, indent=2))
    else:
        print_variables(variables)
