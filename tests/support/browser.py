"""Real headless Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require

_PATIENCE_MILLISECONDS = 60_000
# Only loopback resolves, so neither the browser nor a page can reach anything else.
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def chromium():
    """Slow to start: share one in a module-scoped fixture."""
    program = require("chromium")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[_OFFLINE, "--no-proxy-server"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def new_page(browser, **options):
    """`page.errors` lists uncaught exceptions and console errors, and `page.requested` every URL asked for."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(_PATIENCE_MILLISECONDS)
        page = context.new_page()
        page.errors, page.requested = [], []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
