"""Chromium, kept to loopback."""

import contextlib
import os
from pathlib import Path

from tests import jobs

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = jobs.program("chromium")
        with contextlib.closing(playwright.chromium.launch(executable_path=path, args=QUIET)) as b:
            yield b


def overflow(page, width):
    """How far the page scrolls sideways in so wide a window."""
    page.set_viewport_size({"width": width, "height": 900})
    page.wait_for_timeout(500)
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{len(list(Path(folder).iterdir()))}.png", full_page=True)
    return max(0, page.evaluate("document.documentElement.scrollWidth") - width)
