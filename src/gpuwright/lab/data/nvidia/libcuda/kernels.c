/* Modules and launches.
 *
 * A kernel named `spin` is not interpreted. It keeps the card busy for as many microseconds as its parameter says,
 * after the launch has returned. A host's processes get the card in equal time slices, as from the real driver.
 */
#include "simulated.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* A launch blocks while the queue is full. */
enum { SLICE_MICROSECONDS = 2000, QUEUE_MICROSECONDS = 200000 };

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static int open_lock(const char *name, const struct device *device) {
    char path[64];
    snprintf(path, sizeof path, STATE "/%s%u", name, device->card.number);
    return open(rooted(path), O_RDONLY | O_CLOEXEC);
}

static void *engine(void *argument) {
    struct device *device = argument;
    /* Whoever is next holds the first lock. That keeps a process from taking two slices in a row. */
    int next = open_lock("next", device), running = open_lock("running", device);
    ENTER;
    for (;;) {
        uint64_t slice = device->queued_microseconds - device->done_microseconds;
        if (!slice) {
            pthread_cond_wait(&progress, &driver);
            continue;
        }
        if (slice > SLICE_MICROSECONDS) slice = SLICE_MICROSECONDS;
        pthread_mutex_unlock(&driver);
        flock(next, LOCK_EX), flock(running, LOCK_EX), flock(next, LOCK_UN);
        usleep(slice);
        flock(running, LOCK_UN);
        pthread_mutex_lock(&driver);
        device->done_microseconds += slice;
        pthread_cond_broadcast(&progress);
    }
}

void queue_kernel(struct device *device, uint64_t microseconds) {
    pthread_t thread;
    if (!microseconds) return;
    if (!device->has_engine) device->has_engine = !pthread_create(&thread, NULL, engine, device);
    while (device->queued_microseconds - device->done_microseconds > QUEUE_MICROSECONDS)
        pthread_cond_wait(&progress, &driver);
    device->queued_microseconds += microseconds;
    pthread_cond_broadcast(&progress);
}

int wait_for_kernels(struct device *device) {
    /* Synchronising ruins every capture that is open. */
    int ruined = SUCCESS;
    for (struct thing *one = things; one; one = one->next)
        if (one->kind == STREAM && capture_of(one)) one->fault = ruined = STREAM_CAPTURE_UNSUPPORTED;
    TRY(ruined);
    for (uint64_t end = device->queued_microseconds; device->done_microseconds < end;)
        pthread_cond_wait(&progress, &driver);
    trim_pools();
    return SUCCESS;
}

API cuModuleLoadData(struct thing **module, const char *text) {
    ENTER;
    TRY(check_context());
    REQUIRE(module && text, INVALID_VALUE);
    REQUIRE(!has_fault("cuda-no-compiler"), JIT_COMPILER_NOT_FOUND);
    const struct card *card = &current->device->card;
    struct kernel *kernel = calloc(1, sizeof *kernel);
    if (strstr(text, ".entry spin(")) {
        strcpy(kernel->name, "spin");
    } else if (!ptx_parse(text, kernel) || kernel->target > card->major * 10 + card->minor) {
        free(kernel);
        return INVALID_PTX;
    }
    (*module = make(MODULE, NULL, current, 0))->content = kernel;
    return SUCCESS;
}

API cuModuleGetFunction(struct kernel **function, struct thing *module, const char *name) {
    ENTER;
    TRY(check_context());
    REQUIRE(function && name, INVALID_VALUE);
    REQUIRE(by_handle(MODULE, module), INVALID_HANDLE);
    REQUIRE(!strcmp(name, ((struct kernel *)module->content)->name), NOT_FOUND);
    *function = module->content;
    return SUCCESS;
}

API cuLaunchKernel(struct kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra) {
    ENTER;
    TRY(check_context());
    bool is_known = false;
    for (struct thing *one = things; one; one = one->next) is_known |= one->kind == MODULE && one->content == kernel;
    REQUIRE(is_known && (!stream || by_handle(STREAM, stream)), INVALID_HANDLE);
    REQUIRE(grid_x && block_x && block_x <= 1024 && shared_bytes <= 48 * 1024 && parameters && !extra, INVALID_VALUE);
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, INVALID_VALUE); /* Only x is simulated. */
    if (!strcmp(kernel->name, "spin")) {
        if (capture_of(stream))
            capture_of(stream)->microseconds += *(unsigned *)parameters[0];
        else
            queue_kernel(current->device, *(unsigned *)parameters[0]);
        return SUCCESS;
    }
    for (unsigned block = 0; block < grid_x; block++)
        for (unsigned thread = 0; thread < block_x; thread++)
            if (!ptx_run(kernel, parameters, (unsigned[]){thread, block_x, block, grid_x}, translate))
                current->fault = ILLEGAL_ADDRESS;
    return SUCCESS;
}
ALIAS(cuLaunchKernel_ptsz, cuLaunchKernel);

API cuLaunchCooperativeKernel(struct kernel *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                              unsigned bz, unsigned shared_bytes, void *stream, void **parameters) {
    return cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters, NULL);
}
ALIAS(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel);

API cuLaunchKernelEx(const struct { unsigned n[7]; void *stream; } *with, struct kernel *kernel, void **parameters,
                     void **extra) {
    const unsigned *n = with->n;
    return cuLaunchKernel(kernel, n[0], n[1], n[2], n[3], n[4], n[5], n[6], with->stream, parameters, extra);
}
ALIAS(cuLaunchKernelEx_ptsz, cuLaunchKernelEx);
