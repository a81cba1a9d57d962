"""Moorage.PlanDeployments: what some deployment events would do, if this caller sent them."""

import threading
import time

from moorage_api.backend import Backend
from moorage_api.extensions.requests import Request, read
from moorage_api.long_requests import LONG_DEADLINE_SECONDS, snapshot_of
from moorage_core.ecs import Json
from moorage_core.model.team_records import to_decide_on
from moorage_core.plan.deployment_plan import describe_for_client
from moorage_core.plan.dry_run import DryRun
from moorage_ledger.planning import load_plans

PLANNING_SECONDS = LONG_DEADLINE_SECONDS - 30
"""A plan that takes longer is cut short, and its result is "unknown"."""


class Events(Request, frozen=True, kw_only=True):
    events: list[str]
    """Each is the JSON text that would be published."""


async def plan_deployments(backend: Backend, request: Json) -> Json:
    payloads = [each.encode(errors="surrogatepass") for each in read(request, Events).events]
    abandoned, ends = threading.Event(), time.monotonic() + PLANNING_SECONDS

    def must_end() -> bool:
        return abandoned.is_set() or time.monotonic() > ends

    async def begin_dry_run(cluster: str) -> DryRun:
        whole = snapshot_of(await backend.whole_cluster(cluster), backend.now())
        return await backend.planning_threads.run(
            backend.caller, lambda: DryRun(to_decide_on(backend.caller, whole), must_end)
        )

    try:
        plans = await load_plans(backend.ledger, payloads, begin_dry_run, backend.caller)
        described = map(describe_for_client, plans)
        return {
            "items": await backend.planning_threads.run(backend.caller, lambda: list(described))
        }
    finally:
        abandoned.set()
