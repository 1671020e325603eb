"""Chromium, kept to loopback."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    # A service worker needs a trusted certificate, so the context's own option is not enough.
    flags = ["--no-first-run", "--no-proxy-server", "--ignore-certificate-errors"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or "chromium",
            chromium_sandbox=os.geteuid() != 0,
            args=[*flags, *(f"--disable-{name}" for name in quiet)],
        )
        yield browser
        browser.close()


def new_page(browser, width=1100, height=620, **options):
    page = browser.new_context(viewport={"width": width, "height": height}, **options).new_page()
    page.context.set_default_timeout(90_000)
    page.on("dialog", lambda dialog: dialog.accept())
    return page


def signed_in(browser, link, **options):
    page = new_page(browser, **options)
    page.goto(link)
    page.get_by_role("button", name="Continue").click()
    page.wait_for_url(lambda url: "/invitations/" not in url)
    return page
