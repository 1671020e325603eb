/* Plain memory, arrays, and the virtual memory API. */
#include "simulated.h"

#include <string.h>

struct properties {
    int type, handle_types, location, device;
};

API cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER;
    TRY(check_context());
    *total = (current->device->card.mib - RESERVED_MIB) * MIB;
    *free = *total - used_mib(&current->device->card) * MIB;
    return SUCCESS;
}

static int allocate(enum kind kind, uint64_t *result, uint64_t size) {
    ENTER;
    TRY(check_context());
    REQUIRE(result && size, INVALID_VALUE);
    struct thing *block = make(kind, current->device, current, size);
    REQUIRE(block, OUT_OF_MEMORY);
    *result = kind == ARRAY ? (uintptr_t)block : block->address;
    return SUCCESS;
}

API cuMemAlloc_v2(uint64_t *address, size_t size) { return allocate(MEMORY, address, size); }

API cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags) {
    return flags == 1 || flags == 2 ? allocate(MEMORY, address, size) : INVALID_VALUE;
}

API cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), INVALID_VALUE);
    *pitch = (width + 511) / 512 * 512;
    return allocate(MEMORY, address, *pitch * height);
}

API cuMemFree_v2(uint64_t address) {
    ENTER;
    TRY(check_context());
    struct thing *block = by_address(MEMORY, address) ?: by_address(POOLED, address);
    REQUIRE(block && block->address == address, address ? INVALID_VALUE : SUCCESS);
    destroy(block);
    return SUCCESS;
}

API cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) {
    ENTER;
    TRY(check_context());
    REQUIRE(from && translate(to, size), INVALID_VALUE);
    memcpy(translate(to, size), from, size);
    return SUCCESS;
}

API cuMemcpyDtoH_v2(unsigned char *to, uint64_t from, size_t size) {
    ENTER;
    TRY(check_context());
    REQUIRE(to && translate(from, size), INVALID_VALUE);
    memcpy(to, translate(from, size), size);
    if (size && has_fault("cuda-wrong-result")) to[size / 2] ^= 1;
    return SUCCESS;
}

/* numba does not start without it. */
API cuIpcOpenMemHandle(void) { return NOT_SUPPORTED; }

struct array {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

API cuMipmappedArrayCreate(uint64_t *handle, const struct array *array, unsigned levels) {
    REQUIRE(array && array->width, INVALID_VALUE);
    uint64_t size = 0, element = array->channels * (array->format == 0x20 ? 4 : array->format == 0x10 ? 2 : 1);
    for (unsigned i = 0; i < levels; i++)
        size += element * (array->width >> i ?: 1) * (array->height >> i ?: 1) * (array->depth >> i ?: 1);
    /* A sparse array, or one that is mapped later, has no memory yet. */
    return allocate(ARRAY, handle, array->flags & 0xc0 ? 1 : size);
}

API cuArray3DCreate_v2(uint64_t *handle, const struct array *array) { return cuMipmappedArrayCreate(handle, array, 1); }

API cuArrayCreate_v2(uint64_t *handle, const struct { size_t width, height; unsigned format, channels; } *flat) {
    REQUIRE(flat, INVALID_VALUE);
    return cuArray3DCreate_v2(handle, &(struct array){flat->width, flat->height, 0, flat->format, flat->channels});
}

API cuArrayDestroy(struct thing *array) {
    ENTER;
    REQUIRE(by_handle(ARRAY, array), INVALID_HANDLE);
    destroy(array);
    return SUCCESS;
}
ALIAS(cuMipmappedArrayDestroy, cuArrayDestroy);

/* It needs no context. For the host's memory, the location's number is no device. */
API cuMemCreate(struct thing **handle, size_t size, const struct properties *properties, uint64_t flags) {
    ENTER;
    REQUIRE(handle && properties && size && size % (2 * MIB) == 0, INVALID_VALUE);
    bool on_device = properties->location == 1;
    TRY(check_device(on_device ? properties->device : 0));
    REQUIRE(*handle = make(HANDLE, on_device ? &devices[properties->device] : NULL, NULL, size), OUT_OF_MEMORY);
    return SUCCESS;
}

API cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t wanted, uint64_t flags) {
    static uint64_t next = 0x600000000000;
    ENTER;
    *address = next, next += size;
    return SUCCESS;
}

API cuMemRelease(struct thing *handle) {
    ENTER;
    REQUIRE(by_handle(HANDLE, handle), INVALID_VALUE);
    if (!--handle->users) destroy(handle);
    return SUCCESS;
}

API cuMemMap(uint64_t address, size_t size, size_t offset, struct thing *handle, uint64_t flags) {
    ENTER;
    REQUIRE(by_handle(HANDLE, handle) && size == handle->size && !by_address(MAPPING, address), INVALID_VALUE);
    struct thing *mapping = make(MAPPING, NULL, handle, size);
    mapping->address = address, handle->users++;
    return SUCCESS;
}

/* One call may cover several mappings that follow each other. */
API cuMemUnmap(uint64_t address, size_t size) {
    ENTER;
    for (uint64_t end = address + size; address < end;) {
        struct thing *mapping = by_address(MAPPING, address);
        REQUIRE(mapping && mapping->address == address, INVALID_VALUE);
        address += mapping->size;
        if (!--mapping->owner->users) destroy(mapping->owner);
        destroy(mapping);
    }
    return SUCCESS;
}

API cuMemRetainAllocationHandle(struct thing **handle, void *address) {
    ENTER;
    struct thing *mapping = by_address(MAPPING, (uintptr_t)address);
    REQUIRE(mapping, INVALID_VALUE);
    (*handle = mapping->owner)->users++;
    return SUCCESS;
}
