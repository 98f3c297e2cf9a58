import os
import shutil
from pathlib import Path

import pytest

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "services.settings.server": "data:,",
    "dom.push.connection.enabled": False,
}
PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}


@pytest.fixture(scope="module")
def browsers():
    """Starts each browser when a test first asks for it. Playwright holds the event loop, so it ends with the file."""
    from playwright.sync_api import Error, sync_playwright

    started, too_old = {}, set()

    def browser(name):
        found = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
        if not found:
            is_needed = name == "chromium" and os.environ.get("CI") == "true"
            (pytest.fail if is_needed else pytest.skip)(f"needs {name} on the PATH")
        if name not in started and name not in too_old:
            options = {"args": QUIET_CHROMIUM}
            if name == "firefox":  # this channel drives a stock Firefox, through WebDriver BiDi
                options = {"channel": "moz-firefox", "firefox_user_prefs": QUIET_FIREFOX}
            started[name] = getattr(playwright, name).launch(executable_path=found, **options)
            try:
                started[name].new_context().close()
            except Error as error:
                if "unknown command" not in error.message:
                    raise
                started.pop(name).close()
                too_old.add(name)
        if name in too_old:
            pytest.skip(f"this {name} is too old for this Playwright")
        return started[name]

    with sync_playwright() as playwright:
        yield browser


@pytest.fixture
def visit(request, browsers):
    """Opens a page far from UTC, in Chromium unless the test is marked `in_both_browsers`.

    Any error fails the test, and so does a request for anything but our own pages.
    """
    browser = browsers(getattr(request, "param", "chromium"))
    contexts, faults = [], []

    def open_page(place, width=1280, **options):
        address = place.as_uri() if isinstance(place, Path) else place
        folder = address.rpartition("/")[0]
        contexts.append(
            browser.new_context(timezone_id="Asia/Tokyo", viewport={"width": width, "height": 900}, **options)
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(100_000)
        page.on("request", lambda request: request.url.startswith((folder, "data:")) or faults.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
