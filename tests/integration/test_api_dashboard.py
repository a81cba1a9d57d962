"""What the dashboard's routes say of a cluster."""

import asyncio

import trustme
from msgspec.structs import replace

from moorage_agent.connection import Gateway
from moorage_agent.simulated import simulated_agent
from moorage_api.dashboard import pages
from moorage_controller import tls
from moorage_core.model.commit import Change
from tests.support import dashboard, records
from tests.support.api import api_client
from tests.support.dashboard import Viewer, logged_in
from tests.support.leases import set_gateway_lease
from tests.support.plane import until
from tests.support.specs import member, queue, service


async def test_stuck_tasks_come_by_cause_with_their_explanation_and_trace(plane):
    plane.endpoints = replace(plane.endpoints, jaeger_url="http://jaeger.example")
    await dashboard.up(plane)
    agent = await plane.join(zone="a")
    await plane.join(cluster="staging")
    await plane.complete(service("web", 2, 512, 1024))
    await plane.publish(service("huge", 4, 256, 64_000))
    viewer = await logged_in(plane)

    page = await viewer.until("overview", lambda page: page["stuck"]["tasks"] == 4)

    [cause] = page["stuck"]["rows"]
    explanation, task_id = cause["explanation"], cause["task"]["id"]
    assert (cause["count"], explanation["code"]) == (4, "RESOURCE:MEMORY")
    assert explanation["traceUrl"] == f"http://jaeger.example/trace/{task_id}"
    assert (await viewer.page(f"tasks/{task_id}"))["explanation"]["cause"] == explanation["cause"]
    status = await viewer.until("status", lambda status: status["clusters"][0]["stuck"] == 4)
    assert status["clusters"][1] == {"name": "staging", "stuck": 0}
    assert set(status["outages"]) == {"quota", "preemption", "watchdog", "ingress"}

    [zone] = page["zones"]["rows"]
    assert (zone["zone"], zone["simulated"], zone["first"][0]["id"]) == ("a", 1, agent.instance_id)
    assert (zone["resources"]["cpu"], zone["resources"]["eni"]) == ([1024, 4096], [2, 3])
    listed = (await viewer.page("tasks"))["tasks"]["rows"]
    assert [task["stuck"] for task in listed] == [True] * 4 + [False] * 2
    assert (await viewer.page("tasks", find="WEB sim-m5"))["tasks"]["total"] == 2
    assert (await viewer.page(f"instances/{agent.instance_id}"))["states"]["RUNNING"] == 2
    assert (await viewer.page("tasks", "staging"))["tasks"]["total"] == 0

    await plane.stop("placement")
    await viewer.until("status", lambda status: "placement" in status["outages"])


async def test_a_rollout_a_countdown_and_the_log_of_a_task_that_failed(plane):
    await dashboard.up(plane)
    await plane.join("m5.4xlarge", trunking=True)
    client, viewer = api_client(plane.endpoints), await logged_in(plane)
    await plane.up("quota")
    await client.apply_quota({"queues": [queue("shop", "1h", cpu=4096)]})
    await plane.complete(member("web", 2, 1024, of="shop"))
    await plane.publish(member("web", 2, 1024, of="shop", env={"SIM_START_SECONDS": 1000}))
    await until(lambda: len(plane.tasks("STARTING")) == 2)
    await client.apply_quota({"queues": [queue("shop", "1h", cpu=3072)]})

    page = await viewer.page("overview")

    [web], [shop] = page["services"]["rows"], page["queues"]["rows"]
    assert web["status"] == "rolling out"
    assert {stage: n for stage, n in web["tasks"].items() if n} == {"starting": 2, "old": 2}
    assert (web["running"], shop.pop("preempted")) == (2, 0)
    assert [shop] == [each.raw for each in await client.queues() if each.name == "root.shop"]
    assert (shop["used"]["cpu"], shop["deadlines"][0]["max"]) == (4096, {"cpu": 3072})

    crashing = {"SIM_EXIT_AFTER_SECONDS": 0, "SIM_EXIT_CODE": 3}
    await plane.publish(service("crash", 1, env=crashing))
    await until(lambda: plane.tasks("STOPPED", service="crash"))
    page = await viewer.until("services/crash", lambda p: p["tasks"]["total"], state="STOPPED")
    failed = page["tasks"]["rows"][-1]["id"]
    assert "exited with 3" in (await viewer.page(f"tasks/{failed}"))["explanation"]["cause"]
    [(name, text)] = (await viewer.page(f"tasks/{failed}/logs"))["containers"]
    assert (name, "is simulated" in text) == ("app", True)

    await plane.stop("agent-gateway")
    other = plane.tasks("RUNNING", service="web")[0]["taskArn"][-32:]
    status, body = await viewer.ask(f"clusters/default/tasks/{other}/logs")
    assert (status, "does not answer" in body["message"]) == (503, True)


