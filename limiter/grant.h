/* What the device plugin granted this container. It is in the folder that holds this library. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_CARDS = 32, MAX_DEVICES = 64 };
/* In place of a card's number: the container did not book it, or the driver does not know it. */
enum { UNBOOKED = -1, NO_CARD = -2 };

struct grant {
    /* False if the files cannot be read. There are no cards then, so every allocation is refused. */
    bool readable;
    bool takes_turns;
    /* 0 unless the container holds its share only on demand. */
    unsigned lease_seconds;
    uint64_t share, context;
    int n_cards;
    char uuids[MAX_CARDS][48];
    char folder[256];
    int account;
};

/* Return the grant. The first call reads it. */
const struct grant *grant(void);

/* Return a card's number in the grant. CUDA_VISIBLE_DEVICES renumbers CUDA's devices, so this goes by UUID. */
int card_of_uuid(const char *uuid);
int card_of_device(int device);

/* Return a new connection to the device plugin's arbiter, or -1. */
int connect_to_arbiter(void);

/* Print one line on standard error. */
__attribute__((format(printf, 1, 2))) void tell(const char *format, ...);
