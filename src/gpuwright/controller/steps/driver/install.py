"""The changes that install a given driver on a host. `apply` and `rollback` both use them."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwright.controller.planning import templates
from gpuwright.controller.planning.model import FileEdit, GuardedEdit
from gpuwright.controller.planning.survey import NOUVEAU_BLACKLIST, Driver, Machine
from gpuwright.controller.steps.driver import cards, kernels, packages, sources, state
from gpuwright.controller.steps.driver.order import (
    FindDriver,
    HoldPackages,
    InstallDriver,
    Order,
    ProveDriver,
    Reboot,
    RebuildInitramfs,
)
from gpuwright.controller.steps.driver.systems import SYSTEMS, System
from gpuwright.host.packages import family
from gpuwright.shared.changes import Action, Change, Disruption, diff
from gpuwright.shared.errors import InputError


def system_of(machine: Machine) -> System:
    return SYSTEMS[family(machine.survey.os) or ""]


def driver_check(machine: Machine, version: str, hold: bool = True) -> ProveDriver:
    """Return the action that checks that this driver version works."""
    units = ["nvidia-persistenced", *(["nvidia-fabricmanager"] if machine.survey.driver.nvswitches else [])]
    return ProveDriver(version, [f"{unit}.service" for unit in units], hold)


def changes(
    machine: Machine, wanted: Driver, first: Sequence[Action], last: Sequence[Action]
) -> list[Change]:
    """Return two changes: one that looks for the driver's packages, and one that installs them.

    The actions in ``first`` run before the installation. Those in ``last``, which include the driver check,
    run at the end, after any reboot.
    """
    system, facts = system_of(machine), machine.survey.driver
    _refuse(machine, system, wanted)
    order, source = _order(machine, system, wanted), sources.edit(machine, system)
    find = Change(
        f"look for NVIDIA's driver {wanted.version} in the package sources",
        "".join(edit.diff for edit in source.files) if source else "",
        [*filter(None, [source]), FindDriver(order)],
        before_drain=True,
    )
    templated = {NOUVEAU_BLACKLIST: "nouveau-blacklist.conf.j2", **system.templates}
    files = {path: templates.render(machine, name) for path, name in templated.items()}
    files |= {path: text.encode() for path, text in kernels.build_files(machine).items()}
    edits = [FileEdit(path, machine.file(path), content) for path, content in files.items()]
    edits = [edit for edit in edits if edit.before != edit.after]
    was_loaded = facts.loaded_version or state.running(machine) or _is_stale(machine)
    reboots = bool(facts.nouveau_cards or was_loaded or order.newest)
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
        warnings=_warnings(machine, order),
        ends_stage=state.running(machine) is None,
    )
    return [find, _rebooting(machine, change) if reboots else change]


def _is_stale(machine: Machine) -> bool:
    """Tell whether an earlier attempt may have left an old module loaded, or a new one that failed."""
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
    if _needs_signed_modules(machine) and not system.signed:
        raise InputError(
            "Secure Boot is on, and the firmware does not trust the key that DKMS signs modules with. "
            "Install dkms there, run `dkms generate_mok` and `mokutil --import /var/lib/dkms/mok.pub`, and "
            "confirm the key on the console at the next boot. Or install a signed driver yourself, and leave "
            "gpuwright_driver_version unset."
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


def _needs_signed_modules(machine: Machine) -> bool:
    return machine.survey.driver.secure_boot and not machine.survey.driver.dkms_key_enrolled


def _order(machine: Machine, system: System, wanted: Driver) -> Order:
    facts, installed = machine.survey.driver, state.parts(machine)
    words = {"branch": wanted.branch, "open": "-open" if wanted.flavour == cards.OPEN else ""}
    fabric = (system.fabric_manager or ()) if facts.nvswitches else ()
    extras: list[str] = []
    newest: list[str] = []
    if system.signed and _needs_signed_modules(machine):
        module, prefix = (name.format(**words) for name in system.signed)
        newest = kernels.newest_with_modules(machine, prefix)
        for_kernel = newest or [f"{prefix}-{kernel}" for kernel in kernels.running_and_next(machine)]
    else:
        module = system.module[wanted.flavour]
        for_kernel, extras = [kernels.headers(machine, facts.kernel)], kernels.other_headers(machine)
    names = [name.format(**words) for name in (module, *system.packages, *fabric)]
    same_family = any(name in installed for name in names)
    return Order(
        wanted.version,
        wanted.flavour,
        packages=names,
        tools=[*for_kernel, *system.tools],
        extras=extras,
        followers=[name for name in installed if same_family and not packages.is_module(name)],
        advice=system.advice,
        newest=newest,
    )


def _package_diff(machine: Machine, order: Order) -> str:
    installed, version = machine.survey.driver.packages, state.running(machine)
    old = state.parts(machine, version) if version else []
    before = [f"{name} {installed[name].version}" for name in old]
    shown = order.version + (".*" if order.version.count(".") < 2 else "")
    new = {*order.packages, *(name for name in order.followers if name in old)}
    after = [*(f"{name.replace('|', ' or ')} {shown} (held)" for name in sorted(new))]
    after += [f"{name} (newest, held)" if name in order.newest else name for name in order.tools]
    after += [f"{name} (if offered)" for name in order.extras]
    return diff("packages", "\n".join(before), "\n".join(after))


def _warnings(machine: Machine, order: Order) -> list[str]:
    warnings = []
    if cards.HIDDEN_SWITCHES & set(machine.survey.driver.cards):
        warnings.append(
            "An HGX board with these cards also needs Fabric Manager and nvlsm. Install those yourself."
        )
    if order.newest:
        warnings.append(
            "Secure Boot needs Ubuntu's signed modules, which come with its newest kernel. The kernel is "
            "then held with the driver, and gets no security updates until you upgrade the two together."
        )
    return warnings


def _rebooting(machine: Machine, change: Change) -> Change:
    cause = "to take the cards from nouveau" if machine.survey.driver.nouveau_cards else "to load the driver"
    harm = f"The host is rebooted {cause}, which stops everything on it."
    is_node = machine.survey.kubelet is not None or machine.survey.kubelet_stopped
    if is_node:
        harm += " The Node is drained first, which deletes its pods' emptyDir data."
    return replace(
        change,
        disruption=Disruption.REBOOT,
        consent_reason=harm,
        on_node=is_node,
        one_host_at_a_time=is_node and machine.target.control_plane,
    )
