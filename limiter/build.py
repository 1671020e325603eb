"""Compile the limit library for each architecture, into the package. It needs only the ziglang wheel.

Installing gpuwright runs this. After changing the C sources in a clone, run it again, or run scripts/setup.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
OUTPUT = SOURCES.parent / "src/gpuwright/services/device_plugin/built"
MACHINES = ("x86_64", "aarch64")
# That of CentOS 7, the oldest that CUDA images have.
GLIBC = "2.17"
FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror"),
    *("-shared", "-fPIC", "-fvisibility=hidden"),
    # Our wrappers' addresses must be our own, even if the program has functions with the same names.
    "-Wl,-Bsymbolic",
)


def build(machine: str) -> Path:
    target = OUTPUT / f"{machine}.so"
    compiler = (sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{GLIBC}")
    sources = sorted(path.name for path in SOURCES.glob("*.c"))
    # Without paths or symbols the result is the same on every machine, and so is the image's tag.
    subprocess.run([*compiler, *FLAGS, "-s", "-o", target, *sources], cwd=SOURCES, check=True)
    return target


def build_all() -> list[Path]:
    OUTPUT.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, MACHINES))


if __name__ == "__main__":
    build_all()
