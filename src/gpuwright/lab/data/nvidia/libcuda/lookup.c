/* cuGetProcAddress, which chooses a function's variant by CUDA version and default stream.
 *
 * NVIDIA does not promise that its answers are the exported addresses, so here they never are.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define API __attribute__((visibility("default"))) int
#define PLAIN(X, name, version, since) X(name, name##version, since, 0)
#define BOTH(X, name, version, since) PLAIN(X, name, version, since) X(name, name##version##_ptsz, since, 1)
/* A name's variants are in order of version. */
#define FUNCTIONS(X)                                                                                                \
    PLAIN(X, cuGetProcAddress, , 11030) PLAIN(X, cuGetProcAddress, _v2, 12000) PLAIN(X, cuInit, , 2000)             \
    PLAIN(X, cuDriverGetVersion, , 2020) PLAIN(X, cuGetErrorName, , 6000) PLAIN(X, cuDeviceGet, , 2000)             \
    PLAIN(X, cuDeviceGetCount, , 2000) PLAIN(X, cuDeviceTotalMem, _v2, 3020)                                        \
    PLAIN(X, cuDevicePrimaryCtxRetain, , 7000) PLAIN(X, cuDevicePrimaryCtxRelease, , 7000)                          \
    PLAIN(X, cuDevicePrimaryCtxRelease, _v2, 11000) PLAIN(X, cuDevicePrimaryCtxReset, , 7000)                       \
    PLAIN(X, cuDevicePrimaryCtxReset, _v2, 11000) PLAIN(X, cuCtxCreate, _v2, 3020)                                  \
    PLAIN(X, cuCtxCreate, _v3, 11040) PLAIN(X, cuCtxCreate, _v4, 12050) PLAIN(X, cuCtxDestroy, _v2, 4000)           \
    PLAIN(X, cuCtxSetCurrent, , 4000) PLAIN(X, cuCtxSynchronize, , 2000) PLAIN(X, cuMemGetInfo, _v2, 3020)          \
    PLAIN(X, cuMemAlloc, _v2, 3020) PLAIN(X, cuMemAllocPitch, _v2, 3020) PLAIN(X, cuMemAllocManaged, , 6000)        \
    PLAIN(X, cuMemFree, _v2, 3020) PLAIN(X, cuArrayCreate, _v2, 3020) PLAIN(X, cuArray3DCreate, _v2, 3020)          \
    PLAIN(X, cuMipmappedArrayCreate, , 5000) PLAIN(X, cuArrayDestroy, , 2000)                                       \
    PLAIN(X, cuMipmappedArrayDestroy, , 5000) PLAIN(X, cuMemCreate, , 10020) PLAIN(X, cuMemRelease, , 10020)        \
    PLAIN(X, cuMemAddressReserve, , 10020) PLAIN(X, cuMemMap, , 10020) PLAIN(X, cuMemUnmap, , 10020)                \
    PLAIN(X, cuMemRetainAllocationHandle, , 11000) PLAIN(X, cuDeviceGetDefaultMemPool, , 11020)                     \
    PLAIN(X, cuMemPoolCreate, , 11020) PLAIN(X, cuMemPoolDestroy, , 11020) PLAIN(X, cuMemPoolTrimTo, , 11020)       \
    BOTH(X, cuMemAllocAsync, , 11020) BOTH(X, cuMemAllocFromPoolAsync, , 11020) BOTH(X, cuMemFreeAsync, , 11020)    \
    BOTH(X, cuLaunchKernel, , 4000) BOTH(X, cuLaunchKernelEx, , 11060) BOTH(X, cuLaunchCooperativeKernel, , 9000)   \
    PLAIN(X, cuStreamCreate, , 2000) BOTH(X, cuStreamBeginCapture, _v2, 10010) BOTH(X, cuStreamEndCapture, , 10000) \
    PLAIN(X, cuGraphCreate, , 10000) PLAIN(X, cuGraphAddMemAllocNode, , 11040)                                      \
    PLAIN(X, cuGraphAddNode, _v2, 12030) PLAIN(X, cuGraphAddNode, _v3, 13040)                                       \
    PLAIN(X, cuGraphInstantiateWithFlags, , 11040) BOTH(X, cuGraphUpload, , 11010) BOTH(X, cuGraphLaunch, , 10000)  \
    PLAIN(X, cuDeviceGraphMemTrim, , 11040)

#ifdef __aarch64__
#define JUMP "b "
#else
#define JUMP "jmp "
#endif
#define AS_JUMP(name, symbol, ...)                                                             \
    __asm__(".pushsection .text\n.balign 4\ninner_" #symbol ": " JUMP #symbol "\n.popsection"); \
    __attribute__((visibility("hidden"))) void inner_##symbol(void);
FUNCTIONS(AS_JUMP)

#define AS_ROW(name, symbol, since, per_thread) {#name, inner_##symbol, since, per_thread},
static const struct {
    const char *name;
    void *address;
    int since, per_thread;
} functions[] = {FUNCTIONS(AS_ROW)};

/* This version succeeds for a name that it does not know, and says so in `status`. */
API cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags, int *status) {
    if (!name || !address) return 1;
    *address = NULL;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (!strcmp(name, functions[i].name) && functions[i].since <= version && (!functions[i].per_thread || flags == 2))
            *address = functions[i].address;
    if (status) *status = !*address;
    return 0;
}

API cuGetProcAddress(const char *name, void **address, int version, uint64_t flags) {
    return cuGetProcAddress_v2(name, address, version, flags, NULL) ?: *address ? 0 : 500;
}
