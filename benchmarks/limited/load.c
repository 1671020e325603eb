/* Calls the driver as fast as it can, and prints the nanoseconds for each call: load launch|allocate|mixed COUNT THREADS
 *
 * It is linked to the driver, where program.py looks its functions up.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemFree_v2(uint64_t);
int cuMemAlloc_v2(uint64_t *, size_t), cuMemAllocAsync(uint64_t *, size_t, void *), cuMemFreeAsync(uint64_t, void *);
int cuModuleLoadData(void **, const char *), cuModuleGetFunction(void **, void *, const char *);
int cuMemGetInfo_v2(size_t *, size_t *), cuCtxSynchronize(void);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

#define MUST(call) do { int code = call; if (code) exit(fprintf(stderr, "%s gave %d\n", #call, code) > 0); } while (0)

static void *context, *kernel;
static long count;

static void *launch(void *unused) {
    unsigned microseconds = 0;
    for (long i = 0; i < count; i++) MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&microseconds}, NULL));
    return unused;
}

static void *allocate(void *unused) {
    uint64_t address;
    for (long i = 0; i < count; i++) MUST(cuMemAlloc_v2(&address, 4096) || cuMemFree_v2(address));
    return unused;
}

static void *mixed(void *unused) {
    uint64_t plain, pooled;
    unsigned microseconds = 20;
    MUST(cuCtxSetCurrent(context));
    for (long i = 0; i < count; i++) {
        MUST(cuMemAlloc_v2(&plain, (i % 7 + 1) << 20) || cuMemAllocAsync(&pooled, (i % 5 + 1) << 20, NULL));
        MUST(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&microseconds}, NULL));
        MUST(cuMemFree_v2(plain) || cuMemFreeAsync(pooled, NULL));
    }
    return unused;
}

int main(int argc, char **argv) {
    void *module;
    pthread_t threads[64];
    struct timespec start, end;
    size_t free, total;
    int n_threads = atoi(argv[3]);
    void *(*work)(void *) = !strcmp(argv[1], "launch") ? launch : !strcmp(argv[1], "allocate") ? allocate : mixed;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    MUST(cuModuleLoadData(&module, ".entry spin(") || cuModuleGetFunction(&kernel, module, "spin"));
    /* The first call asks for the turn. */
    count = 1, work(NULL), count = atol(argv[2]);
    for (int i = 1; i < n_threads; i++) pthread_create(&threads[i], NULL, work, NULL);
    clock_gettime(CLOCK_MONOTONIC, &start);
    work(NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    for (int i = 1; i < n_threads; i++) pthread_join(threads[i], NULL);
    MUST(cuCtxSynchronize() || cuMemGetInfo_v2(&free, &total));
    double nanoseconds = (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
    printf("%.1f %zu\n", nanoseconds / count, (total - free) >> 20);
    return 0;
}
