"""Real kube-scheduler binaries read what we write, with no cluster behind them."""

import socket
import subprocess

import pytest
import yaml

from gpuwright.controller.formats.edits.scheduler import SCHEDULER_CONFIG, edit_scheduler
from gpuwright.controller.planning.service_objects import extender_entry
from gpuwright.controller.steps.extender import second_scheduler_objects
from tests.unit.controller.formats.edits.support import DATA

GROUP = "kubescheduler.config.k8s.io"
RELEASES = {"1.21.2": "v1beta1", "1.23.6": "v1beta3", "1.25.3": "v1", "1.29.4": "v1", "1.34.3": "v1"}
ENTRY = extender_entry(10276)
# Each differs from its default, and --config would silence it.
TUNING = [
    "--profiling=false",
    "--kube-api-qps=75",
    "--kube-api-burst=150",
    "--leader-elect-lease-duration=40s",
    "--leader-elect-resource-name=site-scheduler",
]


def case(release, *more):
    """Each release is a large download, so the oldest are left to --full."""
    return pytest.param(release, *more, marks=[pytest.mark.full] * (release < "1.29"))


@pytest.fixture
def kubeconfig(tmp_path):
    """Names a loopback port that is held, and on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "none", "cluster": {"server": server}}],
            "contexts": [{"name": "none", "context": {"cluster": "none"}}],
            "current-context": "none",
        }
        path = tmp_path / "scheduler.conf"
        path.write_text(yaml.safe_dump(content))
        yield path


def patched(release, kubeconfig, extra=(), files=None):
    """Our edit of the manifest that this release's kubeadm writes, with ``extra`` flags."""
    pod = yaml.safe_load((DATA / "kube-scheduler.yaml").read_bytes())
    container = pod["spec"]["containers"][0]
    container["image"] = f"registry.k8s.io/kube-scheduler:v{release}"
    container["command"] = [
        "kube-scheduler",
        f"--authentication-kubeconfig={kubeconfig}",
        f"--authorization-kubeconfig={kubeconfig}",
        "--bind-address=127.0.0.1",
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=true",
        *(["--port=0"] if release.startswith("1.21.") else []),
        *extra,
    ]
    return edit_scheduler("kube-scheduler.yaml", yaml.safe_dump(pod).encode(), files or {}, ENTRY)


def run(binary, manifest, config, directory):
    """Run the manifest's command line. Gives the process, and the configuration as it understood it."""
    given, written = directory / "given.yaml", directory / "written.yaml"
    given.write_bytes(config)
    _, *flags = yaml.safe_load(manifest)["spec"]["containers"][0]["command"]
    flags[flags.index(f"--config={SCHEDULER_CONFIG}")] = f"--config={given}"
    process = subprocess.run(
        [binary, *flags, "--secure-port=0", f"--write-config-to={written}"],
        env={},
        capture_output=True,
        text=True,
        timeout=120,
    )
    return process, yaml.safe_load(written.read_text()) if written.exists() else None


@pytest.mark.parametrize(("release", "version"), [case(*pair) for pair in RELEASES.items()])
def test_takes_our_extender_and_the_carried_flags(scheduler_binary, kubeconfig, tmp_path, release, version):
    edit = patched(release, kubeconfig, TUNING)
    assert yaml.safe_load(edit.config)["apiVersion"] == f"{GROUP}/{version}"
    process, config = run(scheduler_binary(release), edit.manifest, edit.config, tmp_path)
    assert process.returncode == 0, process.stderr

    # The scheduler leaves out what is false.
    (extender,) = config["extenders"]
    resources = [{key: value for key, value in one.items() if value} for one in ENTRY["managedResources"]]
    expected = {key: value for key, value in ENTRY.items() if value} | {"managedResources": resources}
    assert {key: value for key, value in extender.items() if value} == expected
    client, election = config["clientConnection"], config["leaderElection"]
    assert (client["kubeconfig"], client["qps"], client["burst"]) == (str(kubeconfig), 75, 150)
    assert election["leaderElect"] is True
    assert (election["leaseDuration"], election["resourceName"]) == ("40s", "site-scheduler")
    assert config["enableProfiling"] is False


@pytest.mark.parametrize("release", list(map(case, RELEASES)))
def test_starts_after_an_old_policy_is_taken_over(scheduler_binary, kubeconfig, tmp_path, release):
    other = '{"urlPrefix": "http://127.0.0.1:9/x", "enableHttps": true, "httpTimeout": 1500000000}'
    files = {"/p.json": f'{{"kind": "Policy", "apiVersion": "v1", "extenders": [{other}]}}'.encode()}
    edit = patched(release, kubeconfig, ["--policy-config-file=/p.json", "--port=0"], files)
    process, config = run(scheduler_binary(release), edit.manifest, edit.config, tmp_path)
    assert process.returncode == 0, process.stderr
    theirs, ours = config["extenders"]
    assert (theirs["enableHTTPS"], theirs["httpTimeout"]) == (True, "1.5s")
    assert ours["urlPrefix"] == ENTRY["urlPrefix"]


@pytest.mark.parametrize(("release", "wrong"), [case("1.21.2", "v1"), case("1.34.3", "v1beta3")])
def test_rejects_the_version_of_another_release(scheduler_binary, kubeconfig, tmp_path, release, wrong):
    edit = patched(release, kubeconfig)
    config = yaml.safe_dump(yaml.safe_load(edit.config) | {"apiVersion": f"{GROUP}/{wrong}"}).encode()
    process, written = run(scheduler_binary(release), edit.manifest, config, tmp_path)
    assert process.returncode != 0
    assert written is None
    assert f'is registered for version "{GROUP}/{wrong}"' in process.stderr.replace("\\", "")


@pytest.mark.parametrize("release", list(map(case, RELEASES)))
def test_the_second_schedulers_configuration_is_read_as_meant(
    scheduler_binary, release, kubeconfig, tmp_path
):
    config = second_scheduler_objects.configuration((1, int(release.split(".")[1])), 10276)
    config["clientConnection"] = {"kubeconfig": str(kubeconfig)}  # In a pod, the service account serves.
    manifest = patched(release, kubeconfig).manifest
    process, understood = run(scheduler_binary(release), manifest, yaml.safe_dump(config).encode(), tmp_path)
    assert process.returncode == 0, process.stderr
    assert [profile["schedulerName"] for profile in understood["profiles"]] == ["gpuwright-scheduler"]
    assert understood["leaderElection"]["resourceName"] == "gpuwright-scheduler"
    assert understood["extenders"][0]["bindVerb"] == "bind"
