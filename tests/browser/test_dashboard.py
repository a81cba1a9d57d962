"""The dashboard in headless Chromium, over real services."""

import asyncio
import re

import pytest
from msgspec.structs import replace
from playwright.async_api import Error, expect

from moorage_agent.simulated import SimulatedRuntime
from moorage_core.model.agent_protocol import Excerpt
from tests.support import dashboard
from tests.support.api import api_client
from tests.support.browser import behind_traefik, go_to, log_in, region
from tests.support.cable import Cable
from tests.support.ecs import Ecs
from tests.support.plane import until
from tests.support.routed_specs import routed
from tests.support.specs import definition, member, member_of, queue, service

MARKUP = "<img src=x onerror=alert(1)><b id=bold>&amp;</b>"
SECTIONS = ("Overview", "Stuck", "Services", "Tasks", "Instances", "Queues", "Schedules")


class Talkative(SimulatedRuntime):
    said = f"<script>alert(1)</script>\n\x1b[31m{MARKUP}\x1b[0m\n"

    async def logs(self, task, container, lines, after, since):
        return {"app": Excerpt(self.said.encode(), len(self.said))}


async def test_from_the_overview_to_the_cause_of_a_stuck_task_and_its_cure(plane, page):
    plane.endpoints = replace(plane.endpoints, jaeger_url="http://jaeger.example")
    await dashboard.up(plane)
    await log_in(page, plane)
    assert "login" not in page.url
    await expect(region(page, "Instances by zone")).to_contain_text("No instances yet")

    await plane.join(zone="east")
    await plane.complete(service("web", 3))
    await plane.publish(service("checkout", 1))

    stuck, zones = region(page, "Stuck tasks"), region(page, "Instances by zone")
    await expect(stuck).to_contain_text("RESOURCE:ENI")
    await expect(page.get_by_role("region").first).to_have_accessible_name("Stuck tasks")
    await expect(zones.get_by_role("img", name="ENI slots: 3 / 3").first).to_be_visible()
    await expect(zones.get_by_text("simulated", exact=True)).to_be_visible()
    task_id = plane.blocked("checkout")[0]["taskArn"][-32:]
    trace = stuck.get_by_role("link", name="Trace")
    await expect(trace).to_have_attribute("href", f"http://jaeger.example/trace/{task_id}")

    await stuck.get_by_role("link", name="Explain").click()

    why = region(page, "Why it is stuck")
    told = await (client := api_client(plane.endpoints)).explain(task_id)
    await expect(why).to_contain_text(told.cause.removeprefix("RESOURCE:ENI: "), ignore_case=True)
    await expect(why).to_contain_text(told.advice[0].replace("`", ""))
    await expect(why).to_contain_text("Held by web (3 tasks)")

    await plane.join(zone="west")

    await until(lambda: plane.tasks("RUNNING", service="checkout"))
    steps = [moment.what for moment in (await client.explain(task_id)).timeline]
    timeline = region(page, "Timeline").get_by_role("paragraph")
    await expect(timeline).to_have_text(steps, ignore_case=True)
    await expect(region(page, "Logs")).to_contain_text("Container app is simulated")
    await expect(why).to_have_count(0)


async def test_a_disconnected_hosts_tasks_show_as_unknown_until_it_is_back(plane, page):
    plane.settings["agent_lease"] = 60
    await dashboard.up(plane)
    async with Cable(plane.gateway_port) as cable:
        await plane.join(url=cable.url)
        await plane.complete(service("web", 2))
        await log_in(page, plane)
        await expect(region(page, "Services")).to_contain_text("steady")

        cable.cut()
        await expect(region(page, "Services")).to_contain_text("state unknown")
        await expect(region(page, "Services")).to_contain_text("0 / 2")
        await go_to(page, "Tasks")
        await expect(page.get_by_text("last seen running")).to_have_count(2)

        cable.mend()
        await expect(page.get_by_role("table").get_by_text("running", exact=True)).to_have_count(2)


async def test_a_service_shows_its_address_and_why_a_target_is_out(plane, page):
    await dashboard.up(plane)
    await plane.up_ingress()
    await plane.join()
    port = plane.reserve_port()
    await plane.complete(routed("web", 1, port=port))
    await plane.publish(routed("web", 1, port=port, env={"SIM_LISTEN_AFTER_SECONDS": 600}))
    await log_in(page, plane)
    await region(page, "Services").get_by_role("link", name="web").click()

    traffic = region(page, "Traffic")
    await expect(traffic).to_contain_text(f"http://127.0.0.1:{port}")
    await expect(traffic).to_contain_text("web.default.moorage.internal")
    await expect(traffic).to_contain_text("1 of 2 tasks in rotation")
    out = traffic.get_by_role("row").filter(has_text="It has not passed its health check yet")
    await out.get_by_role("link").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Task")
    await expect(traffic.get_by_role("row").last).to_contain_text("initial")


