"""Headless Chromium for the page's tests, its benchmark and its picture. It opens files only."""

import contextlib
import os
import shutil

NO_BROWSER = "needs Chromium or Chrome on PATH, or its path in MODTESTS_BROWSER"
_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def find_browser():
    return os.environ.get("MODTESTS_BROWSER") or next(filter(None, map(shutil.which, _NAMES)), None)


@contextlib.contextmanager
def launch():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_browser(), args=_OFFLINE) as browser,
    ):
        yield browser


def open_report(page, path, fragment=""):
    """Returns once the script has drawn everything."""
    page.goto(path.resolve().as_uri() + fragment)
    page.locator("#status").wait_for(state="detached")
