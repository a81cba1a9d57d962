import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
)
SHORT_PAUSES = "{ const plain = setTimeout; window.setTimeout = (then, ms) => plain(then, ms / 4) }"

expect.set_options(timeout=40_000)


def chromium():
    names = os.environ.get("MOORAGE_TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, "These tests need chromium on PATH, or its path in MOORAGE_TEST_CHROMIUM"
    return found


@pytest.fixture
async def page(monkeypatch):
    """The test fails if a script throws, or the page tries what its policy forbids."""
    monkeypatch.setattr("moorage_api.dashboard.routes.SHARED_SECONDS", 0.1)
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        context = await browser.new_context(ignore_https_errors=True)
        await context.add_init_script(SHORT_PAUSES)
        opened = await context.new_page()
        opened.on("pageerror", lambda error: faults.append(error.message))
        opened.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        yield opened
        await browser.close()
    assert faults == []
