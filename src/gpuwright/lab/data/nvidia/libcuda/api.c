/* Simulated libcuda: the part of the driver API that runs a small PTX kernel, on the CPU.
 *
 * As the real one does, it wants cuInit first and then a current context, refuses handles and addresses that
 * it did not give out, sees the cards whose device nodes exist, obeys CUDA_VISIBLE_DEVICES, and reports a
 * kernel's fault in the calls that follow the launch. It is not safe for threads.
 */
#include "ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API __attribute__((visibility("default"))) int
#define STATE "var/lib/nvidia-simulated"
#define RESULTS(X)                                                                                      \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100)                     \
    X(INVALID_DEVICE, 101) X(INVALID_CONTEXT, 201) X(INVALID_PTX, 218) X(JIT_COMPILER_NOT_FOUND, 221)   \
    X(INVALID_HANDLE, 400) X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700) X(CONTEXT_IS_DESTROYED, 709)       \
    X(SYSTEM_NOT_READY, 802) X(SYSTEM_DRIVER_MISMATCH, 803) X(UNKNOWN, 999)
#define AS_CONSTANT(name, code) name = code,
#define AS_CASE(name, code) case code: *text = "CUDA_ERROR_" #name; return SUCCESS;
#define REQUIRE(condition, result) do { if (!(condition)) return result; } while (0)
#define TRY(call) do { int result = call; if (result) return result; } while (0)

enum { SUCCESS, RESULTS(AS_CONSTANT) };
enum { MAX_CARDS = 64, MAX_HELD = 64 };

struct card {
    char uuid[41], name[256];
    unsigned major, minor;
};

/* A module, which has a kernel and a function, or a block of memory, which has an address. */
struct held {
    struct kernel *kernel;
    char *function, *bytes;
    uint64_t address, size;
};

/* A card's primary context. */
static struct context {
    struct card card;
    unsigned users, n_held;
    int fault;
    struct held held[MAX_HELD];
} contexts[MAX_CARDS], *current;
static int n_cards;
static char fault[32];
/* No host pointer, and too large for 32 bits. */
static uint64_t next_address = 0x700000000000;

static const char *rooted(const char *name) {
    static char path[4096];
    const char *root = getenv("NVIDIA_SIMULATED_ROOT");
    snprintf(path, sizeof path, "%s/%s", root ? root : "", name);
    return path;
}

static bool exists(const char *name) { return !access(rooted(name), F_OK); }

static bool has_fault(const char *name) { return !strcmp(fault, name); }

static int read_cards(FILE *file, struct card *cards) {
    char line[1024], node[32];
    int count = 0;
    while (count < MAX_CARDS && fgets(line, sizeof line, file)) {
        struct card *card = &cards[count];
        unsigned number;
        if (sscanf(line, "%u\t%40[^\t]\t%255[^\t]\t%*[^\t]\t%u.%u", &number, card->uuid, card->name, &card->major,
                   &card->minor) != 5)
            continue;
        snprintf(node, sizeof node, "dev/nvidia%u", number);
        count += exists(node);
    }
    return count;
}

/* CUDA_VISIBLE_DEVICES holds indexes or starts of UUIDs. The first entry that names no card ends it. */
static void select_cards(const struct card *cards, int count) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !wanted && i < count; i++) contexts[n_cards++].card = cards[i];
    while (wanted && *wanted && n_cards < count) {
        size_t length = strcspn(wanted, ",");
        char *end;
        long index = strtol(wanted, &end, 10);
        if (!length || end != wanted + length) index = -1;
        for (int i = 0; i < count; i++)
            if (length > 4 && !strncmp(wanted, cards[i].uuid, length)) index = i;
        if (index < 0 || index >= count) return;
        contexts[n_cards++].card = cards[index];
        wanted += length + (wanted[length] == ',');
    }
}

static int check_device(int device) {
    REQUIRE(n_cards, NOT_INITIALIZED);
    return device >= 0 && device < n_cards ? SUCCESS : INVALID_DEVICE;
}

static int check_context(void) {
    REQUIRE(n_cards, NOT_INITIALIZED);
    REQUIRE(current, INVALID_CONTEXT);
    return current->users ? current->fault : CONTEXT_IS_DESTROYED;
}

#define EACH_HELD(one, context) for (struct held *one = (context)->held; one < (context)->held + (context)->n_held; one++)

static void *translate(uint64_t address, uint64_t size) {
    EACH_HELD(block, current)
        if (block->bytes && address >= block->address && size <= block->size &&
            address - block->address <= block->size - size)
            return block->bytes + (address - block->address);
    return NULL;
}

API cuGetErrorName(int error, const char **text) {
    switch (error) {
    case SUCCESS: *text = "CUDA_SUCCESS"; return SUCCESS;
    RESULTS(AS_CASE)
    default: *text = NULL; return INVALID_VALUE;
    }
}

API cuInit(unsigned flags) {
    static struct card cards[MAX_CARDS];
    REQUIRE(!flags, INVALID_VALUE);
    if (n_cards) return SUCCESS;
    FILE *file = fopen(rooted(STATE "/fault"), "r");
    REQUIRE(file, NO_DEVICE);
    if (fscanf(file, "%31s", fault) != 1) *fault = 0;
    fclose(file);
    REQUIRE(exists("dev/nvidiactl") && !has_fault("no-driver"), NO_DEVICE);
    REQUIRE(!has_fault("mismatch"), SYSTEM_DRIVER_MISMATCH);
    REQUIRE(!has_fault("cuda-not-ready"), SYSTEM_NOT_READY);
    REQUIRE(exists("dev/nvidia-uvm"), UNKNOWN);
    REQUIRE(file = fopen(rooted(STATE "/cards"), "r"), NO_DEVICE);
    select_cards(cards, read_cards(file, cards));
    fclose(file);
    return n_cards ? SUCCESS : NO_DEVICE;
}

