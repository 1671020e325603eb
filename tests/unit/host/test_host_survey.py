import base64
import json
import os
import types

import pytest

from gpuwright.host import apt, daemons, driver, files, grants, kubectl, survey, system, units, workloads
from gpuwright.host.system import Failure
from tests.unit.builders import SCHEDULER

INFO = {
    "Runtimes": {"runc": {}},
    "DefaultRuntime": "runc",
    "LiveRestoreEnabled": False,
    "ContainersRunning": 0,
}
DOCKER_SOCKET = "unix:///var/run/docker.sock"


def process(*argv):
    return types.SimpleNamespace(pid=0, argv=list(argv), program=argv[0])


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


@pytest.mark.parametrize(
    ("version", "flags", "config", "endpoint"),
    [
        ("1.23.17", [], "", "dockershim"),
        (
            "1.23.17",
            ["--container-runtime=remote", "--container-runtime-endpoint", "unix:///c.sock"],
            "",
            "/c.sock",
        ),
        ("1.30.0", [], 'containerRuntimeEndpoint: ""\n', survey.CONTAINERD_SOCKET),
        ("1.34.0", [], "containerRuntimeEndpoint: unix:///run/cri-dockerd.sock\n", "/run/cri-dockerd.sock"),
        ("1.34.0", [], '{"containerRuntimeEndpoint": "unix:///json.sock"}', "/json.sock"),
        ("1.34.0", ["--container-runtime-endpoint=unix:///a"], "containerRuntimeEndpoint: unix:///b", "/a"),
    ],
)
def test_the_kubelets_runtime(tmp_path, program, version, flags, config, endpoint):
    kubelet = program("kubelet", f"echo Kubernetes v{version}")
    found = survey._kubelet(process(kubelet, "--config", put(tmp_path / "config", config), *flags))
    assert found["endpoint"] == endpoint


def test_the_kubelets_other_settings(tmp_path):
    config = "# cgroupDriver: no\ncgroupDriver: systemd\nstaticPodPath: '/m'\ncontainerRuntimeEndpoint: /s\n"
    argv = ["kubelet", f"--config={put(tmp_path / 'c', config)}", "--root-dir=/k", "--hostname-override", "n"]
    assert survey._kubelet(process(*argv)) == {
        "endpoint": "/s",
        "cgroup_driver": "systemd",
        "manifest_folder": "/m",
        "name_override": "n",
        "root": "/k",
    }


@pytest.mark.parametrize(
    ("flags", "config", "address"),
    [
        (["-H", "fd://"], {}, DOCKER_SOCKET),
        (["-H", "unix:///a.sock"], {}, "unix:///a.sock"),
        ([], {"hosts": ["unix:///b.sock"]}, "unix:///b.sock"),
        pytest.param(
            ["-H", "fd://"],
            {"log-opts": {"syslog-address": "unix:///dev/log"}},
            DOCKER_SOCKET,
        ),
    ],
)
def test_dockers_address(tmp_path, monkeypatch, flags, config, address):
    monkeypatch.setattr(survey.docker, "read", lambda *_: (INFO, []))
    dockerd = process("dockerd", "--config-file", put(tmp_path / "d.json", json.dumps(config)), *flags)
    assert survey._docker(dockerd, survey.Reader(), "ours")["address"] == address


def test_containerds_imports_are_followed_even_in_a_circle(tmp_path):
    main = put(tmp_path / "config.toml", 'imports = [\n  "d/*.toml", # ours\n]\n')
    first = put(tmp_path / "d/a.toml", 'imports = ["../config.toml", "../b.toml"]\n')
    second, reader = put(tmp_path / "b.toml", "version = 2\n"), survey.Reader()
    put(tmp_path / "unrelated.toml", "")
    survey._containerd_files([main], reader)
    assert {path for path in reader.contents if path.startswith(str(tmp_path))} == {main, first, second}


