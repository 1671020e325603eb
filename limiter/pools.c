#include "pools.h"

#include "account.h"
#include "charging.h"
#include "contexts.h"
#include "grant.h"

#include <stdatomic.h>

enum { MAX_POOLS = 1024 };
/* A pool grows in steps, and one step past the share is allowed. */
#define POOL_STEP (UINT64_C(32) << 20)

/* A bit for each device on which a graph allocates. */
static _Atomic uint64_t graph_devices;

static uint64_t pool_figure(void *pool, int attribute) {
    uint64_t bytes = 0;
    DRIVER(cuMemPoolGetAttribute, pool, attribute, &bytes);
    return bytes;
}

static void settle(void *pool, uint64_t prepaid) {
    int card = holdings_card(POOL, (uintptr_t)pool);
    if (card >= 0) holdings_settle(POOL, (uintptr_t)pool, card, pool_figure(pool, POOL_RESERVED), prepaid);
}

void graphs_settle(void) {
    for (uint64_t left = graph_devices; left && !is_any_stream_captured(); left &= left - 1) {
        int device = __builtin_ctzll(left);
        uint64_t bytes = 0;
        DRIVER(cuDeviceGetGraphMemAttribute, device, GRAPH_RESERVED, &bytes);
        holdings_settle(GRAPHS, device, card_of_device(device), bytes, 0);
    }
}

void pools_settle(void) {
    uint64_t pools[MAX_POOLS];
    if (is_any_stream_captured()) return;
    for (size_t i = holdings_keys(POOL, pools, MAX_POOLS); i--;) settle((void *)(uintptr_t)pools[i], 0);
    graphs_settle();
}

bool pools_trim(void) {
    uint64_t pools[MAX_POOLS];
    size_t count = holdings_keys(POOL, pools, MAX_POOLS);
    if (is_any_stream_captured() || !(count || graph_devices)) return false;
    while (count--) DRIVER(cuMemPoolTrimTo, (void *)(uintptr_t)pools[count], 0);
    for (uint64_t left = graph_devices; left; left &= left - 1) DRIVER(cuDeviceGraphMemTrim, __builtin_ctzll(left));
    pools_settle();
    return true;
}

/* A graph's memory is allocated when the graph runs. Refuse now what could not fit then. */
static bool graph_may_take(int device, uint64_t bytes) {
    int card = card_of_device(device);
    if (!reserve(card, bytes)) return false;
    account_correct(card, -(int64_t)bytes);
    if (card >= 0) graph_devices |= UINT64_C(1) << device;
    return true;
}

/* Return NO_CARD for a pool of the host's memory. */
static int card_of_pool(void *pool) {
    int card = holdings_card(POOL, (uintptr_t)pool), devices = 0;
    if (card == NO_CARD) DRIVER(cuDeviceGetCount, &devices);
    for (int device = 0; device < devices; device++) {
        void *default_pool;
        if (DRIVER(cuDeviceGetDefaultMemPool, &default_pool, device) == SUCCESS && default_pool == pool) {
            holdings_settle(POOL, (uintptr_t)pool, card = card_of_device(device), 0, 0);
            break;
        }
    }
    return card;
}

struct request {
    void *pool, *stream;
    int card;
    uint64_t prepaid;
};

static uint64_t expected_growth(void *pool, uint64_t bytes) {
    uint64_t unused = pool_figure(pool, POOL_RESERVED) - pool_figure(pool, POOL_USED);
    return bytes > unused ? bytes - unused : 0;
}

/* Charge for what the pool is expected to grow by. With no pool named, it is that of the stream's device. */
static bool prepay(struct request *request, uint64_t bytes) {
    struct place place;
    int device = -1;
    request->card = NO_CARD;
    if (!reserve_in_context(&place, 0)) return false;
    DRIVER(cuCtxGetDevice, &device);
    if (is_captured(request->stream)) return graph_may_take(device, bytes);
    if (!request->pool) {
        DRIVER(cuStreamGetDevice, request->stream, &device); /* Before CUDA 12.8 the context's device stands. */
        if (DRIVER(cuDeviceGetMemPool, &request->pool, device) != SUCCESS) return true;
    }
    if ((request->card = card_of_pool(request->pool)) == NO_CARD) return true;
    settle(request->pool, 0);
    request->prepaid = expected_growth(request->pool, bytes);
    return reserve(request->card, request->prepaid);
}

