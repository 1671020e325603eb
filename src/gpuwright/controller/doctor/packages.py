"""Findings about apt's sources and NVIDIA's container toolkit."""

import itertools
import re

from gpuwright.controller.doctor.model import Finding, Findings
from gpuwright.controller.planning import apt_sources, packages, support
from gpuwright.controller.planning.survey import TOOLKIT_PACKAGES, Machine
from gpuwright.controller.steps.toolkit import plan as toolkit

SECURITY_FLOOR = "1.17.8"
_NVIDIA_URL = re.compile(r"nvidia|stable/deb", re.IGNORECASE)
_LIST_LINE = re.compile(r"\s*(#|deb(-src)?\s|$)")


def source_conflicts(machine: Machine) -> Findings:
    """Report an NVIDIA repository that is listed twice with different keys.

    Other repositories are not compared: they have suites, and each suite may have its own key.
    """
    architecture = support.architecture(machine)
    listed = [source for source in apt_sources.sources(machine) if _NVIDIA_URL.search(source.url)]
    clashes = {
        (one.path, other.path): (one, other)
        for one, other in itertools.combinations(listed, 2)
        if one.signed_by != other.signed_by and apt_sources.same_repository(one.url, other.url, architecture)
    }
    for one, other in clashes.values():
        url = re.sub(r"//[^/]*@", "//", one.url)
        yield Finding(
            "apt_sources",
            machine.name,
            "problem",
            f"{one.path} lists {url} with {one.signed_by or 'no key'}, and {other.path} with "
            f"{other.signed_by or 'no key'}. That stops every apt command.",
            "Remove one of the two entries; keep the one that names a key.",
        )


def broken_sources(machine: Machine) -> Findings:
    """Report .list files with a line that is not an apt source.

    Downloading NVIDIA's list for a distribution that it does not support gives an error page.
    """
    for path in filter(lambda path: path.endswith(".list"), machine.survey.apt_sources):
        lines = (machine.file(path) or b"").decode("utf-8-sig", "replace").splitlines()
        if number := next((at for at, line in enumerate(lines, 1) if not _LIST_LINE.match(line)), None):
            yield Finding(
                "apt_sources",
                machine.name,
                "problem",
                f"{path} line {number} is not an apt source. That stops every apt command.",
                "Remove the line, or the whole file if it is a saved error page.",
            )


def old_toolkit(machine: Machine) -> Findings:
    def is_old(version: str) -> bool:
        return toolkit.order(version.rpartition(":")[2]) < toolkit.order(f"{SECURITY_FLOOR}-0")

    old = {
        name: package
        for name, package in machine.survey.packages.items()
        if name in TOOLKIT_PACKAGES and is_old(package.version)
    }
    if not old:
        return
    fix = "Run `gpuwright apply --only toolkit`."
    if held := [name for name, package in old.items() if package.held]:
        fix = f"Run `{packages.UNHOLD[machine.manager]} {' '.join(held)}` there. {fix}"
    if is_old(machine.settings.toolkit_version):
        fix = f"Raise or remove gpuwright_toolkit_version. {fix}"
    yield Finding(
        "toolkit_version",
        machine.name,
        "problem",
        f"Installed: {', '.join(f'{name} {package.version}' for name, package in old.items())}. "
        f"Before {SECURITY_FLOOR}, a crafted image can take over the host (CVE-2025-23266).",
        fix,
    )
