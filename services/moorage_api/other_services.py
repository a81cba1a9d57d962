"""Answers a call to an AWS service that Moorage lacks, in a form that the service's clients read.

`AWS_ENDPOINT_URL` sends every service's calls here. The signature's scope names the service.
"""

import uuid
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from moorage_api import query_protocol
from moorage_api.errors import ApiError
from moorage_api.signature import signed_service

SERVED = (
    "application-autoscaling",
    "ecs",
    "elasticloadbalancing",
    "scheduler",
    "secretsmanager",
    "servicediscovery",
    "ssm",
    "sts",
)
"""By the names under which their requests are signed."""

CODE = "UnsupportedFeatureException"

_WRAPPED_REST_XML = "cloudfront", "route53"


@web.middleware
async def refuse_other_services(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The signature is not checked, since the answer is the same for everyone."""
    service = signed_service(request.headers.get("Authorization", ""))
    if not service or service in SERVED:
        return await handler(request)
    message = (
        f"This endpoint is Moorage, which does not have the AWS service {service}. "
        f"It has all or part of: {', '.join(SERVED)}"
    )
    request_id = str(uuid.uuid4())
    headers = {"x-amzn-RequestId": request_id, "x-amzn-ErrorType": CODE}
    if request.method == "HEAD":  # With no body, only the status can say so.
        return web.Response(status=501, headers=headers)
    if "Smithy-Protocol" in request.headers:
        headers["Smithy-Protocol"] = "rpc-v2-cbor"
    body, content_type = _in_wire_format(request, service, ApiError(CODE, message), request_id)
    return web.Response(status=400, body=body, content_type=content_type, headers=headers)


def _in_wire_format(
    request: web.Request, service: str, error: ApiError, request_id: str
) -> tuple[bytes, str]:
    if "Smithy-Protocol" in request.headers:
        return _as_cbor(error.body), "application/cbor"
    if service == "ec2":
        root = Element("Response")
        _add_error(SubElement(SubElement(root, "Errors"), "Error"), error)
        SubElement(root, "RequestID").text = request_id
        return tostring(root), "text/xml"
    if service == "s3" or service.startswith("s3-") or service == "s3express":
        _add_error(root := Element("Error"), error)
        SubElement(root, "RequestId").text = request_id
        return tostring(root), "application/xml"
    if service in _WRAPPED_REST_XML or request.content_type == query_protocol.FORM:
        return query_protocol.write_error(error, request_id), "text/xml"
    is_rest = "X-Amz-Target" not in request.headers
    content_type = "application/json" if is_rest else "application/x-amz-json-1.1"
    return msgspec.json.encode(error.body), content_type


def _add_error(parent: Element, error: ApiError) -> None:
    SubElement(parent, "Code").text = error.body["__type"]
    SubElement(parent, "Message").text = error.body["message"]


def _as_cbor(fields: dict[str, str]) -> bytes:
    """A small map of short texts, as in RFC 8949. CloudWatch's clients speak CBOR."""
    texts = (text.encode() for pair in fields.items() for text in pair)
    items = (b"\x79" + len(text).to_bytes(2) + text for text in texts)
    return bytes([0xA0 + len(fields)]) + b"".join(items)
