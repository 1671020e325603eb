"""The molecule scenarios with a cluster, on the suite's lab. `molecule test` alone makes its own."""

import pytest

from tests.lab.site import run

pytestmark = pytest.mark.full


@pytest.fixture
def molecule(site):
    yield lambda *options: run("molecule", "test", *options, env={"GPUWRIGHT_KEEP_LAB": "1"}).text
    for host in ("gpu1", "gpu2"):  # It would make Docker's restart a matter of consent.
        site.sh(host, "docker rm --force bystander")


@pytest.mark.usefixtures("untouched")
def test_the_cluster_scenario_after_which_pyinfra_finds_nothing_to_change(molecule):
    assert "Plan with pyinfra" in molecule()


def test_the_reboot_scenario(molecule):
    assert "gateway passed" in molecule("--scenario-name", "reboot")
