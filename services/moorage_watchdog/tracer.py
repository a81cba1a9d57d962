"""The Faust app that turns `moorage.transitions` into traces.

A batch is flushed in this order: its spans are exported, its pages written to the table, and its
records acknowledged. So a crash loses no span. At worst the last batch is sent again, unchanged.
"""

import asyncio
import logging
import tempfile
from typing import Any

import faust
import msgspec

from moorage_controller import header_names, kafka, topics
from moorage_controller.replica import RETRY_SECONDS, Replica, with_retries
from moorage_controller.settings import Endpoints, Settings
from moorage_core.errors import Unavailable
from moorage_core.model.commit import FORMAT
from moorage_watchdog import metrics
from moorage_watchdog.export import Exporter
from moorage_watchdog.faust_shutdown import stop_app
from moorage_watchdog.sampling import trace_limiter
from moorage_watchdog.trace_batch import TraceBatch, decode_traced_commit

log = logging.getLogger(__name__)

GROUP = "moorage.watchdog"
CHANGELOG = "moorage.watchdog.unfinished"

LINGER_SECONDS = 0.5
MAX_BATCH_SPANS = 10_000
MAX_BATCH_RECORDS = 2000


async def keep_tracing(replica: Replica, exporter: Exporter) -> None:
    """Faust gives up on some of Kafka's errors. That must not take the stuck reports with it."""
    header_names.patch_every_consumer()
    logging.getLogger("faust").setLevel(logging.ERROR)
    logging.getLogger("mode").setLevel(logging.ERROR)
    while True:
        partitions = await with_retries(lambda: _match_partitions(replica.endpoints))
        try:
            # Faust makes its data directory even when the table is in memory.
            with tempfile.TemporaryDirectory(prefix="moorage-watchdog-") as scratch:
                await Tracer(_app(replica, partitions, scratch), exporter, replica.settings).run()
        except Exception as error:
            log.warning("Tracing failed: %r", error)
        log.warning("Tracing will start again from its last batch")
        await asyncio.sleep(RETRY_SECONDS)


