"""Packages, containers and the scheduler, each judged on one host."""

import pytest

from gpuwright.controller.doctor import node, packages, scheduler
from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG
from tests.unit.builders import DOCKER, KUBELET, MANIFEST, SCHEDULER, control_plane, machine
from tests.unit.controller.doctor.support import examination, outline

URL = "https://nvidia.github.io/libnvidia-container/stable/deb"
SIGNED = f"deb [signed-by=/k.gpg] {URL}/$(ARCH) /\n"
UID = "0a1b2c3d-0000-4000-8000-00000000abcd"
IMAGE = "gpuwright.invalid/gpuwright:0.1.0-abc"


def with_sources(sources):
    return machine(apt_sources=list(sources), files={path: text.encode() for path, text in sources.items()})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/b.list", f"deb {URL}/amd64/ /\n"),
        ("/b.sources", f"Types: deb\nURIs: {URL}/$(ARCH)\nSuites: /\nSigned-By: /other.gpg\n"),
    ],
)
def test_a_source_conflict_names_both_files(path, text):
    (finding,) = packages.source_conflicts(with_sources({"/a.list": SIGNED, path: text}))
    assert finding.severity == "problem"
    assert "/a.list" in finding.evidence
    assert path in finding.evidence


def test_a_conflict_does_not_show_the_mirrors_password():
    url = "https://me:hunter2@mirror.invalid/stable/deb/amd64"
    (finding,) = packages.source_conflicts(
        with_sources({"/a.list": f"deb {url} /\ndeb [signed-by=/k] {url} /"})
    )
    assert "hunter2" not in str(finding)


@pytest.mark.parametrize(
    "text",
    [
        SIGNED,
        f"# deb {URL}/amd64 /\n\n",
        "deb http://os.invalid stable main\ndeb [signed-by=/x] http://os.invalid backports main\n",
    ],
)
def test_sources_that_apt_accepts(text):
    host = with_sources({"/a.list": SIGNED, "/b.list": text})
    assert [*packages.source_conflicts(host), *packages.broken_sources(host)] == []


def test_an_error_page_saved_as_a_source():
    (finding,) = packages.broken_sources(with_sources({"/nvidia.list": "# list\n<!doctype html>\n"}))
    assert "/nvidia.list line 2" in finding.evidence


@pytest.mark.parametrize(
    ("version", "old"),
    [
        ("1.9.0-1", True),
        ("1.17.7-1", True),
        ("1.17.8~rc.1-1", True),
        ("1.17.8-1", False),
        ("1.20.2-1", False),
    ],
)
def test_the_security_floor(version, old):
    host = machine(packages={"libnvidia-container1": {"version": version}})
    assert outline(packages.old_toolkit(host)) == [("toolkit_version", "gpu1", "problem")] * old


def test_the_fix_names_what_holds_an_old_toolkit_back():
    installed = {"nvidia-container-toolkit": {"version": "1.16.0-1", "held": True}}
    (finding,) = packages.old_toolkit(machine(packages=installed, settings={"toolkit_version": "1.16.0"}))
    assert "apt-mark unhold nvidia-container-toolkit" in finding.fix
    assert "gpuwright_toolkit_version" in finding.fix


def exposed(host=None, **facts):
    container = {"pid": 7, "id": "c0ffee", "pod_uid": UID, "hostname": "train-0"}
    seen = examination(containers=[{**container, "booked": False, "ours": False, **facts}])
    return list(node.exposed_cards(host or machine(), seen))


@pytest.mark.parametrize(
    ("facts", "start"),
    [
        ({}, f"The pod train-0 (UID {UID}"),
        ({"hostname": "gpu1"}, f"The pod with UID {UID}"),
        ({"pod_uid": None}, "The container c0ffee"),
    ],
)
def test_an_exposed_container_is_named(facts, start):
    (finding,) = exposed(**facts)
    assert finding.severity == "warning"
    assert finding.evidence.startswith(start)


@pytest.mark.parametrize("facts", [{"booked": True}, {"ours": True}])
def test_containers_that_are_not_exposed(facts):
    assert exposed(**facts) == []


