"""Decides whether a host gets a driver, and which one."""

from gpuwright.controller.planning import support
from gpuwright.controller.planning.model import Record
from gpuwright.controller.planning.survey import Driver, DriverRecord, Machine
from gpuwright.controller.steps.driver import cards, install, packages, state
from gpuwright.shared.changes import Action, Change, Planned
from gpuwright.shared.errors import InputError

# NVIDIA's repositories for older releases have no maintained driver.
_FIRST_RHEL = 8


def plan(machine: Machine) -> Planned:
    """Plan the driver. Keep a working one unless another version is set, and only report a broken one."""
    if not machine.is_gpu:
        return
    asked, running, begun = machine.settings.driver_version, state.running(machine), state.unfinished(machine)
    if running and (asked is None or packages.satisfies(running, asked)):
        if begun:
            yield _finish(machine, running, begun)
        return
    if not (begun or state.is_absent(machine)):
        state.check_driver(machine)
    support.check_system(machine)
    wanted = _wanted(machine, asked or (begun.wanted.version if begun else None), begun)
    record = DriverRecord(wanted=wanted, previous=state.present(machine), was_held=bool(state.held(machine)))
    if begun:
        record = begun.model_copy(update={"wanted": wanted})
    last: list[Action] = [install.driver_check(machine, wanted.version), _journal(record, True)]
    yield from install.changes(machine, wanted, [_journal(record, False)], last)


def _journal(record: DriverRecord, proven: bool) -> Record:
    return Record({"driver": {**record.model_dump(), "proven": proven}})


def _finish(machine: Machine, running: str, begun: DriverRecord) -> Change:
    """Return the change that checks the driver after an unfinished installation.

    Someone fixed it by hand, or the upgrade stopped before the old driver was touched.
    """
    actions: list[Action] = [install.driver_check(machine, running), _journal(begun, True)]
    return Change(f"check the driver {running}, which an earlier run left unproven", "", actions)


def _wanted(machine: Machine, asked: str | None, begun: DriverRecord | None) -> Driver:
    devices, release = machine.survey.driver.cards, machine.survey.os
    if not devices:
        raise InputError("it has no NVIDIA card on its PCI bus to choose a driver for.")
    system, number = install.system_of(machine), release.get("VERSION_ID", "").partition(".")[0]
    default = system.branches.get(number) or system.branches.get("")
    has_repository = bool(system.components) or (number.isdigit() and int(number) >= _FIRST_RHEL)
    if default is None and not (asked and has_repository):
        raise InputError(
            f"gpuwright knows no driver for {release.get('PRETTY_NAME', 'its release')}. Install one yourself"
            + (", or name a branch in gpuwright_driver_version." if has_repository else ".")
        )
    version = asked or str(default)
    branch = int(version.partition(".")[0])
    cards.check_branch(devices, branch, chosen=asked is not None)
    present = state.present(machine) or (begun.wanted if begun else None)
    chosen = cards.flavour(
        devices, branch, machine.settings.driver_modules, present.flavour if present else None
    )
    return Driver(version=version, flavour=chosen)
