/* Each stop has a thread of its own, whose end frees whatever was slow to stop. */
#include "uprobes/keeper/tracer.h"

/* How long the others wait for a thread that does not stop. */
#define STOP_LIMIT (100 * MILLISECOND)
#define URGENT_STOP_LIMIT (2 * SECOND)

struct job {
    struct keeper *keeper;
    struct remote_options options;
    tracer_work *work;
    struct error *error;
    int status;
};

static void *run(void *argument)
{
    struct job *job = argument;
    struct keeper *keeper = job->keeper;
    SCOPED(remote_terminate) struct remote *remote = NULL;
    job->options.deadline = clock_now() + (job->options.is_urgent ? URGENT_STOP_LIMIT : STOP_LIMIT);
    bool was_member = family_find(keeper, job->options.pid);
    if (remote_attach(&remote, &job->options, job->error))
        return NULL;
    if (was_member)
        family_catch_up(keeper);
    struct member *member = family_find(keeper, job->options.pid);
    job->status = was_member && !member ? 0 : job->work(keeper, member, remote, job->error);
    return NULL;
}

int tracer_run(struct keeper *keeper, const struct remote_options *options, tracer_work *work,
               struct error *error)
{
    struct job job = {keeper, *options, work, error, -1};
    pthread_t thread;
    if (options->held)
        run(&job);
    else if (pthread_create(&thread, NULL, run, &job) == 0)
        pthread_join(thread, NULL);
    else
        return fail(error, ERROR_TIMED_OUT, "cannot start a thread");
    return job.status;
}
