"""Carries out the actions of the driver step."""

import contextlib
from collections.abc import Callable

from gpuwright.controller.clients.remote import Json, Remote
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.packages import pins
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.driver import kernels, order, packages, state
from gpuwright.host.driver import PACKAGE_PATTERNS
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu import smi
from gpuwright.shared.polling import poll

_OLD_KERNEL = (
    "Archives drop the packages of old kernels. Upgrade its kernel with `{}`, reboot it, and run this again. "
    "For a kernel that is not from the archive, install that package yourself."
)
_UPGRADE = {"apt": "apt-get dist-upgrade", "dnf": "dnf upgrade 'kernel*'"}


def carry_out(fleet: Fleet, name: str, action: order.DriverAction) -> None:
    remote = fleet.remote(name)
    match action:
        case order.FindDriver():
            resolve(remote, fleet.machine(name), action.order)
        case order.InstallDriver():
            machine = fleet.machine(name)
            remote.install(resolve(remote, machine, action.order), machine.manager, replacing=True)
        case order.HoldPackages():
            remote.call("hold", {"names": action.names, "held": action.held})
        case order.RebuildInitramfs():
            remote.call("rebuild_initramfs", {"command": action.command})
        case order.Reboot():
            reboot(remote, fleet.inventory.settings.reboot_timeout)
        case order.ProveDriver():
            _start_and_check(fleet, name, action)


def resolve(remote: Remote, machine: Machine, wanted: order.Order) -> list[str]:
    return resolve_with(remote.call, remote.name, machine.manager, wanted)


def resolve_with(
    call: Callable[[str, Json], Json], host: str, manager: str, wanted: order.Order
) -> list[str]:
    """Return the packages to install. Raise GpuwrightError if that would remove a non-driver package."""
    offers = call("offers", {"patterns": PACKAGE_PATTERNS, "names": [*wanted.tools, *wanted.extras]})
    try:
        chosen = packages.choose(wanted, offers["versions"])
        if missing := [name for name in wanted.tools if name not in offers["found"]]:
            advice = _OLD_KERNEL.format(_UPGRADE[manager]) if missing[0] == wanted.tools[0] else wanted.advice
            raise GpuwrightError(f"its sources offer no {missing[0]}. {advice}")
    except GpuwrightError as error:
        raise GpuwrightError(f"{host}: {error}\n{offers['trouble']}".strip()) from None
    chosen |= {name: packages.newest(offers["versions"], name) for name in wanted.newest}
    everything = [*pins(chosen, manager), *(name for name in offers["found"] if name not in chosen)]
    removed = call("rehearse", {"pins": everything})["removed"]
    if others := [name for name in removed if not packages.is_driver(name)]:
        raise GpuwrightError(
            f"{host}: the driver {wanted.version} would remove {', '.join(others[:8])}, "
            "so it is not installed."
        )
    return everything


def reboot(remote: Remote, timeout: float) -> None:
    """Reboot the host, and wait until it answers with a new boot id."""
    before, last = remote.call("reboot", {})["boot_id"], ""

    def is_back() -> bool | None:
        nonlocal last
        try:
            if remote.call("booted", {"since": before})["boot_id"] != before:
                return True
            last = "The host is still running, and has not gone down."
        except GpuwrightError as error:
            last = str(error)
            with contextlib.suppress(GpuwrightError):
                remote.shell.reconnect()
        return None

    if not poll(is_back, timeout):
        raise GpuwrightError(
            f"{remote.name}: it is not back {timeout:g} s after its reboot (gpuwright_reboot_timeout). {last}"
        )


def _start_and_check(fleet: Fleet, name: str, action: order.ProveDriver) -> None:
    """Start the driver and check that it works at the wanted version. Then hold its packages, if asked."""
    remote = fleet.remote(name)
    request = {
        "smi": smi.BASIC_QUERY,
        "smi_timeout": fleet.inventory.settings.smi_timeout,
        "units": action.units,
    }
    trouble = remote.call("start_driver", request)["trouble"]
    fleet.forget(name)
    machine = fleet.machine(name)
    version = state.running(machine)
    if version is None:
        trouble = f"{machine.reading.problem}. Read `dkms status` and `journalctl -k` there."
    elif not packages.satisfies(version, action.version):
        trouble = f"nvidia-smi reports the driver {version}."
    if trouble:
        raise GpuwrightError(f"{name}: the driver {action.version} does not work: {trouble}")
    if action.hold and (names := state.parts(machine, version)):
        remote.call("hold", {"names": [*names, *kernels.tied_to_driver(machine)], "held": True})
