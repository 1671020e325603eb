"""Signing in with Chromium at npm's oidc-provider."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.busy_portal.running import free_ports, running
from benchmarks.busy_portal.site import Site
from gpuwright.lab.build import conda
from gpuwright.lab.build.cache import Cache
from tests.portal.browser import chromium, new_page

PACKAGE = "oidc-provider@9.16.1"


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    folder, ports, port = tmp_path_factory.mktemp("provider"), free_ports(), free_ports().web
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpuwright/provider")
    root.mkdir(parents=True, exist_ok=True)
    cache = Cache(root, print)
    programs = conda.environment(cache, "node", "nodejs=22") / "bin"
    env = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    install = [
        programs / "npm",
        "install",
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        PACKAGE,
        "--prefix",
    ]
    packages = cache.get("provider", PACKAGE, lambda to: subprocess.run([*install, to], env=env, check=True))
    (folder / "node_modules").symlink_to(packages / "node_modules")
    (folder / "oidc").mkdir()
    (folder / "oidc/client-secret").write_text("shared secret\n")
    script = shutil.copy(Path(__file__).with_name("provider.mjs"), folder)
    oidc = {
        "issuer": f"http://127.0.0.1:{port}",
        "client_id": "portal",
        "secret": "oidc",
        "admin_groups": ["ops"],
    }
    site = Site(folder, 1, 1, teams={"vision": {"groups": ["lab-vision"], "gpu_mem": 14}}, portal_oidc=oidc)
    argv = [programs / "node", script, str(port), f"https://127.0.0.1:{ports.web}/sign-in/callback"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as provider:
        try:
            assert "listening\n" in iter(provider.stdout.readline, "")
            with running(site, folder, ports) as made, chromium() as made.browser:
                yield made
        finally:
            provider.terminate()


def sign_in(portal, user, path="/"):
    page = new_page(portal.browser)
    page.goto(portal.url + path)
    page.get_by_role("link", name="Sign in with your organisation").click()
    page.locator("[name=login]").fill(user)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    with page.expect_request("**/sign-in/callback*") as callback:
        page.get_by_role("button", name="Continue").click()
    page.wait_for_url(f"{portal.url}/**")
    return page, callback.value.url


def test_a_group_makes_a_member_who_lands_on_the_page_that_they_asked_for(portal):
    page, callback = sign_in(portal, "dora@example.org", "/account")
    assert "Teams: vision." in page.inner_text("main")
    assert page.goto(f"{portal.url}/admin/gpus").status == 403
    assert page.goto(callback).status == new_page(portal.browser).goto(callback).status == 400
    assert "error" not in portal.control("check")
    portal.control("revoke", user="dora@example.org")
    page.goto(portal.url)
    assert "/sign-in" in page.url


@pytest.mark.parametrize(
    ("user", "shown"),
    [
        ("boss", "GPU 0 · NVIDIA A100"),
        ("guest", "you are in no team here"),
        ("fake", "has not verified your e-mail"),
    ],
)
def test_an_admins_group_makes_an_admin_and_others_are_told_why_not(portal, user, shown):
    assert shown in sign_in(portal, f"{user}@example.org")[0].inner_text("main")
