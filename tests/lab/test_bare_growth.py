"""A cluster made from bare hosts with containerd 1.7 and 2, which later gets another control plane."""

import pytest

from gpuwright.controller.formats import openpgp
from gpuwright.controller.planning.membership import KUBERNETES_KEYRING, KUBERNETES_SOURCE
from gpuwright.lab import HostSpec, LabSpec
from gpuwright.lab.build import debian
from gpuwright.lab.build.cache import Cache
from tests.lab.site import Site
from tests.lab.test_bare import set_aside

pytestmark = pytest.mark.full

HOSTS = ("cp1:control-plane", "cp2:control-plane", "gpu1:worker:1")


@pytest.fixture(scope="module")
def site(labs, tmp_path_factory):
    """cp1 and gpu1 after a whole apply. gpu1 came with containerd 2, and cp2 is not yet in the inventory."""
    lab = labs.get(LabSpec(tuple(map(HostSpec.parse, HOSTS)), bare=True), fresh=True)
    site = Site(lab, tmp_path_factory.mktemp("growth"))
    site.set(gateway=False)
    site.add_cp2 = set_aside(site, "cp2")
    package = debian.download(Cache(lab.directory / "cache", print), "forky", "containerd")
    lab.ssh("gpu1", "cat >/tmp/containerd.deb", stdin=package.read_bytes())
    site.sh("gpu1", "apt-get update && apt-get install --yes /tmp/containerd.deb </dev/null")
    site.checks = site.json("apply", "--yes")["checks"]
    return site


def test_pods_run_with_a_card_under_containerd_2_and_with_a_network_under_debians_1_7(site):
    nodes = {one["metadata"]["name"]: one["status"]["nodeInfo"] for one in site.get("nodes")}
    assert nodes["cp1"]["containerRuntimeVersion"].startswith("containerd://1.7.")
    assert nodes["gpu1"]["containerRuntimeVersion"].startswith("containerd://2.")
    assert {"runtime", "shared_pod", "pod_network", "new_node"} <= {
        one["name"] for one in site.checks if one["status"] == "passed"
    }
    assert "cgroupDriver: systemd" in site.sh("gpu1", "cat /var/lib/kubelet/config.yaml")
    site.start(site.pod("on-1-7", node="cp1", tolerations=[{"operator": "Exists"}]))
    site.lab.kubectl("delete", "pod", "on-1-7")
    site.gpuwright("plan", "--exit-code")


def test_a_nodes_expired_key_is_renewed(site):
    url = site.sh("gpu1", f"cat {KUBERNETES_SOURCE}").split()[-2]
    expired = openpgp.dearmour(site.sh("gpu1", f"curl --fail {url}Release.key").encode())
    site.lab.ssh("gpu1", f"sudo sh -c 'cat >{KUBERNETES_KEYRING}'", stdin=expired)
    update = "rm -f /var/lib/apt/lists/*InRelease; apt-get update --error-on=any >/dev/null 2>&1; echo $?"
    assert site.sh("gpu1", update).strip() == "100"
    before = site.incarnations()
    site.apply("pyinfra", "cluster")
    assert site.sh("gpu1", update).strip() == "0"
    assert site.incarnations() == before


def test_a_control_plane_joins_after_the_scheduler_was_patched_and_remove_unpatches_it(site):
    site.add_cp2()
    site.playbook("site", "--limit", "cp2")
    assert len(site.get("pods", "--namespace=kube-system", "--selector=component=etcd")) == 2
    config = "cat /etc/kubernetes/gpuwright-scheduler.yaml"
    assert "urlPrefix" in site.sh("cp2", config)
    site.gpuwright("plan", "--exit-code")

    site.gpuwright("remove", "--yes")
    assert "urlPrefix" not in site.sh("cp2", config)
    site.lab.kubectl("wait", "--for=condition=Ready", "--namespace=kube-system", "pod/kube-scheduler-cp2")
