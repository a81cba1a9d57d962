"""What is known of a stored secret, apart from its values. Nothing here needs protection."""

import hashlib
from enum import StrEnum

import msgspec

from moorage_core.model.lifecycle import Instant

CURRENT, PREVIOUS = "AWSCURRENT", "AWSPREVIOUS"
MAX_SECRETS = 10_000
MAX_VALUE_BYTES = 65_536
MAX_VERSIONS = 20
"""Beyond this many, the oldest version that has no stage is dropped."""
MAX_STAGES = 10
MAX_NOTED_JSON_KEYS = 200


class SecretKind(StrEnum):
    """Each kind has its own names. The value is the service in its ARN."""

    PARAMETER = "ssm"
    SECRET = "secretsmanager"
    FILE = "s3"

    @property
    def noun(self) -> str:
        return {"ssm": "parameter", "secretsmanager": "secret", "s3": "environment file"}[self]


def secret_id(kind: SecretKind, name: str) -> str:
    """A parameter's ARN does not show whether its name begins with a slash, so both are one."""
    return f"{kind}:{name.removeprefix('/') if kind is SecretKind.PARAMETER else name}"


class SecretVersion(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    number: int = 0
    created_at: Instant
    stages: tuple[str, ...] = ()
    binary: bool = False
    key: bytes = b""
    """The fingerprint of the key that its value is encrypted with."""
    json_keys: tuple[int, ...] | None = ()
    """A short hash of each top-level key, if the value is a JSON object. So a reference can be
    checked without the encryption key. None if there are too many."""

    def hash_of(self, json_key: str) -> int:
        digest = hashlib.sha256(f"{self.id} {json_key}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:4])

    def may_have(self, json_key: str) -> bool:
        return self.json_keys is None or self.hash_of(json_key) in self.json_keys


class Secret(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    kind: SecretKind
    name: str
    arn_suffix: str = ""
    """The six characters that end the ARN of a secret of Secrets Manager."""
    created_at: Instant
    changed_at: Instant
    versions: tuple[SecretVersion, ...] = ()
    """Oldest first."""
    tags: dict[str, str] = {}
    attributes: dict[str, str] = {}
    """What the APIs only store and show, such as `Description`, by AWS's names."""
    deleted_at: Instant | None = None
    expires_at: Instant | None = None
    """Both are set while it is marked for deletion. Until it expires, it can be restored."""
    queue: str = ""
    """Its owner. See `ownership`."""

    @property
    def id(self) -> str:
        return secret_id(self.kind, self.name)

    @property
    def title(self) -> str:
        return f"{self.kind.noun} {self.name}"

    def has_expired(self, now: Instant) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def version(self, version_id: str) -> SecretVersion | None:
        return next((each for each in self.versions if each.id == version_id), None)

    def staged(self, stage: str = CURRENT) -> SecretVersion | None:
        return next((each for each in self.versions if stage in each.stages), None)

    def with_version(self, version: SecretVersion, stages: tuple[str, ...] = ()) -> "Secret":
        """It becomes current, unless it is given other stages and is not the first."""
        number = self.versions[-1].number + 1 if self.versions else 1
        versions = (*self.versions, msgspec.structs.replace(version, number=number))
        secret = msgspec.structs.replace(self, versions=versions, changed_at=version.created_at)
        for stage in stages if stages and self.versions else (*stages, CURRENT):
            secret = secret.with_stage(stage, version.id)
        if len(versions) > MAX_VERSIONS:
            oldest = next((each for each in secret.versions if not each.stages), None)
            kept = tuple(each for each in secret.versions if each is not oldest)
            secret = msgspec.structs.replace(secret, versions=kept)
        return secret

    def with_stage(self, stage: str, version_id: str | None) -> "Secret":
        """Moves a stage to that version, or removes it. AWSPREVIOUS follows AWSCURRENT."""

        def restaged(version: SecretVersion) -> SecretVersion:
            stages = tuple(each for each in version.stages if each != stage)
            if version.id == version_id:
                stages += (stage,)
            return msgspec.structs.replace(version, stages=stages)

        before = self.staged(stage)
        secret = msgspec.structs.replace(self, versions=tuple(map(restaged, self.versions)))
        if stage == CURRENT and before and before.id != version_id:
            return secret.with_stage(PREVIOUS, before.id)
        return secret


class PublicKey(msgspec.Struct, frozen=True):
    """The half of an encryption key that can only encrypt."""

    number: int
    raw: bytes
