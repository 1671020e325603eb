"""How the driver's packages differ between Linux distributions.

In a package name, {branch} is the driver's branch, and {open} is "-open" or empty.
Where a bar separates names, the first available one is used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwright.controller.planning.survey import PERSISTENCE_DROP_IN
from gpuwright.shared import pins


@dataclass(frozen=True)
class System:
    # The default branch by VERSION_ID, or by that ID's first number. "" stands for any other release.
    branches: Mapping[str, int]
    # These come at the driver's exact version: the module by its flavour, and what goes with either.
    module: Mapping[str, str]
    packages: tuple[str, ...]
    # None where the system has none.
    fabric_manager: tuple[str, ...] | None
    # These come at any version.
    tools: tuple[str, ...]
    initramfs: tuple[str, ...]
    # The apt components that contain the driver. With none, the driver comes from NVIDIA's repository.
    components: tuple[str, ...] = ()
    # The template of each further file, by its path.
    templates: Mapping[str, str] = field(default_factory=dict)
    # Whether installing one flavour removes the other.
    swaps_flavours: bool = True
    advice: str = ""
    # For Secure Boot: the driver without DKMS, and the name prefix of the signed modules' packages.
    signed: tuple[str, str] | None = None


# Ubuntu's unit runs with --no-persistence-mode, and stops when nothing needs it.
_UBUNTU_PERSISTENCE = "nvidia-persistenced.conf.j2"

SYSTEMS = {
    "debian": System(
        branches=pins.DEBIAN_DRIVER_BRANCHES,
        module={"open": "nvidia-open-kernel-dkms", "proprietary": "nvidia-kernel-dkms"},
        packages=("nvidia{open}-kernel-support", "nvidia-smi", "libcuda1", "libnvidia-cfg1"),
        fabric_manager=None,
        tools=("nvidia-persistenced",),
        initramfs=("update-initramfs", "-u", "-k", "all"),
        components=("contrib", "non-free", "non-free-firmware"),
        swaps_flavours=False,
    ),
    "ubuntu": System(
        branches={"": pins.DRIVER_BRANCH},
        module={
            "open": "nvidia-headless-{branch}-server-open",
            "proprietary": "nvidia-headless-{branch}-server",
        },
        packages=("nvidia-utils-{branch}-server",),
        fabric_manager=("nvidia-fabricmanager-{branch}", "libnvidia-nscq-{branch}"),
        tools=(),
        initramfs=("update-initramfs", "-u", "-k", "all"),
        components=("restricted", "multiverse"),
        templates={PERSISTENCE_DROP_IN: _UBUNTU_PERSISTENCE},
        signed=(
            "nvidia-headless-no-dkms-{branch}-server{open}",
            "linux-modules-nvidia-{branch}-server{open}",
        ),
    ),
    "rhel": System(
        branches=dict.fromkeys(("8", "9", "10"), pins.DRIVER_BRANCH),
        module={"open": "kmod-nvidia-open-dkms", "proprietary": "kmod-nvidia-latest-dkms"},
        packages=("nvidia-driver-cuda", "nvidia-persistenced"),
        fabric_manager=(
            "nvidia-fabricmanager|nvidia-fabric-manager",
            "libnvidia-nscq|libnvidia-nscq-{branch}",
        ),
        tools=("dkms", "python3-dnf-plugin-versionlock"),
        initramfs=("dracut", "--force", "--regenerate-all"),
        advice="dkms comes from EPEL, which must be enabled.",
    ),
}
