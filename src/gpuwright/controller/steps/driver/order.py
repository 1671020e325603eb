"""The list of driver packages to install (an Order), and the actions that install it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.changes import Action


@dataclass(frozen=True)
class Order:
    """What to install. The exact version is chosen after the host's package lists are updated."""

    # A branch such as 580, or a longer version such as 580.95.
    version: str
    flavour: str
    # At the driver's version. Names separated by `|` are alternatives.
    packages: Sequence[str]
    # At any version. The first is what the module needs for the kernel: its headers, or a signed build.
    tools: Sequence[str]
    # At any version, and only if they are offered.
    extras: Sequence[str]
    # The current driver's installed packages. Those that keep their names get the new version too.
    followers: Sequence[str]
    advice: str = ""
    # The tools that must be at their newest version, even if they are already installed.
    newest: Sequence[str] = ()


@dataclass(frozen=True)
class FindDriver(Action):
    """Fail unless the package manager can install the order."""

    order: Order


@dataclass(frozen=True)
class InstallDriver(Action):
    order: Order


@dataclass(frozen=True)
class HoldPackages(Action):
    names: Sequence[str]
    held: bool


@dataclass(frozen=True)
class RebuildInitramfs(Action):
    command: Sequence[str]


@dataclass(frozen=True)
class Reboot(Action):
    """Reboot, and wait for a new boot id."""


@dataclass(frozen=True)
class ProveDriver(Action):
    """Start the driver and its units, and fail unless every card reports this version."""

    version: str
    units: Sequence[str]
    # Whether its packages are then held.
    hold: bool = True


DriverAction = FindDriver | InstallDriver | HoldPackages | RebuildInitramfs | Reboot | ProveDriver
