"""Reads the NAME that `moorage secret` takes."""

from moorage_core.errors import Invalid
from moorage_core.spec.secret_references import Reference, parse_environment_file, parse_value_from


def whole_secret(name: str) -> Reference:
    if name.startswith("s3://"):
        name = f"arn:aws:s3:::{name.removeprefix('s3://')}"
    try:
        reference = parse_environment_file(name) if ":s3:" in name[:24] else parse_value_from(name)
    except Invalid as error:
        raise Invalid(f"NAME: {error}") from None
    if reference != Reference(reference.kind, reference.name):
        raise Invalid(f"NAME: must end with {reference.name}, without a JSON key or a version")
    return reference
