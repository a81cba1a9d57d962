"""Verifies AWS Signature Version 4, with botocore's own signer."""

import hashlib
import hmac
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from moorage_api.client_address import Address
from moorage_api.errors import ApiError

MAX_SKEW_SECONDS = 300

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w{1,128})/([0-9]{8})/([\w-]{1,64})/([\w-]{1,64})/"
    r"aws4_request, *SignedHeaders=([a-z0-9;-]+), *Signature=([0-9a-f]{64})",
    re.ASCII,
)
_SCOPE = re.compile(r"Credential=[^/]*/[0-9]{8}/[\w-]*/([\w-]{1,64})/aws4_request", re.ASCII)
_MUST_BE_SIGNED = {"host", "x-amz-date"}


@dataclass(frozen=True, slots=True)
class Signed:
    """What a request claims, before its key is looked up."""

    key_id: str
    region: str
    service: str
    timestamp: str
    signature: str
    headers: list[tuple[str, str]]


def signed_service(authorization: str) -> str:
    """The service that the header's credential is scoped to. Empty if it has none."""
    return scope[1] if (scope := _SCOPE.search(authorization)) else ""


def read_signature(headers: Iterable[tuple[str, str]], now: float, expected: str = "ecs") -> Signed:
    """`expected` is the service. Any region is accepted, since clients insist on naming one."""
    lowered = [(name.lower(), value) for name, value in headers]
    by_name = dict(lowered)
    if "authorization" not in by_name:
        dropped = ", or a proxy dropped its Authorization header" if "x-amz-date" in by_name else ""
        raise ApiError("MissingAuthenticationTokenException", f"The request is not signed{dropped}")
    match = _AUTHORIZATION.fullmatch(by_name["authorization"])
    names = set(match[5].split(";")) if match else set()
    # A request of the query protocol has no target: its body names the operation.
    required = _MUST_BE_SIGNED | (by_name.keys() & {"x-amz-target"})
    if missing := names - by_name.keys():
        raise ApiError(
            "IncompleteSignatureException",
            f"These headers are signed, but did not arrive: {', '.join(sorted(missing))[:200]}. "
            "A proxy must pass them on",
        )
    if not match or not required <= names:
        raise ApiError(
            "IncompleteSignatureException",
            "The Authorization header must be SigV4, over Host, X-Amz-Date and X-Amz-Target",
        )
    key_id, day, region, service, _, signature = match.groups()
    timestamp = by_name["x-amz-date"]
    try:
        moment = datetime.strptime(timestamp, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    except ValueError:
        raise _invalid_signature("X-Amz-Date must be like 20260618T120000Z") from None
    if service != expected or day != timestamp[:8]:
        raise _invalid_signature(
            f"The credential must be scoped to the request's date, and to the service {expected}"
        )
    if abs(skew := moment.timestamp() - now) > MAX_SKEW_SECONDS:
        state = "expired" if skew < 0 else "not yet current"
        raise _invalid_signature(
            f"Signature {state}: {timestamp} is over {MAX_SKEW_SECONDS} s from the server's time"
        )
    return Signed(
        key_id,
        region,
        service,
        timestamp,
        signature,
        [each for each in lowered if each[0] in names],
    )


class _Signer(SigV4Auth):  # type: ignore[misc]
    def headers_to_sign(self, request: Any) -> Any:
        return request.headers

    def canonical_request(self, request: Any) -> str:
        """Always hashes the body. botocore would trust the hash that a header states."""
        start = super().canonical_request(request).rpartition("\n")[0]
        return f"{start}\n{hashlib.sha256(request.data).hexdigest()}"


def verify(
    signed: Signed, secret: str, body: bytes, addresses: Sequence[Address], method: str = "POST"
) -> Address:
    """Returns the address for which it was signed."""
    for address in addresses:
        if hmac.compare_digest(_signature(signed, secret, body, address, method), signed.signature):
            return address
    tried = " or ".join(ascii(f"{each.host}{each.path}"[:200]) for each in addresses)
    raise _invalid_signature(
        "The signature does not match. Check the secret access key. It was checked as a request "
        f"to {tried}: a proxy that changes the host or the path must name the client's in "
        "X-Forwarded-Host or X-Forwarded-Prefix, and may change no other signed header"
    )


def _signature(signed: Signed, secret: str, body: bytes, address: Address, method: str) -> str:
    request = AWSRequest(method, f"http://host{address.path}", data=body)
    for name, value in signed.headers:
        stated = address.host if name == "host" else value
        request.headers[name] = stated.encode(errors="replace").decode()
    request.context["timestamp"] = signed.timestamp
    signer = _Signer(Credentials(signed.key_id, secret), signed.service, signed.region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return str(signer.signature(text, request))


def _invalid_signature(message: str) -> ApiError:
    return ApiError("InvalidSignatureException", message)
