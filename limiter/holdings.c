#include "holdings.h"

#include "account.h"
#include "grant.h"
#include "process.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct holding {
    uint64_t key, bytes;
    struct place place;
    unsigned users;
    /* For a mapping. */
    uint64_t length, handle;
    LIST_ENTRY(holding) links;
};

static pthread_mutex_t using = PTHREAD_MUTEX_INITIALIZER;
/* Each holding is in its kind's tree, to be found, and in its kind's list, to be gone through. */
static void *trees[N_KINDS];
static LIST_HEAD(, holding) lists[N_KINDS];

void holdings_after_fork(void) {
    /* Another thread may have been changing them, so they cannot be freed. */
    using = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(trees, 0, sizeof trees);
    memset(lists, 0, sizeof lists);
}

static int by_key(const void *a, const void *b) {
    uint64_t left = ((const struct holding *)a)->key, right = ((const struct holding *)b)->key;
    return (left > right) - (left < right);
}

static struct holding *find(enum kind kind, uint64_t key) {
    struct holding **found = tfind(&(struct holding){.key = key}, &trees[kind], by_key);
    return found ? *found : NULL;
}

/* With no main memory left this returns NULL, and the thing stays charged until the process ends. */
static struct holding *find_or_add(enum kind kind, uint64_t key) {
    struct holding *one = find(kind, key);
    if (one || !(one = calloc(1, sizeof *one))) return one;
    one->key = key, one->place.card = NO_CARD;
    if (!tsearch(one, &trees[kind], by_key)) {
        free(one);
        return NULL;
    }
    LIST_INSERT_HEAD(&lists[kind], one, links);
    return one;
}

static void drop(enum kind kind, struct holding *one) {
    account_correct(one->place.card, -(int64_t)one->bytes);
    tdelete(one, &trees[kind], by_key);
    LIST_REMOVE(one, links);
    free(one);
}

static void release(enum kind kind, uint64_t key) {
    struct holding *one = find(kind, key);
    if (one && one->users-- <= 1) drop(kind, one);
}

void holdings_add(enum kind kind, uint64_t key, struct place place, uint64_t bytes) {
    LOCKED(using);
    struct holding *one = find_or_add(kind, key);
    if (!one) return;
    /* The driver may have reused a key that another thread has freed, and is about to release here. */
    account_correct(one->place.card, -(int64_t)one->bytes);
    one->place = place, one->bytes = bytes, one->users++;
}

void holdings_retain(enum kind kind, uint64_t key) {
    LOCKED(using);
    struct holding *one = find(kind, key);
    if (one) one->users++;
}

void holdings_release(enum kind kind, uint64_t key) {
    LOCKED(using);
    release(kind, key);
}

int holdings_card(enum kind kind, uint64_t key) {
    LOCKED(using);
    struct holding *one = find(kind, key);
    return one ? one->place.card : NO_CARD;
}

uint64_t holdings_bytes(enum kind kind, uint64_t key) {
    LOCKED(using);
    struct holding *one = find(kind, key);
    return one ? one->bytes : 0;
}

void holdings_settle(enum kind kind, uint64_t key, int card, uint64_t bytes, uint64_t prepaid) {
    LOCKED(using);
    struct holding *one = find_or_add(kind, key);
    if (!one) return;
    account_correct(card, (int64_t)(bytes - one->bytes - prepaid));
    one->place.card = card, one->bytes = bytes;
}

void holdings_map(uint64_t address, uint64_t length, uint64_t handle) {
    LOCKED(using);
    struct holding *mapping = find_or_add(MAPPING, address), *memory = find(HANDLE, handle);
    if (!mapping) return;
    if (memory) memory->users++;
    if (mapping->users++) release(HANDLE, mapping->handle);
    mapping->length = length, mapping->handle = memory ? handle : 0;
}

void holdings_unmap(uint64_t address, uint64_t length) {
    LOCKED(using);
    struct holding *mapping;
    for (uint64_t at = address; at - address < length && (mapping = find(MAPPING, at));) {
        at += mapping->length;
        if (mapping->users == 1) release(HANDLE, mapping->handle);
        release(MAPPING, mapping->key);
    }
}

void holdings_end_context(enum kind kind, uint64_t key) {
    LOCKED(using);
    struct holding *context = find(kind, key);
    if (!context) return;
    for (enum kind owned = MEMORY; owned <= ARRAY; owned++)
        for (struct holding *one = LIST_FIRST(&lists[owned]), *next; one; one = next) {
            next = LIST_NEXT(one, links);
            if (one->place.card == context->place.card && one->place.owner == context->place.owner) drop(owned, one);
        }
    drop(kind, context);
}

size_t holdings_keys(enum kind kind, uint64_t *keys, size_t most) {
    LOCKED(using);
    size_t count = 0;
    struct holding *one;
    LIST_FOREACH(one, &lists[kind], links) if (count < most) keys[count++] = one->key;
    return count;
}
