"""The watchdog as a process, on real Redis, Kafka and Jaeger."""

import asyncio
import contextlib
import json
import uuid

import msgspec
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from faust.transport.consumer import Consumer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import REGISTRY

from moorage_controller import kafka as bus
from moorage_controller.settings import Settings
from moorage_core.ecs.eventbridge import TASK_STUCK
from moorage_core.model.commit import Change, Commit
from moorage_core.model.lifecycle import ASSIGNED, RUNNING, WAITING
from moorage_core.model.resources import Demand
from moorage_core.model.task import Task
from moorage_watchdog import task_spans
from moorage_watchdog.export import Exporter
from moorage_watchdog.tracer import Tracer
from tests.support.plane import until
from tests.support.specs import deletion, service
from tests.support.traces import spans_of, trace_with, traces


@pytest.fixture
async def plane(plane):
    """Stops the watchdog gracefully, so that the next one gets its partitions at once."""
    yield plane
    if any(isinstance(each, asyncio.Task) for each in plane.running["watchdog"]):
        return
    for process in plane.running.pop("watchdog"):
        process.terminate()
        assert await process.wait() == 0


class Collector:
    """Receives spans. Unlike Jaeger, it shows when one was sent twice."""

    def __init__(self):
        self.bodies = []
        self.status = 202
        self.refused = None

    async def take(self, request):
        if self.refused and self.refused in await request.read():
            return web.Response(status=400)
        if self.status == 202:
            self.bodies.append(await request.read())
        return web.Response(status=self.status)

    def names(self, task):
        spans = (span for body in self.bodies for span in json.loads(body))
        return sorted(span["name"] for span in spans if span["traceId"] == task.id)


@pytest.fixture
async def collector():
    made, app = Collector(), web.Application(client_max_size=2**24)
    app.add_routes([web.post("/api/v2/spans", made.take), web.post("/v1/traces", made.take)])
    async with TestServer(app, host="127.0.0.1") as server:
        made.url = f"http://127.0.0.1:{server.port}"
        made.zipkin_endpoint = f"{made.url}/api/v2/spans"
        yield made


def id_of(detail):
    return detail["taskArn"].rpartition("/")[2]


def new_task(now):
    return Task(
        id=uuid.uuid4().hex,
        version=1,
        group="service:web",
        definition="web:1",
        template_hash="t",
        deployment="ecs-svc/1",
        demand=Demand(),
        queue="root.default",
        state=WAITING,
        since=now,
        reason="new",
        deadline=now,
        created_at=now,
    )


async def stuck_task(plane):
    task = new_task(plane.ledger.now())
    async for _ in plane.ledger.cluster("default").commit([Change(tasks=[task])]):
        pass
    return task


async def test_a_deployment_becomes_a_trace_from_being_stuck_to_being_stopped(plane, jaeger):
    await plane.up("watchdog", process=True, zipkin_endpoint=jaeger.zipkin_endpoint, stuck_after=1)
    await plane.up()
    await plane.join("m5.large")
    position = await plane.publish(service("big", 1, 4096))

    [event, *_] = await until(lambda: plane.details(TASK_STUCK, blocker="RESOURCE:CPU"))
    task_id = id_of(event)
    alive = await trace_with(jaeger, task_id, "task big", "blocked: RESOURCE:CPU", "task.stuck")
    assert alive["task.stuck"]["tags"]["error"] is True
    assert "4096 CPU units" in alive["task.stuck"]["tags"]["reason"]
    found = await traces(jaeger, "", service="watchdog", tags='{"stuck":"true"}')
    assert int(task_id, 16) in [int(trace["traceID"], 16) for trace in found]

    agent = await plane.join("m5.2xlarge")
    assert (await plane.answer(position))["result"] == "completed"
    await trace_with(jaeger, task_id, "reached RUNNING")
    await plane.complete(deletion("big"))

    end = "STOPPED: ServiceSchedulerInitiated"
    owners = {"WAITING": "placement", "ASSIGNED": "agent-gateway", "RUNNING": "agent", end: "agent"}
    spans = await trace_with(jaeger, task_id, *owners)
    assert {name: spans[name]["service"] for name in owners} == owners
    assert spans["RUNNING"]["tags"]["instance"] == agent.instance_id
    assert {span["tags"]["task.id"] for span in spans.values()} == {task_id}
    assert not any(span["warnings"] for span in spans.values())


async def test_a_task_is_reported_with_placement_and_the_relay_dead(plane, jaeger):
    await plane.up("watchdog", process=True, zipkin_endpoint=jaeger.zipkin_endpoint, stuck_after=2)
    await plane.up("deployment")
    await plane.publish(service("web", 1))

    [event, *_] = await until(lambda: plane.details(TASK_STUCK))
    assert (event["state"], event["owner"]) == ("WAITING", "placement")
    assert "The placement service is not running" in event["reason"]
    assert "The relay service is not running" in event["reason"]
    spans = await trace_with(jaeger, id_of(event), "task web", "task.stuck")
    assert not spans["task.stuck"]["warnings"]


