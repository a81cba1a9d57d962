"""Why a task or a service is as it is, and what to do about it.

It is all derived from the ledger's records and the time, so it works with every service down.

of_task, of_service  the entry points, which return a `model.explanation`
situation            their input: the cluster, the time, and the control plane's health
diagnosis            what holds one task up, from its record alone; cheap enough for every task
funnel               for a waiting task: how many instances each feasibility rule removes
holders              who holds the capacity or quota that it lacks
remedies             what would let it run
stall_remedies       what would let a stalled rollout go on
checked_advice       keeps those that a dry run, the `trial`, shows to finish the deployment
why_here             for a placed task: how its instance stands under its placement rules
why_stopped          for a stopped task: who stopped it
of_drain             what a drain leaves behind, and what holds it up
traffic              a service's addresses and names, and why a task gets no traffic
"""

from moorage_core.explain.diagnosis import Finding, diagnose
from moorage_core.explain.of_service import explain_service
from moorage_core.explain.of_task import explain_task
from moorage_core.explain.situation import SERVICES, ControlPlaneHealth, Situation, is_stuck
from moorage_core.explain.traffic import traffic_of, weights_of
from moorage_core.model.explanation import (
    Explanation,
    FailedRule,
    FullQueue,
    FunnelStep,
    HeldUpTasks,
    Holder,
    NearMiss,
    RevisionWeight,
    RouteView,
    TimelineEntry,
    Traffic,
)

__all__ = [
    "SERVICES",
    "ControlPlaneHealth",
    "Explanation",
    "FailedRule",
    "Finding",
    "FullQueue",
    "FunnelStep",
    "HeldUpTasks",
    "Holder",
    "NearMiss",
    "RevisionWeight",
    "RouteView",
    "Situation",
    "TimelineEntry",
    "Traffic",
    "diagnose",
    "explain_service",
    "explain_task",
    "is_stuck",
    "traffic_of",
    "weights_of",
]
