#include "simulated.h"

/* About what a context takes of a T4. */
#define CONTEXT_BYTES (300 * MIB)
enum { MAX_PUSHED = 16 };

__thread struct thing *current;
static __thread struct thing *pushed[MAX_PUSHED];
static __thread int n_pushed;

int check_context(void) {
    TRY(check_device(0));
    REQUIRE(current, INVALID_CONTEXT);
    return by_handle(CONTEXT, current) && current->bytes ? current->fault : CONTEXT_IS_DESTROYED;
}

static void free_owned(struct thing *context) {
    for (struct thing *one = things, *next; one; one = next) {
        next = one->next;
        if (one->owner == context) destroy(one);
    }
}

static int end_primary(struct thing *context) {
    free_owned(context);
    take(context->device, -(int64_t)context->bytes);
    context->bytes = context->fault = 0;
    return SUCCESS;
}

/* This does not make the context current. */
API cuDevicePrimaryCtxRetain(struct thing **context, int device) {
    ENTER;
    TRY(check_device(device));
    REQUIRE(context, INVALID_VALUE);
    struct thing *primary = &devices[device].primary;
    REQUIRE(!has_fault("cuda-no-memory") && take(primary->device, CONTEXT_BYTES - primary->bytes), OUT_OF_MEMORY);
    primary->bytes = CONTEXT_BYTES, primary->users++;
    *context = primary;
    return SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER;
    TRY(check_device(device));
    REQUIRE(devices[device].primary.users, INVALID_CONTEXT);
    return --devices[device].primary.users ? SUCCESS : end_primary(&devices[device].primary);
}
ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2);

API cuDevicePrimaryCtxReset_v2(int device) {
    ENTER;
    TRY(check_device(device));
    return end_primary(&devices[device].primary);
}
ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2);

API cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    ENTER;
    TRY(check_device(device));
    *flags = 0, *active = devices[device].primary.bytes > 0;
    return SUCCESS;
}

API cuCtxPushCurrent_v2(struct thing *context) {
    REQUIRE(context && n_pushed < MAX_PUSHED, INVALID_VALUE);
    pushed[n_pushed++] = current, current = context;
    return SUCCESS;
}

API cuCtxPopCurrent_v2(struct thing **context) {
    REQUIRE(current, INVALID_CONTEXT);
    if (context) *context = current;
    current = n_pushed ? pushed[--n_pushed] : NULL;
    return SUCCESS;
}

API cuCtxCreate_v2(struct thing **context, unsigned flags, int device) {
    ENTER;
    TRY(check_device(device));
    REQUIRE(context, INVALID_VALUE);
    REQUIRE(*context = make(CONTEXT, &devices[device], NULL, CONTEXT_BYTES), OUT_OF_MEMORY);
    return cuCtxPushCurrent_v2(*context);
}

API cuCtxCreate_v3(struct thing **context, void *affinities, int count, unsigned flags, int device) {
    return cuCtxCreate_v2(context, flags, device);
}

API cuCtxCreate_v4(struct thing **context, void *parameters, unsigned flags, int device) {
    return cuCtxCreate_v2(context, flags, device);
}

API cuCtxDestroy_v2(struct thing *context) {
    ENTER;
    REQUIRE(by_handle(CONTEXT, context) && context != &context->device->primary, INVALID_CONTEXT);
    if (current == context) cuCtxPopCurrent_v2(NULL);
    free_owned(context);
    destroy(context);
    return SUCCESS;
}

API cuCtxSetCurrent(struct thing *context) {
    ENTER;
    TRY(check_device(0));
    REQUIRE(!context || by_handle(CONTEXT, context), INVALID_CONTEXT);
    current = context;
    return SUCCESS;
}

API cuCtxGetCurrent(struct thing **context) {
    TRY(check_device(0));
    *context = current;
    return SUCCESS;
}

API cuCtxGetDevice(int *device) {
    ENTER;
    TRY(check_context());
    *device = current->device - devices;
    return SUCCESS;
}

API cuCtxSynchronize(void) {
    ENTER;
    TRY(check_context());
    return wait_for_kernels(current->device);
}
