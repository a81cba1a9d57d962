"""TLS for Moorage's own clients and listeners. Certificates and names are always verified."""

import contextlib
import functools
import ssl
from collections.abc import Mapping

from moorage_core.errors import Invalid


@functools.cache
def client_context(ca_file: str) -> ssl.SSLContext:
    """Trusts the authorities in this file, or with no file the system's."""
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        reason = (
            "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise Invalid(f"MOORAGE_CA_FILE: cannot use {ca_file}: {reason}") from None


def trusting(ca_file: str) -> ssl.SSLContext | bool:
    """For the `ssl` argument of aiohttp, which has the system's authorities loaded already."""
    return client_context(ca_file) if ca_file else True


def server_context(cert_file: str, key_file: str) -> ssl.SSLContext | None:
    """None if neither file is stated."""
    if not cert_file and not key_file:
        return None
    if not cert_file or not key_file:
        raise Invalid("MOORAGE_TLS_CERT_FILE and MOORAGE_TLS_KEY_FILE go together")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert_file, key_file, password="")  # Never ask at the terminal.
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            reason = "they must be PEM, and the key unencrypted"
            if error.reason == "KEY_VALUES_MISMATCH":
                reason = "that is not the certificate's key"
        raise Invalid(f"Cannot serve TLS with {cert_file} and {key_file}: {reason}") from None
    return context


def check_served(cert_file: str, key_file: str, ca_file: str, host: str) -> None:
    """Raises unless a client that asks for `host` would accept the certificate."""
    server_side = server_context(cert_file, key_file)
    assert server_side
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context(ca_file).wrap_bio(to_client, to_server, server_hostname=host)
    server = server_side.wrap_bio(to_server, to_client, server_side=True)
    try:
        for side in client, server, client, server, client:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise Invalid(
            f"Clients would refuse {cert_file} at {host}: {error.verify_message.rstrip('.')}. "
            "See --advertise and --ca-file."
        ) from None


def for_exporters(ca_file: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The variables from which OpenTelemetry's two exporters take their authorities."""
    if not ca_file:
        return {}
    otlp = "OTEL_EXPORTER_OTLP_CERTIFICATE"
    return {otlp: environ.get(otlp) or ca_file, "REQUESTS_CA_BUNDLE": ca_file}
