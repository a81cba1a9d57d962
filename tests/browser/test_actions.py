"""Changing a cluster from the dashboard, and following a release there."""

import re

from playwright.async_api import expect

from tests.support import dashboard
from tests.support.api import api_client
from tests.support.browser import log_in, region, visit
from tests.support.plane import until
from tests.support.routed_specs import routed
from tests.support.specs import member, queue, service, with_breaker

CANARY = {
    "deploymentConfiguration": {
        "strategy": "CANARY",
        "canaryConfiguration": {"canaryPercent": 20, "canaryBakeTimeInMinutes": 60},
        "lifecycleHooks": [{"targetType": "PAUSE", "lifecycleStages": ["POST_SCALE_UP"]}],
    }
}


async def press(page, label):
    await page.get_by_role("main").get_by_role("button", name=label).first.click()
    return page.get_by_role("dialog")


async def confirm(page, label):
    dialog = await press(page, label)
    await dialog.get_by_role("button", name=label).click()
    await expect(dialog).to_have_count(0)


async def test_scaling_rolling_back_stopping_and_draining_need_a_confirmation(plane, page):
    await dashboard.up(plane)
    agent = await plane.join()
    await plane.complete(service("web", 1))
    await log_in(page, plane)
    await visit(page, "services/web")

    dialog = await press(page, "Scale")
    await dialog.get_by_label("Desired count").fill("3")
    await dialog.get_by_role("button", name="Cancel").click()
    await press(page, "Scale")
    await dialog.get_by_label("Desired count").fill("99999999")
    await page.keyboard.press("Enter")
    await expect(dialog.get_by_role("alert")).to_contain_text("desiredCount")
    assert (await plane.cluster()).services["web"].spec.desired == 1
    await dialog.get_by_label("Desired count").fill("2")
    await page.keyboard.press("Enter")
    await expect(region(page, "Rollout")).to_contain_text("2 / 2")
    await expect(region(page, "History")).to_contain_text("desiredCount 1 → 2")

    await plane.complete(service("web", 1, env={"V": 2}))
    latest = region(page, "History").get_by_role("row").nth(1)
    await expect(latest).to_contain_text(re.compile("web:2.*completed"))
    await expect(await press(page, "Roll back")).to_contain_text("Roll web back to web:1?")
    await dialog.get_by_role("button", name="Roll back").click()
    await expect(page.locator("table.tasks tbody tr")).to_have_text([re.compile("web:1running")])

    await page.locator("table.tasks a.id").click()
    await confirm(page, "Stop")
    await expect(region(page, "Why it was stopped")).to_contain_text("stopped from the dashboard")
    await until(
        lambda: any(each["taskArn"][-32:] not in page.url for each in plane.tasks("RUNNING"))
    )

    await visit(page, f"instances/{agent.instance_id}")
    await confirm(page, "Drain")
    await expect(region(page, "Drain")).to_contain_text("web: unable to drain")
    await confirm(page, "End the drain")
    assert not (await plane.instance(agent)).draining

    await log_in(page, plane, await plane.ledger.account.create_key("guest", read_only=True))
    await expect(page.get_by_role("contentinfo")).to_contain_text("guest, which is read-only")
    await visit(page, "services/web")
    await expect(region(page, "History")).to_be_visible()
    await expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


async def test_a_bound_key_sees_its_own_queues_and_cannot_drain(plane, page):
    await dashboard.up(plane)
    await plane.up("quota")
    await api_client(plane.endpoints).apply_quota({"queues": [queue("shop"), queue("blog")]})
    agent = await plane.join()
    await plane.complete(member("cart", 1, of="shop"))
    await plane.complete(member("posts", 1, of="blog"))

    await log_in(page, plane, await plane.ledger.account.create_key("ann", False, ["root.shop"]))
    await expect(page.get_by_role("contentinfo")).to_contain_text("It sees only root.shop")
    main = page.get_by_role("main")
    for route in "services", "tasks", "queues", f"instances/{agent.instance_id}":
        await visit(page, route)
        await expect(main).to_contain_text(re.compile(r"cart|root\.shop"))
        await expect(main).not_to_contain_text(re.compile("posts|blog"))
    await expect(main.get_by_role("button", name="Drain")).to_have_count(0)
    await visit(page, "services/cart")
    await expect(main.get_by_role("button", name="Scale")).to_be_visible()


async def test_a_canary_is_promoted_and_rolled_back_and_a_failure_stays_in_view(plane, page):
    await dashboard.up(plane)
    await plane.up_ingress()
    await plane.join("m5.4xlarge", trunking=True)
    web = {"port": plane.reserve_port(), "deregistrationDelay": "0s"}
    await plane.complete(routed("web", 2, **web))
    position = await plane.publish(routed("web", 2, **web, env={"V": 2}) | CANARY)
    await log_in(page, plane)
    await visit(page, "services/web")
    release, weights = region(page, "Release"), page.get_by_role("list", name="Weights")

    await expect(release).to_contain_text("Paused until it is promoted")
    await expect(weights).to_contain_text("100% to web:1")
    await confirm(page, "Promote")
    await expect(weights).to_contain_text("20% to web:2")
    await expect(release.locator("[aria-current]")).to_contain_text("20%")

    await confirm(page, "Roll back")
    assert (await plane.answer(position))["result"] == "failed"
    await expect(region(page, "Rolled back")).to_contain_text("web:2 was rolled back to web:1")
    await expect(region(page, "History")).to_contain_text("rolled back")

    crashing = {"SIM_EXIT_AFTER_SECONDS": 0, "SIM_EXIT_CODE": 3}
    await plane.complete(service("job", 1))
    await plane.deploy(with_breaker(service("job", 1, env=crashing)))
    await plane.until_ledger(lambda cluster: cluster.services["job"].status.steady)
    await visit(page, "services?find=job")
    await expect(page.locator("tbody .badge")).to_have_text("rolled back")
    await page.get_by_role("link", name="job", exact=True).click()
    await expect(region(page, "Rolled back")).to_contain_text("3 tasks of job:2 failed")
    await page.get_by_role("link", name="Output of a failed task").click()
    await expect(region(page, "Containers")).to_contain_text("exited with 3")
    await expect(region(page, "Logs")).to_contain_text("Container app is simulated")
