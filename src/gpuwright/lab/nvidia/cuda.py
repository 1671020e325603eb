"""The simulated libcuda and NVML. Their cards can run out of memory, and kernels run on the CPU."""

import functools
import tempfile
from enum import StrEnum
from pathlib import Path

from gpuwright.lab.system import DATA, run

NAME = "libcuda.so.1"
NVML = "libnvidia-ml.so.1"
_CARDS = DATA / "nvidia/cards"


class CudaFault(StrEnum):
    """Ways to break CUDA on a host whose nvidia-smi goes on working."""

    # As on a machine with NVSwitch whose fabric manager does not run.
    NOT_READY = "cuda-not-ready"
    NO_COMPILER = "cuda-no-compiler"
    NO_MEMORY = "cuda-no-memory"
    WRONG_RESULT = "cuda-wrong-result"
    # A memory pool cannot reuse what was freed.
    FRAGMENTED = "cuda-fragmented"


@functools.cache
def library() -> bytes:
    """Compile libcuda for this machine's architecture."""
    return _compile(*_shared(NAME), _CARDS / "cards.c", *sorted((DATA / "nvidia/libcuda").glob("*.c")))


@functools.cache
def nvml() -> bytes:
    return _compile(*_shared(NVML), _CARDS / "cards.c", _CARDS / "nvml.c")


@functools.cache
def nvml_reader() -> bytes:
    """Compile the program through which the simulated nvidia-smi asks NVML."""
    return _compile(_CARDS / "ask-nvml.c")


def _shared(name: str) -> tuple[str, ...]:
    return "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", f"-Wl,-soname,{name}"


def _compile(*arguments: str | Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        run("gcc", "-std=gnu11", "-D_GNU_SOURCE", "-O1", "-Wall", "-o", Path(folder, "out"), *arguments)
        return Path(folder, "out").read_bytes()
