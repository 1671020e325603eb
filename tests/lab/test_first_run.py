"""From GPU hosts to a verified cluster and back, as installed from a wheel."""

import json
import re
import shutil
import types

import pytest

from gpuwright.cli import demo_group
from tests.lab.group import clear_teams
from tests.lab.installing import Installation
from tests.lab.site import changed
from tests.portal.browser import chromium, signed_in


def bystanders(site):
    status = site.get("pod", "bystander")["status"]["containerStatuses"][0]
    docker = site.sh("gpu1", "docker inspect -f '{{json .State}}' bystander")
    return status["containerID"], status["state"], docker


def portal_pages(link, wheel):
    """The text of some pages, for the admin of the demo's link and for a researcher."""
    texts, portal = {}, link.partition("/invitations")[0]
    as_cat = wheel.run("gpuwright", "lab", "portal", "--user", "cat").stdout.strip()
    with chromium() as browser:
        for start, paths in ((link, ("/admin/gpus", "/admin/usage")), (as_cat, ("/jobs",))):
            page = signed_in(browser, start)
            for path in paths:
                page.goto(portal + path)
                texts[path] = page.inner_text("main")
    return texts


def state(site):
    return site.all_files(), site.get("configmap", "-n", "kube-system", "kubeadm-config")["data"]


@pytest.fixture(scope="module")
def demo(labs, tmp_path_factory):
    """What was seen before and after `gpuwright demo`. Its pods are gone again."""
    folder = tmp_path_factory.mktemp("wheel")
    site, wheel = labs.untouched(folder), Installation(folder, "wheel")
    original = state(site)
    site.start(site.pod("bystander", node="gpu1"))
    image = site.variables["gpuwright_cuda_image"]
    site.sh("gpu1", f"docker run --detach --name bystander --network none {image} sleep 86400")
    try:
        before = bystanders(site)
        output = wheel.run("gpuwright", "demo").text
        after = bystanders(site)
        site.variables.update(demo_group.SETTINGS)
        pages = portal_pages(re.findall(r"https://\S+/invitations/\S+", output)[0], wheel)
        cards = [card for node in site.json("inspect")["nodes"] for card in node["cards"]]
        for card in cards:
            card["pods"] = [pod for pod in card["pods"] if not pod["user"]]
        shared = max(cards, key=lambda card: len(card["pods"]))
        seen = [
            site.lab.kubectl("exec", "-n", pod["namespace"], pod["name"], "--", "nvidia-smi", "-L").stdout
            for pod in shared["pods"]
        ]
    finally:
        site.sh("gpu1", "docker rm --force bystander")
        site.lab.kubectl("delete", "pod", "bystander")
        site.lab.kubectl("delete", "namespace", "gpuwright-demo", "--ignore-not-found")
    yield types.SimpleNamespace(**locals())
    shutil.rmtree(site.lab.inventory.with_name("group_vars"))
    clear_teams(site)


def test_the_demo_provisions_verifies_and_disturbs_nobody(demo):
    assert demo.after == demo.before
    assert "Checks: 24 passed, 0 failed, 0 skipped" in demo.output
    assert "18/42 GiB (42%)" in demo.output
    assert demo.output.count("on 2 cards") == 2
    assert "gpuwright: refused 64 MiB of GPU memory: this container uses 2048 of its 2048 MiB." in demo.output
    assert len(demo.seen) > 1
    for pod, seen in zip(demo.shared["pods"], demo.seen, strict=True):
        assert demo.shared["uuid"] in seen
        assert seen.count("Tesla T4") == pod["cards"]


def test_the_demo_ends_with_a_link_to_its_teams_and_their_measured_work(demo):
    assert "job-resnet-" in demo.pages["/admin/gpus"]
    assert re.search(r"bob\s+vision\s+[\d.]+\s+[\d.]+\s+[\d.]+\s+\d+%", demo.pages["/admin/usage"])
    assert "Number 1 in the queue. Over quota: the team speech holds 3 of 4 GiB" in demo.pages["/jobs"]


def test_the_demo_is_short_enough_to_read(demo):
    """The lab was up already. On a fresh clone, scripts/setup adds 3 lines and the first `lab up` about 9."""
    # A slow machine logs more lines about progress. On a terminal they are a spinner.
    lines = [line for line in demo.output.splitlines() if not re.match(r"\[ *\d+ s\]", line)]
    assert len(lines) + 3 + 9 < 150
    assert ", DaemonSet/kube-system/gpuwright-device-plugin (new)\n" in demo.output
    assert '+  default_runtime_name = "nvidia"\n' in demo.output


def test_then_no_engine_finds_anything_to_change_or_restart(demo):
    site = demo.site
    before = site.incarnations(), site.all_files()
    assert site.json("plan", "--exit-code")["changes"] == []
    assert site.json("apply", "--yes")["changes"] == []
    demo.wheel.assert_engines_find_nothing_to_change(site)
    assert (site.incarnations(), site.all_files()) == before
    assert [one["check"] for one in site.json("doctor")["findings"]] == ["network_policies"]


@pytest.mark.full
def test_remove_leaves_the_hosts_byte_for_byte_and_nothing_in_the_cluster(demo):
    site = demo.site
    assert len(site.leftovers()) > 20
    site.gpuwright("remove", "--yes")
    assert state(site) == demo.original
    assert site.leftovers() == []
    assert "\naccept-" not in "\n" + site.sh("gpu1", "cat /etc/nvidia-container-runtime/config.toml")
    assert "nvidia" not in site.sh("gpu1", "docker info")
    site.assert_pods_schedule("gpu1")
    assert site.json("remove", "--yes")["changes"] == []
    assert changed(site.playbook("remove")) == []


@pytest.mark.full
def test_then_ansible_provisions_it_again_and_pyinfra_finds_nothing_to_change(demo):
    site = demo.site
    played = demo.wheel.run("ansible-playbook", "-i", site.inventory, "gpuwright.platform.site")
    assert changed(played) == ["cp1", "gpu1", "gpu2"]
    assert "gateway passed" in played.stdout
    site.gpuwright("plan", "--exit-code")


def test_ansible_doc_describes_the_plugin_and_the_roles(demo):
    plugin = demo.wheel.run("ansible-doc", "--json", "gpuwright.platform.gpuwright").stdout
    assert (
        "plan_host" in json.loads(plugin)["gpuwright.platform.gpuwright"]["doc"]["options"]["do"]["choices"]
    )
    assert (
        "gpuwright_batch_size"
        in demo.wheel.run("ansible-doc", "-t", "role", "gpuwright.platform.common").stdout
    )
