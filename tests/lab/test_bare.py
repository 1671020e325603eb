"""From hosts with only an OS to a verified cluster, and one more node."""

import re
import types

import pytest

from gpuwright.lab import HostSpec, LabSpec
from gpuwright.shared import names
from tests.lab.site import Site, changed

pytestmark = pytest.mark.full

TOKEN = r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b"


def whole(site, engine, *options, code=0):
    """Every step, as verbosely as the engine can."""
    if engine == "ansible":
        return site.playbook("site", "--diff", "-vvv", *options, code=code and 2)
    return site.gpuwright("apply", "--yes", "--diff", *options, code=code)


def set_aside(site, host):
    """Take a host out of the inventory, and return what puts it back."""
    groups = [site.hosts, *(group["hosts"] for group in site.document["all"]["children"].values())]
    entries = [(group, group.pop(host)) for group in groups if host in group]
    return lambda: [group.update({host: entry}) for group, entry in entries]


def taints(site, node):
    return [taint["key"] for taint in site.get("node", node)["spec"].get("taints", ())]


def assert_no_credentials_are_left(site, hosts, output):
    secrets = [one["metadata"]["name"] for one in site.get("secrets", "--namespace=kube-system")]
    assert [name for name in secrets if name.startswith(("bootstrap-token-", "kubeadm-certs"))] == []
    assert not re.search(TOKEN, output)
    for host in hosts:
        kept = "journalctl -o cat; cat /var/lib/gpuwright/journal/* /etc/kubernetes/*.conf /run/gpuwright-*/*"
        assert not re.search(TOKEN, site.sh(host, kept, check=False))


def control_plane_processes(site):
    return site.sh("cp1", "pgrep -a 'kube-apiserver|kube-scheduler|kube-controller|etcd|kubelet|containerd$'")


@pytest.fixture(scope="module", params=["pyinfra", "ansible"])
def made(request, labs, tmp_path_factory):
    """cp1 and gpu1 after one apply. gpu2 is still bare, and not yet in the inventory."""
    site = Site(labs.get(LabSpec(bare=True), fresh=True), tmp_path_factory.mktemp("bare"))
    add_gpu2, engine = set_aside(site, "gpu2"), request.param
    programs = site.sh(
        "gpu1", "for one in containerd dockerd kubelet kubeadm; do command -v $one; done", False
    )
    before = site.all_files()
    preview = site.playbook("site", "--check", "--diff") if engine == "ansible" else site.gpuwright("plan")
    untouched = site.all_files() == before
    applied = whole(site, engine)
    return types.SimpleNamespace(**locals())


def test_one_apply_makes_a_verified_cluster_and_a_second_changes_nothing(made):
    site = made.site
    assert made.programs == ""
    assert made.untouched
    assert "disruption" in made.preview.stdout
    assert "+kind: JoinConfiguration" in made.applied.stdout
    assert "+kind: DaemonSet" in made.applied.stdout
    assert taints(site, "gpu1") == []
    assert_no_credentials_are_left(site, ["cp1", "gpu1"], made.applied.text)

    before = site.all_files(), control_plane_processes(site)
    if made.engine == "ansible":
        assert changed(site.playbook("site")) == []
    else:
        assert site.json("apply", "--yes")["changes"] == []
    assert (site.all_files(), control_plane_processes(site)) == before

    checks = site.json("verify")["checks"]
    passed = {check["name"] for check in checks if check["status"] == "passed"}
    assert {"driver", "runtime", "shared_pod", "ordinary_pod", "cuda", "tensorflow", "gateway"} <= passed


def test_a_new_node_stays_tainted_until_it_passes_and_the_control_plane_runs_on(made):
    site, engine = made.site, made.engine
    before = control_plane_processes(site)
    made.add_gpu2()
    site.lab.power_off("gpu1")
    site.lab.set_driver_fault("gpu2", "cuda-not-ready")
    failed = whole(site, engine, "--limit", "gpu2", code=1)
    assert "cuda did not pass" in failed.text
    assert taints(site, "gpu2") == [names.UNVERIFIED_TAINT]
    assert_no_credentials_are_left(site, ["cp1", "gpu2"], failed.text)

    site.lab.set_driver_fault("gpu2", None)
    assert "is lifted" in whole(site, engine, "--limit", "gpu2").text
    assert taints(site, "gpu2") == []
    site.start(site.pod("newcomer", share=2, node="gpu2"))
    assert len(site.cards_in("newcomer")) == 1
    assert control_plane_processes(site) == before


@pytest.mark.full
def test_a_single_machine_gets_its_dns_once_it_has_passed(labs, tmp_path):
    site = Site(labs.get(LabSpec((HostSpec.parse("one:control-plane:1"),), bare=True), fresh=True), tmp_path)
    site.apply("pyinfra", "driver")
    site.lab.set_driver_fault("one", "cuda-wrong-result")
    checks = {check["name"]: check for check in site.json("apply", "--yes", code=1)["checks"]}
    assert (checks["cuda"]["status"], checks["gateway"]["status"]) == ("failed", "skipped")
    dns = site.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")
    assert {pod["spec"].get("nodeName") for pod in dns} == {None}

    site.lab.set_driver_fault("one", None)
    site.set(tensorflow_check=False)  # So that the gateway's check follows the lifting at once.
    checks = {check["name"]: check for check in site.json("apply", "--yes")["checks"]}
    assert checks["new_node"]["status"] == checks["gateway"]["status"] == "passed"


def test_control_planes_join_and_nothing_is_ever_reset(labs, engine, tmp_path):
    hosts = ("cp2:control-plane", "cp1:control-plane", "gpu1:worker:1")
    site = Site(labs.get(LabSpec(tuple(map(HostSpec.parse, hosts)), bare=True), fresh=True), tmp_path)
    assert "cp1" in site.apply(engine, "cluster", limit="cp2", fails=True).text
    site.sh("gpu1", "mkdir -p /etc/kubernetes/pki && touch /etc/kubernetes/pki/ca.crt")
    assert "half initialised" in site.apply(engine, "cluster", fails=True).text
    assert site.sh("cp2", "command -v kubeadm", check=False) == ""

    add_cp1 = set_aside(site, "cp1")
    site.apply(engine, "cluster", limit="cp2")
    add_cp1()
    joined = site.apply(engine, "cluster", limit="cp1")
    assert len(site.get("pods", "--namespace=kube-system", "--selector=component=etcd")) == 2
    assert_no_credentials_are_left(site, ["cp1", "cp2"], joined.text)

    site.sh("gpu1", "printf -- '-----BEGIN CERTIFICATE-----\\nAAAA\\n-----' >/etc/kubernetes/pki/ca.crt")
    site.sh("gpu1", "touch /etc/kubernetes/kubelet.conf")
    assert "another cluster" in site.apply(engine, "cluster", limit="gpu1", fails=True).text

    site.sh("gpu1", "rm -r /etc/kubernetes")
    assert "The cluster stays" in site.undo(engine, "remove").text
    assert [node["metadata"]["name"] for node in site.get("nodes")] == ["cp1", "cp2"]
