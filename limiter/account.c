#include "account.h"

#include "grant.h"
#include "lease.h"
#include "process.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* shared/gpu/limits.py has FIRST too. A PID has at most 22 bits, and a slot has room for 8 TiB. */
#define FIRST ((off_t)3 << 61)
#define SLOT ((off_t)1 << 33)
#define CARD (SLOT << 22)
enum { ATTEMPTS = 10 };

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static uint64_t own[MAX_CARDS];

void account_after_fork(void) {
    changing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(own, 0, sizeof own);
}

static off_t kib(uint64_t bytes) { return (bytes + 1023) / 1024; }

static bool set_own(int card, uint64_t bytes) {
    off_t start = FIRST + card * CARD + getpid() * SLOT, before = kib(own[card]), after = kib(bytes);
    struct flock lock = {.l_type = F_RDLCK, .l_start = start, .l_len = after};
    if (after < before) lock = (struct flock){.l_type = F_UNLCK, .l_start = start + after, .l_len = before - after};
    if (after != before && fcntl(grant()->account, F_SETLK, &lock)) return false;
    own[card] = bytes;
    return true;
}

/* Add up the other processes' locks between two offsets. The kernel names any one of them, so look on both sides. */
static uint64_t others(off_t from, off_t to) {
    uint64_t sum = 0;
    while (from < to) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
        if (fcntl(grant()->account, F_GETLK, &lock) || lock.l_type == F_UNLCK) break;
        /* A lock on the whole file is not ours. */
        if (lock.l_start < from || lock.l_len <= 0) break;
        sum += lock.l_len * UINT64_C(1024) + others(from, lock.l_start);
        from = lock.l_start + SLOT;
    }
    return sum;
}

static uint64_t used(int card) { return own[card] + others(FIRST + card * CARD, FIRST + (card + 1) * CARD); }

uint64_t account_used(int card) {
    LOCKED(changing);
    return used(card);
}

static bool holds_nothing(void) {
    for (int card = 0; card < grant()->n_cards; card++)
        if (own[card]) return false;
    return true;
}

/* Lock first and add up afterwards, so that of two processes at least one sees the other. */
static enum charge try_charge(int card, uint64_t bytes, bool has_asked_for_lease) {
    LOCKED(changing);
    if (grant()->lease_seconds && holds_nothing() && !has_asked_for_lease) return NO_LEASE;
    uint64_t before = own[card];
    if (before + bytes > grant()->share || !set_own(card, before + bytes)) return OVER_SHARE;
    if (used(card) <= grant()->share) return CHARGED;
    set_own(card, before);
    return OVER_SHARE;
}

enum charge account_charge(int card, uint64_t bytes) {
    if (card == UNBOOKED || bytes > grant()->share) return OVER_SHARE;
    int lease = -1;
    enum charge outcome = try_charge(card, bytes, false);
    if (outcome == NO_LEASE && (lease = lease_wait()) >= 0) outcome = try_charge(card, bytes, true);
    /* Two processes that ask at once may both be refused, though one would fit. */
    for (int attempt = 1; outcome == OVER_SHARE && attempt < ATTEMPTS; attempt++) {
        usleep(microseconds() * 7919 % (200 * attempt));
        outcome = try_charge(card, bytes, lease >= 0);
    }
    /* From here on our lock keeps the lease. */
    if (lease >= 0) close(lease);
    return outcome;
}

void account_correct(int card, int64_t bytes) {
    if (card < 0 || !bytes) return;
    LOCKED(changing);
    set_own(card, bytes < 0 && (uint64_t)-bytes > own[card] ? 0 : own[card] + bytes);
}
