"""Turns a bare standalone host into one that goes by dnf: Debian's real dnf and rpm, and stand-in RPMs."""

import io
import tarfile
from pathlib import Path

from gpuwright.lab.build import debian
from gpuwright.lab.state import State
from tests.lab.site import run
from tests.packages import private_apt

URL = "http://127.0.0.1:8081"


def download_dnf(lab, folder):
    """The packages that a lab host lacks."""
    status = (State.load(lab.directory).rootfs / "var/lib/dpkg/status").read_text()
    private = private_apt.configure(folder, debian.SUITE, status)
    run("apt-get", "update", env=private)
    wanted = ("dnf", "dnf-plugins-core", "rpm", "createrepo-c", "gpg-agent")
    run("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *wanted, env=private)
    return sorted(folder.glob("archives/*.deb"))


def convert(site, host, debs):
    repository = State.load(site.lab.directory).repository
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for deb in debs:
            tar.add(deb, f"dnf/{deb.name}")
        for deb in repository.rglob("*.deb"):
            tar.add(deb, f"debs/{deb.name}")
    site.lab.ssh(host, "sudo tar -C /srv -x", stdin=archive.getvalue())
    site.sh(host, "DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io --install /srv/dnf/*.deb")
    site.write(host, "/srv/rhel.sh", Path(__file__).with_name("rhel.sh").read_text())
    fingerprint = site.sh(host, "sh /srv/rhel.sh </dev/null").split()[-1]
    site.set(toolkit_repository=URL, toolkit_key_fingerprint=fingerprint)
    site.set(driver_repository=URL, driver_key_fingerprint=fingerprint)
