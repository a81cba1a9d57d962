"""The ledger in Redis: the Lua scripts and their typed wrappers. No other code knows its keys."""

from moorage_ledger.cluster import ClusterLedger, Outcome, Reservations, Stored
from moorage_ledger.ledger import Ledger

__all__ = ["ClusterLedger", "Ledger", "Outcome", "Reservations", "Stored"]
