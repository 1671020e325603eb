#include "cards.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

/* smi.awk knows these too. */
#define CARD (UINT64_C(1) << 44)
#define SLOT (UINT64_C(1) << 22)

const char *rooted(const char *name) {
    static __thread char path[4096];
    const char *root = getenv("NVIDIA_SIMULATED_ROOT");
    snprintf(path, sizeof path, "%s/%s", root ? root : "", name);
    return path;
}

bool exists(const char *name) { return !access(rooted(name), F_OK); }

static int memory = -1;

int read_cards(struct card *cards) {
    char line[1024], node[32];
    int count = 0;
    FILE *file = fopen(rooted(STATE "/cards"), "re");
    if (!file) return 0;
    while (count < MAX_CARDS && fgets(line, sizeof line, file)) {
        struct card *card = &cards[count];
        if (sscanf(line, "%u\t%40[^\t]\t%255[^\t]\t%u\t%u.%u", &card->number, card->uuid, card->name, &card->mib,
                   &card->major, &card->minor) != 6)
            continue;
        /* PIDs repeat from one container to the next, so the slot is drawn by chance. */
        uint32_t drawn = 0;
        if (getrandom(&drawn, sizeof drawn, 0) < 0) break;
        card->start = card->number * CARD + drawn % (CARD / SLOT) * SLOT;
        snprintf(node, sizeof node, "dev/nvidia%u", card->number);
        count += exists(node);
    }
    fclose(file);
    if (memory < 0) memory = open(rooted(STATE "/memory"), O_RDONLY | O_CLOEXEC);
    return count;
}

static uint64_t locked_between(uint64_t from, uint64_t to) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
    /* This kind of query also finds the caller's own lock. */
    if (from >= to || fcntl(memory, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK) return 0;
    return locked_between(from, lock.l_start) + lock.l_len + locked_between(lock.l_start + SLOT, to);
}

uint64_t used_mib(const struct card *card) { return locked_between(card->number * CARD, (card->number + 1) * CARD); }

static void set_lock(struct card *card, uint64_t mib) {
    if (mib) fcntl(memory, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = card->start, .l_len = mib});
    fcntl(memory, F_SETLK, &(struct flock){.l_type = F_UNLCK, .l_start = card->start + mib, .l_len = SLOT - mib});
    card->locked_mib = mib;
}

bool occupy(struct card *card, uint64_t mib) {
    uint64_t before = card->locked_mib;
    if (mib == before) return true;
    if (mib > card->mib) return false;
    set_lock(card, mib);
    if (mib < before || used_mib(card) + RESERVED_MIB <= card->mib) return true;
    set_lock(card, before);
    return false;
}
