"""A cluster whose control plane stays as it is."""

import os

import pytest
import yaml

from gpuwright.shared import names
from tests.lab.site import Site, changed

MANIFESTS = "/etc/kubernetes"


def booked_by_second_scheduler(site):
    site.start(*(site.pod(f"half-{n}", share=7, schedulerName=names.SECOND_SCHEDULER) for n in range(2)))
    [booked] = {
        pod["metadata"]["annotations"][names.BOOKED_CARD] for pod in site.get("pods", "--selector=test")
    }
    assert site.cards_in("half-0") == site.cards_in("half-1") == [booked]
    site.lab.kubectl("delete", "pods", "--selector=test")


@pytest.fixture
def managed(untouched, tmp_path, monkeypatch):
    """The provider has set up the nodes. The operator has a kubeconfig and a registry, and no login."""
    provider, lab = untouched, untouched.lab
    registry = provider.variables["gpuwright_base_image"].partition("/")[0]
    provider.gpuwright("apply", "--yes", "--only", "toolkit,runtime")
    for node in (
        "cp1",
        "gpu1",
        "gpu2",
    ):  # The nodes come to know the registry by the controller's name for it.
        provider.sh(node, f"ln -sfn {lab.registry} /etc/containerd/certs.d/{registry}")
    lab.kubectl("label", "--overwrite", "nodes", "gpu1", "gpu2", "pool=gpu")
    (tmp_path / "operator").mkdir()
    site = Site(lab, tmp_path / "operator")
    variables = {name: value for name, value in site.variables.items() if name.startswith("gpuwright_")}
    # Should anything try to log in, it meets a closed port.
    entry = {"gpuwright_node_selector": "pool=gpu", "ansible_host": "127.0.0.1", "ansible_port": 1}
    site.variables = variables
    site.document = {"all": {"vars": variables, "children": {"gpu": {"hosts": {"pool": entry}}}}}
    site.set(
        kubeconfig=str(lab.kubeconfig),
        kube_context=yaml.safe_load(lab.kubeconfig.read_text())["contexts"][0]["name"],
        image_registry=f"{registry}/team",
        second_scheduler=True,
    )
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{lab.kubectl_path.parent}")
    yield site
    lab.kubectl("delete", "pods", "--selector=test")
    site.gpuwright("remove", "--yes")
    lab.kubectl("label", "nodes", "gpu1", "gpu2", "pool-")
    for node in ("cp1", "gpu1", "gpu2"):
        provider.sh(node, f"rm /etc/containerd/certs.d/{registry}")


@pytest.mark.full
def test_a_kubeconfig_and_a_registry_are_enough(managed, engine):
    site = managed
    before = site.files("cp1", MANIFESTS)
    if engine == "ansible":
        site.playbook("site")
        assert changed(site.playbook("site")) == []
    else:
        checks = {(one["host"], one["name"]): one["status"] for one in site.json("apply", "--yes")["checks"]}
        assert set(checks.values()) == {"passed"}
        assert {
            ("gpu1", "shared_pod"),
            ("gpu2", "oversized_pod"),
            ("gpu2", "cuda"),
            (None, "gateway"),
        } <= checks.keys()
        site.gpuwright("plan", "--exit-code")
    booked_by_second_scheduler(site)
    assert site.files("cp1", MANIFESTS) == before
    site.undo(engine, "remove")
    assert (
        site.get("deployments,daemonsets,clusterrolebindings", "-A", f"-l{names.OWNER_LABEL}=gpuwright") == []
    )
    assert names.SHARE_LABEL not in site.get("node", "gpu1")["metadata"]["labels"]


@pytest.mark.full
def test_the_second_scheduler_replaces_the_patch_and_gives_way_to_it_again(provisioned):
    site = provisioned
    site.set(second_scheduler=True)
    site.gpuwright("apply", "--yes")
    assert "--config" not in site.sh("cp1", "pgrep -af '^kube-scheduler --auth'")
    assert (
        "gpuwright"
        not in site.get("configmap", "-n", "kube-system", "kubeadm-config")["data"]["ClusterConfiguration"]
    )
    booked_by_second_scheduler(site)
    site.gpuwright("plan", "--exit-code")
    site.set(second_scheduler=False)
    site.gpuwright("apply", "--yes")
    assert (
        site.get(
            "deployments", "-n", "kube-system", f"--field-selector=metadata.name={names.SECOND_SCHEDULER}"
        )
        == []
    )
