#include "lease.h"

#include "grant.h"
#include "messages.h"
#include "process.h"

#include <unistd.h>

enum { PAUSE_MS = 200, SILENT_US = 2000000 };

int lease_wait(void) {
    double gib = grant()->share / (double)(1 << 30);
    unsigned seconds = grant()->lease_seconds;
    int connection = -1;
    bool has_told = false;
    for (uint64_t start = microseconds(); microseconds() - start < seconds * UINT64_C(1000000);) {
        if (connection < 0 && (connection = connect_to_arbiter()) >= 0) say(connection, ASK_LEASE);
        enum message answer = hear(connection, PAUSE_MS);
        if (answer == GO) {
            if (has_told) tell("got the GPU after %.0f s.", (microseconds() - start) / 1e6);
            return connection;
        }
        if (answer == HUNG_UP) {
            close(connection);
            connection = -1;
            usleep(PAUSE_MS * 1000);
        }
        if (!has_told && (answer == QUEUED || microseconds() - start > SILENT_US)) {
            /* The controller's `verify` looks for the start of this line. */
            tell("waiting for %g GiB of GPU memory, for up to %u s, because %s.", gib, seconds,
                 answer == QUEUED ? "other programs are using the GPU" : "the node's device plugin does not answer");
            has_told = true;
        }
    }
    if (connection >= 0) close(connection);
    tell("%g GiB of GPU memory did not become free in %u s, so CUDA reports that it is out of memory.", gib, seconds);
    return -1;
}
