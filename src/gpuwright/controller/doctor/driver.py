"""Findings about a GPU host's driver, and what keeps it from loading or working."""

from gpuwright.controller.doctor.model import Examination, Finding, Findings
from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.gpu.smi import Fault

_KERNEL_LOG = "`journalctl -k | grep -E 'NVRM|Xid'`"
_CHECK_AND_FIX = {
    Fault.NOT_INSTALLED: (
        "no_driver",
        "Run `gpuwright apply --only driver`. Where there is a driver already, install its utilities.",
    ),
    Fault.NO_DRIVER: (
        "no_driver",
        "Run `modprobe nvidia`. If that fails, install the driver for the running kernel, and reboot.",
    ),
    Fault.NO_LIBRARY: ("no_driver", "Install the driver's libraries again, at the kernel module's version."),
    Fault.MISMATCH: (
        "version_mismatch",
        "Drain the host and reboot it. Then keep unattended upgrades away from the driver's packages.",
    ),
    Fault.NO_CARD: (
        "no_card",
        f"Read {_KERNEL_LOG}: the driver may not support the card. "
        "If the host has none, take it out of the gpu group.",
    ),
    Fault.LOST_CARD: (
        "lost_card",
        f"Read {_KERNEL_LOG}, drain the host, and switch it off and on. "
        "If the card is lost again, check its seating, power and cooling.",
    ),
    Fault.HANGS: (
        "smi_hangs",
        "If nvidia-smi is only slow on that host, run `nvidia-smi -pm 1` or raise gpuwright_smi_timeout. "
        f"Otherwise read {_KERNEL_LOG}, drain the host, and reboot it.",
    ),
    Fault.OTHER: ("smi_fails", f"Run nvidia-smi on the host, and read {_KERNEL_LOG}."),
}


def fault(machine: Machine, seen: Examination | None) -> Findings:
    """Report the fault that nvidia-smi shows. The survey is enough, and ``seen`` adds the module's state."""
    reading = machine.reading
    if reading.fault is None:
        return
    check, fix = _CHECK_AND_FIX[reading.fault]
    evidence = f"{reading.problem}. Cards on the PCI bus: {machine.survey.pci_cards}."
    if seen:
        on_disk = (seen.module.version or seen.module.path) if seen.module else "none"
        evidence += f" Module loaded: {seen.loaded_version or 'none'}; on disk for {seen.kernel}: {on_disk}."
    yield Finding(check, machine.name, "problem", evidence, fix)


def nouveau(machine: Machine, seen: Examination) -> Findings:
    if seen.nouveau_cards:
        yield Finding(
            "nouveau",
            machine.name,
            "problem",
            f"nouveau holds {', '.join(seen.nouveau_cards)}, so NVIDIA's driver cannot.",
            "Put `blacklist nouveau` and `options nouveau modeset=0` in a file under /etc/modprobe.d, "
            "run `update-initramfs -u`, and reboot.",
        )


def secure_boot(machine: Machine, seen: Examination) -> Findings:
    if not seen.secure_boot:
        return
    fix = (
        "Use your distribution's signed modules, or sign the module with a key enrolled by "
        "`mokutil --import`, which needs the console at the next boot."
    )
    module = seen.module
    by_dkms = module is not None and "/dkms/" in module.path
    if module and by_dkms and not module.signed:
        evidence = (
            f"Secure Boot is on, and {module.path}, built by DKMS, is unsigned, so it cannot be loaded."
        )
        yield Finding("secure_boot", machine.name, "problem", evidence, fix)
    elif not (seen.loaded_version or machine.reading.cards):
        evidence = "Secure Boot is on and the nvidia module is not loaded. It needs a trusted signature."
        yield Finding("secure_boot", machine.name, "problem", evidence, fix)
    elif by_dkms:
        yield Finding(
            "secure_boot",
            machine.name,
            "note",
            "Secure Boot is on, and the module that DKMS built is signed and loaded.",
            "Keep DKMS's signing key: each kernel upgrade builds the module again.",
        )


def fabric_manager(machine: Machine, seen: Examination) -> Findings:
    manager = seen.fabric_manager
    if manager is None or manager.running:
        return
    driver = seen.loaded_version or next((card.driver_version for card in machine.reading.cards), None)
    install = f"Install nvidia-fabricmanager at the driver's version{f' ({driver})' if driver else ''}"
    start = "`systemctl enable --now nvidia-fabricmanager`"
    if manager.version is None:
        state, fix = "is not installed", f"{install}, and run {start}."
    elif driver and manager.version != driver:
        state, fix = (
            f"{manager.version} is not running, and the driver is {driver}",
            f"{install}, and run {start}.",
        )
    else:
        state, fix = "is not running", f"Run {start}. If it stops, read `journalctl -u nvidia-fabricmanager`."
    evidence = (
        f"The host has {seen.nvswitches} NVSwitch device(s), and Fabric Manager {state}. "
        "CUDA fails without it, although nvidia-smi works."
    )
    yield Finding("fabric_manager", machine.name, "problem", evidence, fix)