static int conclude_growth(int result, const struct request *request, const uint64_t *address) {
    if (request->card < 0) return result;
    uint64_t before = holdings_bytes(POOL, (uintptr_t)request->pool);
    uint64_t paid = request->prepaid, now = pool_figure(request->pool, POOL_RESERVED);
    /* The pool's unused memory was in pieces, so it grew by more than was expected. */
    if (result == SUCCESS && now > before + paid + POOL_STEP) {
        uint64_t more = now - before - paid - POOL_STEP;
        if (account_charge(request->card, more) == CHARGED) {
            paid += more;
        } else {
            DRIVER(cuMemFreeAsync, *address, request->stream);
            DRIVER(cuStreamSynchronize, request->stream);
            DRIVER(cuMemPoolTrimTo, request->pool, 0);
            result = OUT_OF_MEMORY;
        }
    }
    settle(request->pool, paid);
    return result;
}

#define FOR_DEFAULT_STREAM(suffix, default_stream)                                                            \
    int cuMemAllocAsync##suffix(uint64_t *address, size_t bytes, void *stream) {                              \
        struct request request = {.stream = stream ? stream : default_stream};                                \
        if (!prepay(&request, bytes)) return OUT_OF_MEMORY;                                                   \
        return conclude_growth(DRIVER(cuMemAllocAsync##suffix, address, bytes, stream), &request, address);   \
    }                                                                                                         \
    int cuMemAllocFromPoolAsync##suffix(uint64_t *address, size_t bytes, void *pool, void *stream) {          \
        struct request request = {.pool = pool, .stream = stream ? stream : default_stream};                  \
        if (!prepay(&request, bytes)) return OUT_OF_MEMORY;                                                   \
        int result = DRIVER(cuMemAllocFromPoolAsync##suffix, address, bytes, pool, stream);                   \
        return conclude_growth(result, &request, address);                                                    \
    }                                                                                                         \
    /* Memory from a pool goes back to the pool and stays charged. But this may free plain memory too. */     \
    int cuMemFreeAsync##suffix(uint64_t address, void *stream) {                                              \
        return released(DRIVER(cuMemFreeAsync##suffix, address, stream), MEMORY, address);                    \
    }                                                                                                         \
    int cuGraphUpload##suffix(void *graph, void *stream) {                                                    \
        int result = DRIVER(cuGraphUpload##suffix, graph, stream);                                            \
        graphs_settle();                                                                                      \
        return result;                                                                                        \
    }
FOR_DEFAULT_STREAM(, NULL)
FOR_DEFAULT_STREAM(_ptsz, PER_THREAD_STREAM)

int cuMemPoolCreate(void **pool, const struct properties *properties) {
    int result = DRIVER(cuMemPoolCreate, pool, properties);
    int card = result == SUCCESS ? card_of_location(properties->location) : NO_CARD;
    if (card != NO_CARD) holdings_add(POOL, (uintptr_t)*pool, (struct place){card, NULL}, 0);
    return result;
}

int cuMemPoolTrimTo(void *pool, size_t bytes) {
    int result = DRIVER(cuMemPoolTrimTo, pool, bytes);
    settle(pool, 0);
    return result;
}

int cuMemPoolDestroy(void *pool) { return released(DRIVER(cuMemPoolDestroy, pool), POOL, (uintptr_t)pool); }

static bool node_fits(const struct allocation_node *node) {
    return !node || node->pool.location.type != ON_DEVICE || graph_may_take(node->pool.location.id, node->bytes);
}

static bool any_node_fits(const struct node *node) {
    return !node || node->type != ALLOCATION_NODE || node_fits(&node->allocation);
}

int cuGraphAddMemAllocNode(void **added, void *graph, void **after, size_t count, struct allocation_node *node) {
    return node_fits(node) ? DRIVER(cuGraphAddMemAllocNode, added, graph, after, count, node) : OUT_OF_MEMORY;
}

int cuGraphAddNode(void **added, void *graph, void **after, size_t count, struct node *node) {
    return any_node_fits(node) ? DRIVER(cuGraphAddNode, added, graph, after, count, node) : OUT_OF_MEMORY;
}

int cuGraphAddNode_v2(void **added, void *graph, void **after, void *edges, size_t count, struct node *node) {
    return any_node_fits(node) ? DRIVER(cuGraphAddNode_v2, added, graph, after, edges, count, node) : OUT_OF_MEMORY;
}

int cuGraphAddNode_v3(void **added, void *graph, void **after, void *edges, size_t count, struct node *node) {
    return any_node_fits(node) ? DRIVER(cuGraphAddNode_v3, added, graph, after, edges, count, node) : OUT_OF_MEMORY;
}

int cuDeviceGraphMemTrim(int device) {
    int result = DRIVER(cuDeviceGraphMemTrim, device);
    graphs_settle();
    return result;
}
