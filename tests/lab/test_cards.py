"""Cards in other states than the usual one, under a real kubelet, and what the reports say of them."""

import json
import tarfile

import pytest

from gpuwright.controller.planning import gpu_operator
from gpuwright.shared import names
from gpuwright.shared.gpu.cards import published_cards
from tests.lab.site import eventually

pytestmark = pytest.mark.full

CARDS = "/var/lib/nvidia-simulated/cards"
PLUGIN = ("--namespace=kube-system", "--selector=app.kubernetes.io/name=gpuwright-device-plugin")


def await_offer(site, node, units, allocatable):
    def settled():
        found = site.get("node", node)
        shared = [card.units for card in published_cards(found) if not card.withheld]
        return (shared, found["status"]["allocatable"].get(names.GPU_MEM)) == (units, str(allocatable))

    eventually(settled, f"{node} to offer {units}, and {allocatable} in all")


def life_of(site, name):
    pod = site.get("pod", name)
    return pod["status"]["phase"], pod["status"]["containerStatuses"][0]["containerID"]


def registrations(site):
    """A kubelet that has just been restarted does not serve logs yet."""
    return site.lab.kubectl("logs", *PLUGIN, "--tail=-1", check=False).stdout.count(
        f"registered {names.GPU_MEM}"
    )


def findings(site, code):
    return {(one["check"], one["host"]): one for one in site.json("doctor", code=code)["findings"]}


def test_offering_less_of_a_card_or_none_leaves_its_pods_alone(provisioned):
    site = provisioned
    site.sh("gpu1", f"sed -i '1s/\\t15360\\t/\\t16384\\t/' {CARDS}")
    try:
        await_offer(site, "gpu1", [15, 14], 29)
        site.start(site.pod("whole", share=15, node="gpu1"), site.pod("part", share=3, node="gpu2"))
        before = [life_of(site, name) for name in ("whole", "part")]
        site.sh("gpu1", f"sed -i '1s/\\t16384\\t/\\t15360\\t/' {CARDS}")
        site.sh("gpu2", "nvidia-smi -i 0 -c EXCLUSIVE_PROCESS")
        # As in an upgrade, the new plugin knows nothing of the one before.
        site.lab.kubectl("delete", "pods", *PLUGIN)
        await_offer(site, "gpu1", [14, 14], 29)
        await_offer(site, "gpu2", [], 3)
        for node in ("gpu1", "gpu2"):
            site.sh(node, "systemctl restart kubelet")
        eventually(lambda: registrations(site) >= 4, "both plugins to register again")
        await_offer(site, "gpu1", [14, 14], 29)
        site.start(site.pod("beside", share=14))
        assert [life_of(site, name) for name in ("whole", "part")] == before

        usage = site.json("inspect")
        assert (usage["free"], [node["unplaced"] for node in usage["nodes"]]) == (0, [[], []])
        found = findings(site, 1)["compute_mode", "gpu2"]
        site.sh("gpu2", found["fix"].split("`")[1])
        site.lab.kubectl("delete", "pod", "whole")
        await_offer(site, "gpu1", [14, 14], 28)
        await_offer(site, "gpu2", [14], 14)
    finally:
        site.sh("gpu1", f"sed -i '1s/\\t16384\\t/\\t15360\\t/' {CARDS}")
        site.sh("gpu2", "nvidia-smi -c DEFAULT")


def test_reports_name_what_keeps_a_pod_out(provisioned, tmp_path):
    site = provisioned
    template = {key: site.pod("refused", share=2)[key] for key in ("metadata", "spec")}
    hard = {f"requests.{names.GPU_MEM}": 1}
    site.lab.set_driver_fault("gpu1", "needs-reset")
    try:
        site.lab.kubectl("cordon", "gpu2")
        site.create(site.pod("pinned", share=2, node="gpu2"))
        assert "It must run on gpu2, but the node is cordoned." in site.gpuwright("why", "pinned").stdout
        site.create(
            {
                "apiVersion": "v1",
                "kind": "ResourceQuota",
                "metadata": {"name": "tight"},
                "spec": {"hard": hard},
            }
        )
        eventually(lambda: site.get("resourcequota", "tight")["status"].get("used"), "the quota")
        about = {"name": "refused", "labels": {"test": "refused"}}
        selector = {"matchLabels": about["labels"]}
        site.create(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": about,
                "spec": {"selector": selector, "template": template},
            },
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": "batch"},
                "spec": {"template": {"spec": template["spec"] | {"restartPolicy": "Never"}}},
            },
        )
        for name in ("refused", "batch"):
            eventually(lambda: "ResourceQuota tight" in site.gpuwright("why", name).stdout, name, 30)  # noqa: B023
        await_offer(site, "gpu1", [14, 14], 14)
        assert site.json("inspect")["free"] == 14

        site.gpuwright("doctor", "--report", str(tmp_path / "report.tar.gz"), code=1)
        with tarfile.open(tmp_path / "report.tar.gz") as archive:
            files = {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}
        assert files["not-gathered.txt"] == ""
        assert "needs_reset" in [one["check"] for one in json.loads(files["findings.json"])["findings"]]
        assert any("needs a reset" in text for name, text in files.items() if name.startswith("logs/gpu1/"))
        assert "nvidia" in files["hosts/gpu1/files/etc/containerd/config.toml"]
    finally:
        site.lab.set_driver_fault("gpu1", None)
        site.lab.kubectl("uncordon", "gpu2")
        site.lab.kubectl(
            "delete", "--ignore-not-found", "job/batch", "deployment/refused", "resourcequota/tight"
        )
    await_offer(site, "gpu1", [14, 14], 28)


def test_a_node_that_comes_back_bare_is_a_problem_and_is_kept_from_the_gpu_operator(provisioned):
    site = provisioned
    site.lab.kubectl("label", "node", "gpu2", f"{names.SHARE_LABEL}-", f"{names.MODE_LABEL}-")
    site.lab.kubectl("create", "namespace", "gpu-operator")
    try:
        assert findings(site, 1)["no_gpu_offered", "gpu2"]["severity"] == "problem"
        site.apply("pyinfra", "labels")
        kept_off = [node["metadata"]["name"] for node in site.get("nodes", f"-l{gpu_operator.LABEL}=false")]
        assert kept_off == ["gpu2"]
        site.undo("pyinfra", "rollback")
        assert site.get("nodes", f"-l{gpu_operator.LABEL}") == []
    finally:
        site.lab.kubectl("delete", "namespace", "gpu-operator")
        site.apply("pyinfra", "labels")
    await_offer(site, "gpu2", [14], 14)


def test_a_slow_nvidia_smi_is_no_fault(provisioned):
    site = provisioned
    site.lab.set_driver_fault("gpu2", "slow")
    try:
        # This asks it twice, so the plugin too has had a slow answer by the end.
        site.gpuwright("doctor", "--limit", "gpu2")
        assert [card.healthy for card in published_cards(site.get("node", "gpu2"))] == [True]
        site.start(site.pod("meanwhile", share=1, node="gpu2"))
    finally:
        site.lab.set_driver_fault("gpu2", None)