async def test_markup_in_a_name_a_reason_or_a_log_stays_text(plane, page):
    await dashboard.up(plane)
    runtime = Talkative()
    await plane.join(zone=MARKUP, attributes={"rack": MARKUP}, runtime=runtime)
    await plane.publish(service("web", 1, fields=member_of("attribute:rack == '<b>x</b>'")))
    ecs = Ecs(plane.endpoints)
    await ecs.register(definition("job"))
    [task] = (await ecs.run_task(taskDefinition="job", group=MARKUP, startedBy=MARKUP))["tasks"]
    await log_in(page, plane, await plane.ledger.account.create_key(MARKUP, read_only=True))

    async def shows(where, text=MARKUP):
        await expect(where).to_contain_text(text)
        await expect(page.locator("body script, #bold, img:not(.brand img)")).to_have_count(0)

    await shows(page.get_by_role("contentinfo"))
    await shows(region(page, "Stuck tasks"), "<b>x</b>")
    await region(page, "Instances by zone").get_by_role("link", name=MARKUP).click()
    await page.get_by_role("table").get_by_role("link").click()
    await shows(region(page, "Attributes"))
    await page.get_by_role("link", name=task["taskArn"][-32:][:8]).click()
    await shows(region(page, "Timeline"))
    await shows(region(page, "Logs"), f"<script>alert(1)</script>\n{MARKUP}\n")
    runtime.said += "and a later line\n"
    await shows(region(page, "Logs"), "and a later line")
    await ecs.stop_task(task=task["taskArn"], reason=MARKUP)
    await shows(region(page, "Why it was stopped"))
    await page.evaluate("name => location.hash = '#/default/services/' + name", "%3Ci%3Ex")
    await shows(page.get_by_role("main"), "There is no service named <i>x.")

    with pytest.raises(Error, match="TrustedHTML"):
        await page.evaluate("document.body.innerHTML = '<b>the policy forbids this</b>'")


async def test_by_keyboard_in_a_narrow_dark_window(plane, page):
    await dashboard.up(plane)
    await asyncio.gather(plane.join(), plane.join(cluster="staging", zone="far"))
    client = api_client(plane.endpoints)
    await plane.up("quota")
    await client.apply_quota({"queues": [queue("shop", "1h", cpu=4096)]})
    await plane.complete(member("web", 2, 1024, of="shop"))
    await plane.publish(service("long" * 50, 1, 256, 64_000))
    await client.apply_quota({"queues": [queue("shop", "1h", cpu=1024)]})
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await log_in(page, plane)

    await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
    await page.get_by_role("button", name="Theme").click()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    countdown = region(page, "Queues").get_by_text(re.compile(r"^in 5\d min"))
    await expect(countdown).not_to_have_text(await countdown.inner_text())
    await expect(region(page, "Stuck tasks")).to_be_visible()
    for number, section in enumerate(SECTIONS, 1):
        await page.keyboard.press(str(number))
        await expect(page.get_by_role("heading", level=1)).to_have_text(section)
        overflow = "[...document.querySelectorAll('main *')].filter(%s).length"
        assert await page.evaluate(overflow % "e => e.getBoundingClientRect().right > 360") == 0

    await page.keyboard.press("4")
    await expect(page.locator("tbody tr")).to_have_count(3)
    await page.keyboard.type("/web:1")
    await expect(page.locator("tbody tr")).to_have_count(2)
    await expect(page.get_by_role("searchbox")).to_be_focused()
    for key in ("Escape", "j", "j"):
        await page.keyboard.press(key)
    chosen = await page.locator("tbody tr:last-child a:focus").inner_text()
    await plane.publish(member("web", 3, 1024, of="shop"))
    await expect(page.locator("tbody tr")).to_have_count(3)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {chosen}")

    await go_to(page, "Instances")
    await page.get_by_label("Cluster").select_option("staging")
    await expect(page.get_by_role("table")).to_contain_text("far")


async def test_a_hidden_tab_asks_for_nothing(plane, page):
    await plane.up("api")
    await page.clock.install()
    await log_in(page, plane)
    hide = """hidden => {
        window.asked = 0;
        window.plainFetch ??= fetch;
        window.fetch = (...all) => (window.asked++, plainFetch(...all));
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""

    await page.evaluate(hide, True)
    await page.clock.run_for(60_000)
    assert await page.evaluate("asked") == 0

    await page.evaluate(hide, False)
    await until(lambda: page.evaluate("asked"))


async def test_behind_tls_it_tells_of_an_outage_of_lost_contact_and_of_a_revoked_key(plane, page):
    await dashboard.up(plane)
    await plane.join()
    key = await plane.ledger.account.create_key("on call", read_only=True)
    alert, zones = page.get_by_role("alert"), region(page, "Instances by zone")
    async with behind_traefik(plane) as url:
        await page.goto(f"{url}/")
        await expect(page.get_by_role("main")).to_contain_text("moorage open")
        await log_in(page, plane, key, url)
        await page.reload()
        await expect(zones).to_contain_text("1 instance")
        await expect(alert).not_to_contain_text("placement service")

        await plane.stop("placement")
        await expect(alert).to_contain_text("5 outages")
        await alert.get_by_text("5 outages").click()
        await expect(alert.get_by_text("The placement service is not running")).to_be_visible()

        await plane.stop("api")
        await expect(alert).to_contain_text(re.compile(r"Lost contact.*What you see is \d+ s old"))
        await expect(zones).to_contain_text("1 instance")

        await plane.up("api", "placement")
        await expect(alert).not_to_contain_text(re.compile("Lost contact|placement service"))

        await plane.ledger.account.revoke_key(key.id)
        await expect(page.get_by_role("main")).to_contain_text("this login was revoked")
        await expect(zones).to_have_count(0)
