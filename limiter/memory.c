/* Plain memory, arrays, and the virtual memory API. */
#include "account.h"
#include "charging.h"
#include "contexts.h"
#include "grant.h"

#define ALLOCATE(kind, key, bytes, ...)                         \
    struct place place;                                         \
    if (!reserve_in_context(&place, bytes)) return OUT_OF_MEMORY; \
    return conclude(DRIVER(__VA_ARGS__), kind, key, place, bytes)

int cuMemAlloc_v2(uint64_t *address, size_t bytes) { ALLOCATE(MEMORY, address, bytes, cuMemAlloc_v2, address, bytes); }

/* Managed memory may be on the host at any moment. It counts in full, since all of it can move to the card. */
int cuMemAllocManaged(uint64_t *address, size_t bytes, unsigned flags) {
    ALLOCATE(MEMORY, address, bytes, cuMemAllocManaged, address, bytes, flags);
}

int cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    struct place place;
    uint64_t bytes = times(width, height);
    if (!reserve_in_context(&place, bytes)) return OUT_OF_MEMORY;
    int result = DRIVER(cuMemAllocPitch_v2, address, pitch, width, height, element);
    /* Only now is it known how much the driver adds to each row. */
    if (result == SUCCESS && !reserve(place.card, times(*pitch, height) - bytes)) {
        DRIVER(cuMemFree_v2, *address);
        result = OUT_OF_MEMORY;
    }
    return conclude(result, MEMORY, address, place, result == SUCCESS ? times(*pitch, height) : bytes);
}

int cuMemFree_v2(uint64_t address) { return released(DRIVER(cuMemFree_v2, address), MEMORY, address); }

/* The bytes of one channel. Compressed and video formats take about one. */
static uint64_t channel_bytes(unsigned format) {
    switch (format) {
    case 0x03: case 0x0a: case 0x20: return 4;
    case 0x02: case 0x09: case 0x10: case 0xc3 ... 0xc5: case 0xc9 ... 0xcb: return 2;
    default: return 1;
    }
}

/* An estimate, since the driver tells an array's size only if its mapping is deferred. */
static uint64_t array_bytes(const struct array_3d *array, unsigned levels) {
    if (!array || array->flags & (ARRAY_SPARSE | ARRAY_DEFERRED)) return 0;
    bool has_layers = array->flags & (ARRAY_LAYERED | ARRAY_CUBEMAP);
    uint64_t sum = 0;
    for (unsigned level = 0; level == 0 || (level < levels && level < 32); level++) {
        uint64_t bytes = channel_bytes(array->format) * array->channels;
        size_t sides[] = {array->width >> level, array->height >> level, array->depth >> (has_layers ? 0 : level)};
        for (int i = 0; i < 3; i++) bytes = times(bytes, sides[i] ? sides[i] : 1);
        if (__builtin_add_overflow(sum, bytes, &sum)) return UINT64_MAX;
    }
    return sum;
}

int cuArrayCreate_v2(uint64_t *handle, const struct array_2d *array) {
    uint64_t bytes =
        array ? array_bytes(&(struct array_3d){array->width, array->height, 0, array->format, array->channels, 0}, 1) : 0;
    ALLOCATE(ARRAY, handle, bytes, cuArrayCreate_v2, handle, array);
}

int cuArray3DCreate_v2(uint64_t *handle, const struct array_3d *array) {
    uint64_t bytes = array_bytes(array, 1);
    ALLOCATE(ARRAY, handle, bytes, cuArray3DCreate_v2, handle, array);
}

int cuMipmappedArrayCreate(uint64_t *handle, const struct array_3d *array, unsigned levels) {
    uint64_t bytes = array_bytes(array, levels);
    ALLOCATE(ARRAY, handle, bytes, cuMipmappedArrayCreate, handle, array, levels);
}

int cuArrayDestroy(uint64_t handle) { return released(DRIVER(cuArrayDestroy, handle), ARRAY, handle); }

int cuMipmappedArrayDestroy(uint64_t handle) { return released(DRIVER(cuMipmappedArrayDestroy, handle), ARRAY, handle); }

/* This memory belongs to no context. It lives until its last handle and its last mapping are gone. */
int cuMemCreate(uint64_t *handle, size_t bytes, const struct properties *properties, uint64_t flags) {
    struct place place = {properties ? card_of_location(properties->location) : NO_CARD, NULL};
    if (!reserve(place.card, bytes)) return OUT_OF_MEMORY;
    return conclude(DRIVER(cuMemCreate, handle, bytes, properties, flags), HANDLE, handle, place, bytes);
}

int cuMemRetainAllocationHandle(uint64_t *handle, void *address) {
    int result = DRIVER(cuMemRetainAllocationHandle, handle, address);
    if (result == SUCCESS) holdings_retain(HANDLE, *handle);
    return result;
}

int cuMemRelease(uint64_t handle) { return released(DRIVER(cuMemRelease, handle), HANDLE, handle); }

int cuMemMap(uint64_t address, size_t length, size_t offset, uint64_t handle, uint64_t flags) {
    int result = DRIVER(cuMemMap, address, length, offset, handle, flags);
    if (result == SUCCESS) holdings_map(address, length, handle);
    return result;
}

int cuMemUnmap(uint64_t address, size_t length) {
    int result = DRIVER(cuMemUnmap, address, length);
    if (result == SUCCESS) holdings_unmap(address, length);
    return result;
}