async def test_logs_are_read_over_tls_from_a_gateway_that_has_it_too(plane, tmp_path):
    authority, trusted, own = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "own.pem")
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    plane.settings |= {"tls_cert_file": own, "tls_key_file": own}
    gateway_url = plane.endpoints.gateway_url.replace("http:", "https:")
    plane.endpoints = replace(plane.endpoints, gateway_url=gateway_url, ca_file=trusted)
    await dashboard.up(plane)
    agent = simulated_agent(Gateway(gateway_url, plane.endpoints.join_token, ca_file=trusted))
    plane.in_background(agent.run())
    await plane.complete(service("web", 1))
    viewer = Viewer(plane.endpoints.api_url.replace("http:", "https:"), tls.trusting(trusted))

    assert await viewer.log_in(dashboard.ticket(plane)) is None

    [task] = (await viewer.page("tasks"))["tasks"]["rows"]
    [(_, text)] = (await viewer.page(f"tasks/{task['id']}/logs"))["containers"]
    assert "Container app is simulated" in text


async def test_5000_instances_come_a_page_at_a_time(plane):
    hosts = [
        records.instance(f"host-{number:04}", "abc"[number % 3], draining=number == 4321)
        for number in range(5000)
    ]
    async for _ in plane.ledger.cluster("default").commit(Change(instance=each) for each in hosts):
        pass
    await set_gateway_lease(plane.ledger, 3600)
    await plane.up("api")
    viewer = await logged_in(plane)

    zones = (await viewer.page("overview"))["zones"]["rows"]
    assert [(z["instances"], len(z["first"])) for z in zones] == [(1667, 4), (1667, 4), (1666, 4)]

    async def names(**query):
        page = await viewer.page("instances", **query)
        return [each["hostname"] for each in page["instances"]["rows"]]

    assert (len(first := await names()), first[:2]) == (50, ["host-0000", "host-0001"])
    assert zones[1]["first"][0]["hostname"] == "host-4321"
    by_name = {"zone": "c", "sort": "name"}
    after = (await viewer.page("instances", **by_name))["instances"]["next"]
    assert (await names(**by_name, after=after))[0] == "host-0152"
    beyond = (await viewer.page("instances", after="z"))["instances"]
    assert (beyond["rows"], (await names(before=beyond["previous"]))[-1]) == ([], "host-4999")
    assert await names(find="draining") == await names(find="4321") == ["host-4321"]


async def test_a_search_finds_what_the_rows_show(plane):
    await dashboard.up(plane)
    await plane.join("m5.4xlarge")
    await plane.complete(service("web", 80, 64, 64, network="bridge"))
    await plane.complete(service("db", 2))
    await plane.publish(service("huge", 1, 256, 640_000))
    await plane.complete(service("db", 1))
    viewer = await logged_in(plane)
    [stopped], [running] = (plane.tasks(each, service="db") for each in ("STOPPED", "RUNNING"))

    async def found(**query):
        return (await viewer.page("tasks", **query))["tasks"]

    for query, task in (
        ({"find": "db"}, running),
        ({"service": "db", "queue": "root"}, running),
        ({"find": running["taskArn"]}, running),
        ({"find": stopped["taskArn"][-32:][:8]}, stopped),
    ):
        assert [row["id"] for row in (await found(**query))["rows"]] == [task["taskArn"][-32:]]
    assert (await found(find="running"))["total"] == 81
    assert (await found(queue="root.other"))["total"] == 0
    page = await viewer.until("services", lambda page: page["services"]["total"], find="stuck")
    assert [row["name"] for row in page["services"]["rows"]] == ["huge"]


