"""Several control planes, and an upgrade of Kubernetes. Each needs a lab of its own."""

import itertools
import json
import threading

import pytest

from gpuwright.lab import HostSpec, LabSpec
from tests.lab.site import Site

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]

BEFORE_SCHEDULER = "toolkit,runtime,images,labels,device_plugin,extender"


def hosts(*texts):
    return tuple(map(HostSpec.parse, texts))


def test_three_control_planes_are_patched_one_at_a_time_while_pods_schedule(labs, tmp_path, engine):
    names = ("cp1", "cp2", "cp3")
    spec = LabSpec(hosts(*(f"{name}:control-plane" for name in names), "gpu1:worker:2"))
    site = Site(labs.get(spec, fresh=True), tmp_path)
    site.gpuwright("apply", "--yes", "--only", BEFORE_SCHEDULER)
    stop, placed, fewest = threading.Event(), [], [3]

    def keep_scheduling():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            site.create(site.pod(f"steady-{number}"))
            site.lab.kubectl("wait", "--for=condition=PodScheduled", "--timeout=60s", f"pod/steady-{number}")
            site.lab.kubectl("delete", "pod", f"steady-{number}", "--wait=false")
            placed.append(number)
            fewest.append(sum(bool(site.sh(name, "pidof kube-scheduler", check=False)) for name in names))
        placed.append("to the end")

    thread = threading.Thread(target=keep_scheduling)
    thread.start()
    try:
        site.apply(engine, "scheduler")
    finally:
        stop.set()
        thread.join()
    assert placed[-1] == "to the end"
    assert len(placed) > 3
    assert min(fewest) >= 2
    for name in names:
        assert "gpuwright-scheduler.yaml" in site.sh(name, "pgrep -a kube-scheduler")
    site.start(site.pod("shared", share=3))
    assert len(site.cards_in("shared")) == 1


def test_sharing_survives_kubeadm_upgrade(labs, tmp_path):
    site = Site(
        labs.get(LabSpec(hosts("cp1:control-plane", "gpu1:worker:2"), "1.33.4"), fresh=True), tmp_path
    )
    site.set(gateway=False)
    site.gpuwright("apply", "--yes")
    kubeadm = site.lab.offer_kubernetes("1.34.3") / "kubeadm"
    site.lab.ssh("cp1", "sudo install -m 755 /dev/stdin /usr/local/bin/kubeadm", stdin=kubeadm.read_bytes())
    # The lab's etcd and CoreDNS are not the builds that kubeadm would move to.
    options = "--yes --etcd-upgrade=false --ignore-preflight-errors=all --skip-phases=addon/coredns"
    site.sh("cp1", f"/usr/local/bin/kubeadm upgrade apply v1.34.3 {options} </dev/null")

    assert json.loads(site.lab.kubectl("version", "-o", "json").stdout)["serverVersion"]["minor"] == "34"
    assert "kube-scheduler:v1.34.3" in site.sh("cp1", "cat /etc/kubernetes/manifests/kube-scheduler.yaml")
    site.gpuwright("plan", "--exit-code")
    assert {check["status"] for check in site.json("verify")["checks"]} == {"passed"}

    site.gpuwright("remove", "--yes")
    manifest = site.sh("cp1", "cat /etc/kubernetes/manifests/kube-scheduler.yaml")
    assert ("v1.34.3" in manifest, "gpuwright" in manifest) == (True, False)
    site.assert_pods_schedule("gpu1")
