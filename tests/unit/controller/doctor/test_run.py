"""Whole runs, through the real planner."""

import contextlib
import json
from types import SimpleNamespace

import pytest
import typer

from gpuwright.cli import options
from gpuwright.cli.doctor import doctor
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.doctor import rivals
from gpuwright.controller.doctor.run import all_findings, host_findings
from gpuwright.controller.formats.edits import kubeadm
from gpuwright.controller.planning.survey import KUBEADM_CONFIG, NVIDIA_DOCKER2, TOOLKIT_PACKAGES
from gpuwright.shared.errors import GpuwrightError, InputError, UnreachableError
from tests.unit.builders import (
    DAEMON_JSON,
    DOCKER,
    MANIFEST,
    SCHEDULER,
    control_plane,
    machine,
    node,
    objects_of,
    smi_rows,
    world,
)
from tests.unit.controller.doctor.support import FakeFleet, down, outline

FRESH = ("not_provisioned", None, "note")
RUNTIME = b'{"runtimes": {"nvidia": {"path": "nvidia-container-runtime", "runtimeArgs": []}}}'


def docker_host(**facts):
    """Return a Docker host on which `apply` has nothing to do."""
    settled = {
        "kubelet": None,
        "containerd": None,
        "docker": {**DOCKER, "runtimes": ["nvidia", "runc"]},
        "packages": {name: {"version": "9.0.0-1"} for name in (*TOOLKIT_PACKAGES, NVIDIA_DOCKER2)},
        "files": {DAEMON_JSON: RUNTIME},
    }
    return machine(**{**settled, **facts})


def fleet(*workers, first=None, answers=None, **cluster):
    machines = (first or control_plane(), *(workers or [machine()]))
    return FakeFleet(*machines, cluster=world(*machines, **cluster).cluster, answers=answers)


def provisioned(*workers, **more):
    return fleet(*workers, objects=objects_of("extender", Settings()), **more)


def test_a_settled_host_has_no_finding():
    assert all_findings(FakeFleet(docker_host())) == []


def test_a_docker_hosts_drift():
    (finding,) = host_findings(FakeFleet(docker_host(files={DAEMON_JSON: b"{}"})), "gpu1")
    assert outline([finding]) == [("drift", "gpu1", "warning")]
    assert "nvidia runtime" in finding.evidence


def test_a_cluster_that_was_never_provisioned_is_one_finding():
    assert outline(all_findings(fleet(machine("gpu1"), machine("gpu2")))) == [FRESH]


def test_drift_is_one_finding_a_host_and_one_for_the_cluster():
    found = all_findings(provisioned())
    assert outline(found) == [("drift", host, "warning") for host in ("cp1", "gpu1", None)]
    assert "toolkit" in found[1].evidence
    assert "label the Node gpu1" in found[1].evidence


def test_a_step_that_refuses_does_not_hide_the_others():
    found = all_findings(FakeFleet(docker_host(files={DAEMON_JSON: b'{"debug": false,}'}, packages={})))
    assert outline(found) == [("refused", "gpu1", "problem"), ("drift", "gpu1", "warning")]
    assert f"{DAEMON_JSON} line 1" in found[0].evidence


def test_an_unreachable_host_does_not_hide_the_others():
    broken = machine("gpu2", smi={"code": 9, "output": "no driver"})
    found = all_findings(fleet(machine("gpu1"), broken, answers=down("gpu1")))
    assert outline(found) == [("unreachable", "gpu1", "problem"), ("no_driver", "gpu2", "problem"), FRESH]
    assert found[0].evidence == "connection refused"


def test_nothing_reachable():
    hosts = FakeFleet(
        control_plane(), machine(), cluster=UnreachableError("no way"), answers=down("cp1") | down("gpu1")
    )
    assert outline(all_findings(hosts)) == [
        ("unreachable", host, "problem") for host in ("cp1", "gpu1", None)
    ]


def test_a_connection_lost_after_the_survey_keeps_what_the_survey_showed():
    host = machine(smi={"code": 124, "output": ""})
    hosts = FakeFleet(host, answers={"gpu1": {"examine": UnreachableError("gpu1: cut")}})
    assert [finding.check for finding in host_findings(hosts, "gpu1")] == ["unreachable", "smi_hangs"]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"distribution": "k0s"}, "k0s"),
        ({"architecture": "riscv64"}, "riscv64"),
        ({"os": {"ID": "rocky"}}, "runs"),
    ],
)
def test_an_unsupported_host_is_one_finding(facts, cause):
    (finding,) = host_findings(FakeFleet(machine(**facts)), "gpu1")
    assert finding.check == "unsupported"
    assert cause in finding.evidence


