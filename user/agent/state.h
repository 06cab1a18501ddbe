/*
 * The agent's state, and what its parts offer each other.
 *
 * Each recording has a worker process, so that one target's failure or slowness stays its own. The
 * agent reads nothing of a target but /proc. Its main thread must enrol a new container within
 * milliseconds, so neither it nor any holder of `lock` waits for a worker, the disk or the network.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "user/agent/agent.h"
#include "user/agent/client.h"
#include "user/agent/fields.h"
#include "user/agent/pod.h"

struct worker {
    json_t *recording; /* as in struct container */
    const char *id;
    pid_t pid;  /* 0 unless it has a process */
    int socket; /* -1 likewise */
    enum {
        WORKER_DOWN,
        WORKER_STARTING,
        WORKER_READY,
        WORKER_STOPPING
    } state;
    json_t *status; /* the last that it sent */
    char *problem;  /* why it is down, or NULL */
    int profile;    /* a file with its last whole profile, or -1 */
    int64_t heard, wanted, started, next_start, pause;
};

/* A process that was given to a worker: the first of a container, or one run in it later. */
struct target {
    pid_t pid;
    uint64_t start_ticks;
    char *pod, *pod_name, *container;
    struct worker *worker;
    uint32_t flags;
    enum {
        TARGET_ARMING,
        TARGET_STARTING,
        TARGET_RECORDED,
        TARGET_FAILED
    } state;
    bool from_start;
    char *problem;
};

struct agent {
    const struct agent_options *options;
    struct client *client;
    struct discovery *discovery;
    struct server *server;
    struct pusher *pusher;
    int wake;    /* an eventfd for the main thread */
    int stopped; /* an eventfd that is readable once `stopping` is set */
    atomic_bool stopping;
    _Atomic int64_t last_round; /* of the main thread */

    pthread_mutex_t lock; /* guards the rest */
    struct pod *pods;     /* all of the node's */
    bool pods_changed, has_listed, is_connected, is_ready;
    struct worker **workers;
    struct target *targets;
    struct {
        uint64_t api_failures, worker_failures, refused_requests;
        uint64_t pushed, push_retries, pushes_dropped;
    } totals;
};

static inline void agent_unlock(struct agent **agent)
{
    pthread_mutex_unlock(&(*agent)->lock);
}

/* Holds the lock to the end of the scope. */
#define LOCK_AGENT(owner)                                                                          \
    SCOPED(agent_unlock) struct agent *locked = (pthread_mutex_lock(&(owner)->lock), (owner))

/* agent.c: sleeps, unless the agent stops first. Returns false if it does. */
bool agent_pause(struct agent *agent, int64_t length);

/* pods.c: all need the lock. */
struct pod *pods_find(const struct agent *agent, const char *uid);
struct container *pods_find_container(const struct pod *pod, const char *name);
void pods_put(struct agent *agent, json_t *object);
void pods_remove(struct agent *agent, json_t *object);
void pods_replace(struct agent *agent, json_t *objects);
int pods_put_sidecar(struct agent *agent, struct error *error);

/* watch.c: a thread that keeps the pods up to date. */
void *watch_run(void *agent);

/* discovery.c: for the main thread. discovery_work returns when it wants to be called again. */
int discovery_open(struct agent *agent, struct error *error);
int discovery_descriptor(const struct agent *agent);
void discovery_scan_soon(struct agent *agent);
int64_t discovery_work(struct agent *agent);
void discovery_close(struct agent *agent);

/* targets.c: all need the lock. */
void targets_add(struct agent *agent, pid_t pid, const struct pod *pod,
                 const struct container *container, bool before_exec);
void targets_on_answer(struct agent *agent, const struct worker *worker, json_t *answer);
void targets_review(struct agent *agent, bool is_thorough);
void targets_forget(struct agent *agent, const struct worker *worker);
json_t *targets_list(const struct agent *agent);

/* workers.c: all need the lock. */
struct worker *workers_find(const struct agent *agent, const char *id);
void workers_review(struct agent *agent);
void workers_listen(struct agent *agent, struct worker *worker);
void workers_stop(struct worker *worker);
void workers_free(struct agent *agent);

/* server.c */
int server_open(struct agent *agent, struct error *error);
void server_expire(struct agent *agent);
void server_close(struct agent *agent);

/* routes.c: the answer to a GET. It has `text`, which is to be freed, or else a `file`. */
struct reply {
    unsigned status;
    const char *type;
    char *text;
    int file;
};
struct reply reply_say(unsigned status, const char *sentence);
bool routes_is_public(const char *path);
struct reply routes_answer(struct agent *agent, const char *path);

/* metrics.c: Prometheus's text format; to be freed. */
char *metrics_format(struct agent *agent);

/* push.c: push_add needs the lock, and borrows `file`. */
int push_open(struct agent *agent, struct error *error);
void push_add(struct agent *agent, json_t *recording, json_t *interval, int file);
void push_close(struct agent *agent);
