"""Allocate GPU memory until CUDA refuses, or until the container has more than its share.

It is sent to a pod as text, and needs only the standard library. The last line is a JSON report.
"""

import ctypes
import json
import os
from ctypes import byref, c_size_t, c_ulonglong, c_void_p

BLOCK_MIB = 64
OUT_OF_MEMORY = 2


def trial() -> dict[str, object]:
    share = int(os.environ["ALIYUN_COM_GPU_MEM_CONTAINER_MIB"])
    cuda, context, free, total = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_size_t(), c_size_t()
    if (
        error := cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
    ):
        return {"error": error}
    got = 0
    while got <= share and not (error := cuda.cuMemAlloc_v2(byref(c_ulonglong()), c_size_t(BLOCK_MIB << 20))):
        got += BLOCK_MIB
    cuda.cuMemGetInfo_v2(byref(free), byref(total))
    return {"error": error, "share": share, "got": got, "free": free.value >> 20, "total": total.value >> 20}


if __name__ == "__main__":
    print("gpuwright-report:" + json.dumps(trial()))
