"""Why a task or a service is as it is, and what to do about it.

All of it follows from the ledger's records and the time, so it needs no service to be alive.
`is_stuck` and `diagnose` look at one task. `explain_task` may look at every instance.
"""

from moorage_core.explain.causes import Finding, diagnose
from moorage_core.explain.explanation import (
    Explanation,
    FullQueue,
    Holder,
    Lack,
    Miss,
    Moment,
    Sieve,
    Trouble,
)
from moorage_core.explain.of_service import explain_service
from moorage_core.explain.of_task import explain_task
from moorage_core.explain.situation import SERVICES, Situation, Vitals, is_stuck

__all__ = [
    "SERVICES",
    "Explanation",
    "Finding",
    "FullQueue",
    "Holder",
    "Lack",
    "Miss",
    "Moment",
    "Sieve",
    "Situation",
    "Trouble",
    "Vitals",
    "diagnose",
    "explain_service",
    "explain_task",
    "is_stuck",
]
