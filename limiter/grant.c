#include "grant.h"

#include "driver.h"
#include "process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct grant granted;

static bool read_limits(FILE *file) {
    unsigned format, turns;
    uint64_t share_mib, context_mib;
    const char *fields = " format %u share_mib %" SCNu64 " context_mib %" SCNu64 " lease_seconds %u turns %u";
    if (fscanf(file, fields, &format, &share_mib, &context_mib, &granted.lease_seconds, &turns) != 5 || format != 1)
        return false;
    granted.share = share_mib << 20, granted.context = context_mib << 20, granted.takes_turns = turns;
    while (granted.n_cards < MAX_CARDS && fscanf(file, " card %47s", granted.uuids[granted.n_cards]) == 1)
        granted.n_cards++;
    return granted.n_cards > 0;
}

static void read_grant(void) {
    Dl_info library;
    char path[sizeof granted.folder + 16];
    const char *slash = dladdr(&granted, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash) return;
    snprintf(granted.folder, sizeof granted.folder, "%.*s", (int)(slash - library.dli_fname), library.dli_fname);
    snprintf(path, sizeof path, "%s/limits", granted.folder);
    FILE *file = fopen(path, "re");
    granted.readable = file && read_limits(file);
    if (file) fclose(file);
    /* Closing any descriptor of this file would drop our locks on it, so it is opened once and for all. */
    snprintf(path, sizeof path, "%s/account", granted.folder);
    granted.account = open(path, O_RDONLY | O_CLOEXEC);
    granted.readable &= granted.account >= 0;
    if (!granted.readable) granted.n_cards = 0;
}

static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_read;

const struct grant *grant(void) {
    if (!is_read) {
        LOCKED(reading);
        if (!is_read) {
            follow_forks();
            read_grant();
        }
        is_read = true;
    }
    return &granted;
}

void grant_after_fork(void) {
    reading = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    if (!is_read) granted = (struct grant){0};
}

int card_of_uuid(const char *uuid) {
    for (int card = 0; card < grant()->n_cards; card++)
        if (!strcmp(uuid, granted.uuids[card])) return card;
    return UNBOOKED;
}

int card_of_device(int device) {
    /* A card's number less NO_CARD, so that 0 means not known yet. */
    static atomic_int known[MAX_DEVICES];
    if (device < 0 || device >= MAX_DEVICES) return NO_CARD;
    unsigned char bytes[16];
    if (!known[device] && DRIVER(cuDeviceGetUuid, bytes, device) == SUCCESS) {
        char uuid[48] = "GPU", *end = uuid + 3;
        for (int i = 0; i < 16; i++) {
            bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
            end += sprintf(end, starts_group ? "-%02x" : "%02x", bytes[i]);
        }
        known[device] = card_of_uuid(uuid) - NO_CARD;
    }
    return known[device] + NO_CARD;
}

int connect_to_arbiter(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "%s/arbiter", grant()->folder);
    if (length >= (int)sizeof address.sun_path) return -1;
    /* It does not block, since an arbiter that has stopped would otherwise hold the program up. */
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address)) {
        close(connection);
        return -1;
    }
    return connection;
}

void tell(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "gpuwright: %s\n", line);
}
