/* Closes links in the background. */
#include "uprobes/keeper/closer.h"

#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/perf_links.h"
#include "uprobes/keeper/threads.h"

enum {
    WORKER_LIMIT = 48,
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
};

struct closer *closer_create(bool takes_turns)
{
    struct closer *closer = memory_allocate(1, sizeof(*closer));
    closer->takes_turns = takes_turns;
    pthread_mutex_init(&closer->lock, NULL);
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

static void *work(void *argument)
{
    struct closer *closer = argument;
    pthread_mutex_lock(&closer->lock);
    while (arrlenu(closer->jobs)) {
        struct job job = arrpop(closer->jobs);
        pthread_mutex_unlock(&closer->lock);
        int turn = closer->takes_turns ? locks_take_turn(false) : -1;
        finish(&job);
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
