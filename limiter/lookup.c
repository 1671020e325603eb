/* Gives programs our wrappers in place of the driver's functions, however they look those up. */
#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

/* The real dlsym reads its caller's address to answer RTLD_NEXT, so our frame must be gone by then. Only the tests'
 * builds use a compiler that cannot promise this. */
#if __has_attribute(musttail)
#define TAIL_CALL __attribute__((musttail))
#else
#define TAIL_CALL
#endif
/* A sanitizer calls dlsym before it is ready. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

#define AS_WRAPPED(name, version, since, stream, ...) {#name #version, #name, since, stream, (void *)name##version},
#define AS_CALLED(name, version, since, stream, ...) {#name #version, #name, since, stream, NULL},
static const struct {
    const char *symbol, *name;
    int since, stream;
    void *wrapper;
} functions[N_FUNCTIONS] = {WRAPPED(AS_WRAPPED) CALLED_CUDA(AS_CALLED) CALLED_NVML(AS_CALLED)};

typedef void *dlsym_type(void *, const char *);

UNINSTRUMENTED static dlsym_type *real_dlsym(void) {
    static void *_Atomic found;
    if (!found) found = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    return (dlsym_type *)found;
}

void *driver_function(enum function function) {
    static void *_Atomic found[N_FUNCTIONS], *_Atomic libraries[2];
    static atomic_bool searched[N_FUNCTIONS];
    if (searched[function]) return found[function];
    bool is_nvml = functions[function].symbol[0] == 'n';
    /* The handle is never closed, so the addresses stay valid. */
    if (!libraries[is_nvml])
        libraries[is_nvml] = dlopen(is_nvml ? "libnvidia-ml.so.1" : "libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (libraries[is_nvml]) {
        found[function] = real_dlsym()(libraries[is_nvml], functions[function].symbol);
        searched[function] = true;
    }
    dlerror(); /* The program must not find an error of ours there. */
    return found[function];
}

static int wrapped_as(const char *symbol) {
    if (symbol && (symbol[0] == 'c' || symbol[0] == 'n'))
        for (int i = 0; functions[i].wrapper; i++)
            if (!strcmp(symbol, functions[i].symbol)) return i;
    return -1;
}

UNINSTRUMENTED EXPORTED void *dlsym(void *handle, const char *symbol) {
    /* For these two handles the loader itself finds our wrappers, since we are loaded before the driver. */
    int index = handle == RTLD_NEXT || handle == RTLD_DEFAULT ? -1 : wrapped_as(symbol);
    dlsym_type *real = real_dlsym();
    if (index < 0) TAIL_CALL return real(handle, symbol);
    void *drivers = driver_function(index), *found = real(handle, symbol);
    return found && found == drivers ? functions[index].wrapper : found;
}

/* Replace the driver's answer with our wrapper, if it is a function that we wrap.
 *
 * The driver says which one it is: it gives the same answer for the version that brought that function. So this does
 * not need the answer to be an exported address, and leaves alone a variant that is newer than this library. */
static int swap(int result, const char *name, void **answer) {
    for (int i = 0; result == SUCCESS && *answer && functions[i].wrapper; i++) {
        void *known = NULL;
        if (!strcmp(name, functions[i].name) &&
            DRIVER(cuGetProcAddress, name, &known, functions[i].since, functions[i].stream) == SUCCESS &&
            known == *answer && driver_function(i)) {
            *answer = functions[i].wrapper;
            break;
        }
    }
    return result;
}

int cuGetProcAddress(const char *name, void **answer, int version, uint64_t flags) {
    return swap(DRIVER(cuGetProcAddress, name, answer, version, flags), name, answer);
}

int cuGetProcAddress_v2(const char *name, void **answer, int version, uint64_t flags, int *status) {
    return swap(DRIVER(cuGetProcAddress_v2, name, answer, version, flags, status), name, answer);
}
