"""The driver step under Secure Boot, with real apt on stand-in packages that depend as Ubuntu's do."""

import io
import os
import tarfile

import pytest

from gpuwright.lab.build import apt
from gpuwright.lab.state import State
from tests.lab.site import Site
from tests.lab.test_driver import BOX, NEW, version

pytestmark = pytest.mark.full

MODULES = "linux-modules-nvidia-580-server-open"
COMMON = "nvidia-kernel-common-580-server"
VARIABLE = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
FIRMWARE = f"""\
#!/bin/sh -e
mount -t tmpfs tmpfs /sys/firmware
mkdir -p {os.path.dirname(VARIABLE)}
printf '\\006\\000\\000\\000\\001' >{VARIABLE}
"""
SETUP = """\
set -e
chmod +x /srv/firmware
printf '[Unit]\\nBefore=ssh.service\\n[Service]\\nType=oneshot\\nExecStart=/srv/firmware\\n' \\
  >/etc/systemd/system/firmware.service
systemctl add-wants multi-user.target firmware.service
systemctl start firmware.service
rm /etc/os-release
printf 'ID=ubuntu\\nID_LIKE=debian\\nVERSION_ID="24.04"\\nVERSION_CODENAME=noble\\n' >/etc/os-release
echo 'deb [trusted=yes] file:/srv/ubuntu ./' >/etc/apt/sources.list
apt-get update
apt-get install --yes linux-image-generic=6.8.0-10
"""


def add_kernel(folder, abi, driver=None):
    """A kernel, and its signed modules, which work with one version of the driver alone."""
    image = f"linux-image-{abi}-generic"
    apt.simple_package(folder, image, abi, "all", "", {})
    apt.simple_package(folder, "linux-image-generic", abi, "all", image, {})
    if driver:
        needs = f"{image}, {COMMON} (>= {driver}), {COMMON} (<= {driver}-1)"
        apt.simple_package(folder, f"{MODULES}-{abi}-generic", abi, "all", needs, {})
        apt.simple_package(folder, f"{MODULES}-generic", abi, "all", f"{MODULES}-{abi}-generic", {})


def add_driver(folder, driver):
    """Ubuntu's names, over the lab's simulated driver."""
    simulated = f"nvidia-open-kernel-dkms, nvidia-persistenced, linux-headers-{os.uname().release}"
    apt.simple_package(folder, COMMON, f"{driver}-1", "all", simulated, {})
    headless = "nvidia-headless-no-dkms-580-server-open"
    apt.simple_package(folder, headless, f"{driver}-1", "all", f"{COMMON} (= {driver}-1)", {})
    daemon = {"usr/bin/nvidia-persistenced": b"#!/bin/sh\n"}
    apt.simple_package(
        folder, "nvidia-utils-580-server", f"{driver}-1", "all", "nvidia-smi, libcuda1", daemon
    )


def serve(site, folder):
    (folder / "InRelease").unlink(missing_ok=True)
    (folder / "key").unlink(missing_ok=True)
    apt.publish([folder], folder / "key")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(folder, "ubuntu", filter=lambda member: None if "InRelease" in member.name else member)
    site.lab.ssh("box", "sudo tar -C /srv -x", stdin=archive.getvalue())


def test_ubuntu_gets_signed_modules_and_no_later_kernel_comes_without_one(labs, tmp_path, engine):
    site, folder = Site(labs.get(BOX, fresh=True), tmp_path), tmp_path / "ubuntu"
    add_kernel(folder, "6.8.0-10")
    add_kernel(folder, "6.8.0-11", NEW)
    add_driver(folder, NEW)
    for deb in (State.load(site.lab.directory).repository / "debian").rglob("*.deb"):
        (folder / deb.name).write_bytes(deb.read_bytes())
    serve(site, folder)
    site.write("box", "/srv/firmware", FIRMWARE)
    site.sh("box", SETUP.replace("apt-get", "</dev/null apt-get"))

    site.set(allow_disruption=True)
    site.apply(engine, "driver")
    assert version(site, "box") == NEW
    assert (
        site.sh("box", f"dpkg-query -W -f '${{Version}} ' linux-image-generic {MODULES}-generic").split()
        == ["6.8.0-11"] * 2
    )

    add_kernel(folder, "6.8.0-12", "580.99.01")
    add_driver(folder, "580.99.01")
    serve(site, folder)
    upgrade = "apt-get update >&2; apt-get --simulate dist-upgrade"
    assert "Inst linux-image" not in site.sh("box", upgrade)

    site.undo(engine, "remove")
    assert not site.sh("box", "apt-mark showhold")
    assert f"Inst {MODULES}-6.8.0-12-generic" in site.sh("box", upgrade)
