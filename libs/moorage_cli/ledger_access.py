"""Opens the ledger that the environment, or else the stack's home, points at."""

from moorage_controller.settings import Endpoints
from moorage_core.errors import Unavailable
from moorage_ledger import Ledger


def open_ledger() -> Ledger:
    return Ledger(Endpoints.discover().require("redis_url"))


async def refuse_if_empty(ledger: Ledger) -> None:
    """An empty listing would be untrue: agents may still be running tasks."""
    if not await ledger.exists():
        raise Unavailable(
            "Redis holds no ledger. Either the services have never started, or Redis has lost "
            "its data and needs `moorage restore`."
        )
