"""Orders the pulls that releases are waiting for, and records what the agents say of them."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from moorage_agent_gateway.session import Session
from moorage_agent_gateway.task_secrets import Need, secrets_for
from moorage_controller.controller import Controller
from moorage_core.model.agent_protocol import MAX_REASON, PullImages, PullReport
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.early_pulls import PULL_FIRST, PullState
from moorage_core.model.lifecycle import Fault
from moorage_core.model.service import Service
from moorage_core.rollout.pull_first import with_report
from moorage_core.spec.capabilities import as_admitted
from moorage_core.spec.images import image_orders_for
from moorage_core.spec.secret_references import Unresolved
from moorage_core.spec.secret_uses import refers_to_store


class EarlyPulls:
    """Each order is sent once on each connection, which makes up for any report that was lost."""

    def __init__(self, gateway: Controller, sessions: Mapping[str, Session]) -> None:
        self._gateway, self._sessions = gateway, sessions
        self._services: set[str] = set()
        """Those that may be waiting for a pull."""
        self._reports: dict[str, dict[str, PullReport]] = {}
        """The latest that the ledger has yet to record, by service and instance."""

    def track(self, services: Iterable[Service]) -> None:
        self._services.update(each.name for each in services if each.deployment.pulls)

    def on_report(self, instance: str, report: PullReport) -> None:
        reports = self._reports.setdefault(report.service, {})
        if instance not in reports or reports[instance].request <= report.request:
            reports[instance] = report
        self._gateway.wake()

    async def work(self) -> None:
        for name in sorted(self._services):
            service = self._gateway.cluster.services.get(name)
            if service and service.deployment.pulls:
                await self._send_orders(service)
            else:
                self._services.discard(name)
        for name in list(self._reports):
            await self._record(name)

    async def _send_orders(self, service: Service) -> None:
        due = [
            (session, pull.request)
            for pull in service.deployment.pulls
            if pull.state is PullState.ASKED
            and (session := self._sessions.get(pull.instance))
            and session.pulls_ordered.get(service.name) != pull.request
            and not self._gateway.cluster.instances[pull.instance].lacks([PULL_FIRST])
        ]
        if not due or (order := await self._order(service)) is None:
            return
        for session, request in due:
            session.pulls_ordered[service.name] = request
            if isinstance(order, Unresolved):
                error = f"ResourceInitializationError: {order.reason}"[:MAX_REASON]
                fault = Fault.USER if order.users_fault else Fault.PLATFORM
                report = PullReport(service.name, request, PullState.FAILED, "", error, fault)
                self.on_report(session.instance, report)
            else:
                session.send(replace(order, request=request))

    async def _order(self, service: Service) -> PullImages | Unresolved | None:
        """None if a failover has lost the definition. Of its secrets, only logins are sent."""
        gateway, target = self._gateway, service.spec.target
        revisions = await gateway.ledger.task_definitions.revisions([target.definition])
        if (revision := revisions.get(target.definition)) is None:
            return None
        definition, logins = as_admitted(revision.text, target.capabilities), {}
        if refers_to_store(definition):
            ledger, keys = gateway.replica.ledger, gateway.replica.encryption_keys
            [secrets] = await secrets_for(ledger, keys, [Need(revision, target.queue, definition)])
            if isinstance(secrets, Unresolved):
                return secrets
            logins = {name: each.login for name, each in secrets.items() if each.login}
        digests, stale_image = image_orders_for(target.template_hash, service)
        return PullImages(
            service=service.name,
            request=0,
            definition=definition,
            start_timeout=gateway.settings.start_timeout,
            image_digests=digests,
            stale_image=stale_image,
            logins=logins,
        )

    async def _record(self, name: str) -> None:
        gateway, reports = self._gateway, dict(self._reports[name])
        if stored := gateway.cluster.services.get(name):
            service = stored
            for instance, report in reports.items():
                service = with_report(service, instance, report, gateway.replica.ledger.now())
            change = Change(service=service.amend(version=stored.version + 1))
            if service != stored and await gateway.commit([change]) != [Verdict.DONE]:
                gateway.wake()
                return
        if self._reports[name] == reports:  # Recording one twice changes nothing but its time.
            del self._reports[name]
