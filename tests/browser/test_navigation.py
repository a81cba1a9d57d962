"""Moving through lists, and logging in and out, also when the network is slow or cut."""

import asyncio

from playwright.async_api import expect

from moorage_api.dashboard import sessions
from tests.support import dashboard
from tests.support.api import api_client
from tests.support.browser import behind_traefik, log_in, visit
from tests.support.plane import until
from tests.support.specs import member, queue, service


async def test_paging_filters_and_a_queues_links(plane, page):
    await dashboard.up(plane)
    await plane.up("quota", "preemption")
    await plane.join("m5.4xlarge")
    client, child = api_client(plane.endpoints), queue("shop.web", "never")
    await client.apply_quota({"queues": [queue("shop", "1h"), child]})
    await plane.complete(member("web", 110, 64, 64, of="shop.web", network="bridge"))
    await plane.complete(service("db", 1))
    await log_in(page, plane)
    await visit(page, "tasks")
    rows, pager = page.locator("tbody tr"), page.get_by_role("navigation", name="Pages")

    await pager.get_by_text("Next").click()
    await expect(pager).to_contain_text("51\N{EN DASH}100 of 111")
    await expect(rows.first).to_be_in_viewport()
    await rows.last.get_by_role("link").first.click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("Task ")
    await page.go_back()
    await expect(rows.nth(49)).to_be_in_viewport()

    answering = asyncio.Event()

    async def slowly(route):
        await answering.wait()
        await route.continue_()

    await page.route("**/tasks?service=db", slowly)
    await page.get_by_label("Filter by service").select_option("db")
    await expect(page.get_by_role("main")).to_have_attribute("aria-busy", "true")
    await expect(rows.first).to_be_hidden()
    answering.set()
    await expect(rows).to_have_count(1)
    await expect(rows).to_be_visible()

    await client.apply_quota({"queues": [queue("shop", "1h", cpu=6400), child]})
    await visit(page, "queues")
    card = page.get_by_role("article", name="root.shop.web")
    await expect(card).to_contain_text("Its tasks may be preempted root.shop is over its max")
    await client.apply_quota({"queues": [queue("shop", "0s", cpu=6400), child]})
    await card.get_by_role("link", name="10 waiting").click()
    await expect(rows).to_have_count(10)
    await page.go_back()
    await card.get_by_role("link", name="Preempted tasks").click()
    await expect(page.locator("tbody .badge", has_text="preempted")).to_have_count(10)


async def test_a_login_behind_a_proxy_keeps_its_view_expires_and_ends(plane, page, monkeypatch):
    await dashboard.up(plane)
    await plane.publish(service("web", 0))
    main, title = page.get_by_role("main"), page.get_by_role("heading", level=1)
    async with behind_traefik(plane) as url:
        await page.goto(f"{url}/#/default/services/web")
        await expect(main).to_contain_text("You are not logged in")
        with monkeypatch.context() as patch:
            patch.setattr(sessions, "SESSION_SECONDS", 2)
            await page.goto("about:blank")
            await page.goto(f"{url}/#login={dashboard.ticket(plane)}")
            await expect(main).to_contain_text("This login has ended")

        await log_in(page, plane, url=url)
        await expect(title).to_have_text("web")
        await page.get_by_role("button", name="Scale").click()
        await page.keyboard.type("2\n")
        await until(lambda: len(plane.tasks()) == 2)

        await page.context.set_offline(True)
        await page.get_by_role("button", name="Log out").click()
        await expect(page.get_by_role("alert")).to_contain_text("You are still logged in")
        await page.context.set_offline(False)
        await page.get_by_role("button", name="Try again").click()
        await expect(main).to_contain_text("You have logged out")
