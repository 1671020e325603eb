"""The changes that take a host to a given driver. `apply` and `rollback` both go this way."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwright.errors import InputError
from gpuwright.host.packages import family
from gpuwright.plan.driver import cards, packages, sources, state
from gpuwright.plan.driver.order import (
    FindDriver,
    HoldPackages,
    InstallDriver,
    Order,
    ProveDriver,
    Reboot,
    RebuildInitramfs,
)
from gpuwright.plan.driver.systems import SYSTEMS, System
from gpuwright.plan.model import Action, Change, Disruption, FileEdit, GuardedEdit, diff
from gpuwright.survey import NOUVEAU_BLACKLIST, Driver, Machine

_NO_NOUVEAU = "blacklist nouveau\noptions nouveau modeset=0\n"


def system_of(machine: Machine) -> System:
    return SYSTEMS[family(machine.survey.os) or ""]


def proof(machine: Machine, version: str, hold: bool = True) -> ProveDriver:
    units = ["nvidia-persistenced", *(["nvidia-fabricmanager"] if machine.survey.driver.nvswitches else [])]
    return ProveDriver(version, [f"{unit}.service" for unit in units], hold)


def changes(
    machine: Machine, wanted: Driver, first: Sequence[Action], last: Sequence[Action]
) -> list[Change]:
    """``first`` comes before the host is touched, and ``last``, with the proof, after the reboot."""
    system, facts = system_of(machine), machine.survey.driver
    _refuse(machine, system, wanted)
    order, source = _order(machine, system, wanted), sources.edit(machine, system)
    find = Change(
        f"look for NVIDIA's driver {wanted.version} in the package sources",
        "".join(edit.diff for edit in source.files) if source else "",
        [*filter(None, [source]), FindDriver(order)],
        early=True,
    )
    files = {NOUVEAU_BLACKLIST: _NO_NOUVEAU, **system.files}
    edits = [FileEdit(path, machine.file(path), text.encode()) for path, text in files.items()]
    edits = [edit for edit in edits if edit.before != edit.after]
    reboots = bool(facts.nouveau_cards or facts.loaded_version or state.running(machine)) or _is_stale(
        machine
    )
    actions: list[Action] = [*first]
    actions += [GuardedEdit(edits, {"kind": "none"})] if edits else []
    actions += [HoldPackages(state.held(machine), False)] if state.held(machine) else []
    actions += [InstallDriver(order)]
    actions += [RebuildInitramfs(system.initramfs)] if facts.nouveau_cards else []
    actions += [Reboot()] if reboots else []
    change = Change(
        f"install NVIDIA's driver {wanted.version} with the {wanted.flavour} kernel modules",
        "".join(edit.diff for edit in edits) + _package_diff(machine, order),
        [*actions, *last],
        warnings=_warnings(machine),
        ends_stage=state.running(machine) is None,
    )
    return [find, _rebooting(machine, change) if reboots else change]


def _is_stale(machine: Machine) -> bool:
    """Whether an earlier attempt may have left an old module loaded, or a new one that failed."""
    return state.unfinished(machine) is not None and not state.is_absent(machine)


def _refuse(machine: Machine, system: System, wanted: Driver) -> None:
    facts, present = machine.survey.driver, state.present(machine)
    if facts.run_installer:
        raise InputError(
            "its driver came from NVIDIA's .run installer, and packages would overwrite it. "
            "Drain it and run `nvidia-uninstall` there, or unset gpuwright_driver_version."
        )
    if state.running(machine) and not present:
        raise InputError(
            "its driver's kernel module is from no package that gpuwright knows, so it cannot be replaced. "
            "Unset gpuwright_driver_version."
        )
    if facts.secure_boot:
        raise InputError(
            "Secure Boot is on, and its kernel would refuse the module that DKMS builds. Turn that off, "
            "or install a signed driver yourself and leave gpuwright_driver_version unset."
        )
    if facts.nvswitches and system.fabric_manager is None:
        raise InputError(
            "its NVSwitches need Fabric Manager, which its system's archive does not have. "
            "Install the driver and Fabric Manager from NVIDIA's repository yourself."
        )
    if present and present.flavour != wanted.flavour and not system.swaps_flavours:
        raise InputError(
            f"it has the {present.flavour} modules, which would stay beside the {wanted.flavour} ones. "
            "Drain it and purge the driver first."
        )


def _order(machine: Machine, system: System, wanted: Driver) -> Order:
    facts, installed = machine.survey.driver, state.parts(machine)
    words = {"branch": wanted.branch, "open": "-open" if wanted.flavour == cards.OPEN else ""}
    fabric = (system.fabric_manager or ()) if facts.nvswitches else ()
    names = [name.format(**words) for name in (system.module[wanted.flavour], *system.packages, *fabric)]

    def headers(kernel: str) -> str:
        return system.headers.format(kernel=kernel.removesuffix(f".{machine.survey.architecture}"))

    # A metapackage such as linux-image-generic has a twin that brings the headers of kernels to come.
    images = [name.removeprefix("linux-image-") for name in facts.packages if name.startswith("linux-image-")]
    kernels = [*facts.boot_kernels, *(name for name in images if not name.startswith("unsigned"))]
    same_family = any(name in installed for name in names)
    return Order(
        wanted.version,
        wanted.flavour,
        packages=names,
        tools=[headers(facts.kernel), *system.tools],
        extras=sorted({headers(kernel) for kernel in kernels if kernel != facts.kernel}),
        followers=[name for name in installed if same_family and not packages.is_module(name)],
        advice=system.advice,
    )


def _package_diff(machine: Machine, order: Order) -> str:
    installed, version = machine.survey.driver.packages, state.running(machine)
    old = state.parts(machine, version) if version else []
    before = [f"{name} {installed[name].version}" for name in old]
    shown = order.version + (".*" if order.version.count(".") < 2 else "")
    new = {*order.packages, *(name for name in order.followers if name in old)}
    after = [*(f"{name.replace('|', ' or ')} {shown} (held)" for name in sorted(new)), *order.tools]
    after += [f"{name} (if offered)" for name in order.extras]
    return diff("packages", "\n".join(before), "\n".join(after))


def _warnings(machine: Machine) -> list[str]:
    if cards.HIDDEN_SWITCHES & set(machine.survey.driver.cards):
        return ["An HGX board with these cards also needs Fabric Manager and nvlsm. Install those yourself."]
    return []


def _rebooting(machine: Machine, change: Change) -> Change:
    cause = "to take the cards from nouveau" if machine.survey.driver.nouveau_cards else "to load the driver"
    harm = f"The host is rebooted {cause}, which stops everything on it."
    is_node = machine.survey.kubelet is not None or machine.survey.kubelet_stopped
    if is_node:
        harm += " The Node is drained first, which deletes its pods' emptyDir data."
    return replace(
        change,
        disruption=Disruption.REBOOT,
        harm=harm,
        on_node=is_node,
        alone=is_node and machine.target.control_plane,
    )
