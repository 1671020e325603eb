/* Simulated NVML: the cards' UUIDs and memory. */
#include "cards.h"

#include <stdio.h>

#define API __attribute__((visibility("default"))) int
enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, WRONG_VERSION = 25 };

static struct card cards[MAX_CARDS];
static int count = -1;

API nvmlInit_v2(void) {
    if (count < 0) count = read_cards(cards);
    return SUCCESS;
}

API nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

API nvmlShutdown(void) { return SUCCESS; }

API nvmlDeviceGetCount_v2(unsigned *found) {
    if (count < 0) return UNINITIALIZED;
    *found = count;
    return SUCCESS;
}

API nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card) {
    if (count < 0) return UNINITIALIZED;
    if (index >= (unsigned)count) return INVALID_ARGUMENT;
    *card = &cards[index];
    return SUCCESS;
}

API nvmlDeviceGetUUID(struct card *card, char *uuid, unsigned length) {
    if (!card) return INVALID_ARGUMENT;
    snprintf(uuid, length, "%s", card->uuid);
    return SUCCESS;
}

/* The figures are total, free and used. This version counts the driver's reserve as used. */
API nvmlDeviceGetMemoryInfo(struct card *card, uint64_t *memory) {
    if (!card || !memory) return INVALID_ARGUMENT;
    memory[0] = (uint64_t)card->mib << 20;
    memory[2] = (used_mib(card) + RESERVED_MIB) << 20;
    memory[1] = memory[0] - memory[2];
    return SUCCESS;
}

/* The figures are a version, total, reserved, free and used. */
API nvmlDeviceGetMemoryInfo_v2(struct card *card, uint64_t *memory) {
    if (!card || !memory) return INVALID_ARGUMENT;
    if ((uint32_t)memory[0] != (2 << 24 | 5 * sizeof *memory)) return WRONG_VERSION;
    memory[1] = (uint64_t)card->mib << 20;
    memory[2] = (uint64_t)RESERVED_MIB << 20;
    memory[4] = used_mib(card) << 20;
    memory[3] = memory[1] - memory[2] - memory[4];
    return SUCCESS;
}
