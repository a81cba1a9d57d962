"""AWS's query protocol: a form comes in, and XML goes out. botocore's shapes guide both."""

import re
from typing import Any
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element, SubElement, tostring

from moorage_api.errors import ApiError
from moorage_core.ecs import Json
from moorage_core.errors import Invalid

FORM = "application/x-www-form-urlencoded"
MAX_FIELDS = 5000
MAX_DEPTH = 16

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def read_form(body: bytes) -> Json:
    """The fields as a tree: `A.member.1=x` becomes `{"A": {"member": {"1": "x"}}}`."""
    try:
        pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Invalid(f"The body must be a form in UTF-8, of up to {MAX_FIELDS} fields") from None
    tree: Json = {}
    for key, value in pairs:
        if _NOT_IN_XML.search(value):
            raise Invalid(f"{key[:200]}: must have no control characters")
        *parents, last = key.split(".", MAX_DEPTH)
        node = tree
        for name in parents:
            if not isinstance(node := node.setdefault(name, {}), dict):
                break
        if not isinstance(node, dict) or last in node:
            raise Invalid(f"{key[:200]}: is given twice")
        node[last] = value
    return tree


def as_json(node: Any, shape: Any) -> Any:
    """With the lists, numbers and booleans of the shape. What does not fit is left as it is."""
    match shape.type_name, node:
        case "structure", dict():
            members = shape.members
            return {k: as_json(v, members[k]) if k in members else v for k, v in node.items()}
        case "list", "":
            return []
        case "list", {"member": dict(items)} if len(node) == 1:
            if all(map(_INTEGER.fullmatch, items)):
                return [as_json(items[n], shape.member) for n in sorted(items, key=int)]
        case "map", {"entry": dict(entries)}:
            pairs = (each for each in entries.values() if isinstance(each, dict))
            return {str(each.get("key")): each.get("value") for each in pairs}
        case "integer" | "long", str() if _INTEGER.fullmatch(node):
            return int(node)
        case "boolean", "true" | "false":
            return node == "true"
    return node


def write_reply(operation: Any, reply: Json, request_id: str) -> bytes:
    root = Element(f"{operation.name}Response", xmlns=operation.metadata["xmlNamespace"])
    _add(root, f"{operation.name}Result", reply, operation.output_shape)
    SubElement(SubElement(root, "ResponseMetadata"), "RequestId").text = request_id
    return tostring(root, encoding="unicode").encode()


def _add(parent: Element, name: str, value: Any, shape: Any) -> None:
    if value is None:
        return
    element = SubElement(parent, name)
    if shape.type_name == "structure":
        for key, item in value.items():
            _add(element, key, item, shape.members[key])
    elif shape.type_name == "list":
        for item in value:
            _add(element, "member", item, shape.member)
    else:
        text = str(value).lower() if shape.type_name == "boolean" else str(value)
        element.text = _NOT_IN_XML.sub("?", text)


def write_error(error: ApiError, request_id: str) -> bytes:
    root = Element("ErrorResponse")
    details = SubElement(root, "Error")
    SubElement(details, "Type").text = "Sender" if error.status < 500 else "Receiver"
    SubElement(details, "Code").text = error.body["__type"]
    SubElement(details, "Message").text = _NOT_IN_XML.sub("?", error.body["message"])
    SubElement(root, "RequestId").text = request_id
    return tostring(root, encoding="unicode").encode()
