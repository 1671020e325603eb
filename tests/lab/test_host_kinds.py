"""Hosts that differ from the lab's usual ones as real machines do."""

import pytest

from gpuwright.lab import HostSpec, LabSpec
from gpuwright.lab.build import debian
from tests.lab.site import Site, changed, run
from tests.packages import private_apt

pytestmark = pytest.mark.full

SPEC = LabSpec((HostSpec.parse("box:standalone:1"),))


@pytest.fixture
def box(labs, tmp_path):
    return Site(labs.get(SPEC, fresh=True), tmp_path)


@pytest.fixture(scope="module")
def sudo_rs(tmp_path_factory):
    """Debian's package."""
    folder = tmp_path_factory.mktemp("apt")
    private = private_apt.configure(folder, debian.SUITE)
    run("apt-get", "update", env=private)
    run("apt-get", "download", "sudo-rs", env=private, cwd=folder)
    return next(folder.glob("sudo-rs_*.deb"))


def test_sudo_rs_with_a_password(box, sudo_rs, engine):
    box.lab.ssh("box", "cat >/tmp/sudo-rs.deb", stdin=sudo_rs.read_bytes())
    box.sh("box", "dpkg -i /tmp/sudo-rs.deb; chmod u+s /usr/bin/sudo-rs; ln -sf sudo-rs /usr/bin/sudo")
    # sudo-rs 0.2.5 warns of every setting that it does not know.
    box.sh("box", "sed -i /^Defaults.*mail_badpass/d /etc/sudoers")
    version = box.lab.ssh("box", "sudo --version")
    assert "sudo-rs" in version.stdout + version.stderr

    box.variables |= {"ansible_user": box.lab.password_user, "ansible_become_password": "wrong"}
    refused = box.apply(engine, "toolkit", fails=True).text
    assert ("Incorrect sudo password" if engine == "ansible" else "sudo wants a password") in refused

    box.variables["ansible_become_password"] = password = box.lab.sudo_password
    result = box.playbook("site", "-vvv") if engine == "ansible" else box.gpuwright("apply", "--yes")
    assert "box: docker passed" in result.stdout
    assert password not in result.text + box.sh("box", "journalctl")

    # This user's sudo does not ask, so the password must stay out of the commands' input.
    box.variables["ansible_user"] = box.lab.user
    assert not (changed(box.playbook("site")) if engine == "ansible" else box.json("plan")["changes"])
