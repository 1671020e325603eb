"""Telling the driver's packages from others, and choosing exact ones among those that a host is offered."""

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
    """Whether it brings a kernel module, or belongs to one flavour of it."""
    return is_driver(name) and bool(_MODULE.search(name))


def upstream(version: str) -> str:
    """The driver's version within a package's, or nothing."""
    found = re.match(r"(?:\d+:)?(\d{3}\.\d+(?:\.\d+)?)", version)
    return found.group(1) if found else ""


def satisfies(version: str, wanted: str) -> bool:
    return f"{version}.".startswith(f"{wanted}.")


def numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def newest(offers: Offers, name: str) -> str:
    return max(offers[name], key=numbers)


def _at(offers: Offers, names: str, version: str) -> tuple[str, str] | None:
    """The first of these alternatives that is offered at the driver's version, in its newest build."""
    for name in names.split("|"):
        if builds := [build for build in offers.get(name, ()) if upstream(build) == version]:
            return name, max(builds, key=numbers)
    return None


def choose(order: Order, offers: Offers) -> dict[str, str]:
    """The packages of the newest fitting driver that is offered whole, Fabric Manager included."""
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
    """apt takes the newest of a dependency, so any driver but the newest must be named in all its parts."""
    chosen: dict[str, str] = {}
    pending = list(names)
    for one in pending:
        if (found := _at(offers, one, version)) and found[0] not in chosen:
            name, build = found
            chosen[name] = build
            pending += offers[name][build]
    return chosen
