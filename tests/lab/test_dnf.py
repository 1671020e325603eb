"""The driver and toolkit steps through dnf, on a host that passes for Rocky Linux 9."""

import pytest

from tests.lab import rhel
from tests.lab.site import Site
from tests.lab.test_driver import BOX, NEW, OLD, version

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def dnf_packages(labs, tmp_path_factory):
    return rhel.download_dnf(labs.get(BOX), tmp_path_factory.mktemp("apt"))


@pytest.fixture
def rocky(labs, dnf_packages, tmp_path):
    site = Site(labs.get(BOX, fresh=True), tmp_path)
    rhel.convert(site, "box", dnf_packages)
    return site


def installed(site):
    return dict(line.split() for line in site.sh("box", "rpm -qa --qf '%{name} %{version}\\n'").splitlines())


def test_install_upgrade_and_remove(rocky, engine):
    site = rocky
    site.set(driver_version="550", toolkit_version="1.17.8")
    for step in ("driver", "toolkit", "runtime"):
        site.apply(engine, step)
    assert version(site, "box") == installed(site)["kmod-nvidia-latest-dkms"] == OLD
    site.gpuwright("verify")
    site.sh("box", "dnf --assumeyes upgrade")
    assert (installed(site)["libnvidia-ml"], installed(site)["nvidia-driver-cuda"]) == (OLD, OLD)

    assert installed(site)["nvidia-container-toolkit"] != "1.17.8"
    site.apply(engine, "toolkit")
    assert installed(site)["nvidia-container-toolkit"] == "1.17.8"

    site.set(driver_version="580", driver_modules="open", allow_disruption=True)
    site.apply(engine, "driver")
    assert version(site, "box") == installed(site)["kmod-nvidia-open-dkms"] == NEW
    assert "kmod-nvidia-latest-dkms" not in installed(site)
    assert not site.json("plan")["changes"]

    site.undo(engine, "remove")
    assert not [name for name in installed(site) if "container" in name]
    assert version(site, "box") == NEW
    assert not site.sh("box", "dnf --quiet versionlock list").strip()
    assert not site.sh("box", "find /etc/yum.repos.d /etc/pki -name '*nvidia*'", check=False)


def test_ansible_on_a_host_whose_own_python_is_as_old_as_that_of_rhel_8(rocky):
    """Ansible's dnf module would restart under platform-python. Here that runs nothing."""
    site = rocky
    site.write("box", "/usr/libexec/platform-python", "#!/bin/sh\necho Python 3.6.8\n")
    site.sh("box", "chmod +x /usr/libexec/platform-python")
    site.set(driver_version="550", toolkit_version="1.17.8")
    for step in ("driver", "toolkit"):
        site.apply("ansible", step)
    assert installed(site)["nvidia-container-toolkit"] == "1.17.8"
    site.undo("ansible", "remove")
    assert not [name for name in installed(site) if "container" in name]
    assert "ansible.builtin.dnf" not in site.sh("box", "journalctl")
