#include "process.h"

#include <dlfcn.h>
#include <signal.h>
#include <time.h>

uint64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

bool start_thread(void *(*run)(void *)) {
    /* Linking to libpthread would load it into every program of the container. The driver has loaded it by now. */
    __typeof__(pthread_create) *create = (__typeof__(create))dlsym(RTLD_DEFAULT, "pthread_create");
    if (!create) create = (__typeof__(create))dlsym(dlopen("libpthread.so.0", RTLD_LAZY), "pthread_create");
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool started = create && !create(&thread, NULL, run, NULL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void in_child(void) {
    grant_after_fork();
    account_after_fork();
    holdings_after_fork();
    contexts_after_fork();
    turns_after_fork();
}

/* This is what pthread_atfork calls. It is in libc, and part of the Linux Standard Base. */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library);

void follow_forks(void) { __register_atfork(NULL, NULL, in_child, NULL); }
