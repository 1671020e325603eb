/* Memory pools. A pool grows in steps, and keeps what is freed until it is trimmed or its context is synchronised. */
#include "simulated.h"

#define STEP (32 * MIB)

static uint64_t in_use(const struct thing *pool) {
    uint64_t sum = 0;
    for (struct thing *one = things; one; one = one->next) sum += one->owner == pool ? one->size : 0;
    return sum;
}

static bool resize(struct thing *pool, uint64_t bytes) {
    bytes = (bytes + STEP - 1) / STEP * STEP;
    if (!take(pool->device, bytes - pool->bytes)) return false;
    pool->bytes = bytes;
    return true;
}

void trim_pools(void) {
    resize(&current->device->pool, in_use(&current->device->pool));
    for (struct thing *one = things; one; one = one->next)
        if (one->kind == POOL) resize(one, in_use(one));
}

API cuDeviceGetDefaultMemPool(struct thing **pool, int device) {
    TRY(check_device(device));
    *pool = &devices[device].pool;
    return SUCCESS;
}
ALIAS(cuDeviceGetMemPool, cuDeviceGetDefaultMemPool);

API cuMemPoolCreate(struct thing **pool, const struct { int type, handle_types, location, device; } *properties) {
    ENTER;
    bool on_device = properties->location == 1;
    TRY(check_device(on_device ? properties->device : 0));
    *pool = make(POOL, on_device ? &devices[properties->device] : NULL, NULL, 0);
    return SUCCESS;
}

API cuMemPoolDestroy(struct thing *pool) {
    ENTER;
    REQUIRE(by_handle(POOL, pool) && !(pool->device && pool == &pool->device->pool) && !in_use(pool), INVALID_VALUE);
    destroy(pool);
    return SUCCESS;
}

API cuMemPoolGetAttribute(struct thing *pool, int attribute, uint64_t *value) {
    ENTER;
    REQUIRE(by_handle(POOL, pool) && (attribute == 5 || attribute == 7), INVALID_VALUE);
    *value = attribute == 5 ? pool->bytes : in_use(pool);
    return SUCCESS;
}

API cuMemPoolTrimTo(struct thing *pool, size_t keep) {
    ENTER;
    REQUIRE(by_handle(POOL, pool), INVALID_VALUE);
    if (keep < pool->bytes) resize(pool, keep > in_use(pool) ? keep : in_use(pool));
    return SUCCESS;
}

API cuMemAllocFromPoolAsync(uint64_t *address, size_t size, struct thing *pool, void *stream) {
    ENTER;
    TRY(check_context());
    REQUIRE(address && size && !(size >> 50) && by_handle(POOL, pool), INVALID_VALUE);
    struct thing *graph = capture_of(stream);
    if (graph) {
        graph->size += size;
        *address = 0x500000000000 + graph->size;
        return SUCCESS;
    }
    /* With this fault, what is unused in the pool is in pieces that are too small. */
    uint64_t needed = (has_fault("cuda-fragmented") ? pool->bytes : in_use(pool)) + size;
    REQUIRE(needed <= pool->bytes || resize(pool, needed), OUT_OF_MEMORY);
    *address = make(POOLED, NULL, pool, size)->address;
    return SUCCESS;
}
ALIAS(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync);

API cuMemAllocAsync(uint64_t *address, size_t size, void *stream) {
    REQUIRE(current, INVALID_CONTEXT);
    return cuMemAllocFromPoolAsync(address, size, &current->device->pool, stream);
}
ALIAS(cuMemAllocAsync_ptsz, cuMemAllocAsync);

API cuMemFree_v2(uint64_t address);
API cuMemFreeAsync(uint64_t address, void *stream) { return cuMemFree_v2(address); }
ALIAS(cuMemFreeAsync_ptsz, cuMemFreeAsync);
