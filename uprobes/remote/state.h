/* A stopped process, and what the parts of the remote layer offer each other. */
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "base/clock.h"
#include "base/memory.h"
#include "uprobes/remote/remote.h"
#include "uprobes/remote/thread.h"

/* The kernel's own results for a system call that is to be made again. */
enum {
    RESTART_IF_ALLOWED = -512,
    RESTART_IF_NO_HANDLER = -514,
    RESTART_BY_BLOCK = -516,
};

struct remote {
    struct remote_options options;
    struct remote_thread *threads;
    int memory;
    struct remote_target target;
    struct mapping *mappings;
};

/* Whether the running thread sleeps in a call that a stop would make return half done. */
bool wait_would_be_cut(pid_t thread);

/* Makes a stopped thread go on with the call that the stop has interrupted. */
void wait_mend(struct remote *remote, struct remote_thread *thread);
void waits_remember(const struct remote *remote);

/* Makes it transfer the rest of its buffer, and return the sum, once it is released. */
void remote_finish_call(struct remote *remote, struct remote_thread *thread);

/* Whether every seccomp filter of the stopped thread lets the call through. */
bool seccomp_allows(pid_t thread, const struct seccomp_data *call);
uint32_t seccomp_run(const struct sock_filter *program, size_t length,
                     const struct seccomp_data *call);

/* Opens the new memfd that the thread has as `number`, and fixes its size for good. */
int remote_open_memfd(pid_t thread, long number, size_t size);

/* The value of a field of /proc/THREAD/status, to be freed; NULL if there is none. */
char *remote_status_field(pid_t thread, const char *name);
