#include "simulated.h"

#include <stdlib.h>

struct thing *things;
/* No host pointer, and too large for 32 bits. */
static uint64_t next_address = 0x700000000000;

bool take(struct device *device, int64_t bytes) {
    if (!device) return true;
    /* The card is handed out in pages of 2 MiB. */
    if (!occupy(&device->card, (device->bytes + bytes + 2 * MIB - 1) / (2 * MIB) * 2)) return false;
    device->bytes += bytes;
    return true;
}

struct thing *make(enum kind kind, struct device *device, struct thing *owner, uint64_t bytes) {
    if (bytes >> 50 || !take(device, bytes)) return NULL;
    struct thing *thing = malloc(sizeof *thing);
    *thing = (struct thing){kind, device, owner, next_address, bytes, bytes, .users = 1, .next = things};
    next_address += (bytes / 512 + 2) * 512;
    return things = thing;
}

void destroy(struct thing *thing) {
    struct thing **link = &things;
    while (*link != thing) link = &(*link)->next;
    *link = thing->next;
    take(thing->device, -(int64_t)thing->bytes);
    free(thing->content);
    free(thing);
}

struct thing *by_handle(enum kind kind, const void *handle) {
    for (struct thing *one = things; one; one = one->next)
        if (one == handle && one->kind == kind) return one;
    for (int i = 0; i < MAX_CARDS && devices[i].primary.device; i++) {
        struct thing *own = kind == CONTEXT ? &devices[i].primary : &devices[i].pool;
        if (own == handle && own->kind == kind) return own;
    }
    return NULL;
}

struct thing *by_address(enum kind kind, uint64_t address) {
    for (struct thing *one = things; one; one = one->next)
        if (one->kind == kind && address >= one->address && address - one->address < one->size) return one;
    return NULL;
}

/* Main memory stands behind a block only once something touches it. */
void *translate(uint64_t address, uint64_t size) {
    struct thing *block = by_address(MEMORY, address);
    if (!block || size > block->size || address - block->address > block->size - size) return NULL;
    if (!block->content) block->content = calloc(1, block->size);
    return (char *)block->content + (address - block->address);
}
