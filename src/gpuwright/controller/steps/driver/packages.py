"""Recognises the driver's packages, and chooses exact versions among those available to a host."""

import re
from collections.abc import Iterable, Mapping, Sequence

from gpuwright.controller.steps.driver.order import Order
from gpuwright.shared.errors import InputError

# By name and version, the names that a package depends on.
Offers = Mapping[str, Mapping[str, Sequence[str]]]

_DRIVER = re.compile(
    r"(?!.*(container|docker))"
    r"((lib)?nvidia-|libcuda(1|debugger)|libnv(cuvid|optix)|cuda-drivers|kmod-nvidia|firmware-nvidia-gsp"
    r"|xserver-xorg-video-nvidia|lib(egl|gl1|gles|glx)-nvidia|linux-(modules|objects|signatures)-nvidia-\d)"
)
_MODULE = re.compile(r"dkms|kmod-nvidia|nvidia-headless|nvidia(-open)?-kernel-(?!common)|linux-modules")


def is_driver(name: str) -> bool:
    return bool(_DRIVER.match(name))


def is_module(name: str) -> bool:
    """Tell whether a package contains a kernel module, or belongs to one flavour of module."""
    return is_driver(name) and bool(_MODULE.search(name))


def upstream(version: str) -> str:
    """Return the driver version within a package version, or "" if there is none."""
    found = re.match(r"(?:\d+:)?(\d{3}\.\d+(?:\.\d+)?)", version)
    return found.group(1) if found else ""


def satisfies(version: str, wanted: str) -> bool:
    return f"{version}.".startswith(f"{wanted}.")


def numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def newest(offers: Offers, name: str) -> str:
    return max(offers[name], key=numbers)


def _at(offers: Offers, names: str, version: str) -> tuple[str, str] | None:
    """Return the first of these alternatives that exists at the driver's version, with its newest build."""
    for name in names.split("|"):
        if builds := [build for build in offers.get(name, ()) if upstream(build) == version]:
            return name, max(builds, key=numbers)
    return None


def choose(order: Order, offers: Offers) -> dict[str, str]:
    """Return the packages of the newest matching driver that has them all, Fabric Manager included."""
    known = {upstream(build) for name in order.packages[0].split("|") for build in offers.get(name, ())}
    versions = sorted(known - {""}, key=numbers, reverse=True)
    fitting = [version for version in versions if satisfies(version, order.version)]
    if not fitting:
        raise InputError(
            f"its sources offer no {order.packages[0]} {order.version}. "
            f"Its versions: {', '.join(versions[:12]) or 'none'}."
        )
    for version in fitting:
        if all(_at(offers, names, version) for names in order.packages):
            return _with_dependencies([*order.packages, *order.followers], offers, version)
    missing = [names for names in order.packages if not _at(offers, names, fitting[0])]
    raise InputError(f"its sources offer the driver {fitting[0]}, but no {missing[0]} of that version.")


def _with_dependencies(names: Iterable[str], offers: Offers, version: str) -> dict[str, str]:
    """Return the build of these packages, and of their dependencies, at the driver's version.

    apt picks the newest version of a dependency, so every package of an older driver must be pinned.
    """
    chosen: dict[str, str] = {}
    pending = list(names)
    for one in pending:
        if (found := _at(offers, one, version)) and found[0] not in chosen:
            name, build = found
            chosen[name] = build
            pending += offers[name][build]
    return chosen
