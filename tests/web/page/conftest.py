import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, new_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, servers):
    def open_page(url, **options):
        page = servers.enter_context(new_page(browser, **options))
        page.clock.install()
        page.goto(url)
        expect(page.locator("#link")).to_have_text(re.compile("Live|No readings"))
        return page

    return open_page
