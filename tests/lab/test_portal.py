"""A researcher alone with the portal: a browser, OpenSSH, and the command without an inventory."""

import json
import os
import time

import pytest
from playwright.sync_api import expect

from gpuwright.shared import names
from tests.lab.site import eventually, run
from tests.portal.browser import chromium, signed_in

pytestmark = pytest.mark.full
expect.set_options(timeout=90_000)


def invitation(group, user):
    return group.site.json("portal", "invite", user)


def create(page, profile, name):
    page.get_by_role("link", name="New workspace").click()
    page.get_by_role("radio", name=profile).check()
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Create").click()


def in_the_browser(group, browser):
    link, began = invitation(group, "bob")["url"], time.monotonic()
    page, portal = signed_in(browser, link), link.partition("/invitations")[0]
    create(page, "jupyter", "notes")
    page.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
    page.locator(".jp-Notebook .cm-content").first.fill("!nvidia-smi -L")
    expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_visible()
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".jp-OutputArea-output")).to_contain_text("GPU 0: Tesla T4")
    print(f"From the invitation to a cell's output: {time.monotonic() - began:.0f} s")

    # The notebook's page cannot read the portal, nor post to it.
    tries = """async portal => {
        const stop = {method: "POST", mode: "no-cors", credentials: "include"};
        await fetch(`${portal}/workspaces/notes/stop`, stop).catch(() => null);
        return [await fetch(portal, {credentials: "include"}).then(() => "read", () => ""), document.cookie];
    }"""
    assert page.evaluate(tries, portal) == ["", ""]

    own = page.context.new_page()
    own.on("dialog", lambda dialog: dialog.accept())
    own.goto(f"{portal}/new-job")
    own.get_by_label("Command").fill("ls *.ipynb; nvidia-smi -L")
    own.get_by_role("button", name="Submit").click()
    expect(own.get_by_role("log")).to_contain_text("Untitled.ipynb\nGPU 0: Tesla T4")
    expect(own.get_by_role("heading", level=1)).to_contain_text("succeeded")

    kernels = group.running("vision")
    group.site.lab.kubectl(
        "delete", "pods", "-n", "kube-system", "-l", f"app.kubernetes.io/name={names.PORTAL}"
    )
    group.site.lab.kubectl("rollout", "status", "-n", "kube-system", f"deployment/{names.PORTAL}")
    status = "fetch('/api/kernels').then(answer => answer.json()).then(all => all.length, () => 0)"
    assert eventually(lambda: page.evaluate(status), "the notebook to reconnect") == 1
    assert group.running("vision") == kernels

    admin = signed_in(browser, invitation(group, "admin")["url"])
    expect(admin.locator(".gpu li", has_text="bob")).to_contain_text("2 GiB")
    admin.goto(f"{portal}/admin/work")
    admin.get_by_role("link", name="Stop notes").click()
    admin.get_by_label("Reason").fill("the card is needed")
    admin.get_by_role("button", name="Stop it").click()
    admin.wait_for_url("**/admin/work")
    admin.goto(f"{portal}/admin/log")
    expect(admin.get_by_role("row").nth(1)).to_contain_text("stopped the workspace notes")
    own.goto(f"{portal}/usage?since=24h")
    expect(own.get_by_role("rowheader", name="vision")).to_be_visible()

    own.goto(f"{portal}/workspaces/notes")
    expect(own.get_by_text("admin said: the card is needed")).to_be_visible()
    own.get_by_label("GPU memory").fill("3")
    own.get_by_role("button", name="Resize").click()
    expect(own.get_by_text("3 GiB of a GPU")).to_be_visible()
    own.get_by_label("To delete the files").fill("notes")
    own.get_by_role("button", name="Delete").click()
    expect(own.get_by_text("You have no workspace yet")).to_be_visible()

    create(own, "code-server", "code")
    expect(own.locator(".monaco-workbench .part.sidebar")).to_be_attached()
    own.goto(portal)
    own.get_by_role("button", name="Stop code").click()
    expect(own.get_by_role("button", name="Start and open code")).to_be_visible()


def with_the_command(group):
    site, invited = group.site, invitation(group, "ann")
    env = {"XDG_CONFIG_HOME": str(site.folder / "config"), "KUBECONFIG": os.devnull}

    def gpuwright(*words, **options):
        return run("gpuwright", *words, env=env, **options)

    gpuwright("login", invited["url"], "--fingerprint", invited["certificate_sha256"])
    gpuwright("workspace", "create", "box", "--profile=ssh", "--gpu-mem=0", "--node=gpu2")
    (config := site.folder / "ssh_config").write_text(
        gpuwright("workspace", "connect", "box", f"--identity={group.key}").stdout
    )
    assert "is stopped" in gpuwright("workspace", "stop", "box").stdout

    (site.folder / "job.sh").write_text("nvidia-smi -L; exit 3\n")
    copied = run("scp", "-F", str(config), str(site.folder / "job.sh"), "box:")
    assert "box is stopped. Starting it" in copied.stderr
    assert (
        "has no rsync"
        in run("ssh", "-F", str(config), "box", "rsync -V >/dev/null; exit 127", code=127).stderr
    )

    at_home = run("ssh", "-F", str(config), "box", "gpuwright job run --gpu-mem 2 -- sh job.sh", code=3)
    assert "Tesla T4" in at_home.stdout
    run("ssh", "-F", str(config), "box", "gpuwright job run --gpu-mem 2 --no-home --node gpu1 -- nvidia-smi")
    jobs = json.loads(gpuwright("job", "list", "--json").stdout)["jobs"]
    assert [(one["user"], one["node"], one["exit_code"]) for one in jobs] == [
        ("ann", "gpu2", 3),
        ("ann", "gpu1", 0),
    ]
    assert (
        "over quota: ann in the team vision"
        in gpuwright("workspace", "update", "box", "--gpu-mem=9", code=1).stderr
    )

    site.variables["gpuwright_teams"]["vision"]["members"].remove("ann")
    site.gpuwright("apply", "--yes", "--only=teams,portal,workspaces")
    assert "your access has ended" in gpuwright("job", "list", code=2).stderr
    assert (
        "Permission denied"
        in run("ssh", "-F", str(config), "-oBatchMode=yes", "box", "true", code=255).stderr
    )


@pytest.fixture
def ready(group):
    group.site.set(profiles={})
    assert {one["name"]: one["status"] for one in group.apply()["checks"]}["portal"] == "passed"
    return group


def test_a_person_with_only_a_browser_runs_a_cell_a_job_and_vs_code(ready):
    with chromium() as browser:
        in_the_browser(ready, browser)


def test_the_command_and_one_ssh_address_need_no_inventory(ready):
    with_the_command(ready)
