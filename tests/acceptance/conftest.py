"""Real Chromium for the dashboard's tests. CHROMIUM names the program where it is not on PATH."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

NAMES = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 720}


# Playwright keeps an event loop running in this thread, which other modules' tests cannot have.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        program = CHROMIUM or shutil.which(playwright.chromium.executable_path)
        if not program and not os.environ.get("CI"):
            pytest.skip("Chromium is missing; install it, or name its program in CHROMIUM")
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def viewport(request):
    """Runs a test at both widths. Every page that the test opens has this size."""
    return request.param


@pytest.fixture
def open_page(browser, request):
    """Opens a page with cookies of its own on the service at a URL.

    The test fails on a script error, a request to anywhere else, or an error status that is not
    among those `allowed`.
    """
    size = request.getfixturevalue("viewport") if "viewport" in request.fixturenames else DESKTOP
    faults = []

    def opened(url, allowed=()):
        context = contexts.enter_context(browser.new_context(base_url=url, viewport=size))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda r: r.url.startswith(url) or faults.append(r.url))
        context.on(
            "response", lambda r: r.status < 400 or r.status in allowed or faults.append(r.url)
        )
        return context.new_page()

    with contextlib.ExitStack() as contexts:
        yield opened
    assert not faults


@pytest.fixture
def page(browser, service, open_page):
    return open_page(service.url)
