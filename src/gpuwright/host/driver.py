"""The host's side of the driver step: what is on the bus and on disk, starting a driver, and rebooting."""

from __future__ import annotations

import glob
import os

from gpuwright.host import examine, packages
from gpuwright.host.system import Failure, Json, must, read_text, run, tail

_GPU_CLASSES = ("0x030000", "0x030200")
PACKAGE_PATTERNS = ["*nvidia*", "libcuda*", "libnvcuvid*", "libnvoptix*", "cuda-drivers*"]


def cards() -> list[int]:
    """The device IDs of the NVIDIA cards that a driver could see, so not those kept for virtual machines."""
    return [
        int(read_text(f"{device}/device").strip() or "0", 16)
        for device in sorted(glob.glob("/sys/bus/pci/devices/*"))
        if read_text(f"{device}/vendor").strip() == "0x10de"
        and read_text(f"{device}/class").strip() in _GPU_CLASSES
        and not os.path.exists(f"{device}/physfn")
        and not os.path.realpath(f"{device}/driver").endswith(("vfio-pci", "pci-stub"))
    ]


def facts() -> Json:
    return {
        **examine.kernel("/sys"),
        "cards": cards(),
        "boot_id": boot_id(),
        "kernel": os.uname().release,
        "boot_kernels": [path.partition("-")[2] for path in sorted(glob.glob("/boot/vmlinuz-*"))],
        "packages": packages.installed([*PACKAGE_PATTERNS, "linux-image-*"]),
        "run_installer": os.path.exists("/usr/bin/nvidia-uninstall"),
    }


def start(request: Json) -> Json:
    """Load the module, which nvidia-smi does for root, and start the services now and at every boot."""
    run(request["smi"], timeout=120)
    must(["systemctl", "daemon-reload"])
    for unit in request["units"]:
        # Unlike `enable`, this also takes a unit without an [Install] section, as Ubuntu's is.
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
    """A moment from now, so that the answer gets out first."""
    if not boot_id():
        raise Failure("it has no boot id, so a reboot could not be told from none.")
    must(["systemd-run", "--on-active=1", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"])
    return {"boot_id": boot_id()}


def booted(request: Json) -> Json:
    """After a new boot, this gives its units some time to start. One that hangs is not our concern."""
    if boot_id() != request["since"]:
        run(["systemctl", "is-system-running", "--wait"], timeout=120)
    return {"boot_id": boot_id()}