def test_a_docker_host_has_no_bookings_to_miss():
    assert exposed(machine(kubelet=None, containerd=None)) == []


def test_containers_that_could_not_be_read_do_not_pass_as_clean():
    (finding,) = node.exposed_cards(machine(), examination(containers=None))
    assert "not checked" in finding.evidence


def test_an_interrupted_change():
    (finding,) = node.interrupted_change(machine(unfinished=["configure Docker"]))
    assert finding.severity == "problem"
    assert "configure Docker" in finding.evidence
    assert list(node.interrupted_change(machine())) == []


@pytest.mark.parametrize(
    ("endpoint", "images", "settings", "warned"),
    [
        ("/run/cri-dockerd.sock", [IMAGE], {}, True),
        ("/run/cri-dockerd.sock", [], {}, False),
        ("/run/cri-dockerd.sock", [IMAGE], {"image_registry": "registry.invalid"}, False),
        (KUBELET["endpoint"], [IMAGE], {}, False),
    ],
)
def test_our_image_in_the_kubelets_docker(endpoint, images, settings, warned):
    host = machine(
        kubelet={**KUBELET, "endpoint": endpoint}, docker={**DOCKER, "images": images}, settings=settings
    )
    assert outline(node.unpinned_image(host)) == [("unpinned_image", "gpu1", "warning")] * warned


def naming(path, **files):
    manifest = SCHEDULER.replace(b"--leader-elect=true", f"--config={path}".encode())
    return control_plane(files={MANIFEST: manifest, **files})


@pytest.mark.parametrize(
    ("path", "fix"), [(SCHEDULER_CONFIG, "gpuwright apply"), ("/etc/own.yaml", "Copy it")]
)
def test_a_manifest_that_names_a_missing_file(path, fix):
    (finding,) = scheduler.manifest(naming(path))
    assert outline([finding]) == [("scheduler_config", "cp1", "problem")]
    assert path in finding.evidence
    assert fix in finding.fix
    assert list(scheduler.manifest(naming(path, **{path: b"{}"}))) == []


def test_a_stray_backup():
    backup = f"{MANIFEST}.old"
    (finding,) = scheduler.manifest(control_plane(manifests=[MANIFEST, backup], files={backup: SCHEDULER}))
    assert finding.check == "scheduler_backup"
    assert backup in finding.evidence


def test_another_pod_that_mentions_the_scheduler_is_no_backup():
    other = "/etc/kubernetes/manifests/watch.yaml"
    host = control_plane(manifests=[MANIFEST, other], files={other: b"# watches kube-scheduler\nkind: Pod\n"})
    assert list(scheduler.manifest(host)) == []


@pytest.mark.parametrize(
    ("record", "path"),
    [
        ("scheduler: {extraArgs: {config: /a.yaml}}", "/a.yaml"),
        ("scheduler: {extraArgs: [{name: config, value: /a.yaml}]}", "/a.yaml"),
        (
            "scheduler: {extraArgs: {config: /in/a}, extraVolumes: [{mountPath: /in/, hostPath: /out}]}",
            "/out/a",
        ),
        ("scheduler: {extraArgs: {config: /in}, extraVolumes: [{mountPath: /in, hostPath: /out}]}", "/out"),
        ("scheduler: {extraArgs: {v: '2'}}", None),
        ("scheduler: {}", None),
        ("{broken", None),
        ("", None),
    ],
)
def test_the_file_in_kubeadms_record(record, path):
    assert scheduler.recorded_path(record) == path


@pytest.mark.parametrize(
    ("host", "path", "severities"),
    [
        (control_plane(), SCHEDULER_CONFIG, ["problem"]),
        (control_plane(files={SCHEDULER_CONFIG: b"{}"}), SCHEDULER_CONFIG, []),
        (control_plane(), "/etc/own.yaml", ["warning"]),
        pytest.param(naming(SCHEDULER_CONFIG), SCHEDULER_CONFIG, [], id="reported for the manifest"),
    ],
)
def test_a_control_plane_against_kubeadms_record(host, path, severities):
    assert [finding.severity for finding in scheduler.recorded_file(host, path)] == severities