async def test_with_kafka_frozen_the_span_comes_at_once_and_the_event_later(plane, kafka, jaeger):
    await plane.up("watchdog", process=True, zipkin_endpoint=jaeger.zipkin_endpoint)
    with contextlib.ExitStack() as thaw:
        broker = psutil.Process(kafka.pid)
        broker.suspend()
        thaw.callback(broker.resume)
        for _ in range(2):  # The second comes after a send that never returned.
            task = await stuck_task(plane)
            await trace_with(jaeger, task.id, "task.stuck")
    await until(lambda: task.id in map(id_of, plane.details(TASK_STUCK)))


async def test_with_jaeger_down_the_event_comes_at_once_and_the_span_later(plane, collector):
    collector.status = 503
    await plane.up("watchdog", process=True, zipkin_endpoint=collector.zipkin_endpoint)
    task = await stuck_task(plane)
    await until(lambda: plane.details(TASK_STUCK))
    collector.status = 202
    await until(lambda: "task.stuck" in collector.names(task))


async def test_without_a_tracing_back_end_reports_still_come_and_repeat(plane, capfd):
    await plane.up("watchdog", process=True)
    await stuck_task(plane)
    await until(lambda: len(plane.details(TASK_STUCK)) > 1)
    assert "No spans will be sent" in capfd.readouterr().err


async def test_a_kill_repeats_and_bad_records_neither_lose_nor_double_a_span(plane, collector):
    now = plane.ledger.now()

    def commit(sequence, *tasks):
        return msgspec.msgpack.encode(
            Commit(cluster="by-hand", sequence=sequence, at=now, tasks=tasks)
        )

    async def publish_and_settle(*records, sequence):
        """A batch is settled before the next begins, so two markers show that these are."""
        for record in records:
            await plane.producer.send_and_wait(bus.TRANSITIONS, record, key=b"by-hand")
        for number in (sequence, sequence + 1):
            marker = new_task(now)
            await plane.producer.send(bus.TRANSITIONS, commit(number, marker), key=b"by-hand")
            await until(lambda marker=marker: collector.names(marker))

    task = new_task(now)
    assigned = task.enter(ASSIGNED, now + 1, "sent", instance="i-1")
    running = assigned.enter(RUNNING, now + 2, "started", started_at=now + 2)
    first = commit(1, task, assigned)
    bad = [b"\xc1", None, msgspec.msgpack.encode([1]), commit(2, task.revise(id="z" * 32))]

    await plane.up("watchdog", process=True, zipkin_endpoint=collector.zipkin_endpoint)
    await publish_and_settle(first, *bad, first, sequence=3)
    await plane.stop("watchdog")
    await plane.up("watchdog", process=True)
    await publish_and_settle(first, commit(5, running), sequence=6)
    assert collector.names(task) == ["ASSIGNED", "WAITING", "reached RUNNING", "task web"]


async def test_records_that_arrive_as_faust_ends_its_recovery_are_traced(
    plane, collector, monkeypatch, caplog
):
    """Faust fetches during its last seek, and then empties the queues of its streams."""
    now, seek, stream_may_read = plane.ledger.now(), Consumer.perform_seek, asyncio.Event()
    before, *during = (new_task(now) for _ in range(4))

    async def publish(sequence, task):
        commit = Commit(cluster="in-recovery", sequence=sequence, at=now, tasks=(task,))
        encoded = msgspec.msgpack.encode(commit)
        return await plane.producer.send_and_wait(bus.TRANSITIONS, encoded, key=b"in-recovery")

    async def slow_seek(consumer):
        await seek(consumer)
        *_, last = [await publish(*each) for each in enumerate(during, start=2)]
        await until(lambda: consumer._read_offset[last.topic_partition] == last.offset)

    async def slow_follow(tracer, stream, follow=Tracer._follow):
        async with tracer._batch_lock:
            following = asyncio.create_task(follow(tracer, stream))
            await stream_may_read.wait()
        await following

    await plane.up("watchdog", process=True, zipkin_endpoint=collector.zipkin_endpoint)
    await publish(1, before)
    await until(lambda: collector.names(before))  # So that the next one has a table to recover.
    for process in plane.running.pop("watchdog"):
        process.terminate()
        await process.wait()

    caplog.set_level("INFO")
    monkeypatch.setattr(Consumer, "perform_seek", slow_seek)
    monkeypatch.setattr(Tracer, "_follow", slow_follow)
    await plane.up("watchdog")
    await until(lambda: f"Tracing {bus.TRANSITIONS}" in caplog.text)
    stream_may_read.set()
    await until(lambda: all(map(collector.names, during)))


async def test_spans_are_dropped_and_counted_once_an_outage_has_lasted(collector, caplog):
    exporter = Exporter(Settings(zipkin_endpoint=collector.zipkin_endpoint), max_outage=0)
    lost, kept = new_task(1), new_task(2)
    collector.status = 503
    await exporter.export([task_spans.root("default", lost)])
    collector.status = 202
    await exporter.export([task_spans.root("default", kept)])
    assert (collector.names(lost), collector.names(kept)) == ([], ["task web"])
    assert "Dropped 1 spans" in caplog.text


