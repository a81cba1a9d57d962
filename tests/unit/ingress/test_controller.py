"""The controller and the publisher on a real ledger. No Kafka: the test commits through them."""

import asyncio
import contextlib
import socket

import pytest
from msgspec.structs import replace

from moorage_controller.replica import Replica
from moorage_controller.settings import Endpoints, Settings
from moorage_core.model.commit import Change, Verdict
from moorage_core.model.ingress_status import (
    Interval,
    Progress,
    ProxyNote,
    Requests,
    RouteStatus,
    UnreachableHost,
)
from moorage_core.model.lifecycle import RUNNING, after
from moorage_core.model.routes import Route, Routing
from moorage_core.routing import draining, error_rates
from moorage_core.routing.proxy_notes import all_have
from moorage_ingress import controller as controller_module
from moorage_ingress import publisher as publisher_module
from moorage_ingress.controller import IngressController
from moorage_ingress.directory import Directory
from moorage_ingress.publisher import Publisher
from moorage_names.zone import Zone
from tests.support.clusters import service, task
from tests.support.plane import until
from tests.support.proxy import Proxy, fetch
from tests.support.records import NOW, instance
from tests.support.releases_under_way import revisions

NAME = "web.default.moorage.internal"


class Ingress:
    def __init__(self, controller, publisher, directory):
        self.controller, self.publisher, self.zone = controller, publisher, Zone(directory.zone)
        self.path = directory.path

    async def commit(self, **change):
        assert await self.controller.commit([Change(**change)]) == [Verdict.DONE]

    async def run(self, owner, *places):
        """Creates the service with a running task at each (instance, address, port)."""
        tasks = [task(owner, RUNNING, instance=i, address=a, ports=(p,)) for i, a, p in places]
        await self.commit(service=owner, tasks=tasks)
        return tasks

    def addresses(self):
        return sorted(self.zone.addresses(NAME, 1000))


@pytest.fixture
async def ingress(redis, tmp_path):
    replica = Replica("ingress", Endpoints(redis_url=redis.url), Settings())
    await replica.ledger.open()
    await replica.ledger.create_if_missing()
    with Directory(tmp_path / "ingress") as directory:
        publisher = Publisher(replica, directory)
        snapshot = await replica.ledger.cluster("default").snapshot()
        controller = IngressController(replica, snapshot, publisher)
        running = asyncio.gather(controller.run(), publisher.run())
        yield Ingress(controller, publisher, directory)
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running
        await publisher.close()
    await replica.ledger.close()


async def test_a_dead_proxy_delays_confirmations_and_is_then_a_problem(ingress, monkeypatch):
    web, routing = service("web"), Routing(routes=(Route(port=8080, container_port=80),))
    web = web.with_spec(target=replace(web.spec.target, ports=(80,), routing=routing))
    one, _ = await ingress.run(web, ("a", "127.0.0.2", 80), ("a", "127.0.0.3", 80))
    await ingress.commit(tasks=[draining.stop(one, web, NOW, "scaled in")])
    cluster = ingress.controller.cluster

    await until(lambda: ingress.addresses() == ["127.0.0.3"] and ingress.publisher.notes)
    assert draining.awaits_confirmation(cluster.tasks[one.id])
    assert not cluster.records(RouteStatus)

    monkeypatch.setattr(publisher_module, "PROXY_TIMEOUT", 0.2)
    await until(lambda: not draining.awaits_confirmation(cluster.tasks[one.id]))
    status = await until(lambda: cluster.records(RouteStatus).get("web"))
    assert status.problems == (f"The proxy on {socket.gethostname()} is not running",)
    assert status.is_broken

    ledger, progress = ingress.controller.replica.ledger, {"default": Progress(10**6)}
    other = ProxyNote(at=after(ledger.now(), 600), host="b", progress=progress)
    await ledger.proxies.exchange("other", other)
    await until(lambda: not cluster.records(RouteStatus)["web"].is_broken)
    assert cluster.records(RouteStatus)["web"].problems == status.problems


async def test_a_release_is_judged_by_all_hosts_counts_which_outlast_a_restart(ingress):
    _, web = revisions()
    await ingress.run(web, ("a", "127.0.0.2", 80))
    replica, key = ingress.controller.replica, error_rates.release_key("default", web)
    now = replica.ledger.now()
    counts = tuple(Interval(after(now, -2 * n), Requests(2, 2), Requests(8, 0)) for n in range(5))
    note = ProxyNote(at=after(now, 600), host="b", releases={key: counts})
    with Directory(ingress.path.parent / "restarted") as directory:
        await replica.ledger.proxies.exchange(directory.proxy_id(), note)
        restarted = Publisher(replica, directory)
        await restarted.announce()
        await restarted.close()
    await replica.ledger.proxies.exchange("other", note)

    status = await until(lambda: ingress.controller.cluster.records(RouteStatus).get("web"))
    assert (status.failing.new, status.failing.old) == (Requests(20, 20), Requests(80, 0))


