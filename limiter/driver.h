/* The part of NVIDIA's driver that this library wraps or calls. Tests compare it with NVIDIA's headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NVML_FUNCTION_NOT_FOUND = 13, CUDA_NOT_FOUND = 500 };
/* The flags of cuGetProcAddress. */
enum { LEGACY = 1, PER_THREAD = 2 };
enum { ON_DEVICE = 1, ON_PART_OF_DEVICE = 6 };
enum { POOL_RESERVED = 5, POOL_USED = 7, GRAPH_RESERVED = 2, ALLOCATION_NODE = 10 };
enum { ARRAY_LAYERED = 0x01, ARRAY_CUBEMAP = 0x04, ARRAY_SPARSE = 0x40, ARRAY_DEFERRED = 0x80 };
#define PER_THREAD_STREAM ((void *)2)

struct location {
    int type, id;
};
/* How the properties of an allocation and those of a pool both begin. */
struct properties {
    int type, handle_types;
    struct location location;
};
struct allocation_node {
    struct properties pool;
    char rest_of_pool[72];
    void *access;
    size_t n_access, bytes;
};
struct node {
    int type, reserved[3];
    struct allocation_node allocation;
};
struct array_2d {
    size_t width, height;
    unsigned format, channels;
};
struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};
struct nvml_memory {
    uint64_t total, free, used;
};
struct nvml_memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared

/* Each row has a function's name for cuGetProcAddress, the rest of its symbol, the CUDA version that brought it, the
 * default stream that it uses, and its parameters. */
