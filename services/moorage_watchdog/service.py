"""Puts the watchdog's two halves together."""

import asyncio
import contextlib
import logging

from moorage_controller.replica import Replica
from moorage_watchdog.alarms import AlarmPoller, Sink
from moorage_watchdog.export import Exporter, is_configured
from moorage_watchdog.stuck_publisher import StuckPublisher
from moorage_watchdog.tracer import keep_tracing

log = logging.getLogger(__name__)


async def serve(replica: Replica) -> None:
    publisher = StuckPublisher(replica.endpoints, replica.ledger)
    sinks: list[Sink] = [publisher.publish]
    async with contextlib.aclosing(publisher), asyncio.TaskGroup() as group:
        if is_configured(replica.settings):
            # An exporter each, so that a report never waits behind ordinary spans.
            urgent, ordinary = Exporter(replica.settings), Exporter(replica.settings)
            sinks.append(urgent.report)
            group.create_task(keep_tracing(replica, ordinary))
        else:
            log.warning(
                "No spans will be sent: neither MOORAGE_ZIPKIN_ENDPOINT nor MOORAGE_OTLP_ENDPOINT "
                "is set. Stuck tasks are still reported on Kafka."
            )
        group.create_task(AlarmPoller(replica, sinks).run())
