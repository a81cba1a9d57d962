"""Plans deployment events against snapshots of their clusters. It writes nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from moorage_core.admission.admit import Admission
from moorage_core.admission.claims import Claims
from moorage_core.admission.request import AdmissionRequest, read_request
from moorage_core.model.caller import UNBOUND, Caller
from moorage_core.plan.deployment_plan import Plan, plan_deployment
from moorage_core.plan.dry_run import DryRun
from moorage_ledger.ledger import Ledger
from moorage_ledger.lookup import load_admission

_NO_PARTITION = -1


async def load_plans(
    ledger: Ledger,
    payloads: Sequence[bytes],
    begin_dry_run: Callable[[str], Awaitable[DryRun]],
    caller: Caller = UNBOUND,
) -> Iterator[Plan]:
    """A plan for each event, made on the state that the events before it would leave.

    All reading is done when this returns. The plans are worked out as the result is iterated.
    """
    existing, in_order = await ledger.clusters(), []
    for at, payload in enumerate(payloads):
        in_order.append(replace(read_request(payload, _NO_PARTITION, at, 0, b""), caller=caller))
        await asyncio.sleep(0)
    by_cluster: dict[str, list[AdmissionRequest]] = {}
    for request in in_order:
        by_cluster.setdefault(request.decided_in(existing), []).append(request)

    copies: dict[str, tuple[DryRun, Admission]] = {}
    claims = Claims()
    for name, requests in by_cluster.items():
        cluster_ledger = ledger.cluster(name)
        dry_run = await begin_dry_run(name)
        admission = await load_admission(
            cluster_ledger,
            dry_run.cluster,
            requests,
            services=dry_run.cluster.services,
            store=ledger.secrets,
        )
        if own := admission.claims:  # All clusters share the ports.
            claims.ports |= own.ports
            claims.aliases |= own.aliases
            claims.queues |= own.queues
        admission.claims, copies[name] = claims, (dry_run, admission)
    return (plan_deployment(*copies[each.decided_in(existing)], each) for each in in_order)
