/*
 * The agent's state, and what its parts offer each other.
 *
 * Each recording has a worker process, so that one target's failure or slowness stays its own. The
 * agent reads nothing of a target but /proc. Its main thread must enrol a new container within
 * milliseconds, so neither it nor any holder of `lock` waits for a worker, the disk or the network.
 * Nor is /proc read under the lock: that can wait for seconds while many containers start.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "symbolize/process.h"
#include "user/agent/agent.h"
#include "user/agent/client.h"
#include "user/agent/fields.h"
#include "user/agent/journal.h"
#include "user/agent/placement.h"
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
    uint64_t changes_told; /* of the journal */
    /* Since 1970: when it was started, when told to stop, and until when its hits are stored. */
    int64_t began, stopped_at, stored_until;
};

/* A process of a chosen container, as discovery has read it. */
struct sighting {
    pid_t pid;
    struct process_status status;
    struct placement placement; /* with the pod's uid and the container's name as in `pods` */
};

/* A process that is to be recorded: the first of a container, or one run in it later. */
struct target {
    pid_t pid;
    int handle; /* a pidfd */
    uint64_t start_ticks;
    char *name, *pod, *pod_name, *container;
    struct worker *worker;
    enum {
        TARGET_WAITING, /* for its worker */
        TARGET_ARMING,
        TARGET_STARTING, /* it is to be held at its exec */
        TARGET_RECORDED,
        TARGET_FAILED
    } state;
    bool is_auxiliary, has_executed, from_start;
    bool is_early;   /* it is being handed over ahead of its exec */
    bool owes_start; /* it is a container's first process, and started after its pod opted in */
    int64_t started, unwatched_since; /* since 1970; the second is 0 while it is watched */
    char *problem;
    int64_t next_attempt;
    int64_t gated_until; /* 0 unless it is held at a gate */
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
    bool wants_review, wants_scan, has_listed, is_connected, is_ready;
    struct journal journal;
    /* Since 1970, or 0: the end of the last agent, the last word of a lost API server, this end. */
    int64_t down_since, cut_off_since, stopped_at;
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

/* Brings the gaps that are still open up to now. Needs the lock. */
void agent_extend_gaps(struct agent *agent);

/* clerk.c: clerk_run is a thread. */
void clerk_resume(struct agent *agent);
void *clerk_run(void *context);
void clerk_store(struct agent *agent);

/* runs.c: all need the lock. runs_follow takes from `known`, the pod's last version or NULL. */
void runs_follow(struct agent *agent, struct pod *pod, struct pod *known);
void runs_see(struct container *container, const char *id);
void runs_extend_gap(struct agent *agent, const struct pod *pod);

/* pods.c: all need the lock. */
struct pod *pods_find(const struct agent *agent, const char *uid);
struct container *pods_find_container(const struct pod *pod, const char *name);
void pods_put(struct agent *agent, json_t *object);
void pods_remove(struct agent *agent, json_t *object);
void pods_replace(struct agent *agent, json_t *objects);

/* watch.c: a thread that keeps the pods up to date. */
void *watch_run(void *agent);

/* discovery.c: for the main thread, without the lock. discovery_work returns its next deadline. */
int discovery_open(struct agent *agent, struct error *error);
int discovery_descriptor(const struct agent *agent);
void discovery_scan_soon(struct agent *agent);
int64_t discovery_work(struct agent *agent);
void discovery_close(struct agent *agent);

/* targets.c: all need the lock. */
void targets_add(struct agent *agent, const struct sighting *sighting, bool is_newborn);
void targets_on_exec(struct agent *agent, pid_t pid);
void targets_on_answer(struct agent *agent, const struct worker *worker, json_t *answer);
void targets_on_worker_end(struct agent *agent, const struct worker *worker);
void targets_review(struct agent *agent);
void targets_extend_gaps(struct agent *agent);
bool targets_any_gated(const struct agent *agent);
json_t *targets_list(const struct agent *agent);
void targets_free(struct agent *agent);

/* workers.c: all need the lock. */
struct worker *workers_find(const struct agent *agent, const char *id);
struct worker *workers_want(struct agent *agent, json_t *recording);
void workers_review(struct agent *agent);
void workers_listen(struct agent *agent, struct worker *worker);
void workers_extend_gaps(struct agent *agent);
void workers_stop(struct agent *agent, struct worker *worker);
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
