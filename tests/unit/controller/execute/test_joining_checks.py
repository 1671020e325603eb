"""What is checked around kubeadm on a host, and what the default pod network is given."""

import hashlib

import pytest
import yaml

from gpuwright.controller.config.settings import Settings
from gpuwright.controller.execute import joining, pod_network
from gpuwright.host import journal, kubeadm
from gpuwright.host.system import Failure, Result
from gpuwright.shared import pins
from tests.unit.controller.execute.test_joining import fleet, join, plans  # noqa: F401


def test_a_control_plane_is_asked_for_the_files_that_kubeadms_record_mounts(fleet):  # noqa: F811
    volumes = [
        {"hostPath": "/etc/audit.yaml", "pathType": "File"},
        {"hostPath": "/var/log/audit", "pathType": "DirectoryOrCreate"},
        {"hostPath": "/etc/kubernetes/pki/sa.key", "pathType": "File"},
        {"hostPath": "/etc/kubernetes/scheduler.conf", "pathType": "File"},
    ]
    record = {"apiVersion": "kubeadm.k8s.io/v1beta4", "apiServer": {"extraVolumes": volumes}, "scheduler": {}}
    fleet.cluster.must = lambda *_: yaml.safe_dump(record)
    joining.create_credentials(fleet, plans(gpu1=join("new", control_plane=True)))
    for control_plane, paths in ((True, ["/etc/audit.yaml"]), (False, [])):
        joining.enter(fleet, "gpu1", join("new", control_plane))
        assert list(fleet.requests["kubeadm"]["mounted"]) == paths


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """A host with no trace of a cluster, whose kubeadm stops at its checks."""
    ran = []

    def run(argv, **_):
        ran.append(argv[0])
        return Result(1, "", "[WARNING Swap]: on\n[ERROR SystemVerification]: kernel\n[ERROR NumCPU]: 1")

    monkeypatch.setattr(journal, "ROOT", str(tmp_path))
    monkeypatch.setattr(kubeadm, "STARTED", str(tmp_path / "started"))
    monkeypatch.setattr(kubeadm, "SCRATCH", str(tmp_path))
    monkeypatch.setattr(kubeadm, "membership", lambda: {"traces": []})
    monkeypatch.setattr(kubeadm, "run", run)
    monkeypatch.setattr(kubeadm, "must", run)
    return ran


def test_kubeadm_is_not_run_without_a_mounted_file_and_failed_checks_are_named(commands, tmp_path):
    request = {"arguments": ["join"], "config": "", "timeout": 1, "mounted": [str(tmp_path / "audit.yaml")]}
    with pytest.raises(Failure, match=r"mounts .*audit\.yaml .* kubeadm was not run"):
        kubeadm.enter_here(request)
    assert commands == []
    (tmp_path / "audit.yaml").touch()
    with pytest.raises(Failure, match=r"gpuwright_ignore_preflight_errors: SystemVerification, NumCPU\."):
        kubeadm.enter_here(request)


def test_flannel_uses_the_nodes_own_address_also_from_a_saved_copy(monkeypatch, tmp_path):
    flannel = {"name": "kube-flannel", "args": ["--ip-masq"], "env": [{"name": "A", "value": "b"}]}
    pod = {"initContainers": [{"name": "install-cni"}], "containers": [flannel]}
    daemon_set = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "net"}}
    content = yaml.safe_dump(daemon_set | {"spec": {"template": {"spec": pod}}}).encode()
    (tmp_path / "net.yml").write_bytes(content)
    saved = Settings(pod_network=str(tmp_path / "net.yml"))
    assert pod_network.load(saved)[0]["spec"]["template"]["spec"] == pod

    monkeypatch.setattr(pins, "POD_NETWORK_SHA256", hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(pod_network, "_download", lambda *_: content)
    address = {"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}
    wanted = flannel | {"args": ["--ip-masq", "--iface=$(NODE_ADDRESS)"], "env": [*flannel["env"], address]}
    for settings in (Settings(), saved):
        assert pod_network.load(settings)[0]["spec"]["template"]["spec"] == pod | {"containers": [wanted]}
