"""Every page in Chromium, on a desktop and a phone. With GPUWRIGHT_SCREENSHOTS=DIR, each is saved there."""

import os

import pytest
from playwright.sync_api import expect

from benchmarks.busy_portal.running import running
from benchmarks.busy_portal.site import Site
from gpuwright.services.portal.web.apps import ROUTES
from tests.portal.browser import chromium, signed_in

NOT_PAGES = ("/static/", "/invitations/", "/sign-in/", "/usage.csv", "/jobs/{job}/log", "/api/")
PAGES = [one.path for one in ROUTES if one.method == "GET" and not one.path.startswith(NOT_PAGES)]
LONG = "j.smith-with-a-long-name@institute.example.org"


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    teams = {
        "vision": {"members": ["ann", LONG], "gpu_mem": 78, "gpu_mem_per_member": 39},
        "speech": {"members": ["cat", "new"], "gpu_mem": 39},
    }
    site = Site(folder, nodes=2, cards=2, teams=teams, portal_admins=["ann"])
    for name, user, kind in (
        ("shell", "ann", "ssh"),
        ("notes", "ann", "jupyter"),
        ("smith", LONG, "code-server"),
    ):
        site.add_workspace(name, user, kind, None if kind == "jupyter" else "127.0.0.1")
    for n, (user, state) in enumerate(
        (("ann", "running"), ("ann", "waiting"), ("cat", "waiting"), ("ann", "succeeded"))
    ):
        site.add_job(f"job-{user}-x7k2p{n}", user, state)
    site.add_history(7)
    with running(site, folder) as made, chromium() as made.browser:
        yield made


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_every_page_fits_names_its_controls_and_loads_nothing_from_outside(portal, width, scheme):
    page, faults = signed_in(portal.browser, portal.invitation("ann"), width=width, color_scheme=scheme), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.url.startswith(portal.url) or faults.append(request.url))
    assert len(PAGES) >= 15
    for route in PAGES:
        path = route.format(workspace="notes" if route.endswith("open") else "shell", job="job-ann-x7k2p0")
        assert page.goto(portal.url + path).status == 200, path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        unnamed = "all => all.filter(one => !one.labels.length && !one.ariaLabel).map(one => one.name)"
        assert page.locator("input:not([type=hidden]), select, textarea").evaluate_all(unnamed) == [], path
        if folder := os.environ.get("GPUWRIGHT_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{width}{path.replace('/', '_')}.png", full_page=True)
    assert faults == []


def test_a_newcomer_reaches_the_form_by_keyboard_and_an_error_keeps_what_was_typed(portal):
    page = signed_in(portal.browser, portal.invitation("new"))
    expect(page.get_by_role("heading", name="You have no workspace yet")).to_be_visible()
    for key in ("Tab", "Enter", "Tab", "Enter"):  # Skip to the content, and follow its first link.
        page.keyboard.press(key)
    page.get_by_label("Name").fill("My Notes")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("lower-case letters")
    expect(page.get_by_label("Name")).to_have_value("My Notes")


def test_a_log_is_shown_as_text_and_a_page_follows_the_cluster(portal):
    page = signed_in(portal.browser, portal.invitation("ann"))
    page.goto(f"{portal.url}/jobs/job-ann-x7k2p1")
    expect(page.get_by_role("log")).to_have_text("epoch 1: loss 0.91\nepoch 2: loss 0.42\n")
    expect(page.get_by_text("Number 1 in the queue")).to_be_visible(timeout=30_000)
    portal.site.add_job("job-ann-x7k2p1", "ann", "running")
    expect(page.get_by_role("heading", level=1)).to_contain_text("running", timeout=30_000)
