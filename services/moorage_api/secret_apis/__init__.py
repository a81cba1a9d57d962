"""The parts of SSM's and Secrets Manager's APIs that manage the secret store.

parameters, secrets_manager  one function for each operation, named after it
requests                     reads attributes and tags
"""

from dataclasses import dataclass
from types import ModuleType

from botocore import xform_name

from moorage_api import rights, shapes
from moorage_api.backend import Backend
from moorage_api.errors import ApiError
from moorage_api.request_checks import checked
from moorage_api.secret_apis import parameters, secrets_manager
from moorage_core.ecs import Json
from moorage_core.errors import Invalid
from moorage_core.model.ownership import NameTaken
from moorage_ledger.account import AccessKey
from moorage_ledger.encryption import KeyProblem
from moorage_ledger.secret_store import StoreFull


@dataclass(frozen=True, kw_only=True)
class SecretApi:
    service: str
    operations: ModuleType
    # Each API has its own names for these errors.
    invalid: str
    full: str
    taken: str
    no_key: str

    async def answer(self, backend: Backend, key: AccessKey, name: str, data: Json) -> Json:
        model = shapes.model(self.service)
        if name not in model.operation_names or not hasattr(self.operations, xform_name(name)):
            message = f"{ascii(name[:100])[1:-1]} is not supported by Moorage"
            raise ApiError("UnsupportedFeatureException", message)
        rights.check(key, self.service, name)
        try:
            request = checked(data, model.operation_model(name).input_shape)
            reply = await getattr(self.operations, xform_name(name))(backend, request)
        except StoreFull as error:
            raise ApiError(self.full, str(error)) from None
        except NameTaken as error:
            raise ApiError(self.taken, str(error)) from None
        except Invalid as error:
            raise ApiError(self.invalid, str(error)) from None
        except KeyProblem as error:
            raise ApiError(self.no_key, str(error)) from None
        return shapes.write_reply(name, reply, self.service)


BY_TARGET = {
    "AmazonSSM": SecretApi(
        service="ssm",
        operations=parameters,
        invalid="ValidationException",
        full="ParameterLimitExceeded",
        taken="ParameterAlreadyExists",
        no_key="InvalidKeyId",
    ),
    "secretsmanager": SecretApi(
        service="secretsmanager",
        operations=secrets_manager,
        invalid="InvalidParameterException",
        full="LimitExceededException",
        taken="ResourceExistsException",
        no_key="DecryptionFailure",
    ),
}
"""By the start of a request's X-Amz-Target."""