def test_manifests_are_those_that_the_kubelet_reads_and_no_kubeconfig_leaves_the_host(tmp_path):
    config = put(tmp_path / "site/config.yaml", "kind: KubeSchedulerConfiguration\n")
    secret = put(tmp_path / "scheduler.conf", "client-key-data: c2VjcmV0\n")
    text = SCHEDULER.decode().replace("--leader-elect=true", "--config=/inside/config.yaml")
    text = (
        text.replace("/etc/kubernetes/scheduler.conf", secret) + f"  - hostPath: {{path: {tmp_path}/site}}\n"
    )
    real, backup = (put(tmp_path / "m" / name, text) for name in ("kube-scheduler.yaml", "old.bak"))
    put(tmp_path / "m/.hidden", text)
    put(tmp_path / "m/etcd.yaml", "kind: Pod\n")
    reader = survey.Reader()
    assert survey._manifests({"manifest_folder": f"{tmp_path}/m"}, reader, f"{tmp_path}/ours") == [
        real,
        backup,
    ]
    assert reader.contents.keys() == {real, backup, config}


def test_files_that_cannot_be_read_are_reported_and_absent_ones_are_not(tmp_path):
    reader, huge = survey.Reader(), put(tmp_path / "huge", "x" * (files.MAX_BYTES + 1))
    os.mkfifo(tmp_path / "pipe")
    for name in ("huge", "pipe", "absent"):
        reader.add(str(tmp_path / name))
    assert (reader.contents, list(reader.problems)) == ({}, [huge, str(tmp_path / "pipe")])


def test_apt_sources_of_others_stay_on_the_host(tmp_path, monkeypatch):
    key = put(tmp_path / "k.gpg", "key")
    ours = put(tmp_path / "a.list", f"deb [signed-by={key}] https://mirror.example/stable/deb/amd64 /\n")
    other = put(tmp_path / "b.list", "deb https://ann:hunter2@other.example /\n")
    monkeypatch.setattr(apt, "source_files", lambda: [ours, other])
    reader = survey.Reader()
    assert survey._apt_sources(reader, str(tmp_path / "absent")) == [ours]
    assert reader.contents.keys() == {ours, key}


def test_cards_on_the_bus_leave_out_audio_other_vendors_and_passed_through_ones(tmp_path, monkeypatch):
    devices = [
        ("0x10de", "0x030200", "nvidia"),
        ("0x10de", "0x030000", "nouveau"),
        ("0x10de", "0x040300", "snd"),
        ("0x10de", "0x030200", "vfio-pci"),
        ("0x1a03", "0x030000", "ast"),
    ]
    for vendor, kind, holder in devices:
        put(tmp_path / holder / "vendor", vendor)
        put(tmp_path / holder / "class", kind)
        put(tmp_path / holder / "device", "0x1eb8\n")
        (tmp_path / holder / "driver").symlink_to(f"../drivers/{holder}")
    monkeypatch.setattr(survey.glob, "glob", lambda _: list(map(str, tmp_path.iterdir())))
    assert driver.cards() == [0x1EB8] * 2


@pytest.mark.parametrize(
    ("cgroup", "unit"),
    [
        ("0::/system.slice/containerd.service\n", "containerd.service"),
        ("3:cpu:/\n1:name=systemd:/kube.slice/docker.service\n", "docker.service"),
        ("0::/user.slice/user-0.slice/session-1.scope\n", None),
    ],
)
def test_a_daemons_unit_under_either_cgroup_version(monkeypatch, cgroup, unit):
    monkeypatch.setattr(units, "read_text", lambda _: cgroup)
    assert units.unit_of(process("daemon")) == unit


def test_a_units_next_command_line_has_its_variables_expanded(tmp_path, program):
    defaults = put(tmp_path / "defaults", '# Site flags.\nOPTS="-s overlay2 --debug"\n')
    drop_in = put(tmp_path / "site.conf", "[Service]\nExecStart=\n")
    shown = put(
        tmp_path / "shown",
        (
            "ExecStart={ path=/bin/dockerd ; argv[]=/bin/dockerd $OPTS ${MORE} $UNSET ; ignore_errors=no }\n"
            f'Environment=OPTS=overridden "MORE=--mtu 1400"\n'
            f"EnvironmentFiles={defaults} (ignore_errors=yes)\n"
            f"DropInPaths={drop_in}\nKillMode=process\nRequiredBy=a.service\nBoundBy=b.service\n"
        ),
    )
    program("systemctl", f"cat {shown}")
    assert units.describe("docker.service") == {
        "kill_mode": "process",
        "dependants": ["a.service", "b.service"],
        "next_argv": ["/bin/dockerd", "-s", "overlay2", "--debug", "--mtu", "1400"],
        "flag_files": [drop_in, defaults],
    }


