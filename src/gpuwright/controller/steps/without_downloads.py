"""Replaces each download in a host's plan with the bundle's copy."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwright.controller.formats.manifest import AGAIN, PackageSet
from gpuwright.controller.planning import model
from gpuwright.controller.planning.bundle_actions import InstallBundled, LoadBundled
from gpuwright.controller.planning.bundles import bundle_of, own_image, require, system_of
from gpuwright.controller.planning.packages import pins
from gpuwright.controller.planning.survey import Machine
from gpuwright.controller.steps.driver.order import FindDriver, InstallDriver, Order
from gpuwright.shared.changes import Action, Change, Planned
from gpuwright.shared.errors import InputError

NO_RPM = "it lacks packages, and a bundle holds none for dnf."
_OTHERWISE = "Run that step without the bundle, through a mirror or a proxy."


def order_key(order: Order) -> str:
    return f"{order.version}: {' '.join([*order.packages, *order.tools, *order.extras, *order.followers])}"


def from_bundle(machine: Machine, planned: Planned) -> Planned:
    """Yield a host's plan with each download replaced. Raise InputError if the bundle lacks one."""
    for item in planned:
        if not isinstance(item, Change):
            yield item
            continue
        actions = [new for action in item.actions for new in _bundled_actions(machine, action)]
        if actions or not item.actions:
            yield replace(item, actions=actions)


def _bundled_actions(machine: Machine, action: Action) -> Iterator[Action]:
    match action:
        case model.GuardedEdit() if action.daemon["kind"] == "apt":
            pass  # A source that cannot be reached would cause errors in every later `apt update`.
        case model.RefreshSource() | model.RefreshSources() | FindDriver():
            pass
        case model.InstallPackages():
            wanted = pins(action.packages, "apt")
            fitting = [one for one in _sets(machine) if all(fnmatch.filter(one.pins, pin) for pin in wanted)]
            chosen = _choose(machine, fitting, ", ".join(wanted))
            yield InstallBundled(chosen, [fnmatch.filter(chosen.pins, pin)[0] for pin in wanted])
        case InstallDriver():
            fitting = [one for one in _sets(machine) if one.order == order_key(action.order)]
            chosen = _choose(machine, fitting, f"NVIDIA's driver {order_key(action.order)}")
            yield InstallBundled(chosen, chosen.pins, replacing=True)
        case model.LoadImage():
            bundle, image = bundle_of(machine.settings), own_image(machine.settings)
            require(bundle, [image], [action.architecture])
            yield LoadBundled(image, action.reference, action.architecture, action.runtime)
        case _:
            yield action


def _sets(machine: Machine) -> list[PackageSet]:
    if machine.manager != "apt":
        raise InputError(f"{NO_RPM} {_OTHERWISE}")
    return [one for one in bundle_of(machine.settings).manifest.packages if one.system == system_of(machine)]


def _choose(machine: Machine, sets: Sequence[PackageSet], what: str) -> PackageSet:
    stock, folder = machine.survey.stock, bundle_of(machine.settings).folder
    lacking = [sorted(set(one.relies_on) - set(stock.packages)) if stock else [] for one in sets]
    if [] in lacking:
        return sets[lacking.index([])]
    missing = f"{', '.join(lacking[0])}, which this host needs for {what}" if sets else what
    raise InputError(f"the bundle {folder} lacks {missing}, on {system_of(machine)}. {AGAIN}")
