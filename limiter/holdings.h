/* What this process holds on its cards, so that each thing is refunded when it ends. Nothing here calls the driver. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The key is a device's number for PRIMARY and GRAPHS, an address for MEMORY and MAPPING, and otherwise a handle. */
enum kind { PRIMARY, CONTEXT, MEMORY, ARRAY, HANDLE, MAPPING, POOL, GRAPHS, N_KINDS };

struct place {
    int card;
    /* The context whose end frees the thing: its handle, or NULL for the card's primary context. */
    void *owner;
};

/* Record something that has been charged. */
void holdings_add(enum kind kind, uint64_t key, struct place place, uint64_t bytes);

/* Count one more user, or one less. With the last one the thing is refunded. Unknown keys are ignored. */
void holdings_retain(enum kind kind, uint64_t key);
void holdings_release(enum kind kind, uint64_t key);

/* Return NO_CARD if the key is not known. */
int holdings_card(enum kind kind, uint64_t key);
uint64_t holdings_bytes(enum kind kind, uint64_t key);

/* Set the size of a pool or of graph memory to the driver's figure. `prepaid` has been charged for its growth. */
void holdings_settle(enum kind kind, uint64_t key, int card, uint64_t bytes, uint64_t prepaid);

/* A mapping is a user of its handle. */
void holdings_map(uint64_t address, uint64_t length, uint64_t handle);
void holdings_unmap(uint64_t address, uint64_t length);

/* Refund a context with all that it owned. */
void holdings_end_context(enum kind kind, uint64_t key);

/* Copy up to `most` keys, and return their number. */
size_t holdings_keys(enum kind kind, uint64_t *keys, size_t most);
