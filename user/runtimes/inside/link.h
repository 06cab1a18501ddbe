/*
 * An agent's side of the buffer protocol, for every runtime. This folder runs inside targets: it
 * uses libc alone, and where anything fails, memory included, it gives up and the target goes on.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/memory.h"
#include "maps/managed.h"
#include "symbolize/layout.h"

struct point_list {
    struct managed_point *points;
    size_t count;
};

struct tracked {
    struct tracked *next;
    uintptr_t handle; /* the runtime's */
    uint32_t id;
    uint32_t method_rows, options;
    uint32_t increment_token, test_token; /* for the rewriter */
    uint64_t *counters;
    uint8_t *reasons;
    struct point_list lists[LIST_COUNT];
};

/* `lock` lets one thread talk to the recorder at a time, and the functions below need it. */
struct link {
    pthread_mutex_t lock;
    pthread_mutex_t list_lock; /* held briefly; either lock is enough to read `assemblies` */
    int requests, commands;
    uint32_t options;
    struct managed_buffer *buffer; /* NULL between recordings */
    struct tracked *assemblies;
    struct managed_answer answer;
};

void link_init(struct link *link);

static inline void guard_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds a mutex to the end of the scope. */
#define HOLD(mutex)                                                                                \
    SCOPED(guard_unlock) pthread_mutex_t *held = (pthread_mutex_lock(&(mutex)), &(mutex))

/* Begin a recording: on a socket, which is taken over, or where the environment says. */
bool link_open(struct link *link, int socket, const char *secret);
bool link_open_launched(struct link *link);

/* Ends it. Code that still runs keeps memory to write to, where the counters were. */
void link_close(struct link *link);

/* Makes the recording end soon, with all that is not hit unobserved. */
void link_abandon(struct link *link);

/* False for a refusal. A recorder that does not answer in time is abandoned. */
bool link_ask(struct link *link, enum managed_verb verb, uint32_t assembly, uint64_t number,
              const char *text);

/* Fetches the points of an assembly, and lists it. NULL if it is left out. */
struct tracked *link_track(struct link *link, uintptr_t handle, uintptr_t address,
                           const char *path);
void link_forget(struct link *link, uintptr_t handle);

/* Needs either lock. */
struct tracked *link_find(const struct link *link, uintptr_t handle);

/* Needs no lock. Waits for a command and calls `update`; false at the end of the recording. */
bool link_obey(struct link *link, void (*update)(void));

/* The part of a list that belongs to one method. */
struct point_list tracked_points(const struct tracked *assembly, enum managed_list list,
                                 uint32_t token);

/* NULL for a method that is left out. */
const struct managed_point *tracked_method(const struct tracked *assembly, uint32_t token);

/* Makes each method that has all of `flags` unobserved. */
void tracked_give_up(const struct tracked *assembly, uint32_t flags, enum point_state reason);

#define list_each(point, list)                                                                     \
    for (const struct managed_point /* NOLINT(bugprone-macro-parentheses) */ *point =              \
             (list).points;                                                                        \
         (point) && (point) < (list).points + (list).count; (point)++)
