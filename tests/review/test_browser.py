import os
import re
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright

from monitor.store import models
from monitor.web.server import serving
from tests.review.helpers import PASSWORD
from tests.sites import overdose, text_of, without_tokens


@pytest.fixture
def page():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome")))
    if (executable := next(found, None)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page()
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


def trained_on(site):
    with site.store.read() as db:
        return models.in_force(db, "ct")[""].trained_on


def test_a_review_from_an_emails_link_changes_the_next_runs_training_and_email(flagged, page):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    address = f"http://127.0.0.1:{port}/dose"
    flagged.configure(f'[web]\nport = {port}\npublic_url = "{address}"')
    flagged.add(overdose("NEW4", flagged.now, 6))
    (email,) = flagged.run()
    assert "Open findings: 4 outlier." in text_of(email)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    with flagged.site() as site, serving(site):
        before = trained_on(site)
        page.goto(re.search(r'href="([^"]*/findings/4)"', text_of(email, "html"))[1])
        assert "MRN" not in without_tokens(page.content())
        page.get_by_label("Name").fill("ann")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()

        expect(page.get_by_text("MRN-NEW4")).to_be_visible()
        expect(page.locator(".charts img").first).not_to_have_js_property("naturalWidth", 0)
        page.get_by_role("radio", name="incident").check()
        page.get_by_label("Cause").select_option("manual setting")
        page.get_by_text("Add an action").click()
        page.get_by_label("What is to be done").fill("Lock the tube current")
        page.get_by_label("Owner").fill("Ann")
        page.get_by_label("Due").fill("2026-03-03")
        page.get_by_role("button", name="Save and next").click()
        expect(page.get_by_role("status")).to_have_text("F-0004 closed as incident.")
        expect(page.get_by_role("heading", level=1)).to_contain_text("F-0001")

        page.set_viewport_size({"width": 390, "height": 800})
        page.get_by_role("link", name="← Queue").click()
        page.wait_for_load_state()
        page.get_by_label("Tick every finding").check()
        page.get_by_label("F-0001").uncheck()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.get_by_label("Close as").select_option("justified")
        page.get_by_role("button", name="Save for 2 ticked").click()
        expect(page.get_by_role("status")).to_have_text("2 findings closed as justified.")

        flagged.wait(days=1)
        (email,) = flagged.run()
        assert trained_on(site) == before - 1
    assert "Open findings: 1 outlier." in text_of(email)
    assert "F-0004  action not done  3 Mar 2026  Ann" in text_of(email)
    assert all(url.startswith(address) for url in requests)
    assert complaints == []
