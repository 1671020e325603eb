"""Every way to allocate, through NVIDIA's own cuda-bindings. It runs as a program under the library.

For each way it prints the MiB that were charged after each step, or "refused".
"""

import json

from cuda.bindings import driver as cu

MIB, GIB = 2**20, 2**30


class Refused(Exception):
    pass


def must(answer):
    if answer[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Refused
    assert answer[0] == cu.CUresult.CUDA_SUCCESS, answer
    return answer[1] if len(answer) == 2 else answer[1:]


def location(holder, on_device=True):
    kinds = cu.CUmemLocationType
    holder.location.type = (
        kinds.CU_MEM_LOCATION_TYPE_DEVICE if on_device else kinds.CU_MEM_LOCATION_TYPE_HOST_NUMA
    )
    holder.location.id = 0 if on_device else 7
    return holder


def plain(size):
    address = must(cu.cuMemAlloc(size))
    yield
    must(cu.cuMemFree(address))


def plain_freed_on_a_stream(size):
    address = must(cu.cuMemAlloc(size))
    yield
    must(cu.cuMemFreeAsync(address, 0))


def managed(size):
    address = must(cu.cuMemAllocManaged(size, 1))
    yield
    must(cu.cuMemFree(address))


def pitched(size):
    """Rows of 100 bytes take 512."""
    address, _ = must(cu.cuMemAllocPitch(100, size // 512, 4))
    yield
    must(cu.cuMemFree(address))


def _shaped(descriptor, **sides):
    descriptor.Format, descriptor.NumChannels = cu.CUarray_format.CU_AD_FORMAT_FLOAT, 4
    for name, value in sides.items():
        setattr(descriptor, name, value)
    return descriptor


def array(size):
    handle = must(cu.cuArrayCreate(_shaped(cu.CUDA_ARRAY_DESCRIPTOR(), Width=1024, Height=size >> 14)))
    yield
    must(cu.cuArrayDestroy(handle))


def array_3d(size, flags=0):
    shape = _shaped(cu.CUDA_ARRAY3D_DESCRIPTOR(), Width=1024, Height=64, Depth=size >> 20, Flags=flags)
    handle = must(cu.cuArray3DCreate(shape))
    yield
    must(cu.cuArrayDestroy(handle))


def sparse_array(size):
    return array_3d(size, cu.CUDA_ARRAY3D_SPARSE)


def mipmap(size):
    """The second level is a quarter of the first."""
    shape = _shaped(cu.CUDA_ARRAY3D_DESCRIPTOR(), Width=1024, Height=size >> 14)
    handle = must(cu.cuMipmappedArrayCreate(shape, 2))
    yield
    must(cu.cuMipmappedArrayDestroy(handle))


def virtual(size, on_device=True):
    """As inference engines do, it releases each handle once it is mapped."""
    start, half = int(must(cu.cuMemAddressReserve(size, 0, 0, 0))), size // 2
    for address in (start, start + half):
        handle = must(cu.cuMemCreate(half, location(cu.CUmemAllocationProp(), on_device), 0))
        must(cu.cuMemMap(address, half, 0, handle, 0))
        must(cu.cuMemRelease(handle))
    yield
    kept = must(cu.cuMemRetainAllocationHandle(start))
    must(cu.cuMemUnmap(start, size))
    yield
    must(cu.cuMemRelease(kept))


def virtual_on_the_host(size):
    return virtual(size, on_device=False)


def default_pool(size):
    address = must(cu.cuMemAllocAsync(size, 0))
    yield
    must(cu.cuMemFreeAsync(address, 0))
    yield
    address = must(cu.cuMemAllocAsync(size, 0))
    yield
    must(cu.cuMemFree(address))
    must(cu.cuCtxSynchronize())


def own_pool(size, on_device=True):
    pool = must(cu.cuMemPoolCreate(location(cu.CUmemPoolProps(), on_device)))
    address = must(cu.cuMemAllocFromPoolAsync(size, pool, 0))
    yield
    must(cu.cuMemFreeAsync(address, 0))
    must(cu.cuMemPoolTrimTo(pool, size // 2))
    yield
    must(cu.cuMemPoolDestroy(pool))


def pool_on_the_host(size):
    return own_pool(size, on_device=False)


def plain_after_a_pool(size):
    """Together they are more than the share, so the pool has to be trimmed."""
    must(cu.cuMemFreeAsync(must(cu.cuMemAllocAsync(3 * GIB, 0)), 0))
    yield from plain(size)


def _run(graph):
    must(cu.cuGraphLaunch(must(cu.cuGraphInstantiate(graph, 0)), 0))
    yield
    must(cu.cuDeviceGraphMemTrim(0))


def graph_node(size):
    graph, node = must(cu.cuGraphCreate(0)), cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    location(node.poolProps)
    node.bytesize = size
    must(cu.cuGraphAddMemAllocNode(graph, None, 0, node))
    yield from _run(graph)


def any_graph_node(size):
    graph, node = must(cu.cuGraphCreate(0)), cu.CUgraphNodeParams()
    node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC
    location(node.alloc.poolProps)
    node.alloc.bytesize = size
    must(cu.cuGraphAddNode(graph, None, None, 0, node))
    yield from _run(graph)


def captured(size):
    stream = must(cu.cuStreamCreate(0))
    must(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    try:
        must(cu.cuMemAllocAsync(size, stream))
    finally:
        graph = must(cu.cuStreamEndCapture(stream))
    yield from _run(graph)


def second_context(size):
    context = must(cu.cuCtxCreate(None, 0, 0))
    try:
        must(cu.cuMemAlloc(size))
        yield
    finally:
        must(cu.cuCtxDestroy(context))


def reset(size):
    must(cu.cuMemAlloc(size))
    yield
    must(cu.cuDevicePrimaryCtxReset(0))
    must(cu.cuDevicePrimaryCtxRetain(0))


WAYS = [
    *(plain, plain_freed_on_a_stream, managed, pitched, array, array_3d, sparse_array, mipmap),
    *(virtual, virtual_on_the_host, default_pool, own_pool, pool_on_the_host, plain_after_a_pool),
    *(graph_node, any_graph_node, captured, second_context, reset),
]

if __name__ == "__main__":
    must(cu.cuInit(0))
    must(cu.cuCtxSetCurrent(must(cu.cuDevicePrimaryCtxRetain(0))))
    room, _ = must(cu.cuMemGetInfo())

    def charged():
        return (room - must(cu.cuMemGetInfo())[0]) // MIB

    seen = {"total": must(cu.cuDeviceTotalMem(0)) // MIB}
    for way in WAYS:
        seen[way.__name__] = [*(charged() for _ in way(GIB)), charged()]
        try:
            list(way(8 * GIB))
        except Refused:
            seen[way.__name__] += ["refused", charged()]
    print(json.dumps(seen))
