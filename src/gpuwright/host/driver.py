"""The host's side of the driver step: finding cards and installed drivers, starting one, and rebooting."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import re

from gpuwright.host import examine, packages
from gpuwright.host.system import Failure, Json, must, read_text, run, tail

_GPU_CLASSES = ("0x030000", "0x030200")
_CUDA_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm")
PACKAGE_PATTERNS = ["*nvidia*", "libcuda*", "libnvcuvid*", "libnvoptix*", "cuda-drivers*"]
SURVEYED_PACKAGES = [*PACKAGE_PATTERNS, "linux-image-*"]


def cards() -> list[int]:
    """Return the PCI device IDs of the NVIDIA cards, except those reserved for virtual machines."""
    return [
        int(read_text(f"{device}/device").strip() or "0", 16)
        for device in sorted(glob.glob("/sys/bus/pci/devices/*"))
        if read_text(f"{device}/vendor").strip() == "0x10de"
        and read_text(f"{device}/class").strip() in _GPU_CLASSES
        and not os.path.exists(f"{device}/physfn")
        and not os.path.realpath(f"{device}/driver").endswith(("vfio-pci", "pci-stub"))
    ]


def facts(installed: Json) -> Json:
    """Return the driver facts. ``installed`` must have the packages that match ``SURVEYED_PACKAGES``."""
    return {
        **examine.kernel("/sys"),
        "cards": cards(),
        "absent_nodes": absent_nodes(),
        "dkms_key_enrolled": dkms_key_enrolled("", packages.os_release().get("ID") == "ubuntu"),
        "boot_id": boot_id(),
        "kernel": os.uname().release,
        "boot_kernels": [path.partition("-")[2] for path in sorted(glob.glob("/boot/vmlinuz-*"))],
        "packages": {
            name: installed[name]
            for pattern in SURVEYED_PACKAGES
            for name in fnmatch.filter(installed, pattern)
        },
        "run_installer": os.path.exists("/usr/bin/nvidia-uninstall"),
    }


def absent_nodes() -> list[str]:
    return [path for path in _CUDA_NODES if not os.path.exists(path)]


def dkms_key_enrolled(root: str, is_ubuntu: bool) -> bool:
    """Tell whether DKMS's certificate is in a list that Secure Boot trusts. Both are DER-encoded."""
    path = "/var/lib/shim-signed/mok/MOK.der" if is_ubuntu else "/var/lib/dkms/mok.pub"
    settings = f"{root}/etc/dkms/framework.conf"
    for file in (settings, *sorted(glob.glob(f"{settings}.d/*.conf"))):
        path = [path, *re.findall(r"""(?m)^\s*mok_certificate=["']?([^\s"']+)""", read_text(file))][-1]
    certificate = _read(root + path)
    patterns = ("mok-variables/MokListRT", "efivars/MokListRT-*", "efivars/db-*")
    lists = [name for pattern in patterns for name in glob.glob(f"{root}/sys/firmware/efi/{pattern}")]
    return bool(certificate) and any(certificate in _read(name) for name in lists)


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def start(request: Json) -> Json:
    """Load the kernel module, and start the services now and at every boot.

    nvidia-smi loads the module when root runs it.
    """
    run(request["smi"], timeout=request["smi_timeout"])
    must(["systemctl", "daemon-reload"])
    for unit in request["units"]:
        # Unlike `enable`, this also works for a unit without an [Install] section, such as Ubuntu's.
        must(["systemctl", "add-wants", "multi-user.target", unit])
        run(["systemctl", "start", unit], timeout=600)
    stopped = [unit for unit in request["units"] if run(["systemctl", "is-active", unit]).code != 0]
    if stopped:
        log = run(["journalctl", "--boot", "--output=cat", "--lines=6", "--unit", stopped[0]]).out
        return {"trouble": f"{stopped[0]} does not run:\n{tail(log)}"}
    return {"trouble": ""}


def rebuild_initramfs(request: Json) -> Json:
    must(request["command"], timeout=900)
    return {}


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id").strip()


def reboot(request: Json) -> Json:
    """Schedule a reboot in one second, so that the reply is sent first. Return the current boot id."""
    if not boot_id():
        raise Failure("the host has no boot id, so gpuwright could not confirm a reboot.")
    must(["systemd-run", "--on-active=1", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"])
    return {"boot_id": boot_id()}


def booted(request: Json) -> Json:
    """Return the boot id. After a new boot, first wait up to two minutes for systemd to start its units.

    A unit that hangs is not an error.
    """
    if boot_id() != request["since"]:
        run(["systemctl", "is-system-running", "--wait"], timeout=120)
    return {"boot_id": boot_id()}
