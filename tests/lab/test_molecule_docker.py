"""The molecule scenario with one Docker host, which makes its own lab."""

import shutil

import pytest

from tests.lab.site import ROOT, run


@pytest.mark.usefixtures("labs")
@pytest.mark.full
def test_the_docker_scenario():
    assert (
        "It sees that card alone"
        in run("molecule", "test", "--scenario-name", "docker", env={"GPUWRIGHT_KEEP_LAB": "0"}).text
    )


@pytest.mark.full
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