class Tracer:
    def __init__(self, app: faust.App, exporter: Exporter, settings: Settings) -> None:
        self._app = app
        self._trace_limiter = trace_limiter(settings.trace_rate)
        self._stuck_after = settings.stuck_after
        self._exporter = exporter
        self._table = app.Table(
            "unfinished", changelog_topic=_changelog(app), key_type=bytes, value_type=bytes
        )
        self._batches: dict[int, TraceBatch] = {}
        """By partition."""
        self._events: list[faust.EventT[Any]] = []
        self._needs_flush = asyncio.Event()
        self._batch_lock = asyncio.Lock()
        app.agent(app.topic(kafka.TRANSITIONS), name="trace")(self._follow)

    async def run(self) -> None:
        """Until Faust gives up."""
        running = asyncio.create_task(self._run_app())
        flushing = asyncio.create_task(self._flush_after_linger())
        try:
            done, _ = await asyncio.wait([running, flushing], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            running.cancel()  # First, or a start that is under way could still create a thread.
            try:
                await stop_app(self._app)
            finally:
                flushing.cancel()  # Last, since Faust waits for the open batch.

    async def _run_app(self) -> None:
        await self._app.start()
        log.info("Tracing %s", kafka.TRANSITIONS)
        await self._app.wait()

    async def _follow(self, stream: Any) -> None:
        # Faust empties its queues at the end of a recovery, and may not fetch those records again.
        # This one need not be emptied: the stream skips any record from before a rebalance.
        self._app.flow_control._queues.discard(stream.channel.queue)
        async for event in stream.noack().events():
            async with self._batch_lock:
                self._record(event)
                spans = sum(len(batch.spans) for batch in self._batches.values())
                if spans >= MAX_BATCH_SPANS or len(self._events) >= MAX_BATCH_RECORDS:
                    await self._flush()

    def _record(self, event: faust.EventT[Any]) -> None:
        message = event.message
        self._events.append(event)
        self._needs_flush.set()
        try:
            commit = decode_traced_commit(message.value or b"")
            if commit.format > FORMAT:
                raise ValueError(f"it is in format {commit.format}; upgrade this service")
            self._batch(message.partition).record(commit)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            log.error("Skipped offset %d of %s: %s", message.offset, message.topic, error)

    def _batch(self, partition: int) -> TraceBatch:
        if partition not in self._batches:
            self._batches[partition] = TraceBatch(
                lambda page: self._table.get(_key(partition, page)),
                self._trace_limiter,
                self._stuck_after,
            )
        return self._batches[partition]

    async def _flush_after_linger(self) -> None:
        while True:
            await self._needs_flush.wait()
            await asyncio.sleep(LINGER_SECONDS)
            async with self._batch_lock:
                await self._flush()

    async def _flush(self) -> None:
        await self._exporter.export(
            [span for each in self._batches.values() for span in each.spans]
        )
        for partition, batch in self._batches.items():
            metrics.TRACES_SHED.inc(batch.shed)
            metrics.TRACES_RECOVERED.inc(batch.recovered)
            for name, page in batch.changed_pages().items():
                self._table[_key(partition, name)] = page
        await self._app.producer.flush()
        for event in self._events:
            event.ack()
        self._batches.clear()
        self._events.clear()
        if not self._exporter.kept:
            self._needs_flush.clear()


def _key(partition: int, page: str) -> bytes:
    return f"{partition}/{page}".encode()


class _PartitionedByKey(faust.Table[bytes, bytes]):
    """Faust would take the partition from the current event, and a batch outlives its events."""

    logger = logging.getLogger("faust.tables")

    def partition_for_key(self, key: bytes) -> int:
        return int(key.partition(b"/")[0])


def _changelog(app: faust.App) -> faust.TopicT:
    return app.topic(
        CHANGELOG,
        internal=True,
        compacting=True,
        acks=False,
        allow_empty=True,
        # A start reads all of it, and Kafka compacts only the segments that are full.
        config={"segment.bytes": str(16 * 2**20), "max.message.bytes": str(kafka.MAX_RECORD_BYTES)},
    )


async def _match_partitions(endpoints: Endpoints) -> int:
    """The changelog needs a partition for each of `moorage.transitions`. Returns their number."""
    async with kafka.administering(endpoints) as admin:
        with kafka.as_unavailable(endpoints):
            counts = await topics.partition_counts(admin, [kafka.TRANSITIONS, CHANGELOG])
            if (count := counts.get(kafka.TRANSITIONS)) is None:
                raise Unavailable(f"Kafka has no topic {kafka.TRANSITIONS}")
            if counts.get(CHANGELOG, count) < count:
                await topics.add_partitions(admin, [CHANGELOG], count)
            return count


def _credentials(endpoints: Endpoints) -> faust.SASLCredentials | faust.SSLCredentials | None:
    options = kafka.client_options(endpoints)
    if not endpoints.kafka_username:
        return faust.SSLCredentials(options["ssl_context"]) if endpoints.kafka_tls else None
    return faust.SASLCredentials(
        username=endpoints.kafka_username,
        password=endpoints.kafka_password,
        mechanism=options["sasl_mechanism"],
        ssl_context=options.get("ssl_context"),
    )


def _app(replica: Replica, partitions: int, scratch: str) -> faust.App:
    endpoints = replica.endpoints
    return faust.App(
        GROUP,
        loop=asyncio.get_running_loop(),
        broker=[f"kafka://{address.strip()}" for address in endpoints.kafka_bootstrap.split(",")],
        broker_credentials=_credentials(endpoints),
        broker_client_id=replica.id,
        web_enabled=False,
        datadir=scratch,
        store="memory://",
        Table=_PartitionedByKey,
        table_standby_replicas=0,
        key_serializer="raw",
        value_serializer="raw",
        topic_partitions=partitions,
        topic_replication_factor=replica.replication,
        topic_disable_leader=True,
        # A killed process keeps its partitions this long. It is the least that Kafka allows.
        broker_session_timeout=6,
        broker_heartbeat_interval=1.5,
        # Faust's own would wait up to 20 minutes for a broker that hangs.
        broker_request_timeout=15,
        producer_request_timeout=15,
        stream_buffer_maxsize=512,
        producer_compression_type="lz4",
        producer_max_batch_size=2**18,
        producer_max_request_size=kafka.MAX_RECORD_BYTES - 1024,
    )
