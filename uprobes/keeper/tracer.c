/* Each stop has a thread of its own, whose end frees whatever was slow to stop. */
#include "uprobes/keeper/tracer.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>

struct job {
    struct keeper *keeper;
    struct remote_options options;
    tracer_work *work;
    struct error *error;
    int status;
};

/* After a vfork two processes run in one memory, and stopping one does not stop the other. */
static int check_alone(struct keeper *keeper, pid_t pid, struct error *error)
{
    struct process_status status;
    bool shares =
        !process_read_status(pid, &status) && !syscall(SYS_kcmp, pid, status.parent, KCMP_VM, 0, 0);
    each_member(member, keeper)
        shares |= member->shares_with && (member->shares_with == pid || member->pid == pid);
    return shares ? fail(error, ERROR_TIMED_OUT, "process %d shares its memory with another", pid)
                  : 0;
}

static int stop_and_work(struct job *job)
{
    struct keeper *keeper = job->keeper;
    pid_t pid = job->options.pid;
    SCOPED(remote_terminate) struct remote *remote = NULL;
    bool was_member = family_find(keeper, pid);
    if (check_alone(keeper, pid, job->error) || remote_attach(&remote, &job->options, job->error))
        return -1;
    if (was_member)
        family_catch_up(keeper);
    struct member *member = family_find(keeper, pid);
    if (was_member && !member)
        return 0;
    return check_alone(keeper, pid, job->error) ?: job->work(keeper, member, remote, job->error);
}

static void *run(void *job)
{
    ((struct job *)job)->status = stop_and_work(job);
    return NULL;
}

int tracer_run(struct keeper *keeper, pid_t pid, pid_t held, int64_t limit, tracer_work *work,
               struct error *error)
{
    struct member *member = family_find(keeper, pid);
    SCOPED_ARRAY struct remote_wait *waits = member ? take(member->waits, NULL) : NULL;
    struct job job = {keeper, {pid, held, clock_now() + limit, &waits}, work, error, -1};
    pthread_t thread;
    if (held)
        run(&job);
    else if (pthread_create(&thread, NULL, run, &job) == 0)
        pthread_join(thread, NULL);
    else
        error_format(error, ERROR_TIMED_OUT, "cannot start a thread");
    member = family_find(keeper, pid);
    if (member)
        member->waits = take(waits, NULL);
    return job.status;
}
