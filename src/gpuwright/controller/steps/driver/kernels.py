"""What the driver's module needs for a host's kernels: headers to build it, or a signed build of it."""

import re

from gpuwright.controller.planning.survey import DKMS_CONFIG, DKMS_ENVIRONMENT, Machine
from gpuwright.controller.steps.driver import packages

_IMAGE = "linux-image-"
# Oracle builds its UEK kernels with a newer GCC than the system's, and their headers bring that toolset.
# DKMS reads build_environment from version 3.3.
_UEK_FILES = {
    DKMS_CONFIG: f'build_environment="{DKMS_ENVIRONMENT}"\n',
    DKMS_ENVIRONMENT: """\
# Build each module with the GCC toolset that built its kernel.
gcc_major=$(sed -n 's/^CONFIG_GCC_VERSION=\\(.*\\)....$/\\1/p' "/usr/src/kernels/$kernelver/.config")
if [ -f "/opt/rh/gcc-toolset-$gcc_major/enable" ]; then . "/opt/rh/gcc-toolset-$gcc_major/enable"; fi
""",
}


def headers(machine: Machine, kernel: str) -> str:
    """Name the package with the headers of a kernel, which is given as `uname -r` prints it."""
    if machine.manager == "apt":
        return f"linux-headers-{kernel}"
    # Such as 5.14.0-570.el9.aarch64+64k, or 6.12.0-100.el9uek.x86_64.
    release, _, variant = kernel.partition(f".{machine.survey.architecture}")
    variant = ("uek" if release.endswith("uek") else "") + variant.lstrip("+.")
    return "-".join(filter(None, ["kernel", variant, "devel", release]))


def other_headers(machine: Machine) -> list[str]:
    """Name the headers of the other installed kernels, and the metapackages for future kernels' headers."""
    facts = machine.survey.driver
    images = [name.removeprefix(_IMAGE) for name in facts.packages if name.startswith(_IMAGE)]
    others = [*facts.boot_kernels, *(name for name in images if not name.startswith("unsigned"))]
    return sorted({headers(machine, kernel) for kernel in others if kernel != facts.kernel})


def build_files(machine: Machine) -> dict[str, str]:
    """Return the files that DKMS needs to build for this host's kernels."""
    facts = machine.survey.driver
    return _UEK_FILES if any("uek." in kernel for kernel in (facts.kernel, *facts.boot_kernels)) else {}


def lines(machine: Machine) -> list[str]:
    """List the installed metapackages that bring new kernels, such as linux-image-generic."""
    return [
        name for name in machine.survey.driver.packages if re.match(rf"{_IMAGE}(?!\d|unsigned|extra)", name)
    ]


def signed_modules(prefix: str, line: str) -> str:
    """Name the metapackage of Ubuntu's signed modules for a line of kernels. `virtual` ones are generic."""
    return f"{prefix}-{line.removeprefix(_IMAGE).replace('virtual', 'generic')}"


def newest_with_modules(machine: Machine, prefix: str) -> list[str]:
    """Name the metapackages that bring the newest kernel and its signed modules.

    Ubuntu builds a new driver's modules only for its newest kernel. The list is empty where the operator
    holds the kernel back, or no metapackage brings it.
    """
    installed, ours = machine.survey.driver.packages, tied_to_driver(machine)
    if any(installed[line].held and line not in ours for line in lines(machine)):
        return []
    return [name for line in lines(machine) for name in (signed_modules(prefix, line), line)]


def running_and_next(machine: Machine) -> list[str]:
    """List the running kernel, and the newest installed one, which the next boot starts."""
    facts = machine.survey.driver
    upcoming = max([facts.kernel, *facts.boot_kernels], key=packages.numbers)
    return list(dict.fromkeys([facts.kernel, upcoming]))


def tied_to_driver(machine: Machine) -> list[str]:
    """List the metapackages of signed modules, and the kernel metapackage that goes with each.

    A new kernel's signed module may need a newer driver. So while the driver is held, these must be held
    too, or an upgrade would install a kernel that has no module.
    """
    installed = machine.survey.driver.packages
    matches = (re.match(r"linux-modules-nvidia-\d+(-server)?(-open)?", name) for name in installed)
    prefixes = {match.group(0) for match in matches if match}
    pairs = [(signed_modules(prefix, line), line) for prefix in prefixes for line in lines(machine)]
    return sorted({name for pair in pairs if pair[0] in installed for name in pair})
