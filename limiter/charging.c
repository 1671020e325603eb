#include "charging.h"

#include "account.h"
#include "grant.h"
#include "pools.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

static void explain(int card, uint64_t bytes) {
    static atomic_int told_in;
    if (atomic_exchange(&told_in, getpid()) == getpid()) return;
    if (!grant()->readable)
        tell("refused GPU memory, because the files in %s cannot be read. Start the pod again.", grant()->folder);
    else if (card == UNBOOKED)
        tell("refused GPU memory on a GPU that this container did not book.");
    else
        tell("refused %" PRIu64 " MiB of GPU memory: this container uses %" PRIu64 " of its %" PRIu64
             " MiB. Each CUDA process counts %" PRIu64 " MiB of that.",
             (bytes >> 20) + (bytes % (1 << 20) > 0), account_used(card) >> 20, grant()->share >> 20,
             grant()->context >> 20);
}

bool reserve(int card, uint64_t bytes) {
    if (card == NO_CARD) return true;
    graphs_settle();
    if (!bytes && card != UNBOOKED) return true;
    enum charge outcome = account_charge(card, bytes);
    if (outcome == OVER_SHARE && pools_trim()) outcome = account_charge(card, bytes);
    if (outcome == OVER_SHARE) explain(card, bytes);
    return outcome == CHARGED;
}

int conclude(int result, enum kind kind, const uint64_t *key, struct place place, uint64_t bytes) {
    if (result != SUCCESS)
        account_correct(place.card, -(int64_t)bytes);
    else if (place.card >= 0)
        holdings_add(kind, *key, place, bytes);
    return result;
}

int released(int result, enum kind kind, uint64_t key) {
    if (result == SUCCESS) holdings_release(kind, key);
    return result;
}

int card_of_location(struct location location) {
    if (location.type == ON_PART_OF_DEVICE) return card_of_device(location.id & 0xff);
    return location.type == ON_DEVICE ? card_of_device(location.id) : NO_CARD;
}

uint64_t times(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}
