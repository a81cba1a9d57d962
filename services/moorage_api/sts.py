"""STS's GetCallerIdentity, with which Terraform and other tools check their credentials."""

import re

from moorage_api import rights
from moorage_api.errors import ApiError
from moorage_core.ecs import Json
from moorage_core.ecs.arns import ACCOUNT
from moorage_ledger.account import AccessKey

SERVICE = "sts"
OPERATION = "GetCallerIdentity"

_NOT_IN_USER_NAME = re.compile(r"[^\w+=,.@-]", re.ASCII)


def answer(key: AccessKey, operation: str) -> Json:
    if operation != OPERATION:
        name = ascii(operation[:100])[1:-1]
        message = f"{name} is not supported by Moorage. Of STS it has only {OPERATION}"
        raise ApiError("InvalidAction", message)
    rights.check(key, SERVICE, operation)
    user = _NOT_IN_USER_NAME.sub("-", key.name or key.id)[:64]
    return {"UserId": key.id, "Account": ACCOUNT, "Arn": f"arn:aws:iam::{ACCOUNT}:user/{user}"}
