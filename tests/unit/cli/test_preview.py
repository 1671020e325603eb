import json

import pytest
import yaml
from typer.testing import CliRunner

from gpuwright.cli.preview import app
from gpuwright.shared.errors import InputError
from tests.unit.controller.formats.edits.support import DATA

KUBEADM = (DATA / "kube-scheduler.yaml").read_text()


def preview(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_file_goes_to_stdout_and_notes_to_stderr(tmp_path):
    (file := tmp_path / "daemon.json").write_bytes(b"")
    result = preview("docker", file)
    assert json.loads(result.stdout)["default-runtime"] == "nvidia"
    assert "was empty" in result.stderr
    assert file.read_bytes() == b""


@pytest.mark.parametrize("kind", ["docker", "containerd", "scheduler"])
@pytest.mark.parametrize("name", ["missing", "."])
def test_an_unreadable_file_is_bad_input(tmp_path, kind, name):
    with pytest.raises(InputError, match="cannot be read"):
        preview(kind, tmp_path / name)


def test_shows_the_import_that_wins_without_its_secrets(tmp_path):
    main = f'version = 2\nimports = ["{tmp_path}/*.conf", "elsewhere.toml"]\n'
    (tmp_path / "config.toml").write_text(main)
    (tmp_path / "a.conf").write_text('[plugins."io.containerd.grpc.v1.cri".registry]\npassword = "hunter2"\n')
    result = preview("containerd", tmp_path / "config.toml", "--containerd-version", "v1.7.27")
    assert result.stdout == main
    assert 'default_runtime_name = "nvidia"' in result.stderr
    assert "elsewhere.toml is not on this machine" in result.stderr
    assert "hunter2" not in result.stderr


def test_writes_a_policy_for_an_old_scheduler(tmp_path):
    out = tmp_path / "out"
    result = preview(
        "scheduler", DATA / "kube-scheduler.yaml", "--kubernetes-version=1.18", "--config-out", out
    )
    assert "--policy-config-file=" in result.stdout
    assert json.loads(out.read_text())["kind"] == "Policy"


@pytest.mark.parametrize("named", [True, False])
def test_merges_into_a_configuration_on_disk(tmp_path, named):
    site, manifest, out = tmp_path / "site.yaml", tmp_path / "pod.yaml", tmp_path / "out"
    site.write_text("kind: KubeSchedulerConfiguration\nparallelism: 4\n")
    manifest.write_text(
        KUBEADM.replace("--leader-elect=true", f"--config={tmp_path / 'gone' if named else site}")
    )
    result = preview("scheduler", manifest, "--config-out", out, *["--config", site] * named)
    assert result.stdout.count("--config=") == 1
    assert yaml.safe_load(out.read_text())["parallelism"] == 4


def test_config_out_never_overwrites_the_manifest(tmp_path):
    (manifest := tmp_path / "pod.yaml").write_text(KUBEADM)
    with pytest.raises(InputError, match="would overwrite"):
        preview("scheduler", manifest, "--config-out", manifest)
    assert manifest.read_text() == KUBEADM
