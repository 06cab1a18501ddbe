/*
 * Closes links in the background. The kernel removes a link's probes, each under a lock that every
 * fork on the machine needs, and then sleeps for a grace period. Only the sleeps should overlap:
 * threads that queue on that lock cost a context switch for each probe, and keep forks waiting.
 */
#include "uprobes/keeper/closer.h"

#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/perf_links.h"
#include "uprobes/keeper/threads.h"

enum {
    WORKER_LIMIT = 48,
    LEAST_NANOSECONDS_A_PROBE = 200,
    GLANCE_MICROSECONDS = 250,
};

/* The close that began last. */
struct leader {
    clockid_t clock;   /* of its thread's CPU time */
    int64_t busy_till; /* on that clock; a sleep before then is a wait for the lock */
    uint64_t number;
};

struct job {
    struct link link;
    int tracefs;
};

struct closer {
    pthread_mutex_t lock;
    pthread_cond_t idle;
    struct job *jobs;
    int workers;
    bool takes_turns;

    pthread_mutex_t gate; /* held by the worker that is next, and guards `leader` */
    struct leader leader;
    _Atomic uint64_t running; /* the leader's number, until it has finished */
};

struct closer *closer_create(bool takes_turns)
{
    struct closer *closer = memory_allocate(1, sizeof(*closer));
    closer->takes_turns = takes_turns;
    pthread_mutex_init(&closer->lock, NULL);
    pthread_mutex_init(&closer->gate, NULL);
    pthread_cond_init(&closer->idle, NULL);
    return closer;
}

static void finish(struct job *job)
{
    array_each(descriptor, job->link.descriptors)
        close(*descriptor);
    if (job->link.event)
        perf_event_remove(job->tracefs, job->link.event);
    free(job->link.event);
    arrfree(job->link.descriptors);
    arrfree(job->link.sites);
}

/* Waits until the leader is done or sleeps its grace period, and takes its place. */
static uint64_t take_lead(struct closer *closer, const struct job *job)
{
    struct leader *leader = &closer->leader;
    pthread_mutex_lock(&closer->gate);
    for (int64_t before = -1; closer->running; usleep(GLANCE_MICROSECONDS)) {
        int64_t used = clock_read(leader->clock);
        if (take(before, used) == used && used >= leader->busy_till)
            break;
    }
    pthread_getcpuclockid(pthread_self(), &leader->clock);
    leader->busy_till =
        clock_read(leader->clock) + arrlen(job->link.sites) * LEAST_NANOSECONDS_A_PROBE;
    uint64_t number = closer->running = ++leader->number;
    pthread_mutex_unlock(&closer->gate);
    return number;
}

static void *work(void *argument)
{
    struct closer *closer = argument;
    pthread_mutex_lock(&closer->lock);
    while (arrlenu(closer->jobs)) {
        struct job job = arrpop(closer->jobs);
        pthread_mutex_unlock(&closer->lock);
        int turn = closer->takes_turns ? locks_take_turn(false) : -1;
        uint64_t number = take_lead(closer, &job);
        finish(&job);
        atomic_compare_exchange_strong(&closer->running, &number, 0);
        guard_close(&turn);
        /* Lets one that waits for a turn have it. */
        if (turn >= 0)
            usleep(2000);
        pthread_mutex_lock(&closer->lock);
    }
    if (--closer->workers == 0)
        pthread_cond_broadcast(&closer->idle);
    pthread_mutex_unlock(&closer->lock);
    return NULL;
}

void closer_add(struct closer *closer, struct link link, int tracefs)
{
    pthread_mutex_lock(&closer->lock);
    arrput(closer->jobs, ((struct job){link, tracefs}));
    bool wanted = closer->workers < (closer->takes_turns ? 1 : WORKER_LIMIT);
    closer->workers += wanted;
    pthread_mutex_unlock(&closer->lock);
    if (wanted && thread_start(work, closer))
        work(closer);
}

bool closer_is_idle(struct closer *closer)
{
    pthread_mutex_lock(&closer->lock);
    bool idle = closer->workers == 0;
    pthread_mutex_unlock(&closer->lock);
    return idle;
}

void closer_wait(struct closer *closer)
{
    pthread_mutex_lock(&closer->lock);
    while (closer->workers)
        pthread_cond_wait(&closer->idle, &closer->lock);
    pthread_mutex_unlock(&closer->lock);
}
