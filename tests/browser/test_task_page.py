"""The page of one task, in headless Chromium."""

from playwright.async_api import expect

from moorage import Client
from tests.support import dashboard
from tests.support.plane import until
from tests.support.process_agent import process_agent, running
from tests.support.specs import definition

FROM_END = "log => log.scrollHeight - log.scrollTop - log.clientHeight"


async def test_a_log_opens_at_its_end_and_follows_and_an_old_task_opens_by_a_short_id(
    plane, page, tmp_path, monkeypatch
):
    for name, value in plane.endpoints.as_env().items():
        monkeypatch.setenv(name, value)
    plane.settings["stopped_retention"] = 2
    await dashboard.up(plane)
    async with process_agent(plane, tmp_path):
        script = (
            "seq 1000; trap 'echo done; exit 0' TERM; while :; do echo $((n+=1))th; sleep .1; done"
        )
        job = definition("report", **running(script))
        [task] = (await Client().run_task({"taskDefinition": job})).task_ids
        await page.goto(f"{plane.endpoints.api_url}/#login={dashboard.ticket(plane)}")
        await expect(page.get_by_text("Live", exact=True)).to_be_visible()
        await page.goto(f"{plane.endpoints.api_url}/#/default/tasks/{task[:8]}")

        log = page.get_by_label("Log of app")
        await expect(log).to_contain_text("1000")
        assert await log.evaluate(FROM_END) < 2
        await expect(log).not_to_have_text(await log.text_content())
        assert await log.evaluate(FROM_END) < 2

        held = await log.evaluate("log => (log.scrollTop = 100, log.textContent)")
        await Client().stop_task(task)

        async def expired():
            stored = await plane.ledger.cluster("default").tasks([task])
            return plane.tasks("STOPPED") and not stored

        await until(expired)
        assert await log.evaluate("log => [log.scrollTop, log.textContent]") == [100, held]
        await log.evaluate("log => (log.scrollTop = log.scrollHeight)")
        await expect(log).to_contain_text("done")

        await page.reload()
        await expect(log).to_contain_text("done")
        await expect(page.get_by_role("region", name="Containers")).to_contain_text("exited with 0")
