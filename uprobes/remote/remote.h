/*
 * A target's memory and threads, worked on from outside while all its threads are stopped.
 *
 *     resource            owner           released by
 *     the stop            struct remote   remote_terminate(), or the end of the thread that made it
 *     a mapping           its allocator   allocator_release(), in allocators.h
 *
 * Whenever covtrace dies, the target goes on from where it was stopped. Functions that take no
 * struct error fail with errno.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "symbolize/process.h"

struct remote;

/* A wait with a timeout that a stop has restarted. */
struct remote_wait {
    pid_t thread;
    long sleeps;
    int64_t end;
};

struct remote_options {
    pid_t pid;
    pid_t held; /* a thread that the calling thread has stopped already, and keeps; or 0 */
    int64_t deadline;
    struct remote_wait **waits; /* an stb_ds array that the caller keeps between stops; or NULL */
};

/*
 * Stops the process. ERROR_TIMED_OUT says that a later try may succeed. The kernel frees a thread
 * that was slow to stop only when its tracer ends, so the calling thread must end soon afterwards.
 */
int remote_attach(struct remote **remote, const struct remote_options *options,
                  struct error *error);

/* Lets it run on. Harmless on NULL. */
void remote_terminate(struct remote **remote);

struct remote_target {
    pid_t pid;
    size_t thread_count;
    bool has_shadow_stack;
    const struct mapping *mappings; /* stb_ds array, as they were at the first call */
};

const struct remote_target *remote_target(struct remote *remote);

/* The address of a symbol that some module of the process exports, or 0. */
uint64_t remote_lookup(struct remote *remote, const char *name);

/* Both work on read-only memory too. A write within one page happens whole or not at all. */
int remote_read(const struct remote *remote, uint64_t address, void *bytes, size_t size);
int remote_write(const struct remote *remote, uint64_t address, const void *bytes, size_t size);

/*
 * These make system calls in the target, but never one that its seccomp filters might refuse.
 * remote_reserve() maps new shared memory for reading and executing, and returns a descriptor of
 * it.
 */
int remote_reserve(struct remote *remote, uint64_t address, size_t size, const char *name);
int remote_protect(struct remote *remote, uint64_t address, size_t size, int protection);
int remote_unmap(struct remote *remote, uint64_t address, size_t size);

/* Where a thread will go on: when it is released, or when one of its signal handlers returns. */
struct resumption {
    uint64_t ip, sp, flags, rax;
};

/* What `move` changes is written back. Returning false stops the visit, and makes it fail. */
int remote_move_resumptions(struct remote *remote,
                            bool (*move)(struct resumption *resumption, void *context),
                            void *context);