def test_only_fully_installed_packages_count(program):
    program("dpkg-query", r"printf 'a\t1\tii \nb\t2\thi \nc\t3\trc \nd\t4\tiU \n'; exit 1")
    assert apt.packages(list("abcde")) == {
        "a": {"version": "1", "held": False},
        "b": {"version": "2", "held": True},
    }


def test_containers_of_the_nvidia_runtime_are_found_by_their_bundles(tmp_path, monkeypatch):
    pod = {"io.kubernetes.cri.sandbox-namespace": "team", "io.kubernetes.cri.sandbox-name": "train"}
    for name, binary, spec in [
        ("a", "/usr/bin/nvidia-container-runtime", json.dumps({"annotations": pod})),
        ("b", "runc", "{}"),
        ("c", "/usr/bin/nvidia-container-runtime", "{half"),
    ]:
        for file, text in {"runtime": binary, "config.json": spec, "init.pid": str(os.getpid())}.items():
            put(tmp_path / name / file, text)
    monkeypatch.setattr(workloads, "_BUNDLES", [f"{tmp_path}/*"])
    unmarked = dict.fromkeys(("has_cards", "needs_variable", "old_grant", "limited"), False)
    assert workloads.containers() == [{"name": "team/train", "nvidia_runtime": True, **unmarked}]


def test_the_kubelets_checkpoint_tells_which_pods_got_their_cards_by_the_variable_alone(tmp_path):
    answers = {
        "old": b"NVIDIA_VISIBLE_DEVICES",
        "new": f"NVIDIA_VISIBLE_DEVICES {grants.DEVICE_REQUESTS}".encode(),
    }
    entries = [{"PodUID": uid, "AllocResp": base64.b64encode(one).decode()} for uid, one in answers.items()]
    for listed, found in ((entries, {"old": False, "new": True}), (None, {})):
        put(tmp_path / "checkpoint", json.dumps({"Data": {"PodDeviceEntries": listed}}))
        assert grants.granted_pods(str(tmp_path / "checkpoint")) == found
    assert grants.granted_pods(str(tmp_path / "absent")) == {}


@pytest.mark.parametrize(
    ("rows", "healthy"),
    [
        ("io.containerd.grpc.v1 cri linux/amd64 ok", True),
        ("io.containerd.grpc.v1 cri linux/amd64 error", False),
        ("io.containerd.cri.v1 runtime linux/amd64 ok\nio.containerd.grpc.v1 cri - ok", True),
        ("io.containerd.cri.v1 runtime linux/amd64 error\nio.containerd.grpc.v1 cri - ok", False),
        ("io.containerd.grpc.v1 images - ok", False),
    ],
)
def test_containerd_is_healthy_only_with_its_cri_plugin(program, rows, healthy):
    program("ctr", f"echo 'TYPE ID PLATFORMS STATUS\n{rows}'")
    assert (
        daemons.Containerd({"address": "none", "default_runtime": None}).health_problem(True) == ""
    ) == healthy


def test_a_dockerd_without_a_validator_accepts_the_file(program):
    old = program("old", "echo 'unknown flag: --validate' >&2; exit 125")
    daemons.Docker({"program": old}).validate("daemon.json", "candidate")
    with pytest.raises(Failure, match="bad key"):
        daemons.Docker({"program": program("new", "echo bad key >&2; exit 1")}).validate(
            "daemon.json", "candidate"
        )


def test_a_secrets_value_never_leaves_the_host():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "c2VjcmV0"}
    secret = {"kind": "Secret", "metadata": {"annotations": applied}, "data": {"token": "c2VjcmV0"}}
    assert kubectl._trimmed(secret) == [
        {"kind": "Secret", "metadata": {"annotations": {}}, "data": {"token": ""}}
    ]


def test_a_missing_or_hanging_program_is_a_result(tmp_path):
    assert system.run([str(tmp_path / "absent")]).code == system.NOT_FOUND
    assert system.run(["sleep", "600"], timeout=0.01).code == system.TIMED_OUT
