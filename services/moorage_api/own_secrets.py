"""The secret store as a request's key finds it."""

from moorage_api.backend import Backend
from moorage_ledger.secret_store import SecretStore


def own_secrets(backend: Backend) -> SecretStore:
    """Other teams' secrets are missing from it, and a new one is the caller's."""
    return backend.ledger.secrets.seen_by(backend.caller)
