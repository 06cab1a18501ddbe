/*
 * The recorder behind include/covtrace.h, and what its parts offer each other.
 *
 * One thread answers the keeper, plans modules, collects hits, calls the consumers and writes
 * checkpoints. `lock` guards what the caller's threads share with it, and is free during planning.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/memory.h"
#include "include/covtrace.h"
#include "maps/buffers.h"
#include "uprobes/keeper/keeper.h"
#include "uprobes/plan.h"
#include "user/recorder/launch.h"
#include "user/store/store.h"

/* covtrace_options, copied: lists are stb_ds arrays. */
struct settings {
    struct covtrace_options given; /* its pointers are not kept */
    char **command, **modules, **test_functions, **traced_functions, **debug_folders;
    struct plan_filter filter;
};

/* What a hit on one site proves. */
struct target {
    uint32_t address;
    uint32_t first_point, point_count;
    uint32_t method; /* that the site is the entry of, or LAYOUT_NONE */
    bool collected;
};

/* A file with sites. Copies of one build share a recorded module. */
struct watched {
    uint32_t module; /* in the recording */
    uint32_t first_slot;
    struct site *sites;
    struct target *targets; /* for each site */
    struct stat status;     /* of the file that was planned */
    uint64_t fingerprint;   /* in a pool, tells the files that may share these sites */
    bool claimed;           /* the keeper has fetched its sites */
    /* With tallies. The outcomes have the slots that follow the sites'. */
    uint32_t *outcome_sites;
    struct plan_term *edge_terms, *call_terms;
    int stub_blocks; /* a file of them, or -1 */
};

struct point_id {
    uint32_t module, point;
};

struct covtrace {
    struct settings settings;
    struct launch launch;
    int64_t deadline;
    struct keeper_handle keeper;
    uint32_t features;
    struct ring_buffer *entries;
    struct stacks *stacks;
    struct runtimes *runtimes;
    struct descriptors maps; /* by enum start_descriptor */
    pid_t pid;
    pthread_t thread;
    bool started, stopped;
    bool interrupted; /* stopped before it had ended by itself */
    atomic_bool cancelled, has_managed_code;
    int phases[COVTRACE_ENDED + 1]; /* eventfds */
    pthread_mutex_t mark_lock;

    pthread_mutex_t lock; /* recursive, so that callbacks may ask for the status */
    enum covtrace_phase phase;
    bool armed;
    bool unsaved; /* something has changed since the last checkpoint */
    struct error failure;
    struct error refusal; /* the best reason so far for having nothing to trace */
    struct buffer_table buffers;
    struct buffer buffer; /* a view of the keeper's; `counters` is NULL when there is none */
    struct hit_counters final_counters;
    uint64_t first_hits_seen, tally_news_seen;
    uint32_t slots_used;
    struct watched *watched;
    struct recording recording;
    bool **methods_hit; /* for each module and method */
    char **refused;     /* in a pool, the builds that could not be planned */
    char **left_out;    /* base names of the modules that were not selected */
    struct covtrace_status totals;
    struct point_id *fresh; /* hit, and not yet told to the consumers */
    struct covtrace_consumer **consumers;
    bool consumers_closed;

    struct {
        uint32_t key;
        struct recorded_process value;
    } * live;
    struct recorded_process *gone;
    uint32_t process_count;

    char *span;                    /* the current one's name, or NULL */
    struct point_id *span_partial; /* its managed points, and those that a signal cut short */

    struct store_writer *writer;
    int64_t next_checkpoint, last_checkpoint;
};

static inline void recorder_unlock(struct covtrace **recorder)
{
    pthread_mutex_unlock(&(*recorder)->lock);
}

/* Holds the lock to the end of the scope. */
#define LOCK_RECORDER(recorder)                                                                    \
    SCOPED(recorder_unlock)                                                                        \
    struct covtrace *locked = (pthread_mutex_lock(&(recorder)->lock), (recorder))

/* The public error is the private one under another name. */
static inline struct error *error_of(struct covtrace_error *error)
{
    return (struct error *)error;
}

/* settings.c */
int settings_init(struct settings *settings, const struct covtrace_options *options,
                  struct error *error);
