"""`doctor --report`: what the archive holds, and that no planted secret reaches it."""

import base64
import json
import tarfile

import pytest

import gpuwright
from gpuwright.controller.clients.cluster import Cluster
from gpuwright.controller.doctor import report, run, scrub
from gpuwright.shared.errors import InputError, UnreachableError
from gpuwright.shared.kube.objects import labels
from tests.unit.builders import (
    CONFIG_TOML,
    DAEMON_JSON,
    DOCKER,
    MANIFEST,
    SCHEDULER,
    control_plane,
    machine,
    node,
)
from tests.unit.controller.doctor.support import FakeFleet, down
from tests.unit.controller.doctor.test_run import command

# Every planted secret has this word in it, and is otherwise as plain as a weak password.
MARK = "planted"
DAEMON = {
    "proxies": {"https-proxy": "http://me:planted/1@proxy.test:3128", "http-proxy": "me:planted2@proxy.test"},
    "log-opts": {"splunk-token": "planted 3", "max-size": "100m"},
    "registry-mirrors": ["https://mirror.test/v2?sig=planted4"],
    "runtimes": {"own": {"path": "/bin/own", "runtimeArgs": ["--api-key", "planted5"]}},
}
CONTAINERD = '''\
version = 2  # the old one was planted6
[plugins."io.containerd.grpc.v1.cri".registry.configs."registry.test".auth]
  username = "planted7"
  password = """
planted8
"""
[plugins."io.containerd.grpc.v1.cri".registry.headers]
  X-Team = [
    "planted9",
  ]
[stream_processors.one]
  env = ["ANY=planted10"]
'''
FILES = {
    DAEMON_JSON: json.dumps(DAEMON),
    CONFIG_TOML: CONTAINERD,
    "/etc/docker/broken.json": '{"a": "planted11",}',
    "/etc/apt/sources.list.d/a.list": "deb https://u:planted12@apt.test/ /\n# login: me planted13\n"
    "deb https://apt.test/plantedAb3dEf6hIj9kL/deb /\n",
    "/etc/yum.repos.d/a.repo": "[a]\npassword = two planted14\nproxy_password=planted15\n",
    "/etc/fstab": "//nas/a /a cifs user=me,pass=planted16 0 0\n",
    "/etc/systemd/system/docker.service.d/a.conf": 'Environment="HTTP_PROXY=http://a:planted17@p.test"\n',
    "/etc/kubernetes/kubeconfig": "kind: Config\nusers:\n- user:\n    client-key-data: |\n      planted18\n",
    "/etc/kubernetes/key.pem": "-----BEGIN PRIVATE KEY-----\nplanted19\n-----END PRIVATE KEY-----\n",
    "/etc/unknown": "planted20\n",
}
LOG = """\
card 0 (Tesla T4, GPU-3c1d7e90-52ab-6c1b-0d7e-91f04b6a28de) offers 14 units
GET /api/kernels?token=planted21
headers {'Authorization': 'token planted22'}
sent Bearer planted23
with eyJhbGci.planted24.c2ln and abcdef.planted012345678
env: {"HF_TOKEN": "planted25"} and \\"secret\\": \\"planted26\\"
-----BEGIN RSA PRIVATE KEY-----
planted27
-----END RSA PRIVATE KEY-----
ghp_planted1AbCdEfGhIjKlMnOpQrStUv
"""
SETTINGS = {"package_proxy": "http://me:planted28@proxy.test:3128", "pool_start_command": "ipmi -P planted29"}
VARIABLE = {"name": "ANY", "value": "planted30"}


def service_pod(name="plugin", restarts=0, component="device_plugin"):
    return {
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "labels": labels(component),
            "annotations": {"theirs": "planted31"},
        },
        "spec": {"nodeName": "gpu1", "containers": [{"name": "main", "env": [VARIABLE]}]},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "main", "restartCount": restarts}],
        },
    }


def cluster(pods, log=LOG):
    """A cluster whose kubectl answers the report's calls, and those of doctor's own checks."""
    about = {"name": "ann", "namespace": "gpuwright", "labels": labels("other")}
    stored = [
        {"kind": "ConfigMap", "metadata": about, "data": {"asked": "planted32"}},
        {"kind": "Deployment", "metadata": about, "spec": {"template": {"spec": {"args": ["planted33"]}}}},
    ]

    def answer(arguments):
        if arguments[0] == "logs":
            return {"code": 0, "out": log, "err": ""} if log else {"code": 1, "out": "", "err": "no route"}
        lists = {
            "nodes,namespaces": [node("cp1"), node("gpu1")],
            "pods": pods,
            "--raw": {"gitVersion": "v1.34.3"},
        }
        found = stored if "secrets" in arguments[1] else lists.get(arguments[1], [])
        return {"code": 0, "out": "" if arguments[1] == "daemonsets" else json.dumps(found), "err": ""}

    return Cluster("cp1", [], lambda request: {"results": [answer(c["arguments"]) for c in request["calls"]]})


def site(pods=(), **more):
    copy = base64.b64encode(b"planted34").decode()
    record = {"path": DAEMON_JSON, "before": copy, "after": copy, "folders": []}
    worker = machine(
        settings=SETTINGS,
        files={path: content.encode() for path, content in FILES.items()},
        docker={
            **DOCKER,
            "argv": ["dockerd", "--https-proxy=http://a:planted35@p.test", "--token", "planted36"],
        },
        journal=[
            {"number": 1, "run": "20260101T000000Z-a", "step": "runtime", "summary": "", "files": [record]}
        ],
    )
    manifest = SCHEDULER.replace(b"    image:", b"    env: [{name: A, value: planted37}]\n    image:")
    fleet = FakeFleet(control_plane(files={MANIFEST: manifest}), worker)
    fleet.cluster = cluster(list(pods), **more)
    return fleet


