"""A cluster that the last release provisioned, upgraded while people work on it."""

import json
import sys

import pytest
import yaml

from gpuwright.shared import names
from tests.lab.site import ROOT, changed, run
from tests.lab.test_kernels import ask_gateway
from tests.lab.workspaces import HOMES, Workspaces
from tests.unit.released.outputs import shape

pytestmark = pytest.mark.full

RELEASE = ROOT / "tests/unit/released/0.1.0"


class Release:
    """The released commit's command, with those of the lab's settings that it knows."""

    def __init__(self, site):
        self.site, self.folder = site, site.folder / "release"
        self.folder.mkdir()
        archive = str(self.folder / "source.tar")
        run("git", "archive", "--output", archive, (RELEASE / "commit.txt").read_text().strip(), "src")
        run("tar", "--extract", "--file", archive, cwd=self.folder)

    def __call__(self, *arguments):
        known = (RELEASE / "interface.txt").read_text().splitlines()
        variables = {
            name: value
            for name, value in self.site.variables.items()
            if name in known or not name.startswith("gpuwright_")
        }
        # The lab has no stand-in for that release's TensorFlow image.
        variables["gpuwright_tensorflow_image"] = self.site.image("tensorflow")
        variables["gpuwright_workspace_image"] = self.site.image("cuda")
        del variables["gpuwright_mode"]  # That release has no mixed nodes.
        inventory = self.folder / "hosts.yml"
        inventory.write_text(yaml.safe_dump({"all": {**self.site.document["all"], "vars": variables}}))
        command = (sys.executable, "-m", "gpuwright", *arguments, "-i", str(inventory))
        return run(*command, env={"PYTHONPATH": str(self.folder / "src")}, cwd=self.folder)


@pytest.fixture
def workspace(untouched):
    yield Workspaces(untouched)
    Workspaces(untouched).clear()


def running_work(site):
    """The UID and the containers of each workspace, kernel, gateway and user's pod."""
    return {
        pod["metadata"]["name"]: (
            pod["metadata"]["uid"],
            [one["containerID"] for one in pod["status"]["containerStatuses"]],
        )
        for pod in site.get(
            "pods", "-A", "--field-selector=metadata.namespace!=kube-system,status.phase=Running"
        )
        if "deletionTimestamp" not in pod["metadata"]
    }


def plugin_image(site):
    plugin = site.get("daemonset", "-n", "kube-system", "gpuwright-device-plugin")
    return plugin["spec"]["template"]["spec"]["containers"][-1]["image"]


def in_workspace(site, name, script):
    command = ("exec", "-n", "gpuwright", f"deploy/workspace-{name}", "-c", "workspace", "--")
    return site.lab.kubectl(*command, "sh", "-c", script).stdout


def test_an_upgrade_restarts_no_work_and_the_old_journals_still_undo(workspace):
    site, old = workspace.site, Release(workspace.site)
    original, key = site.all_files(), workspace.key("ann")
    asking = {
        name: site.variables.pop(name) for name in ("gpuwright_require_booking", "gpuwright_enforcement")
    }
    small = {"cpu": "100m", "memory": "128Mi", "node": "gpu1"}
    shell = {"kind": "ssh", "gpu_mem": 2, "keys": [key.read_text().strip()], **small}
    site.set(workspaces={"dev": shell, "book": {"kind": "jupyter", **small}})
    old("apply", "--yes")
    before_second_run = site.all_files()
    site.set(registry_mirrors=["http://mirror.lab.test"])
    old("apply", "--yes", "--only", "runtime")
    # That release offered the driver's reserve too, so this is one unit more than the card has now.
    site.start(site.pod("full", share=15, node="gpu2"))
    old("workspace", "create", "ann", "--kind=ssh", "--gpu-mem=2", "--cpu=100m", f"--key={key}")
    kernel = ask_gateway(site, "POST", "kernels", {"name": "tensorflow", "env": {"KERNEL_USERNAME": "u"}})
    for name in ("dev", "book", "ann"):
        in_workspace(site, name, f"echo by {name} >~/work.txt")
    work, old_image = running_work(site), plugin_image(site)
    assert f"kernel-{kernel['id']}" in work
    reports = [("inspect",), ("workspace", "list"), ("why", f"gpuwright/kernel-{kernel['id']}")]
    shapes = [set(shape(json.loads(old(*command, "--json").stdout), "")) for command in reports]

    toolkit = site.files("gpu1", "/etc/nvidia-container-runtime /var/lib/gpuwright-limits")
    upgrade = site.json("apply", "--yes")
    assert plugin_image(site) != old_image
    assert running_work(site) == work
    waiting = [note["step"] for note in upgrade["notes"] if "update" in note["text"]]
    assert waiting == ["gateway", "workspaces", "workspaces"]
    assert {check["status"] for check in upgrade["checks"] if check["host"] != "gpu2"} == {"passed"}
    site.sh("gpu2", "systemctl restart kubelet")
    site.gpuwright("plan", "--exit-code")
    assert changed(site.playbook("site")) == []
    assert running_work(site) == work
    [card] = [
        card for node in site.json("inspect")["nodes"] if node["name"] == "gpu2" for card in node["cards"]
    ]
    assert (card["total"], card["booked"], card["free"]) == (14, 15, 0)
    assert site.cards_in("full") == [card["uuid"]]
    site.lab.kubectl("delete", "pod", "full")
    for command, promised in zip(reports, shapes, strict=True):
        assert promised <= set(shape(site.json(*command), ""))
    assert workspace("connect", "ann", command=["cat", "work.txt"]).stdout == "by ann\n"

    workspace("stop", "dev")
    workspace("start", "dev")
    assert plugin_image(site) in json.dumps(workspace.objects("pods", "dev"))
    assert in_workspace(site, "dev", "cat ~/work.txt && touch ~/more") == "by dev\n"
    work = running_work(site)

    # A cluster that has not asked for limits gets none, and one that asks waits for the older pods.
    assert site.files("gpu1", "/etc/nvidia-container-runtime /var/lib/gpuwright-limits") == toolkit
    assert in_workspace(site, "dev", "ls -d /etc/ld.so.preload /run/nvidia-container-devices || true") == ""
    site.variables.update(asking)
    assert "gpuwright_require_booking is waiting" in site.gpuwright("plan").text
    site.set(require_booking=False, enforcement="off")

    site.gpuwright("rollback", "--yes")
    assert plugin_image(site) == old_image
    site.gpuwright("rollback", "--yes")
    assert site.all_files() == before_second_run
    assert running_work(site) == work

    site.gpuwright("remove", "--yes")
    assert site.all_files() == original
    assert site.get("pods", "-A", "-l", names.WORKSPACE_LABEL) == []
    kept = "".join(site.sh(host, f"cat {HOMES}/*/work.txt", check=False) for host in ("gpu1", "gpu2"))
    assert sorted(kept.splitlines()) == ["by ann", "by book", "by dev"]
