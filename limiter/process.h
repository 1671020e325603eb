/* Mutexes, time, threads and fork. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

static inline void unlock_at_end(pthread_mutex_t **mutex) { pthread_mutex_unlock(*mutex); }

/* Hold a mutex to the end of the block. */
#define LOCKED(mutex) \
    __attribute__((cleanup(unlock_at_end))) pthread_mutex_t *mutex##_held = (pthread_mutex_lock(&mutex), &mutex)

uint64_t microseconds(void);

/* Start a thread that receives none of the program's signals. */
bool start_thread(void *(*run)(void *));

/* Make a child of fork start with nothing. It has neither its parent's GPU memory, nor its locks or threads. */
void follow_forks(void);
void grant_after_fork(void);
void account_after_fork(void);
void holdings_after_fork(void);
void contexts_after_fork(void);
void turns_after_fork(void);