async def test_spans_go_by_otlp_when_that_is_asked_for(collector):
    task = new_task(1)
    span = msgspec.structs.replace(task_spans.root("default", task), link=7)
    await Exporter(Settings(otlp_endpoint=collector.url)).export([span])
    [body] = collector.bodies
    [sent] = ExportTraceServiceRequest.FromString(body).resource_spans
    assert sent.resource.attributes[0].value.string_value == "deployment"
    assert sent.scope_spans[0].spans[0].trace_id.hex() == task.id
    assert int.from_bytes(sent.scope_spans[0].spans[0].links[0].trace_id) == 7


async def test_a_failed_tasks_spans_outlast_an_outage(collector):
    exporter = Exporter(Settings(zipkin_endpoint=collector.zipkin_endpoint), max_outage=0)
    healthy, failed = new_task(1), new_task(2)
    root = task_spans.root("default", failed)
    crash = msgspec.structs.replace(root, id=2, name="crash", error=True)
    dropped = metric("moorage_spans_dropped_total")
    collector.status = 503
    await exporter.export([task_spans.root("default", healthy), root, crash])
    await exporter.export([])
    collector.status = 202
    await exporter.export([])
    assert (collector.names(healthy), collector.names(failed)) == ([], ["crash", "task web"])
    assert metric("moorage_spans_dropped_total") == dropped + 1


async def test_a_span_that_is_always_refused_holds_up_no_other(collector):
    exporter = Exporter(Settings(zipkin_endpoint=collector.zipkin_endpoint), max_outage=0)
    bad, good = new_task(1), new_task(2)
    collector.refused = bad.id.encode()
    await exporter.export([msgspec.structs.replace(task_spans.root("default", bad), error=True)])
    await exporter.export([task_spans.root("default", good)])
    assert (collector.names(good), exporter.kept, exporter.dropped) == (["task web"], [], 1)


def metric(name, **labels):
    return REGISTRY.get_sample_value(name, labels)


async def test_a_deployments_trace_continues_its_publishers_and_leads_to_a_preemption(
    plane, jaeger
):
    await plane.up("watchdog", process=True, zipkin_endpoint=jaeger.zipkin_endpoint)
    await plane.up()
    await plane.up("preemption")
    await plane.join("m5.large")
    await plane.complete(service("batch", 1, 2048))
    [victim] = await until(lambda: plane.tasks("RUNNING"))
    trace_id, parent = uuid.uuid4().hex, "cd" * 8
    headers = [("traceparent", f"00-{trace_id}-{parent}-01".encode())]
    await plane.publish(service("api", 1, 2048, fields={"priority": 5}), headers=headers)

    deployment = await trace_with(jaeger, trace_id, "deploy api", "start task", "completed")
    assert [each["spanID"] for each in deployment["deploy api"]["references"]] == [parent]
    names = "task api", "claimed room", "app: PENDING", "reached RUNNING"
    await trace_with(jaeger, deployment["start task"]["tags"]["link"], *names)
    lost = await trace_with(jaeger, id_of(victim), "preempted", "app: RUNNING")
    assert "for service api, which has the higher priority 5" in lost["preempted"]["tags"]["reason"]


async def test_shedding_is_counted_and_spares_failed_and_stuck_tasks(plane, jaeger):
    shed = metric("moorage_traces_shed_total")
    await plane.up("watchdog", zipkin_endpoint=jaeger.zipkin_endpoint, trace_rate=0, stuck_after=3)
    await plane.up(restart_backoff=600)
    await plane.join("m5.large", size={"eni": 8})
    await plane.complete(service("fine", 2))
    await plane.publish(service("big", 1, 4096))
    await plane.publish(service("bad", 1, env={"SIM_EXIT_AFTER_SECONDS": 0.1, "SIM_EXIT_CODE": 3}))

    [failed] = await until(lambda: plane.tasks("STOPPED"))
    names = "task bad", "WAITING", "ASSIGNED", "RUNNING", "STOPPED: EssentialContainerExited"
    spans = await trace_with(jaeger, id_of(failed), "app: RUNNING", *names)
    assert int(spans["app: RUNNING"]["tags"]["exit_code"]) == 3
    await trace_with(jaeger, id_of(plane.blocked("big")[0]), "task big", "task.stuck")
    assert [await spans_of(jaeger, id_of(each)) for each in plane.tasks(service="fine")] == [[], []]
    await until(lambda: metric("moorage_traces_shed_total") >= shed + 4)

    await until(lambda: metric("moorage_stuck_tasks", cluster="default") == 1)
    await plane.join("m5.2xlarge")
    await trace_with(jaeger, id_of(plane.tasks(service="big")[0]), "WAITING", "reached RUNNING")
    await until(lambda: metric("moorage_stuck_tasks", cluster="default") == 0)
