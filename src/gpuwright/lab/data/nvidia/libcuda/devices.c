#include "simulated.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AS_CASE(name, code) case code: *text = "CUDA_ERROR_" #name; return SUCCESS;

pthread_mutex_t driver = PTHREAD_MUTEX_INITIALIZER;
struct device devices[MAX_CARDS];
static int n_cards;
static bool is_forked;
static char fault[32];

bool has_fault(const char *name) { return !strcmp(fault, name); }

/* CUDA_VISIBLE_DEVICES holds indexes or starts of UUIDs. The first entry that names no card ends it. */
static void select_cards(const struct card *cards, int count) {
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; !wanted && i < count; i++) devices[n_cards++].card = cards[i];
    while (wanted && *wanted && n_cards < count) {
        size_t length = strcspn(wanted, ",");
        char *end;
        long index = strtol(wanted, &end, 10);
        if (!length || end != wanted + length) index = -1;
        for (int i = 0; i < count; i++)
            if (length > 4 && !strncmp(wanted, cards[i].uuid, length)) index = i;
        if (index < 0 || index >= count) return;
        devices[n_cards++].card = cards[index];
        wanted += length + (wanted[length] == ',');
    }
}

int check_device(int device) {
    REQUIRE(n_cards, NOT_INITIALIZED);
    return device >= 0 && device < n_cards ? SUCCESS : INVALID_DEVICE;
}

API cuGetErrorName(int error, const char **text) {
    switch (error) {
    case SUCCESS: *text = "CUDA_SUCCESS"; return SUCCESS;
    RESULTS(AS_CASE)
    default: *text = NULL; return INVALID_VALUE;
    }
}

ALIAS(cuGetErrorString, cuGetErrorName);

API cuDriverGetVersion(int *version) {
    *version = 12040;
    return SUCCESS;
}

static void in_child(void) {
    driver = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    is_forked = true, n_cards = 0;
}

API cuInit(unsigned flags) {
    static struct card cards[MAX_CARDS];
    ENTER;
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(!is_forked, NOT_INITIALIZED);
    if (n_cards) return SUCCESS;
    FILE *file = fopen(rooted(STATE "/fault"), "r");
    REQUIRE(file, NO_DEVICE);
    if (fscanf(file, "%31s", fault) != 1) *fault = 0;
    fclose(file);
    REQUIRE(exists("dev/nvidiactl") && !has_fault("no-driver"), NO_DEVICE);
    REQUIRE(!has_fault("mismatch"), SYSTEM_DRIVER_MISMATCH);
    REQUIRE(!has_fault("cuda-not-ready"), SYSTEM_NOT_READY);
    REQUIRE(exists("dev/nvidia-uvm"), UNKNOWN);
    select_cards(cards, read_cards(cards));
    REQUIRE(n_cards, NO_DEVICE);
    for (int i = 0; i < n_cards; i++) {
        devices[i].primary = (struct thing){.kind = CONTEXT, .device = &devices[i]};
        devices[i].pool = (struct thing){.kind = POOL, .device = &devices[i]};
    }
    pthread_atfork(NULL, NULL, in_child);
    return SUCCESS;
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
    snprintf(name, length, "%s", devices[device].card.name);
    return SUCCESS;
}

API cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    TRY(check_device(device));
    REQUIRE(uuid, INVALID_VALUE);
    const char *digits = devices[device].card.uuid + strlen("GPU");
    for (int i = 0; i < 16; i++, digits += 2) sscanf(digits += *digits == '-', "%2hhx", &uuid[i]);
    return SUCCESS;
}

ALIAS(cuDeviceGetUuid, cuDeviceGetUuid_v2);

API cuDeviceGetAttribute(int *value, int attribute, int device) {
    TRY(check_device(device));
    REQUIRE(value && (attribute == 75 || attribute == 76), INVALID_VALUE);
    *value = attribute == 75 ? devices[device].card.major : devices[device].card.minor;
    return SUCCESS;
}

API cuDeviceTotalMem_v2(size_t *bytes, int device) {
    TRY(check_device(device));
    *bytes = (devices[device].card.mib - RESERVED_MIB) * MIB;
    return SUCCESS;
}
