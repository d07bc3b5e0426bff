"""A real browser, for the dashboard's tests."""

import shutil

import pytest

from tests.support.servers import missing

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    """It fails the test on a script error, a dialog, or a request to anywhere but the daemon."""
    # Late, since `make test` runs other tests of this folder without installing it.
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser:
        opened, faults = browser.new_page(), []
        opened.on("pageerror", faults.append)
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield opened
        assert faults == []