void settings_deinit(struct settings *settings);
bool settings_select(const struct settings *settings, const char *path, enum module_role role);

/* service.c */
void *service_run(void *argument);
void recorder_note(struct covtrace *recorder, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* tracking.c: the index in `watched`, or -1 for a module that is left out. */
struct offer {
    const char *path;
    int file, root;
    enum module_role role;
    int64_t deadline;
};
int tracking_add(struct covtrace *recorder, const struct offer *offer, struct error *error);
int tracking_plan_command(struct covtrace *recorder, struct error *error);
int tracking_confirm(struct covtrace *recorder, struct error *error);
void tracking_deinit(struct covtrace *recorder);
uint32_t tracking_record_module(struct covtrace *recorder, struct plan *plan, const char *path,
                                const char *identity); /* needs the lock */
void tracking_list_left_out(struct covtrace *recorder, const char *path);
void tracking_note_left_out(struct covtrace *recorder);
struct watched *tracking_find_slot(const struct covtrace *recorder, uint32_t slot);

/* sites.c: sites_assign needs the lock. */
void sites_list(struct watched *watched, const struct settings *settings,
                const struct binary *binary, const struct plan *plan);
int sites_check_room(const struct covtrace *recorder, const struct watched *watched,
                     const struct plan *plan, const char *path, struct error *error);
void sites_assign(struct covtrace *recorder, struct watched *watched, struct plan *plan);

/* Whether there is anything to store. Of a pool's plans, none is watched until a process is. */
static inline bool recorder_has_modules(const struct covtrace *recorder)
{
    return recorder->watched || recorder->has_managed_code;
}

static inline bool recorder_has_results(const struct covtrace *recorder)
{
    return recorder_has_modules(recorder) &&
           (!recorder->settings.given.pooled || recorder->process_count);
}

/* hits.c: all need the lock. */
void hits_add_point(struct covtrace *recorder, struct point_id id);
void hits_collect(struct covtrace *recorder);
enum point_state hits_reason(const struct covtrace *recorder, const struct watched *watched,
                             size_t site);
void hits_apply_reasons(struct covtrace *recorder);
void hits_interrupted(struct covtrace *recorder, uint32_t slot, uint32_t distance);
void hits_end_span(struct covtrace *recorder, enum boundary boundary, uint32_t slot,
                   const char *name);
void hits_save_open_span(struct covtrace *recorder);

/* tallies.c: all need the lock. */
void tallies_prepare(struct covtrace *recorder, struct watched *watched, struct plan *plan);
void tallies_look(struct covtrace *recorder);
void tallies_publish(struct covtrace *recorder);
void tallies_deinit(struct watched *watched);

/* processes.c: all need the lock. */
uint32_t processes_begin(struct covtrace *recorder, pid_t pid, const char *name, bool from_start);
void processes_end(struct covtrace *recorder, uint32_t id);
void processes_add_gap(struct covtrace *recorder, const char *cause, int64_t length);
void processes_restart(struct covtrace *recorder);
void processes_publish(struct covtrace *recorder);
void processes_deinit(struct covtrace *recorder);

/* consumers.c */
void consumers_deliver(struct covtrace *recorder);
void consumers_tell_entry(struct covtrace *recorder, uint32_t slot,
                          const struct covtrace_moment *moment);
void consumers_tell_sample(struct covtrace *recorder, const struct covtrace_moment *moment);
void consumers_close(struct covtrace *recorder);
void consumers_deinit(struct covtrace *recorder);

/* stacks.c: for the recorder's thread. stacks_forget needs the lock, and stacks_stop needs it free.
 */
int stacks_start(struct covtrace *recorder, struct error *error);
void stacks_add_process(struct covtrace *recorder, pid_t pid);
void stacks_prepare(struct covtrace *recorder, const struct offer *offer);
void stacks_forget(struct covtrace *recorder);
void stacks_stop(struct covtrace *recorder);

/* saving.c: all need the lock. */
void saving_refresh(struct covtrace *recorder);
void saving_checkpoint_if_due(struct covtrace *recorder);