async def test_paging_gives_each_unchanged_task_once_while_others_come_and_go(plane):
    await dashboard.up(plane)
    await plane.join("m5.4xlarge")
    await plane.complete(service("web", 120, 16, 16, network="bridge"))
    viewer, seen, place = await logged_in(plane), [], {}

    for count in 30, 5, 40, 0:
        await plane.complete(service("api", count, 16, 16, network="bridge"))
        page = (await viewer.page("tasks", **place))["tasks"]
        seen += [row["id"] for row in page["rows"] if row["service"] == "web"]
        if not page["next"]:
            break
        place = {"after": page["next"]}

    assert seen == sorted(task["taskArn"][-32:] for task in plane.tasks(service="web"))


async def test_an_action_needs_a_login_that_may_write_and_the_dashboards_own_page(plane):
    await dashboard.up(plane)
    await plane.complete(service("web", 0))
    owner, nobody = await logged_in(plane), Viewer(plane.endpoints.api_url)
    guest = await logged_in(plane, await plane.ledger.account.create_key("", read_only=True))
    scale = {"service": "web", "desiredCount": 1}
    stale = {"service": "web", "deploymentId": "ecs-svc/1"}
    elsewhere = {"headers": {"Sec-Fetch-Site": "same-site"}}

    for viewer, operation, options, status, words in (
        (nobody, "UpdateService", {"json": scale}, 401, "not logged in"),
        (guest, "UpdateService", {"json": scale}, 400, "is read-only"),
        (guest, "Moorage.RollBackService", {"json": stale}, 400, "is read-only"),
        (owner, "UpdateService", {"json": scale} | elsewhere, 403, "own pages"),
        (owner, "DeleteService", {"json": {"service": "web"}}, 404, "no such action"),
        (owner, "UpdateService", {"json": scale | {"taskDefinition": "x"}}, 400, "cannot be set"),
        (owner, "UpdateService", {"json": scale | {"desiredCount": "1"}}, 400, "desiredCount"),
        (owner, "UpdateService", {"data": "[1"}, 400, "JSON object"),
        (owner, "UpdateService", {"json": {"service": "x" * 5000}}, 400, "at most"),
        (owner, "Moorage.RollBackService", {"json": stale}, 400, "latest deployment of web"),
    ):
        answer, body = await viewer.ask(f"actions/{operation}", "POST", **options)
        assert (answer, words in body["message"]) == (status, True), body
    assert (await plane.cluster()).services["web"].spec.desired == 0

    assert await owner.ask("actions/UpdateService", "POST", json=scale) == (200, {})
    assert (await plane.cluster()).services["web"].spec.desired == 1


async def test_a_bad_address_is_answered_with_its_fault(plane):
    await plane.up("api")
    viewer = await logged_in(plane)
    for path, status, words in (
        ("nowhere/overview", 404, "no cluster named nowhere"),
        ("%7Bx%7D/overview", 404, "no such page"),
        ("default/services/web", 404, "no service named web"),
        ("default/tasks/..%2Fcensus/logs", 404, "no task ../census"),
        ("default/instances/%ff", 404, "no instance"),
        ("default/instances?sort=up", 400, "$.sort"),
        ("default/tasks?state=ASLEEP", 400, "$.state"),
        ("default/instances?colour=red", 400, "colour"),
    ):
        answer, body = await viewer.ask(f"clusters/{path}")
        assert (answer, words in body["message"]) == (status, True), body


async def test_viewers_share_the_work_and_none_is_done_without_them(plane, monkeypatch):
    looks, read_situation, gate = [], pages.read_situation, asyncio.Event()

    async def counted(backend, cluster):
        looks.append(cluster)
        await gate.wait()
        return await read_situation(backend, cluster)

    monkeypatch.setattr(pages, "read_situation", counted)
    monkeypatch.setattr("moorage_api.dashboard.routes.SHARED_SECONDS", 600)
    await dashboard.up(plane)
    viewer = await logged_in(plane)
    await plane.join()
    await plane.complete(service("web", 2))
    assert looks == []

    asking = asyncio.gather(*(viewer.page("overview") for _ in range(10)))
    await until(lambda: looks)
    gate.set()

    assert [page["states"]["RUNNING"] for page in await asking] == [2] * 10
    assert looks == ["default"]