def written(monkeypatch, fleet, path):
    command(monkeypatch, fleet, report=path)
    return members(path)


def members(path):
    with tarfile.open(path) as archive:
        return {
            member.name.removeprefix("gpuwright-report/"): archive.extractfile(member).read().decode()
            for member in archive
        }


def test_no_planted_secret_is_in_the_archive(monkeypatch, tmp_path):
    files = written(monkeypatch, site([service_pod(restarts=1)]), tmp_path / "report.tar.gz")
    lines = [(name, line) for name, content in files.items() for line in content.splitlines()]
    assert [one for one in lines if MARK in one[1] or base64.b64encode(b"planted34").decode() in one[1]] == []
    assert (tmp_path / "report.tar.gz").stat().st_mode & 0o777 == 0o600


def test_what_helps_to_find_a_fault_stays(monkeypatch, tmp_path):
    pods = [service_pod(restarts=1), service_pod("trial", component="verify")]
    files = written(monkeypatch, site(pods), tmp_path / "report.tar.gz")
    versions = json.loads(files["versions.json"])
    assert (versions["gpuwright"], versions["kubernetes"]) == (
        gpuwright.__version__,
        {"gitVersion": "v1.34.3"},
    )
    assert {one["host"]: one["driver"] for one in versions["hosts"]} == {"cp1": None, "gpu1": "550.163.01"}
    assert json.loads(files["findings.json"])["findings"]
    assert json.loads(files["hosts/gpu1/survey.json"])["journal"][0]["run"] == "20260101T000000Z-a"
    daemon = json.loads(files[f"hosts/gpu1/files{DAEMON_JSON}"])
    assert daemon["log-opts"]["max-size"] == "100m"
    assert daemon["proxies"]["https-proxy"] == "http://<hidden>@proxy.test:3128"
    assert "kube-scheduler:v1.34.3" in files[f"hosts/cp1/files{MANIFEST}"]
    assert "/etc/docker/broken.json" in files["hosts/gpu1/files-left-out.txt"]
    logs = {name: content.splitlines()[0] for name, content in files.items() if name.startswith("logs/")}
    assert logs == {f"logs/gpu1/plugin/main{run}.log": LOG.splitlines()[0] for run in ("", ".previous")}


def test_it_is_written_when_neither_hosts_nor_the_cluster_answer(monkeypatch, tmp_path, capsys):
    def refuse(_):
        raise UnreachableError("cp1: connection refused")

    fleet = FakeFleet(control_plane(), machine(), answers=down("cp1") | down("gpu1"))
    fleet.cluster = Cluster("cp1", [], refuse)
    assert command(monkeypatch, fleet, report=tmp_path / "r", as_json=True) == 1
    files, printed = members(tmp_path / "r"), capsys.readouterr()
    assert json.loads(files["findings.json"]) == json.loads(printed.out)
    assert [line.split(":")[0] for line in files["not-gathered.txt"].splitlines()] == [
        "cp1",
        "gpu1",
        "The cluster",
    ]
    assert "3 part(s) could not be gathered" in printed.err


def test_it_is_written_when_doctor_itself_fails(monkeypatch, tmp_path):
    monkeypatch.setattr(run, "cluster_findings", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(monkeypatch, site(), report=tmp_path / "r")
    files = members(tmp_path / "r")
    assert "ZeroDivisionError" in files["not-gathered.txt"]
    assert "hosts/gpu1/survey.json" in files


def test_a_log_that_cannot_be_read_is_named(monkeypatch, tmp_path):
    files = written(monkeypatch, site([service_pod()], log=""), tmp_path / "r")
    assert files["not-gathered.txt"] == "logs/gpu1/plugin/main.log: no route\n"


def test_of_many_pods_those_in_trouble_come_first(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "MOST_PODS", 2)
    pods = [service_pod("a"), service_pod("b", component="extender"), service_pod("c", restarts=1)]
    files = written(monkeypatch, site(pods), tmp_path / "r")
    assert {name.split("/")[2] for name in files if name.startswith("logs/")} == {"b", "c"}
    assert "The logs of 1 pods" in files["not-gathered.txt"]


@pytest.mark.parametrize(("name", "cause"), [("old", "exists already"), ("none/r", "not a folder")])
def test_a_bad_path_is_refused_before_any_host_is_asked(monkeypatch, tmp_path, name, cause):
    (tmp_path / "old").write_text("kept")
    fleet = site()
    with pytest.raises(InputError, match=cause):
        command(monkeypatch, fleet, report=tmp_path / name)
    assert (fleet.surveys, (tmp_path / "old").read_text()) == ({}, "kept")


@pytest.mark.parametrize(
    "line",
    [
        "image registry.test/a@sha256:" + "0a" * 32,
        "gpuwright.invalid/gpuwright:0.1.0-c0b14debbf79",
        "requiredDuringSchedulingIgnoredDuringExecution",
        "2026-01-01T00:00:00.123456789Z bound team/train-5d8f7c9b6d-x7k2p to gpu1, 3 of card 0",
    ],
)
def test_names_and_digests_are_not_taken_for_secrets(line):
    assert scrub.text(line) == line
