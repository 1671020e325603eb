/* A thread talks to the arbiter. When the turn ends it holds launches back, waits for queued work, and says DONE. */
#include "turns.h"

#include "contexts.h"
#include "grant.h"
#include "messages.h"
#include "process.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

/* With others waiting, a process gives the turn back once it has had nothing queued for this long. */
enum { IDLE_MS = 3 };
enum { RECONNECT_MS = 1000, POLL_US = 100 };
/* Then a launch goes ahead without a turn. The arbiter may hang, or queued work may be waiting for this very launch. */
enum { PATIENCE_SECONDS = 30 };

static atomic_bool may_launch;
static _Atomic uint64_t entered, left;

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static enum state { UNSTARTED, FREE, WITHOUT_TURN, ASKED, IN_TURN, ENDING } state;
static int arbiter = -1;

void turns_after_fork(void) {
    /* Otherwise the arbiter would not notice the parent's end while the child lives. */
    if (arbiter >= 0) close(arbiter);
    changing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    arbiter = -1, state = UNSTARTED;
    may_launch = false;
    entered = left = 0;
}

/* The caller holds the mutex. */
static void become(enum state next) {
    state = next;
    may_launch = next == FREE || next == IN_TURN;
    pthread_cond_broadcast(&changed);
}

static void move_to(enum state next) {
    LOCKED(changing);
    become(next);
}

/* The caller holds the mutex. With no arbiter, launches run freely. */
static void reconnect(void) {
    if (arbiter >= 0) close(arbiter);
    arbiter = connect_to_arbiter();
    become(arbiter < 0 ? FREE : WITHOUT_TURN);
}

static bool is_launching(void) {
    uint64_t finished = left;
    return entered != finished;
}

static void end_turn(void) {
    for (;;) {
        /* A capture needs its launches to go through, and forbids synchronising. */
        while (is_any_stream_captured()) usleep(POLL_US);
        move_to(ENDING);
        while (is_launching()) usleep(POLL_US);
        if (contexts_synchronize()) break;
        move_to(IN_TURN);
    }
    say(arbiter, DONE);
    move_to(WITHOUT_TURN);
}

static void *follow_arbiter(void *unused) {
    bool in_turn = false, others_wait = false;
    /* The number of launches at the last look, and at the last time that the queue was seen empty. */
    uint64_t seen = 0, finished = 0;
    for (;;) {
        enum message message = hear(arbiter, arbiter < 0 ? RECONNECT_MS : others_wait ? IDLE_MS : -1);
        bool is_idle = false;
        if (message == SILENCE && others_wait) {
            uint64_t now = entered;
            is_idle = now == finished && !is_launching();
            if (!is_idle && now == seen && contexts_synchronize()) finished = now;
            seen = now;
        }
        if (message == HUNG_UP || arbiter < 0) {
            LOCKED(changing);
            reconnect();
            in_turn = others_wait = false;
        } else if (message == GO) {
            move_to(IN_TURN);
            in_turn = true, finished = UINT64_MAX;
        } else if (in_turn && message == OTHERS_WAIT) {
            others_wait = true;
        } else if (in_turn && (message == STOP || is_idle)) {
            end_turn();
            in_turn = others_wait = false;
        }
    }
    return unused;
}

static void start(void) {
    if (!grant()->takes_turns) return become(FREE);
    reconnect();
    if (start_thread(follow_arbiter)) return;
    if (arbiter >= 0) close(arbiter);
    arbiter = -1;
    become(FREE);
}

static void wait_for_turn(void) {
    LOCKED(changing);
    if (state == UNSTARTED) start();
    struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    while (!may_launch) {
        if (state == WITHOUT_TURN) {
            say(arbiter, ASK_TURN);
            state = ASKED;
        }
        if (pthread_cond_timedwait(&changed, &changing, &deadline) == ETIMEDOUT) may_launch = true;
    }
}

void turn_enter(void) {
    /* Count first and look afterwards. `end_turn` does the reverse, so one of the two sees the other. */
    for (entered++; !may_launch; entered++) {
        left++;
        wait_for_turn();
    }
}

void turn_leave(void) { left++; }
