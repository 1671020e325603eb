"""The molecule scenarios. The two with a cluster use the suite's lab; `molecule test` alone makes its own."""

import shutil

import pytest

from tests.lab.site import ROOT, run

KEEP = {"GPUWRIGHT_KEEP_LAB": "1"}


@pytest.mark.usefixtures("untouched")
def test_the_cluster_scenario_after_which_pyinfra_finds_nothing_to_change():
    assert "Plan with pyinfra" in run("molecule", "test", env=KEEP).text


@pytest.mark.full
@pytest.mark.usefixtures("lab")
def test_the_reboot_scenario():
    assert "gateway passed" in run("molecule", "test", "--scenario-name", "reboot", env=KEEP).text


@pytest.mark.usefixtures("labs")
def test_the_docker_scenario():
    assert (
        "It sees that card alone"
        in run("molecule", "test", "--scenario-name", "docker", env={"GPUWRIGHT_KEEP_LAB": "0"}).text
    )


@pytest.mark.usefixtures("labs")
def test_a_runtime_role_that_does_nothing_fails_it(tmp_path):
    for name in (".config", "molecule", "playbooks", "plugins", "roles", "src"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    run("git", "init", "--quiet", cwd=tmp_path)  # Molecule finds its shared configuration by that.
    (tmp_path / "roles/runtime/tasks/main.yml").write_text("---\n[]\n")
    result = run(
        "molecule",
        "test",
        "--scenario-name",
        "docker",
        cwd=tmp_path,
        code=None,
        env={"GPUWRIGHT_KEEP_LAB": "0"},
    )
    assert result.returncode != 0
    assert "failed in the runtime layer" in result.text
