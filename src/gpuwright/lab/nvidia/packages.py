"""The signed apt repository: the toolkit in NVIDIA's layout, and the driver in Debian's."""

import os
from pathlib import Path

from gpuwright.lab.build import apt, debian
from gpuwright.lab.build.cache import Cache, contents
from gpuwright.lab.nvidia import driver
from gpuwright.lab.system import DATA, render, write
from gpuwright.shared import pins

TOOLKIT_VERSIONS = ("1.17.8-1", pins.TOOLKIT_VERSION)


def repository(cache: Cache) -> Path:
    """Return the directory to serve. Its file ``fingerprint`` names the key. The secret key is discarded."""
    root = debian.rootfs(cache)

    def build(target: Path) -> None:
        architecture = debian.architecture(root)
        flat = target / "stable/deb" / architecture
        _toolkit(flat, architecture)
        driver.fill(target / driver.SUITE, root)
        write(target / "fingerprint", apt.publish([flat, target / driver.SUITE], target / "gpgkey"))

    recipes = contents(Path(__file__).parent), contents(DATA / "nvidia")
    inputs = (root.name, os.uname().release, TOOLKIT_VERSIONS, pins.NVIDIA_DOCKER2_VERSION, recipes)
    return cache.get("repository", inputs, build)


def _toolkit(flat: Path, architecture: str) -> None:
    for version in TOOLKIT_VERSIONS:
        wrapper = render("nvidia/nvidia-container-runtime", version=version.partition("-")[0])
        runtime = {
            "usr/bin/nvidia-container-runtime": wrapper.encode(),
            "usr/bin/nvidia-ctk": render("nvidia/nvidia-ctk").encode(),
            "DEBIAN/postinst": render("nvidia/toolkit-postinst").encode(),
            "usr/lib/nvidia-container-toolkit/inject.py": Path(__file__).with_name("inject.py").read_bytes(),
        }
        parts = f"libnvidia-container-tools (= {version}), nvidia-container-toolkit-base (= {version})"
        for name, depends, files in (
            ("libnvidia-container1", "", {}),
            ("libnvidia-container-tools", f"libnvidia-container1 (>= {version})", {}),
            ("nvidia-container-toolkit-base", "", runtime),
            ("nvidia-container-toolkit", parts, {}),
        ):
            apt.simple_package(flat, name, version, architecture, depends, files)
    toolkit = "nvidia-container-toolkit (>= 1.14.0)"
    apt.simple_package(flat, "nvidia-docker2", pins.NVIDIA_DOCKER2_VERSION, "all", toolkit, {})
