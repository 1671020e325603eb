"""A CUDA program that does what it is told. It needs only the standard library, and is also sent to pods.

Each argument, or else each line of its input, is a Python expression. It prints the value as JSON.
"""

import ctypes
import json
import os  # noqa: F401  The expressions use it.
import sys
import time
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

# A loop of 400 rounds for each count. The simulated driver takes a microsecond for each count instead.
# The result is odd, so the trap is never reached. It only keeps the compiler from dropping the loop.
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry spin(.param .u32 count)
{
    .reg .u32 %r<3>;
    .reg .pred %p;

    ld.param.u32 %r0, [count];
    mul.lo.u32 %r1, %r0, 400;
    mov.u32 %r2, 1;
again:
    mad.lo.u32 %r2, %r2, %r2, 2;
    sub.u32 %r1, %r1, 1;
    setp.gt.s32 %p, %r1, 0;
    @%p bra again;
    setp.eq.u32 %p, %r2, 0;
    @%p trap;
    ret;
}
"""
cuda = ctypes.CDLL("libcuda.so.1")
held: list[c_uint64] = []


def must(code: int) -> None:
    if code:
        raise SystemExit(f"CUDA error {code}")


def start(device: int = 0) -> int:
    context = c_void_p()
    return int(
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(byref(context), device)
        or cuda.cuCtxSetCurrent(context)
    )


def stop(device: int = 0) -> int:
    held.clear()
    return int(cuda.cuDevicePrimaryCtxRelease_v2(device))


def alloc(mib: int) -> int:
    address = c_uint64()
    if not (code := cuda.cuMemAlloc_v2(byref(address), c_size_t(mib << 20))):
        held.append(address)
    return int(code)


def free(place: int = -1) -> int:
    return int(cuda.cuMemFree_v2(held.pop(place)))


def fill(block_mib: int = 64) -> int:
    """Allocate until CUDA refuses, and return the MiB that it gave."""
    got = 0
    while not alloc(block_mib):
        got += block_mib
    return got


def info() -> list[int]:
    """Return the free and the total MiB."""
    unused, total = c_size_t(), c_size_t()
    must(cuda.cuMemGetInfo_v2(byref(unused), byref(total)))
    return [unused.value >> 20, total.value >> 20]


class Work:
    """Timed kernels on a stream of their own."""

    def __init__(self, count: int = 1000) -> None:
        module, self.kernel, self.stream = c_void_p(), c_void_p(), c_void_p()
        must(cuda.cuModuleLoadData(byref(module), SPIN))
        must(cuda.cuModuleGetFunction(byref(self.kernel), module, b"spin"))
        must(cuda.cuStreamCreate(byref(self.stream), 1))
        self._count = c_uint(count)
        self._parameters = (c_void_p * 1)(ctypes.addressof(self._count))

    def launch(self, times: int = 1) -> None:
        for _ in range(times):
            must(cuda.cuLaunchKernel(self.kernel, 1, 1, 1, 32, 1, 1, 0, self.stream, self._parameters, None))

    def begin_capture(self) -> None:
        must(cuda.cuStreamBeginCapture_v2(self.stream, 0))

    def end_capture(self) -> None:
        graph, self._graph = c_void_p(), c_void_p()
        must(cuda.cuStreamEndCapture(self.stream, byref(graph)))
        must(cuda.cuGraphInstantiateWithFlags(byref(self._graph), graph, c_uint64(0)))

    def launch_graph(self) -> None:
        must(cuda.cuGraphLaunch(self._graph, self.stream))


def busy(begin: float, end: float, as_graph: bool = False) -> int:
    """Run steps of five kernels, and return how many end between two moments of ``time.time()``."""
    work, steps = Work(), 0
    if as_graph:
        work.begin_capture()
        work.launch(5)
        work.end_capture()
    while time.time() < end:
        work.launch_graph() if as_graph else work.launch(5)
        must(cuda.cuStreamSynchronize(work.stream))
        steps += begin <= time.time() < end
    return steps


if __name__ == "__main__":
    for expression in sys.argv[1:] or sys.stdin:
        print(json.dumps(eval(expression), default=repr), flush=True)
