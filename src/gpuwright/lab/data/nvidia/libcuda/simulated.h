/* Simulated libcuda: devices, contexts, every way to allocate memory, and kernels that run on the CPU.
 *
 * As the real one does, it wants cuInit first and then a current context, refuses handles and addresses that it did
 * not give out, sees the cards whose device nodes exist, obeys CUDA_VISIBLE_DEVICES, does not work in a child of fork,
 * and reports a kernel's fault in the calls that follow the launch.
 */
#pragma once

#include "../cards/cards.h"
#include "ptx.h"

#include <pthread.h>
#include <stddef.h>

#define API __attribute__((visibility("default"))) int
#define ALIAS(name, target) \
    extern __typeof__(target) name __attribute__((alias(#target), visibility("default")))
#define RESULTS(X)                                                                                      \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100)                     \
    X(INVALID_DEVICE, 101) X(INVALID_CONTEXT, 201) X(INVALID_PTX, 218) X(JIT_COMPILER_NOT_FOUND, 221)   \
    X(INVALID_HANDLE, 400) X(ILLEGAL_STATE, 401) X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700)              \
    X(CONTEXT_IS_DESTROYED, 709) X(NOT_SUPPORTED, 801) X(SYSTEM_NOT_READY, 802)                         \
    X(SYSTEM_DRIVER_MISMATCH, 803) X(STREAM_CAPTURE_UNSUPPORTED, 900) X(STREAM_CAPTURE_INVALIDATED, 901) \
    X(UNKNOWN, 999)
#define AS_CONSTANT(name, code) name = code,
enum { SUCCESS, RESULTS(AS_CONSTANT) };

#define REQUIRE(condition, result) do { if (!(condition)) return result; } while (0)
#define TRY(call) do { int result = call; if (result) return result; } while (0)
#define MIB (UINT64_C(1) << 20)

extern pthread_mutex_t driver;
static inline void leave_driver(int *unused) { pthread_mutex_unlock(&driver); }
/* One thread at a time is in the driver. */
#define ENTER __attribute__((cleanup(leave_driver))) int entered = pthread_mutex_lock(&driver)

enum kind { CONTEXT, MODULE, MEMORY, ARRAY, HANDLE, MAPPING, POOL, POOLED, STREAM, GRAPH };

/* Anything that the driver gives out. Memory and mappings are known by their address, the rest by their pointer. */
struct thing {
    enum kind kind;
    /* NULL for the host's memory. */
    struct device *device;
    /* The thing whose end frees this one, or that this one uses. */
    struct thing *owner;
    /* `bytes` is what it takes of the card, and `size` what was asked for. */
    uint64_t address, size, bytes, microseconds;
    unsigned users;
    int fault;
    void *content;
    struct thing *next;
};

struct device {
    struct card card;
    uint64_t bytes, graph_bytes;
    struct thing primary, pool;
    /* The timed kernels that have been launched, and those that have ended. */
    uint64_t queued_microseconds, done_microseconds;
    bool has_engine;
};

extern struct device devices[MAX_CARDS];
extern struct thing *things;
extern __thread struct thing *current;

bool has_fault(const char *name);
int check_device(int device);
int check_context(void);

/* Take memory of a card, or give it back. False if the card has too little. */
bool take(struct device *device, int64_t bytes);

/* Return NULL if the card has too little memory. */
struct thing *make(enum kind kind, struct device *device, struct thing *owner, uint64_t bytes);
void destroy(struct thing *thing);
struct thing *by_handle(enum kind kind, const void *handle);
struct thing *by_address(enum kind kind, uint64_t address);
void *translate(uint64_t address, uint64_t size);

/* Return the graph that a stream is being captured into, or NULL. */
struct thing *capture_of(void *stream);
int wait_for_kernels(struct device *device);
void queue_kernel(struct device *device, uint64_t microseconds);
void trim_pools(void);
