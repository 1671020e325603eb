#include "contexts.h"

#include "account.h"
#include "charging.h"
#include "grant.h"
#include "pools.h"
#include "process.h"

#include <stdatomic.h>

enum { MAX_CONTEXTS = 256 };

/* While the turns' thread waits for the contexts, none may end and no capture may begin. */
static pthread_mutex_t synchronizing = PTHREAD_MUTEX_INITIALIZER;
static atomic_int captures;

void contexts_after_fork(void) {
    synchronizing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    captures = 0;
}

static bool reserve_primary(int device) {
    int card = card_of_device(device);
    if (card == NO_CARD || holdings_card(PRIMARY, device) != NO_CARD) return true;
    if (!reserve(card, grant()->context)) return false;
    holdings_add(PRIMARY, device, (struct place){card, NULL}, grant()->context);
    return true;
}

bool reserve_in_context(struct place *place, uint64_t bytes) {
    int device;
    void *context;
    *place = (struct place){NO_CARD, NULL};
    if (DRIVER(cuCtxGetDevice, &device) != SUCCESS || DRIVER(cuCtxGetCurrent, &context) != SUCCESS) return true;
    place->card = card_of_device(device);
    /* CUDA's runtime can start the primary context through the driver's private tables, which we do not see. */
    if (holdings_card(CONTEXT, (uintptr_t)context) != NO_CARD)
        place->owner = context;
    else if (!reserve_primary(device))
        return false;
    return reserve(place->card, bytes);
}

static bool is_active(int device) {
    unsigned flags;
    int active = 0;
    DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active);
    return active;
}

static void ended(enum kind kind, uint64_t key) {
    holdings_end_context(kind, key);
    pools_settle();
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (!reserve_primary(device)) return OUT_OF_MEMORY;
    int result = DRIVER(cuDevicePrimaryCtxRetain, context, device);
    if (result != SUCCESS && !is_active(device)) ended(PRIMARY, device);
    return result;
}

#define ENDS_PRIMARY(name, has_ended)                               \
    int name(int device) {                                          \
        LOCKED(synchronizing);                                      \
        int result = DRIVER(name, device);                          \
        if (result == SUCCESS && has_ended) ended(PRIMARY, device); \
        return result;                                              \
    }
ENDS_PRIMARY(cuDevicePrimaryCtxRelease, !is_active(device))
ENDS_PRIMARY(cuDevicePrimaryCtxRelease_v2, !is_active(device))
ENDS_PRIMARY(cuDevicePrimaryCtxReset, true)
ENDS_PRIMARY(cuDevicePrimaryCtxReset_v2, true)

static int created(int result, void **context, int card) {
    void *made = result == SUCCESS ? *context : NULL;
    return conclude(result, CONTEXT, &(uint64_t){(uintptr_t)made}, (struct place){card, made}, grant()->context);
}

#define CREATE(name, ...)                                          \
    int card = card_of_device(device);                             \
    if (!reserve(card, grant()->context)) return OUT_OF_MEMORY;    \
    return created(DRIVER(name, context, __VA_ARGS__), context, card)

int cuCtxCreate_v2(void **context, unsigned flags, int device) { CREATE(cuCtxCreate_v2, flags, device); }

int cuCtxCreate_v3(void **context, void *affinities, int count, unsigned flags, int device) {
    CREATE(cuCtxCreate_v3, affinities, count, flags, device);
}

int cuCtxCreate_v4(void **context, void *parameters, unsigned flags, int device) {
    CREATE(cuCtxCreate_v4, parameters, flags, device);
}

int cuCtxDestroy_v2(void *context) {
    LOCKED(synchronizing);
    int result = DRIVER(cuCtxDestroy_v2, context);
    if (result == SUCCESS) ended(CONTEXT, (uintptr_t)context);
    return result;
}

static void synchronize(void *context) {
    if (DRIVER(cuCtxSetCurrent, context) == SUCCESS) DRIVER(cuCtxSynchronize);
    DRIVER(cuCtxSetCurrent, NULL);
}

bool contexts_synchronize(void) {
    LOCKED(synchronizing);
    if (captures) return false;
    int devices = 0;
    DRIVER(cuDeviceGetCount, &devices);
    for (int device = 0; device < devices; device++) {
        void *primary;
        if (is_active(device) && DRIVER(cuDevicePrimaryCtxRetain, &primary, device) == SUCCESS) {
            synchronize(primary);
            DRIVER(cuDevicePrimaryCtxRelease_v2, device);
        }
    }
    uint64_t contexts[MAX_CONTEXTS];
    for (size_t i = holdings_keys(CONTEXT, contexts, MAX_CONTEXTS); i--;) synchronize((void *)(uintptr_t)contexts[i]);
    return true;
}

void captures_add(int change) {
    LOCKED(synchronizing);
    if (captures + change >= 0) captures += change;
}

bool is_any_stream_captured(void) { return captures; }

bool is_captured(void *stream) {
    int status = 0;
    return captures && DRIVER(cuStreamIsCapturing, stream, &status) == SUCCESS && status;
}
