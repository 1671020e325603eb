"""Modes and a finer unit. NVIDIA's device plugin is the lab's stand-in."""

import pytest

from gpuwright.shared import names
from tests.lab.site import eventually

STEPS = ("--only", "labels,device_plugin")


def offered(site, node):
    allocatable = site.get("node", node)["status"]["allocatable"]
    return {
        name: allocatable[name]
        for name in (names.GPU_MEM, names.WHOLE_GPU)
        if allocatable.get(name, "0") != "0"
    }


@pytest.fixture
def site(site):
    """Provisioned in the mode share, and so again afterwards."""
    site.set(mode="share")
    site.gpuwright("apply", "--yes")
    yield site
    site.lab.kubectl("delete", "pods", "--selector=test")
    site.set("gpu1", mode="share")
    site.set("gpu2", mode="share")
    site.set(share_unit_mib=1024)
    site.gpuwright("apply", "--yes", *STEPS)
    for node, total in (("gpu1", "28"), ("gpu2", "14")):
        eventually(lambda: offered(site, node) == {names.GPU_MEM: total}, "shares")  # noqa: B023


@pytest.mark.full
def test_a_node_changes_mode_only_when_idle_and_never_has_two(site):
    site.start(site.pod("holder", share=1, node="gpu2"))
    site.set("gpu1", mode="exclusive")
    site.set("gpu2", mode="time-slicing", time_slices=2)
    assert "default/holder" in site.gpuwright("apply", "--yes", code=2).stderr
    assert offered(site, "gpu1") == {names.GPU_MEM: "28"}
    site.lab.kubectl("delete", "pod", "holder")

    site.gpuwright("apply", "--yes", *STEPS)
    checks = {(one["host"], one["name"]): one["status"] for one in site.json("verify")["checks"]}
    for node in ("gpu1", "gpu2"):
        assert {checks[node, name] for name in ("gpu_pod", "cuda", "tensorflow")} == {"passed"}
        assert offered(site, node) == {names.WHOLE_GPU: "2"}
    site.gpuwright("plan", "--exit-code")

    site.start(*(site.pod(f"{node}-{n}", node=node, gpus=1) for node in ("gpu1", "gpu2") for n in (0, 1)))
    assert site.cards_in("gpu1-0") != site.cards_in("gpu1-1")
    assert site.cards_in("gpu2-0") == site.cards_in("gpu2-1")
    assert "2/2 nvidia.com/gpu (time_slicing)" in site.gpuwright("inspect").stdout
    assert "default/gpu1-0" in site.gpuwright("rollback", "--yes", code=2).stderr
    site.lab.kubectl("delete", "pods", "--selector=test")
    site.gpuwright("rollback", "--yes")
    eventually(lambda: offered(site, "gpu2") == {names.GPU_MEM: "14"}, "gpu2 to share again")


@pytest.mark.full
def test_share_becomes_mixed_without_a_drain_and_no_waiting_pod_fails(site):
    site.start(site.pod("holder", share=1, node="gpu2"))
    site.create(site.pod("waiter", node="gpu2", gpus=1))
    before = site.get("pod", "holder")["status"]["containerStatuses"]
    site.set("gpu1", mode="mixed")
    site.set("gpu2", mode="mixed")
    assert "without --limit" in site.gpuwright("apply", "--yes", "--limit", "gpu1,gpu2").text
    site.gpuwright("apply", "--yes")
    assert offered(site, "gpu2") == {names.GPU_MEM: "14", names.WHOLE_GPU: "1"}
    assert site.get("pod", "holder")["status"]["containerStatuses"] == before
    assert "nodeName" not in site.get("pod", "waiter")["spec"]
    site.lab.kubectl("delete", "pod", "holder")
    site.lab.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pod/waiter")

    site.set("gpu2", mode="share")
    assert "default/waiter" in site.gpuwright("apply", "--yes", code=2).stderr
    site.set("gpu2", mode="mixed")
    site.set("gpu1", mode="exclusive")
    site.gpuwright("apply", "--yes")
    site.start(site.pod("other", gpus=2))
    assert len(site.cards_in("other")) == 2


@pytest.mark.full
def test_ansible_changes_a_mode_too(site):
    site.set("gpu2", mode="exclusive")
    site.playbook("site")
    assert offered(site, "gpu2") == {names.WHOLE_GPU: "1"}
    site.gpuwright("plan", "--exit-code")


@pytest.mark.full
def test_a_finer_unit_is_booked_and_shown_in_gib(site):
    site.start(site.pod("holder", share=1))
    site.set(share_unit_mib=256)
    assert "default/holder" in site.gpuwright("apply", "--yes", code=2).stderr
    site.lab.kubectl("delete", "pod", "holder")
    site.gpuwright("apply", "--yes", *STEPS)
    eventually(lambda: offered(site, "gpu2") == {names.GPU_MEM: "58"}, "quarters of a GiB")
    site.start(site.pod("small", share=3, node="gpu2"))
    assert "0.75/14.5" in site.gpuwright("inspect").stdout
    site.gpuwright("verify", "--limit", "gpu2")
