"""Compute on each card that CUDA sees, through the driver's own library. The last line is a JSON report.

It is sent to a pod as text, and also runs in kernels' images, so it needs only the standard library of
Python 3.7. The driver compiles the PTX for whichever card it has, so no CUDA toolkit is needed either.
"""

from __future__ import annotations

import ctypes
import json
import random
import uuid
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any

# values[i] = values[i] * factor + i, with one thread for each i. A driver compiles PTX for any card that is
# at least as new as the target, and refuses a version that is newer than itself. So both are old.
PTX = b"""
.version 6.0
.target sm_30
.address_size 64

.visible .entry scale(.param .u64 values, .param .u32 factor)
{
    .reg .u32 %r<7>;
    .reg .u64 %rd<4>;

    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r3, %r0, %r1, %r2;
    ld.param.u64 %rd0, [values];
    cvta.to.global.u64 %rd1, %rd0;
    mul.wide.u32 %rd2, %r3, 4;
    add.u64 %rd3, %rd1, %rd2;
    ld.global.u32 %r4, [%rd3];
    ld.param.u32 %r5, [factor];
    mad.lo.u32 %r6, %r4, %r5, %r3;
    st.global.u32 [%rd3], %r6;
    ret;
}
"""
BLOCKS, THREADS = 32, 128

# The arguments of each function, as in cuda.h. Where a name has "_v2", the library also has an older
# function without it, which must not be used: the old memory functions take 32-bit addresses.
SIGNATURES: dict[str, list[Any]] = {
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuInit": [c_uint],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuDevicePrimaryCtxRelease_v2": [c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_void_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_ulonglong), c_size_t],
    "cuMemcpyHtoD_v2": [c_ulonglong, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_ulonglong, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


class CallError(Exception):
    """Its arguments are the function that failed, and the name of the error."""


class Driver:
    """libcuda, with errors turned into exceptions."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
            self.functions = {name: getattr(library, name) for name in SIGNATURES}
        except (OSError, AttributeError) as error:
            raise CallError("dlopen", str(error)) from None
        for name, function in self.functions.items():
            function.argtypes, function.restype = SIGNATURES[name], c_int

    def __call__(self, name: str, *arguments: object) -> None:
        code = self.functions[name](*arguments)
        if code != 0:
            text = c_char_p()
            self.functions["cuGetErrorName"](code, byref(text))
            raise CallError(name, text.value.decode() if text.value else f"error {code}")


def describe(call: Driver, device: c_int) -> dict[str, Any]:
    """Ask for a card's name, UUID and compute capability."""
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    major, minor = c_int(), c_int()
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetUuid_v2", identity, device)
    call("cuDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, device)
    return {
        "name": name.value.decode(),
        "uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}",
        "capability": [major.value, minor.value],
    }


def count_wrong_results(call: Driver, device: c_int) -> int:
    """Run the PTX on random numbers, and compare each result with Python's own."""
    given, factor = [random.getrandbits(32) for _ in range(BLOCKS * THREADS)], random.getrandbits(32)
    values = (c_uint * len(given))(*given)
    context, module, function, address = c_void_p(), c_void_p(), c_void_p(), c_ulonglong()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", byref(module), PTX)
    call("cuModuleGetFunction", byref(function), module, b"scale")
    call("cuMemAlloc_v2", byref(address), ctypes.sizeof(values))
    call("cuMemcpyHtoD_v2", address, values, ctypes.sizeof(values))
    second = c_uint(factor)
    parameters = (c_void_p * 2)(ctypes.addressof(address), ctypes.addressof(second))
    call("cuLaunchKernel", function, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuCtxSynchronize")
    call("cuMemcpyDtoH_v2", values, address, ctypes.sizeof(values))
    call("cuDevicePrimaryCtxRelease_v2", device)  # This frees the memory and the module too.
    return sum(values[i] != (value * factor + i) % 2**32 for i, value in enumerate(given))


def trial() -> dict[str, Any]:
    """Try every card, and stop at the first call that fails."""
    cards: list[dict[str, Any]] = []
    try:
        call, count, device = Driver(), c_int(), c_int()
        call("cuInit", 0)
        call("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            call("cuDeviceGet", byref(device), ordinal)
            cards.append(describe(call, device))
            cards[-1]["wrong"] = count_wrong_results(call, device)
    except CallError as error:
        return {"cards": cards, "call": error.args[0], "error": error.args[1]}
    return {"cards": cards}


if __name__ == "__main__":
    print("gpuwright-report:" + json.dumps(trial()))
