/* The one-byte messages between a process and the arbiter. services/device_plugin/arbiter.py has the other end. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

enum message {
    SILENCE = 0,
    HUNG_UP = -1,
    /* To the arbiter. */
    ASK_LEASE = 'L',
    ASK_TURN = 'T',
    DONE = 'D',
    /* From the arbiter. */
    GO = 'G',
    QUEUED = 'Q',
    OTHERS_WAIT = 'W',
    STOP = 'S',
};

/* A failure shows as HUNG_UP at the next `hear`. */
static inline void say(int connection, enum message message) { send(connection, &(char){message}, 1, MSG_NOSIGNAL); }

/* Wait for one message. With a connection of -1, only wait. With -1 milliseconds, wait without end. */
static inline enum message hear(int connection, int milliseconds) {
    char byte;
    if (poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, milliseconds) <= 0) return SILENCE;
    ssize_t length = recv(connection, &byte, 1, 0);
    return length == 1 ? (enum message)byte : length < 0 && (errno == EINTR || errno == EAGAIN) ? SILENCE : HUNG_UP;
}
