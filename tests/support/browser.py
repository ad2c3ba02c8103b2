"""Debian's Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import program


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def drawn(page):
    """Wait until every chart shows what was last chosen."""
    page.wait_for_selector("body[data-drawn=true]")
    return page
