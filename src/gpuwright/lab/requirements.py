"""Check that this machine can run a lab, before anything is built."""

import os
import platform
import shutil
from pathlib import Path

from gpuwright.shared.errors import InputError

PACKAGES = Path(__file__).with_name("packages.txt")
_PROGRAMS = ("dpkg-deb", "gcc", "gpg", "ip", "mmdebstrap", "mount", "nsenter", "ssh", "strip")


def need_root() -> None:
    if platform.system() != "Linux":
        raise InputError("The lab needs Linux. Run it in a Debian or Ubuntu virtual machine.")
    if os.geteuid() != 0:
        raise InputError("The lab needs root, to make namespaces and cgroups. Run this with sudo.")


def need_programs() -> None:
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        raise InputError(
            f"The lab needs {', '.join(missing)}. On Debian or Ubuntu:\n"
            f"  apt-get install {' '.join(PACKAGES.read_text().split())}"
        )
