"""The simulated libcuda, which interprets a small PTX kernel on the CPU."""

import functools
import tempfile
from enum import StrEnum
from pathlib import Path

from gpuwright.lab.system import DATA, run

NAME = "libcuda.so.1"


class CudaFault(StrEnum):
    """Ways to break CUDA on a host whose nvidia-smi goes on working."""

    # As on a machine with NVSwitch whose fabric manager does not run.
    NOT_READY = "cuda-not-ready"
    NO_COMPILER = "cuda-no-compiler"
    NO_MEMORY = "cuda-no-memory"
    WRONG_RESULT = "cuda-wrong-result"


@functools.cache
def library() -> bytes:
    """Compile the library for this machine's architecture."""
    sources = sorted((DATA / "nvidia/libcuda").glob("*.c"))
    flags = ("-std=gnu11", "-O1", "-Wall", "-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,-soname,{NAME}")
    with tempfile.TemporaryDirectory() as folder:
        run("gcc", *flags, "-o", Path(folder, NAME), *sources)
        return Path(folder, NAME).read_bytes()
