"""TLS for Moorage's own clients and listeners. Certificates and names are always verified."""

import functools
import ssl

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
