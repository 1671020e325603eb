"""The driver that a host has, and what the journal says about gpuwright's installations."""

from gpuwright.controller.planning.survey import Driver, DriverRecord, Machine
from gpuwright.controller.steps.driver import cards, kernels, packages
from gpuwright.shared.errors import GpuwrightError
from gpuwright.shared.gpu.smi import Fault


def running(machine: Machine) -> str | None:
    """Return the version of the working driver, or None if no driver works."""
    return None if machine.reading.fault else machine.reading.cards[0].driver_version


def parts(machine: Machine, version: str | None = None) -> list[str]:
    """Return the installed driver packages of that version, or of any version."""
    return sorted(
        name
        for name, package in machine.survey.driver.packages.items()
        if packages.is_driver(name) and version in (None, packages.upstream(package.version))
    )


def held(machine: Machine) -> list[str]:
    names = sorted({*parts(machine), *kernels.tied_to_driver(machine)})
    return [name for name in names if machine.survey.driver.packages[name].held]


def present(machine: Machine) -> Driver | None:
    """Return the working driver, if it was installed from packages."""
    version, modules = running(machine), list(filter(packages.is_module, parts(machine)))
    if not (version and modules):
        return None
    is_open = any("-open" in name for name in modules)
    return Driver(version=version, flavour=cards.OPEN if is_open else cards.PROPRIETARY)


def is_absent(machine: Machine) -> bool:
    """Tell whether the host has cards and no trace of a driver. gpuwright does not replace a broken one."""
    facts = machine.survey.driver
    traces = facts.run_installer or facts.loaded_version or any(map(packages.is_module, parts(machine)))
    return bool(facts.cards) and machine.reading.fault is Fault.NOT_INSTALLED and not traces


def unfinished(machine: Machine) -> DriverRecord | None:
    """Return the installation that gpuwright started and has not yet verified, if there is one."""
    records = [entry.driver for entry in machine.survey.journal if entry.driver]
    return records[-1] if records and not records[-1].proven else None


def check_driver(machine: Machine) -> None:
    if machine.reading.fault:
        fix = "Run the driver step" if is_absent(machine) else "Fix the driver"
        raise GpuwrightError(f"{machine.reading.problem}. {fix}, or leave the host out with --limit.")
