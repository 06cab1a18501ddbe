/*
 * Closes links in the background. The kernel removes a link's probes, each under the lock that
 * locks_take_turn() is about, and then sleeps for a grace period. Only the sleeps may overlap. So
 * one thread starts a worker for each link, and watches it until it has gone to sleep.
 */
#include "uprobes/keeper/closer.h"

#include <sys/param.h>

#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/perf_links.h"
#include "uprobes/keeper/threads.h"

#define PATIENCE (10 * SECOND)
#define GLANCE (MILLISECOND / 4)
#define TURN_RETRY (10 * MILLISECOND)
#define LONGEST_PAUSE (2 * MILLISECOND)

enum {
    WORKER_LIMIT = 48,
    /* Nanoseconds of CPU time for a probe. A worker that sleeps sooner is waiting for the lock. */
    LEAST_COST = 200,
    USUAL_COST = 1000,
};

struct job {
    struct closer *closer;
    struct link link;
    int tracefs;
    int64_t due; /* until when it waits for a turn */
    bool has_clock;
    clockid_t clock; /* of its worker's CPU time */
};

struct closer {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job **urgent, **patient;
    const struct job *watched;
    int workers;
    bool is_dispatching, is_hurried;
};

struct closer *closer_create(void)
{
    struct closer *closer = memory_allocate(1, sizeof(*closer));
    pthread_mutex_init(&closer->lock, NULL);
    pthread_cond_init(&closer->changed, NULL);
    return closer;
}

static void *work(void *argument)
{
    struct job *job = argument;
    struct closer *closer = job->closer;
    pthread_mutex_lock(&closer->lock);
    job->has_clock = pthread_getcpuclockid(pthread_self(), &job->clock) == 0;
    pthread_mutex_unlock(&closer->lock);

    array_each(descriptor, job->link.descriptors)
        close(*descriptor);
    if (job->link.event)
        perf_event_remove(job->tracefs, job->link.event);
    free(job->link.event);
    arrfree(job->link.descriptors);
    arrfree(job->link.sites);

    pthread_mutex_lock(&closer->lock);
    if (closer->watched == job)
        closer->watched = NULL;
    free(job);
    closer->workers--;
    pthread_cond_broadcast(&closer->changed);
    pthread_mutex_unlock(&closer->lock);
    return NULL;
}

/* Lets go of the lock for that long. */
static void rest(struct closer *closer, int64_t time)
{
    pthread_mutex_unlock(&closer->lock);
    nanosleep(&(struct timespec){.tv_nsec = time}, NULL);
    pthread_mutex_lock(&closer->lock);
}

static void start_and_watch(struct closer *closer, struct job *job)
{
    int64_t least = arrlen(job->link.sites) * LEAST_COST;
    closer->watched = job;
    closer->workers++;
    if (thread_start_detached(work, job)) {
        pthread_mutex_unlock(&closer->lock);
        work(job);
        pthread_mutex_lock(&closer->lock);
    }
    for (int64_t before = -1; closer->watched; rest(closer, GLANCE)) {
        int64_t used = closer->watched->has_clock ? clock_read(closer->watched->clock) : 0;
        if (take(before, used) == used && used > least)
            closer->watched = NULL;
    }
}

static void start_in_turn(struct closer *closer)
{
    struct job *job = closer->patient[0];
    int turn = locks_open();
    bool has_turn = lock_try(turn, LOCK_TURN, 0);
    int64_t pause = TURN_RETRY;
    if (has_turn || closer->is_hurried || clock_now() > job->due) {
        /* The pause lets one that is waiting for a turn have it. */
        pause = closer->is_hurried ? 0 : MIN(LONGEST_PAUSE, arrlen(job->link.sites) * USUAL_COST);
        arrdel(closer->patient, 0);
        start_and_watch(closer, job);
    }
    guard_close(&turn);
    rest(closer, pause);
}

static void *dispatch(void *argument)
{
    struct closer *closer = argument;
    pthread_mutex_lock(&closer->lock);
    while (arrlenu(closer->urgent) || arrlenu(closer->patient)) {
        if (closer->workers == WORKER_LIMIT)
            pthread_cond_wait(&closer->changed, &closer->lock);
        else if (arrlenu(closer->urgent))
            start_and_watch(closer, arrpop(closer->urgent));
        else
            start_in_turn(closer);
    }
    closer->is_dispatching = false;
    pthread_cond_broadcast(&closer->changed);
    pthread_mutex_unlock(&closer->lock);
    return NULL;
}

void closer_add(struct closer *closer, struct link link, int tracefs, bool can_wait)
{
    struct job *job = memory_allocate(1, sizeof(*job));
    *job = (struct job){closer, link, tracefs, .due = clock_now() + PATIENCE};
    pthread_mutex_lock(&closer->lock);
    struct job ***queue = can_wait ? &closer->patient : &closer->urgent;
    arrput(*queue, job);
    bool was_dispatching = take(closer->is_dispatching, true);
    pthread_mutex_unlock(&closer->lock);
    if (!was_dispatching && thread_start_detached(dispatch, closer))
        dispatch(closer);
}

bool closer_is_idle(struct closer *closer)
{
    pthread_mutex_lock(&closer->lock);
    bool idle = !closer->is_dispatching && !closer->workers;
    pthread_mutex_unlock(&closer->lock);
    return idle;
}

void closer_wait(struct closer *closer, bool hurries)
{
    pthread_mutex_lock(&closer->lock);
    closer->is_hurried = hurries;
    while (closer->is_dispatching || closer->workers)
        pthread_cond_wait(&closer->changed, &closer->lock);
    closer->is_hurried = false;
    pthread_mutex_unlock(&closer->lock);
}