API cuDeviceGetCount(int *count) {
    REQUIRE(n_cards, NOT_INITIALIZED);
    REQUIRE(count, INVALID_VALUE);
    *count = n_cards;
    return SUCCESS;
}

API cuDeviceGet(int *device, int ordinal) {
    TRY(check_device(ordinal));
    REQUIRE(device, INVALID_VALUE);
    *device = ordinal;
    return SUCCESS;
}

API cuDeviceGetName(char *name, int length, int device) {
    TRY(check_device(device));
    REQUIRE(name && length > 0, INVALID_VALUE);
    snprintf(name, length, "%s", contexts[device].card.name);
    return SUCCESS;
}

API cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    TRY(check_device(device));
    REQUIRE(uuid, INVALID_VALUE);
    const char *digits = contexts[device].card.uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &uuid[i]);
    return SUCCESS;
}

API cuDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(check_device(device));
    REQUIRE(value && (attribute == 75 || attribute == 76), INVALID_VALUE);
    *value = attribute == 75 ? contexts[device].card.major : contexts[device].card.minor;
    return SUCCESS;
}

/* This does not make the context current. */
API cuDevicePrimaryCtxRetain(struct context **context, int device) {
    TRY(check_device(device));
    REQUIRE(context, INVALID_VALUE);
    REQUIRE(!has_fault("cuda-no-memory"), OUT_OF_MEMORY);
    *context = &contexts[device];
    contexts[device].users++;
    return SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(int device) {
    TRY(check_device(device));
    struct context *context = &contexts[device];
    REQUIRE(context->users, INVALID_CONTEXT);
    if (--context->users) return SUCCESS;
    EACH_HELD(one, context) {
        free(one->kernel);
        free(one->bytes);
    }
    context->n_held = context->fault = 0;
    return SUCCESS;
}

API cuCtxSetCurrent(struct context *context) {
    REQUIRE(n_cards, NOT_INITIALIZED);
    bool known = !context;
    for (int i = 0; i < n_cards; i++) known |= context == &contexts[i];
    REQUIRE(known, INVALID_CONTEXT);
    current = context;
    return SUCCESS;
}

API cuCtxSynchronize(void) { return check_context(); }

API cuModuleLoadData(struct kernel **module, const char *text) {
    TRY(check_context());
    REQUIRE(module && text, INVALID_VALUE);
    REQUIRE(!has_fault("cuda-no-compiler"), JIT_COMPILER_NOT_FOUND);
    struct kernel *kernel;
    REQUIRE(current->n_held < MAX_HELD && (kernel = calloc(1, sizeof *kernel)), OUT_OF_MEMORY);
    if (!ptx_parse(text, kernel) || kernel->target > current->card.major * 10 + current->card.minor) {
        free(kernel);
        return INVALID_PTX;
    }
    current->held[current->n_held++] = (struct held){.kernel = kernel, .function = (char *)&kernel->instructions};
    *module = kernel;
    return SUCCESS;
}

API cuModuleGetFunction(char **function, struct kernel *module, const char *name) {
    TRY(check_context());
    REQUIRE(function && name, INVALID_VALUE);
    EACH_HELD(one, current) if (module && one->kernel == module) {
        REQUIRE(!strcmp(name, module->name), NOT_FOUND);
        *function = one->function;
        return SUCCESS;
    }
    return INVALID_HANDLE;
}

API cuMemAlloc_v2(uint64_t *address, size_t size) {
    TRY(check_context());
    REQUIRE(address && size, INVALID_VALUE);
    char *bytes;
    REQUIRE(current->n_held < MAX_HELD && (bytes = malloc(size)), OUT_OF_MEMORY);
    current->held[current->n_held++] = (struct held){.bytes = bytes, .address = next_address, .size = size};
    *address = next_address;
    next_address += (size / 512 + 2) * 512;
    return SUCCESS;
}

API cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) {
    TRY(check_context());
    REQUIRE(from && translate(to, size), INVALID_VALUE);
    memcpy(translate(to, size), from, size);
    return SUCCESS;
}

API cuMemcpyDtoH_v2(unsigned char *to, uint64_t from, size_t size) {
    TRY(check_context());
    REQUIRE(to && translate(from, size), INVALID_VALUE);
    memcpy(to, translate(from, size), size);
    if (size && has_fault("cuda-wrong-result")) to[size / 2] ^= 1;
    return SUCCESS;
}

API cuLaunchKernel(char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra) {
    TRY(check_context());
    const struct kernel *kernel = NULL;
    EACH_HELD(one, current) if (one->function == function) kernel = one->kernel;
    REQUIRE(kernel && !stream, INVALID_HANDLE);
    REQUIRE(grid_x && block_x && block_x <= 1024 && shared_bytes <= 48 * 1024 && parameters && !extra, INVALID_VALUE);
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, INVALID_VALUE); /* Only x is simulated. */
    for (unsigned block = 0; block < grid_x; block++)
        for (unsigned thread = 0; thread < block_x; thread++)
            if (!ptx_run(kernel, parameters, (unsigned[]){thread, block_x, block, grid_x}, translate))
                current->fault = ILLEGAL_ADDRESS;
    return SUCCESS;
}
