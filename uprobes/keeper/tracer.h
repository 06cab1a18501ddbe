/* Work on a member while it is stopped. */
#pragma once

#include "uprobes/keeper/state.h"
#include "uprobes/remote/remote.h"

/* `member` is NULL for a process that is not one. */
typedef int tracer_work(struct keeper *keeper, struct member *member, struct remote *remote,
                        struct error *error);

/* How long the others wait for a thread that does not stop. */
#define STOP_LIMIT (100 * MILLISECOND)

/*
 * With a `held` thread, the caller is its catcher. Members may come and go meanwhile: the notices
 * are read once the process is stopped, so that `work` knows of every child that has copied its
 * memory. ERROR_TIMED_OUT says that a later try may succeed.
 */
int tracer_run(struct keeper *keeper, pid_t pid, pid_t held, int64_t limit, tracer_work *work,
               struct error *error);

/* eviction.c: both undo the patches first. */
int eviction_end_tenancy(struct keeper *keeper, struct member *member, size_t index,
                         struct remote *remote);
int eviction_end_all(struct keeper *keeper, struct member *member, struct remote *remote,
                     struct error *error);
