"""An order for a driver, and the actions that fill it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwright.shared.changes import Action


@dataclass(frozen=True)
class Order:
    """What to install. The exact version is settled on the host's fresh package lists."""

    # A branch, or more of a version.
    version: str
    flavour: str
    # At the driver's version. Of names joined by a bar, one is enough.
    packages: Sequence[str]
    # At any version. The first is what the module needs for the kernel: its headers, or a signed build.
    tools: Sequence[str]
    # At any version, and only if they are offered.
    extras: Sequence[str]
    # The installed packages of the present driver, which move with it where they keep their names.
    followers: Sequence[str]
    advice: str = ""
    # Those of the tools that must be at their newest version, even if they are installed.
    newest: Sequence[str] = ()


@dataclass(frozen=True)
class FindDriver(Action):
    """Fail unless the package manager could fill the order."""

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
    """Start it and its units, and fail unless every card answers at this version."""

    version: str
    units: Sequence[str]
    # Whether its packages are then held.
    hold: bool = True


DriverAction = FindDriver | InstallDriver | HoldPackages | RebuildInitramfs | Reboot | ProveDriver