def test_an_errors_advice_becomes_the_fix():
    error = InputError("gpu1: its Python is 3.6.9. Install a newer one.")
    (finding,) = host_findings(FakeFleet(machine(), answers={"gpu1": {"survey": error}}), "gpu1")
    assert str(finding) == "gpu1: problem (unsupported): its Python is 3.6.9.\n  Fix: Install a newer one."


def test_a_lost_card_is_not_taken_for_drift():
    found = all_findings(provisioned(machine(smi=smi_rows(("Tesla T4", 15109)), pci_cards=2)))
    assert [finding.check for finding in found if finding.host == "gpu1"] == ["lost_card"]


def test_a_cause_with_its_own_finding_is_not_repeated_as_a_refusal():
    url = "https://nvidia.github.io/libnvidia-container/stable/deb/amd64"
    sources = {"/a.list": f"deb {url} /\n".encode(), "/b.list": f"deb [signed-by=/k] {url} /\n".encode()}
    backup = f"{MANIFEST}.bak"
    first = control_plane(manifests=[MANIFEST, backup], files={backup: SCHEDULER})
    found = all_findings(fleet(machine(apt_sources=list(sources), files=sources), first=first))
    assert outline(found) == [
        ("scheduler_backup", "cp1", "problem"),
        ("apt_sources", "gpu1", "problem"),
        FRESH,
    ]


def test_each_node_with_a_rival_is_named():
    nodes = [node("cp1"), *(node(name, allocatable={"nvidia.com/gpu": "2"}) for name in ("gpu1", "gpu2"))]
    found = all_findings(fleet(machine("gpu1"), machine("gpu2"), nodes=nodes))
    assert outline(found) == [("rival_plugin", "gpu1", "problem"), ("rival_plugin", "gpu2", "problem"), FRESH]


def test_a_host_that_is_not_a_node_of_the_cluster():
    assert outline(all_findings(fleet(nodes=[node("cp1")]))) == [("unknown_node", "gpu1", "problem"), FRESH]


@pytest.mark.parametrize(
    ("name", "image", "pods", "rival"),
    [
        ("plugin", "nvcr.io/nvidia/k8s-device-plugin:v0.17.0", 1, "NVIDIA's device plugin"),
        ("nvidia-operator-validator", "mirror.invalid/validator:v24", 1, "NVIDIA's GPU Operator"),
        ("vgpu-device-plugin", "projecthami/hami:v2.5.0", 1, "HAMi"),
        ("gpushare-device-plugin-ds", "mirror.invalid/plugin:v2", 1, "Alibaba's gpushare plugin"),
        ("plugin", "nvcr.io/nvidia/k8s-device-plugin:v0.17.0", 0, None),
        ("amdgpu-device-plugin", "rocm/k8s-device-plugin", 1, None),
        ("dcgm-exporter", "nvcr.io/nvidia/k8s/dcgm-exporter", 1, None),
        ("gpuwright-device-plugin", "gpuwright.invalid/gpuwright:0.1", 1, None),
    ],
)
def test_rivals_by_their_daemon_sets(name, image, pods, rival):
    cluster = world(daemon_sets=[{"namespace": "n", "name": name, "pods": pods, "images": [image]}]).cluster
    found = [finding.evidence.partition(" runs in")[0] for finding in rivals.in_cluster(cluster)]
    assert found == [rival] * bool(rival)


def test_kubeadms_record_is_compared_with_each_control_plane():
    text = kubeadm.record("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nscheduler: {}\n")
    record = {
        "kind": "ConfigMap",
        "metadata": {"name": KUBEADM_CONFIG},
        "data": {"ClusterConfiguration": text},
    }
    found = all_findings(fleet(foreign=[record]))
    assert outline(found) == [("scheduler_config", "cp1", "problem"), FRESH]


def test_nodes_without_access_to_their_cluster():
    expected = [("drift", "gpu1", "warning"), ("no_cluster", None, "warning")]
    assert outline(all_findings(FakeFleet(machine()))) == expected


def command(monkeypatch, hosts, **flags):
    monkeypatch.setattr(
        options.Hosts, "connect", lambda _: contextlib.nullcontext(SimpleNamespace(fleet=hosts))
    )
    try:
        doctor(**flags)
    except typer.Exit as end:
        return end.exit_code
    return 0


def test_a_problem_fails_the_command(monkeypatch, capsys):
    hosts = FakeFleet(machine(), answers=down("gpu1"))
    assert command(monkeypatch, hosts, as_json=True) == GpuwrightError.exit_code
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert list(finding) == ["check", "host", "severity", "evidence", "fix"]


def test_a_warning_does_not(monkeypatch, capsys):
    assert command(monkeypatch, FakeFleet(docker_host(packages={}))) == 0
    first, fix, tally = capsys.readouterr().out.splitlines()
    assert first.startswith("gpu1: warning (drift): ")
    assert fix.startswith("  Fix: ")
    assert tally == "Examined 1 host(s): 0 problem(s), 1 warning(s), 0 note(s)."