#define BOTH_STREAMS(X, name, version, since, since_per_thread, ...) \
    X(name, version, since, LEGACY, __VA_ARGS__) X(name, version##_ptsz, since_per_thread, PER_THREAD, __VA_ARGS__)
#define WRAPPED_CUDA(X)                                                                                            \
    X(cuGetProcAddress, , 11030, LEGACY, const char *, void **, int, uint64_t)                                     \
    X(cuGetProcAddress, _v2, 12000, LEGACY, const char *, void **, int, uint64_t, int *)                           \
    X(cuDevicePrimaryCtxRetain, , 7000, LEGACY, void **, int)                                                      \
    X(cuDevicePrimaryCtxRelease, , 7000, LEGACY, int)                                                              \
    X(cuDevicePrimaryCtxRelease, _v2, 11000, LEGACY, int)                                                          \
    X(cuDevicePrimaryCtxReset, , 7000, LEGACY, int)                                                                \
    X(cuDevicePrimaryCtxReset, _v2, 11000, LEGACY, int)                                                            \
    X(cuCtxCreate, _v2, 3020, LEGACY, void **, unsigned, int)                                                      \
    X(cuCtxCreate, _v3, 11040, LEGACY, void **, void *, int, unsigned, int)                                        \
    X(cuCtxCreate, _v4, 12050, LEGACY, void **, void *, unsigned, int)                                             \
    X(cuCtxDestroy, _v2, 4000, LEGACY, void *)                                                                     \
    X(cuMemAlloc, _v2, 3020, LEGACY, uint64_t *, size_t)                                                           \
    X(cuMemAllocPitch, _v2, 3020, LEGACY, uint64_t *, size_t *, size_t, size_t, unsigned)                          \
    X(cuMemAllocManaged, , 6000, LEGACY, uint64_t *, size_t, unsigned)                                             \
    X(cuMemFree, _v2, 3020, LEGACY, uint64_t)                                                                      \
    BOTH_STREAMS(X, cuMemAllocAsync, , 11020, 11020, uint64_t *, size_t, void *)                                   \
    BOTH_STREAMS(X, cuMemAllocFromPoolAsync, , 11020, 11020, uint64_t *, size_t, void *, void *)                   \
    BOTH_STREAMS(X, cuMemFreeAsync, , 11020, 11020, uint64_t, void *)                                              \
    X(cuMemPoolCreate, , 11020, LEGACY, void **, const struct properties *)                                        \
    X(cuMemPoolTrimTo, , 11020, LEGACY, void *, size_t)                                                            \
    X(cuMemPoolDestroy, , 11020, LEGACY, void *)                                                                   \
    X(cuMemCreate, , 10020, LEGACY, uint64_t *, size_t, const struct properties *, uint64_t)                       \
    X(cuMemRetainAllocationHandle, , 11000, LEGACY, uint64_t *, void *)                                            \
    X(cuMemRelease, , 10020, LEGACY, uint64_t)                                                                     \
    X(cuMemMap, , 10020, LEGACY, uint64_t, size_t, size_t, uint64_t, uint64_t)                                     \
    X(cuMemUnmap, , 10020, LEGACY, uint64_t, size_t)                                                               \
    X(cuArrayCreate, _v2, 3020, LEGACY, uint64_t *, const struct array_2d *)                                       \
    X(cuArray3DCreate, _v2, 3020, LEGACY, uint64_t *, const struct array_3d *)                                     \
    X(cuMipmappedArrayCreate, , 5000, LEGACY, uint64_t *, const struct array_3d *, unsigned)                       \
    X(cuArrayDestroy, , 2000, LEGACY, uint64_t)                                                                    \
    X(cuMipmappedArrayDestroy, , 5000, LEGACY, uint64_t)                                                           \
    X(cuGraphAddMemAllocNode, , 11040, LEGACY, void **, void *, void **, size_t, struct allocation_node *)         \
    X(cuGraphAddNode, , 12020, LEGACY, void **, void *, void **, size_t, struct node *)                            \
    X(cuGraphAddNode, _v2, 12030, LEGACY, void **, void *, void **, void *, size_t, struct node *)                 \
    X(cuGraphAddNode, _v3, 13040, LEGACY, void **, void *, void **, void *, size_t, struct node *)                 \
    BOTH_STREAMS(X, cuGraphUpload, , 11010, 11010, void *, void *)                                                 \
    X(cuDeviceGraphMemTrim, , 11040, LEGACY, int)                                                                  \
    X(cuMemGetInfo, _v2, 3020, LEGACY, size_t *, size_t *)                                                         \
    X(cuDeviceTotalMem, _v2, 3020, LEGACY, size_t *, int)                                                          \
    BOTH_STREAMS(X, cuLaunchKernel, , 4000, 7000, void *, SHAPE, void *, void **, void **)                         \
    BOTH_STREAMS(X, cuLaunchKernelEx, , 11060, 11060, const void *, void *, void **, void **)                      \
    BOTH_STREAMS(X, cuLaunchCooperativeKernel, , 9000, 9000, void *, SHAPE, void *, void **)                       \
    BOTH_STREAMS(X, cuGraphLaunch, , 10000, 10000, void *, void *)                                                 \
    BOTH_STREAMS(X, cuStreamBeginCapture, _v2, 10010, 10010, void *, int)                                          \
    BOTH_STREAMS(X, cuStreamBeginCaptureToGraph, , 12030, 12030, void *, void *, void **, void *, size_t, int)     \
    BOTH_STREAMS(X, cuStreamBeginRecaptureToGraph, , 13030, 13030, void *, int, void *, void *, void *)            \
    BOTH_STREAMS(X, cuStreamEndCapture, , 10000, 10000, void *, void **)
#define WRAPPED_NVML(X)                                               \
    X(nvmlDeviceGetMemoryInfo, , 0, 0, void *, struct nvml_memory *) \
    X(nvmlDeviceGetMemoryInfo, _v2, 0, 0, void *, struct nvml_memory_v2 *)
#define CALLED_CUDA(X)                                                     \
    X(cuCtxGetCurrent, , 4000, LEGACY, void **)                            \
    X(cuCtxGetDevice, , 2000, LEGACY, int *)                               \
    X(cuCtxSetCurrent, , 4000, LEGACY, void *)                             \
    X(cuCtxSynchronize, , 2000, LEGACY, void)                              \
    X(cuDeviceGetCount, , 2000, LEGACY, int *)                             \
    X(cuDeviceGetDefaultMemPool, , 11020, LEGACY, void **, int)            \
    X(cuDeviceGetGraphMemAttribute, , 11040, LEGACY, int, int, uint64_t *) \
    X(cuDeviceGetMemPool, , 11020, LEGACY, void **, int)                   \
    X(cuDeviceGetUuid, , 9020, LEGACY, unsigned char *, int)               \
    X(cuDevicePrimaryCtxGetState, , 7000, LEGACY, int, unsigned *, int *)  \
    X(cuMemPoolGetAttribute, , 11020, LEGACY, void *, int, uint64_t *)     \
    X(cuStreamGetDevice, , 12080, LEGACY, void *, int *)                   \
    X(cuStreamIsCapturing, , 10000, LEGACY, void *, int *)                 \
    X(cuStreamSynchronize, , 2000, LEGACY, void *)
#define CALLED_NVML(X) X(nvmlDeviceGetUUID, , 0, 0, void *, char *, unsigned)
#define WRAPPED(X) WRAPPED_CUDA(X) WRAPPED_NVML(X)
#define FUNCTIONS(X) WRAPPED(X) CALLED_CUDA(X) CALLED_NVML(X)

#define AS_INDEX(name, version, ...) INDEX_##name##version,
enum function { FUNCTIONS(AS_INDEX) N_FUNCTIONS };

#define AS_TYPE(name, version, since, stream, ...) typedef int name##version##_type(__VA_ARGS__);
FUNCTIONS(AS_TYPE)

#define EXPORTED __attribute__((visibility("default")))
#define AS_WRAPPER(name, version, ...) EXPORTED name##version##_type name##version;
WRAPPED(AS_WRAPPER)

/* Return the driver's own function, or NULL if the driver lacks it or the program has not loaded the driver. */
void *driver_function(enum function function);

/* Call the driver's own function. */
#define DRIVER(name, ...)                                                                             \
    ({                                                                                                \
        name##_type *real_ = (name##_type *)driver_function(INDEX_##name);                            \
        real_ ? real_(__VA_ARGS__) : #name[0] == 'n' ? (int)NVML_FUNCTION_NOT_FOUND : CUDA_NOT_FOUND; \
    })
