"""Each page shows the figures that the commands print."""

import re

import pytest
from playwright.async_api import expect

from moorage import Client
from moorage_cli.commands.instances import print_instances
from moorage_cli.commands.quota import print_queues
from moorage_cli.commands.services import print_services
from moorage_cli.commands.tasks import print_tasks
from tests.support import dashboard
from tests.support.browser import log_in, region, visit
from tests.support.plane import until
from tests.support.specs import member, queue


@pytest.fixture
def printed(plane, monkeypatch, capsys):
    """Runs a command, and returns the words of each line."""
    for name, value in (plane.endpoints.as_env() | {"COLUMNS": "400"}).items():
        monkeypatch.setenv(name, value)

    async def run(command):
        capsys.readouterr()
        await command
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


async def compare_every_page(page, printed):
    """Returns what `moorage services` has under RUNNING."""
    [_, (_, _, running, *_)] = await printed(print_services("default", False))
    _, *tasks = await printed(print_tasks("default", None, False, False))
    _, *hosts, _ = await printed(print_instances("default", False, False))
    queues = await printed(print_queues("default", False))
    rows = page.locator("tbody tr")

    await visit(page, "overview")
    figures = page.locator(".figure b")
    await expect(figures).to_have_text(["0", running.split("/")[0], "1", str(len(hosts))])
    for route in "overview", "services", "services/web":
        await visit(page, route)
        await expect(page.locator(".meter:has(.stages) b")).to_have_text(
            running.replace("/", " / ")
        )

    await visit(page, "tasks")
    await expect(rows).to_have_count(len(tasks))
    for task_id, _, state, *_ in tasks:
        badge = rows.filter(has_text=task_id).locator(".badge").first
        await expect(badge).to_have_text(state.lower())

    await visit(page, "instances")
    reserved = {}
    for short_id, count, *cells in hosts:
        (free, size), *_ = (map(int, each.split("/")) for each in cells if "/" in each)
        reserved[short_id] = size - free, size
        row = rows.filter(has=page.locator(f"a[href*='/{short_id}']"))
        await expect(row.locator("[data-label=Tasks]")).to_have_text(re.compile(rf"^{count}\D*$"))
        await expect(row.locator("[data-label=CPU] b")).to_have_text(in_vcpu(size - free, size))
    total = in_vcpu(*map(sum, zip(*reserved.values(), strict=True)))
    await expect(region(page, "Reserved").locator("b").first).to_have_text(total)
    links = [await each.get_attribute("href") for each in await rows.get_by_role("link").all()]
    in_order = [reserved[each[-32:][:8]] for each in links]
    assert in_order == sorted(in_order, reverse=True)

    await visit(page, "queues")
    at = next(at for at, words in enumerate(queues) if words[0] == "root.shop:")
    _, _, used, _, limit = queues[at + 1]
    shop = page.get_by_role("article", name="root.shop")
    await expect(shop.get_by_role("link").first).to_have_text(f"{queues[at][1]} tasks")
    await expect(shop.locator(".legend b").first).to_have_text(in_vcpu(int(used), int(limit)))
    return running


def in_vcpu(used, whole):
    return f"{used / 1024:g} / {whole / 1024:g} vCPU"


async def test_during_a_rollout_and_after_a_host_dies(plane, page, printed):
    plane.settings["agent_lease"] = 1
    await dashboard.up(plane, stuck_after=600)
    await plane.up("quota")
    await Client().apply_quota({"queues": [queue("shop", "1h", cpu=16384)]})
    dying = await plane.join()
    await plane.join()
    web = {"of": "shop", "network": "bridge"}
    await plane.complete(member("web", 6, 512, **web))
    await plane.publish(member("web", 6, 512, **web, env={"SIM_START_SECONDS": 1000}))
    await until(lambda: len(plane.tasks("STARTING")) == 6)
    await log_in(page, plane)

    assert await compare_every_page(page, printed) == "6/6"

    await plane.stop("deployment")  # So that the figures hold still once the tasks are lost.
    dying.running.cancel()
    await until(lambda: len(plane.tasks("STOPPED", on=dying)) == 6)

    assert await compare_every_page(page, printed) == "3/6"