async def test_changes_to_a_large_service_are_gathered_and_delay_no_other(ingress, monkeypatch):
    monkeypatch.setattr(controller_module, "LARGE_SERVICE", 1)
    monkeypatch.setattr(controller_module, "DELAY_PER_TASK", 100)
    web = service("web")
    await ingress.run(web, ("a", "127.0.0.2", 80), ("a", "127.0.0.3", 80))
    await until(ingress.addresses)
    put_at = ingress.controller.cluster.sequence

    await ingress.commit(tasks=[task(web, RUNNING, instance="a", address="127.0.0.4")])
    await ingress.run(service("api"), ("a", "127.0.0.5", 80))
    await until(lambda: ingress.zone.has("api.default.moorage.internal"))
    progress = ingress.publisher.contents.progress["default"]
    assert (progress.of("web"), progress.of("api")) == (put_at, put_at + 2)
    assert len(ingress.addresses()) == 2


@pytest.mark.slow
async def test_a_host_leaves_the_names_only_while_it_is_silent_and_disconnected(ingress, tmp_path):
    cluster = ingress.controller.cluster

    def notes_say(field):
        return any("a" in getattr(note, field) for note in ingress.publisher.notes)

    async with Proxy(tmp_path) as proxy:
        port = proxy.port()
        await ingress.commit(instance=(host := instance("a", gateway="", lease_ends=NOW)))
        await ingress.run(service("web"), ("a", "127.0.0.1", port), ("b", "127.0.0.2", port))
        await until(lambda: notes_say("answering"))
        assert ingress.addresses() == ["127.0.0.1", "127.0.0.2"]

        address = "127.0.0.1", port
        with socket.create_server(address, backlog=0), socket.create_connection(address):
            await until(lambda: ingress.addresses() == ["127.0.0.2"])
            assert cluster.records(UnreachableHost)["a"].since
            await ingress.commit(instance=replace(host, version=2, gateway="back"))
            await until(lambda: len(ingress.addresses()) == 2)
            await until(lambda: not cluster.records(UnreachableHost))


@pytest.mark.slow
async def test_a_host_whose_replica_is_silent_delays_confirmations_until_its_note_lapses(
    ingress, tmp_path, monkeypatch
):
    replica, web = ingress.controller.replica, service("web")
    await replica.ledger.proxies.exchange("other", ProxyNote(at=replica.ledger.now(), host="b"))
    cluster = ingress.controller.cluster

    def own_note_has(sequence):
        return any(all_have([each], "default", "web", sequence) for each in ingress.publisher.notes)

    async with Proxy(tmp_path):
        [one] = await ingress.run(web, ("a", "127.0.0.2", 80))
        await ingress.commit(tasks=[draining.stop(one, web, NOW, "scaled in")])
        await until(lambda: own_note_has(cluster.sequence))
        await ingress.controller.work()
        assert draining.awaits_confirmation(cluster.tasks[one.id])

        monkeypatch.setattr(publisher_module, "PROXY_TIMEOUT", 1)
        monkeypatch.setattr(replica, "healthy_for", lambda _: True)
        await until(lambda: not draining.awaits_confirmation(cluster.tasks[one.id]))
    assert "other" not in await replica.ledger.proxies.notes()


async def test_names_stay_when_redis_loses_its_data(ingress):
    await ingress.run(service("web"), ("a", "127.0.0.2", 80))
    await until(ingress.addresses)
    controller, publisher = ingress.controller, ingress.publisher

    await controller.replica.ledger._redis.call("FLUSHALL")
    await controller.reload()
    assert not controller.cluster.services
    for _ in range(3):
        before = publisher.notes
        await until(lambda before=before: publisher.notes is not before)

    assert not controller.is_verified
    assert ingress.addresses() == ["127.0.0.2"]


@pytest.mark.slow
async def test_requests_a_second_are_stored_while_the_proxy_counts(ingress, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher_module, "USAGE_SECONDS", 0.2)
    ingress.publisher._rates_due = 0
    store = ingress.controller.ledger.service_usage

    async def rate():
        usage = (await store.read(["web"])).get("web")
        return usage and usage.requests_per_second

    async def is_zero():
        return await rate() == 0

    async with Proxy(tmp_path) as proxy:
        port, target = proxy.port(), (await proxy.web_server("hello")).port
        web, routing = service("web"), Routing(routes=(Route(port=port, container_port=target),))
        web = web.with_spec(target=replace(web.spec.target, ports=(target,), routing=routing))
        assert await rate() is None
        await ingress.run(web, ("a", "127.0.0.1", target))
        await until(is_zero)

        async def is_counted():
            return await fetch(port) == (200, "hello") and await rate()

        assert await until(is_counted) > 0
        await until(is_zero)
        [traefik] = proxy.traefiks()
        traefik.suspend()
        try:
            assert await proxy.client.totals() == []
        finally:
            traefik.resume()
