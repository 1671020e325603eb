/* The simulated cards that a process can see, and their memory. libcuda and NVML both use this.
 *
 * What a process has of a card is the length of its lock on the file `memory`, in MiB. So all of a host's containers
 * draw on the same cards, the memory comes back when a process ends, and nvidia-smi finds it in /proc/locks.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define STATE "var/lib/nvidia-simulated"
enum { MAX_CARDS = 64, RESERVED_MIB = 450 };

struct card {
    char uuid[41], name[256];
    unsigned number, mib, major, minor;
    /* This process's lock. */
    uint64_t start, locked_mib;
};

/* Return the path of a host's file, until the thread's next call. */
const char *rooted(const char *name);
bool exists(const char *name);

/* Read the cards whose device nodes exist, and return their number. */
int read_cards(struct card *cards);

uint64_t used_mib(const struct card *card);

/* Set how much this process has of the card. False if the card has too little left. */
bool occupy(struct card *card, uint64_t mib);
