/*
 * What the parts of this folder share. Each agent is answered by a thread of its own, and the
 * scouts meet new ones. The recorder's lock guards what they have in common.
 */
#pragma once

#include "user/runtimes/plan.h"
#include "user/runtimes/runtimes.h"
#include "user/runtimes/staging.h"

/* One build of an assembly, which any number of processes may run. */
struct planned_assembly {
    uint32_t module;          /* in the recording */
    struct managed_plan plan; /* its layout and states have moved to the recording */
    uint8_t *reasons;         /* for each slot, why some process did not watch it */
    bool *is_collected, *is_in_span;
};

/* An assembly in one process. */
struct loaded_assembly {
    struct planned_assembly *planned;
    uint32_t first_slot;
};

struct connection {
    struct covtrace *recorder;
    pid_t pid;
    int requests, commands;
    int waiter; /* gets a byte once the agent is armed; or -1 */
    bool is_launched;
    bool is_late; /* the process ran for a while as a part of the recording, unwatched */
    pthread_t thread;
    atomic_bool has_ended;
    struct managed_buffer *buffer;
    struct loaded_assembly *assemblies; /* by id */
    size_t armed_count;
    uint32_t slots_used;
    uint32_t record; /* of the process, once it has something watched */
    bool has_record, was_armed;
};

/* A process of the recording that the scout looks at, ever more seldom, until it has a runtime. */
struct candidate {
    pid_t key;
    int64_t next_look, pause;
    uint64_t program; /* its inode */
    bool is_present;
};

struct runtimes {
    const struct managed_runtime *host; /* if the target's program is only a runtime's host */
    struct staging staging;
    int listener;
    char *secret;
    int stop; /* an eventfd for the scouts */
    pthread_t scouts[2];
    size_t scout_count;
    bool is_stopping;
    bool has_missed_process; /* one that may have run any of the assemblies */
    struct connection **connections;
    pid_t *expected; /* they have loaded a runtime, and no agent is armed in them yet */
    pid_t *early;    /* their agents were armed before the news of their runtimes came */

    pthread_mutex_t attaching; /* guards the candidates, and is held for a whole attach */
    struct candidate *candidates;

    pthread_mutex_t planning; /* comes before the recorder's lock, and guards the two lists */
    struct planned_assembly **assemblies;
    char **refused; /* identities */
    char **unread;  /* the names, with no extension, of assemblies whose builds are not known */
};

/* connection.c: takes over both descriptors. */
void connection_start(struct connection connection);
void connection_free(struct connection *connection);

/* assemblies.c: NULL for an assembly that is left out. */
struct planned_assembly *assemblies_track(const struct connection *connection, const char *path,
                                          uint64_t address, struct error *error);
void planned_assembly_free(struct planned_assembly *assembly);

/* results.c: all need the lock. */
void results_prepare(struct covtrace *recorder, struct planned_assembly *assembly);
void results_conclude(struct connection *connection);

/* scout.c */
int scout_start(struct covtrace *recorder, struct error *error);

/* 1 if the process has a runtime and is now armed, 0 if there was nothing to do. */
int scout_attach(struct covtrace *recorder, pid_t pid, int64_t deadline, struct error *error);

/* An agent cannot be unloaded, so none is loaded where --module names only native code. */
bool scout_is_wanted(const struct settings *settings, const struct mapping *mappings);

/* unwatched.c: the agent of a process is armed. Needs the lock. */
void unwatched_meet(struct covtrace *recorder, pid_t pid);

/* Accounts for the expected processes that have exited, or else for all. */
void unwatched_give_up(struct covtrace *recorder, bool only_exited);

/* Accounts for a process of the recording whose managed code runs unwatched. */
void unwatched_miss(struct covtrace *recorder, const struct error *error);
