/* Stops every thread of a process with ptrace, in a way that the process cannot tell. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/channel.h"
#include "base/thread.h"
#include "uprobes/remote/state.h"

struct reaper {
    const pid_t *threads;
    int done;
};

/* An exec waits until the other threads' tracer has reaped them, and blocks ptrace meanwhile. */
static void *reap(void *argument)
{
    const struct reaper *reaper = argument;
    while (!descriptor_wait(reaper->done, POLLIN, clock_now() + 10 * MILLISECOND)) {
        array_each(thread, reaper->threads)
            remote_thread_reap(*thread);
    }
    return NULL;
}

static bool is_known(const struct remote *remote, pid_t id)
{
    array_each(thread, remote->threads)
        if (thread->id == id)
            return true;
    return false;
}

static bool has_memory(pid_t thread)
{
    SCOPED_DESCRIPTOR int maps = process_open(thread, "maps", O_RDONLY);
    return read(maps, &(char){0}, 1) == 1;
}

static int seize_all(struct remote *remote, const pid_t *ids)
{
    array_each(id, ids) {
        if (is_known(remote, *id))
            continue;
        if (*id == remote->options.held || remote_thread_seize(*id) == 0)
            arrput(remote->threads, ((struct remote_thread){.id = *id, .wait_end = NEVER}));
        else if (has_memory(*id))
            return -1;
    }
    return 0;
}

static int seize_beside_reaper(struct remote *remote, const pid_t *ids)
{
    if (arrlenu(ids) <= 1)
        return seize_all(remote, ids);
    SCOPED_DESCRIPTOR int done = eventfd(0, EFD_CLOEXEC);
    pthread_t thread;
    struct reaper reaper = {ids, done};
    if (done < 0 || thread_start(&thread, reap, &reaper))
        return -1;
    int status = seize_all(remote, ids);
    eventfd_write(done, 1);
    pthread_join(thread, NULL);
    return status;
}

/* All are waited for, whatever happens to one: only a stopped thread's call can be restarted. */
static int wait_from(struct remote *remote, size_t first)
{
    int status = 0;
    for (size_t index = arrlenu(remote->threads); index-- > first;) {
        struct remote_thread *thread = &remote->threads[index];
        if (!remote_thread_wait(thread, remote->options.deadline) &&
            !remote_thread_settle(thread, remote->options.deadline))
            wait_mend(remote, thread);
        else if (errno == ESRCH)
            arrdel(remote->threads, index);
        else
            status = -1;
    }
    return status;
}

/* A thread may start another until it is stopped, so the last round is one that finds none. */
static int stop_all(struct remote *remote, struct error *error)
{
    pid_t pid = remote->options.pid;
    for (size_t count = 0;; count = arrlenu(remote->threads)) {
        SCOPED_ARRAY pid_t *ids = process_list_threads(pid);
        array_each(id, ids)
            if (!is_known(remote, *id) && wait_would_be_cut(*id))
                return fail(error, ERROR_TIMED_OUT, "process %d is in the middle of a transfer",
                            pid);
        bool is_refused = seize_beside_reaper(remote, ids),
             is_new = arrlenu(remote->threads) > count;
        if (wait_from(remote, count) || is_refused)
            return fail(error, ERROR_TIMED_OUT,
                        "cannot stop process %d; a debugger may be attached to it", pid);
        if (!is_new || arrlenu(remote->threads) == count)
            return 0;
    }
}

int remote_attach(struct remote **remote, const struct remote_options *options, struct error *error)
{
    SCOPED(remote_terminate) struct remote *made = memory_allocate(1, sizeof(*made));
    *made = (struct remote){.options = *options};
    made->memory = process_open_memory(options->pid);
    if (made->memory >= 0 && stop_all(made, error))
        return -1;
    if (!arrlenu(made->threads) && process_live_thread(options->pid) < 0)
        return fail(error, ERROR_NO_PROCESS, "process %d has exited", options->pid);
    /* After an exec the descriptor reads nothing. */
    if (!arrlenu(made->threads) || pread(made->memory, &(char){0}, 1, 0) == 0)
        return fail(error, ERROR_TIMED_OUT, "cannot open the memory of process %d", options->pid);
    mappings_free(&made->mappings);
    made->target = (struct remote_target){0};
    *remote = take(made, NULL);
    return 0;
}

void remote_terminate(struct remote **remote)
{
    SCOPED_MEMORY struct remote *ending = take(*remote, NULL);
    if (!ending)
        return;
    if (arrlenu(ending->threads))
        waits_remember(ending);
    array_each(thread, ending->threads)
        if (thread->id != ending->options.held)
            remote_thread_release(thread);
    arrfree(ending->threads);
    guard_close(&ending->memory);
    mappings_free(&ending->mappings);
}
