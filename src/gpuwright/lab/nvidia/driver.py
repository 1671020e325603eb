"""The simulated driver under Debian's package names, in an archive with Debian's layout."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuwright.lab.build import apt, debian
from gpuwright.lab.nvidia import cuda, inject
from gpuwright.lab.system import render
from gpuwright.shared import pins

# Hosts that are not bare start with the first, which is Debian 13's, and which nvidia-smi's files name.
VERSIONS = pins.LAB_DRIVER_VERSIONS
SUITE = f"debian/dists/{debian.SUITE}"
_COMPONENTS = ("main", "contrib", "non-free", "non-free-firmware")
_PRIVATE = "usr/lib/nvidia-simulated"
_UNITS = "usr/lib/systemd/system"


def fill(suite: Path, root: Path) -> None:
    architecture = debian.architecture(root)
    folders = {name: suite / name / f"binary-{architecture}" for name in _COMPONENTS}
    for folder in folders.values():
        folder.mkdir(parents=True)
    kernel = os.uname().release
    headers = {f"usr/src/linux-headers-{kernel}/Makefile": b""}
    apt.simple_package(folders["main"], f"linux-headers-{kernel}", "1", architecture, "", headers)
    for version in VERSIONS:
        for name, depends, files in _packages(version, (root / "usr/bin/busybox").read_bytes()):
            apt.simple_package(folders["non-free"], name, f"{version}-1", architecture, depends, files)


def preinstalled(repository: Path) -> list[Path]:
    """Return the packages of a host that starts with a driver."""
    debs = sorted((repository / SUITE).rglob("*.deb"))
    return [deb for deb in debs if "-open-" not in deb.name and f"_{VERSIONS[1]}-" not in deb.name]


def _packages(version: str, busybox: bytes) -> Iterator[tuple[str, str, dict[str, bytes]]]:
    def placed(folder: str, *names: str) -> dict[str, bytes]:
        texts = {name: render(f"nvidia/{name}").replace(VERSIONS[0], version) for name in names}
        return {f"{folder}/{name}": text.encode() for name, text in texts.items()}

    same = f"(= {version}-1)"
    yield "libnvidia-ml1", "", {inject.LIBNVML.removeprefix("/"): cuda.nvml()}
    yield "libnvidia-cfg1", "", {}
    yield "libcuda1", "", {inject.LIBCUDA.removeprefix("/"): cuda.library()}
    tools = placed("usr/bin", "nvidia-smi") | placed(_PRIVATE, "smi.awk", "use-card")
    tools |= {f"{_PRIVATE}/busybox": busybox, f"{_PRIVATE}/ask-nvml": cuda.nvml_reader()}
    yield "nvidia-smi", f"libnvidia-ml1 {same}", tools
    yield "nvidia-persistenced", "libnvidia-cfg1", placed(_UNITS, "nvidia-persistenced.service")
    module = placed(_PRIVATE, "make-nodes") | placed(_UNITS, "nvidia-devices.service")
    for kernel in ("nvidia-kernel", "nvidia-open-kernel"):
        yield f"{kernel}-support", "", {}
        yield f"{kernel}-dkms", f"{kernel}-support {same}", module | placed("DEBIAN", "postinst")
