"""Hosts that differ from the lab's usual ones as real machines do."""

import pytest

from gpuwright.controller.planning.survey import TOOLKIT_CONFIG
from gpuwright.controller.planning.toolkit_switches import ACCEPT_VARIABLE
from gpuwright.lab import HostSpec, LabSpec
from gpuwright.lab.build import debian
from gpuwright.lab.build.cache import Cache
from tests.lab.site import Site, changed, eventually

pytestmark = pytest.mark.full

SPEC = LabSpec((HostSpec.parse("box:standalone:1"),))
RELOADS = "journalctl --boot --output cat _PID=1 | grep --count --fixed-strings Reloading."
WATCHED_APT = """\
#!/bin/sh
/usr/bin/apt-get "$@"
status=$?
[ "$1" != update ] || echo $status >>/run/apt-tried
exit $status
"""


@pytest.fixture
def box(labs, tmp_path):
    return Site(labs.get(SPEC, fresh=True), tmp_path)


@pytest.mark.parametrize(
    ("engine", "suite"),
    [("pyinfra", "trixie"), ("ansible", "trixie"), ("pyinfra", "forky"), ("ansible", "forky")],
)
def test_sudo_rs_with_a_password(box, engine, suite):
    """Debian 13 has 0.2.5, from before the askpass option. Debian's testing has a version like Ubuntu's."""
    deb = debian.download(Cache(box.lab.directory / "cache", print), suite, "sudo-rs")
    box.lab.ssh("box", "cat >/tmp/sudo-rs.deb", stdin=deb.read_bytes())
    box.sh(
        "box",
        """set -e
        dpkg-deb --extract /tmp/sudo-rs.deb /opt/sudo-rs
        sed -i /mail_badpass/d /etc/sudoers
        install -m 4755 "$(find /opt/sudo-rs/usr -type f -executable -name 'sudo*')" /usr/bin/sudo""",
    )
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


def test_a_lock_on_apts_lists_is_waited_for(box):
    """The holder lets go only after it has seen an `apt-get update` come and go."""
    holder = """\
import fcntl, os, time
lock = open("/var/lib/apt/lists/lock", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/holding", "w").close()
while not os.path.exists("/run/apt-tried"):
    time.sleep(0.2)
"""
    box.write("box", "/run/holder.py", holder)
    box.write("box", "/usr/local/bin/apt-get", WATCHED_APT)
    box.sh("box", "chmod +x /usr/local/bin/apt-get; systemd-run python3 /run/holder.py")
    eventually(lambda: box.sh("box", "ls /run/holding", check=False), "the lock to be taken")
    box.apply("pyinfra", "toolkit")
    assert box.sh("box", "head -1 /run/apt-tried") == "100\n"


def in_container(box, command):
    options = "--rm --runtime nvidia --env NVIDIA_VISIBLE_DEVICES=0"
    return box.sh(
        "box", f"docker run {options} {box.variables['gpuwright_cuda_image']} {command}", check=False
    )


def problems(box):
    return {one["check"] for one in box.json("doctor", code=None)["findings"] if one["severity"] == "problem"}


def test_cudas_device_nodes_exist_after_a_boot(box, engine):
    systemd = box.files("box", "/etc/systemd/system")
    box.sh("box", "systemctl daemon-reload")
    reloads = box.sh("box", RELOADS)
    box.apply(engine, "toolkit")
    assert problems(box) == {"device_nodes"}
    box.apply(engine, "runtime")
    assert box.sh("box", RELOADS) == reloads
    box.lab.reboot("box")
    assert in_container(box, "ls /dev/nvidia-uvm") == "/dev/nvidia-uvm\n"

    box.sh("box", "rm /dev/nvidia-uvm")
    assert in_container(box, "ls /dev/nvidia-uvm") == ""
    assert "CUDA needs /dev/nvidia-uvm" in box.gpuwright("verify", code=1).text
    box.apply(engine, "runtime")
    assert not problems(box)

    box.undo(engine, "remove")
    assert box.files("box", "/etc/systemd/system") == systemd


def test_a_toolkit_that_ignores_the_variable_is_named(box):
    box.gpuwright("apply", "--yes")
    assert "GPU 0" in in_container(box, "nvidia-smi -L")
    box.sh("box", f"mkdir -p $(dirname {TOOLKIT_CONFIG}); echo '{ACCEPT_VARIABLE} = false' >{TOOLKIT_CONFIG}")
    assert in_container(box, "nvidia-smi -L") == ""
    assert ACCEPT_VARIABLE in box.gpuwright("verify", code=1).text
    assert problems(box) == {"toolkit_config"}
