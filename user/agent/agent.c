/* The agent's main thread: starts its parts, runs them until a signal, and ends them in order. */
#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/channel.h"
#include "base/thread.h"
#include "user/agent/archive.h"
#include "user/agent/sidecar.h"
#include "user/agent/state.h"

#define TICK SECOND

enum {
    SOURCE_SIGNALS,
    SOURCE_WAKE,
    SOURCE_BIRTHS,
    SOURCE_WORKERS,
};

bool agent_pause(struct agent *agent, int64_t length)
{
    return !descriptor_wait(agent->stopped, POLLIN, clock_now() + length);
}

void agent_extend_gaps(struct agent *agent)
{
    if (agent->down_since && !agent->is_ready)
        journal_add(&agent->journal, NULL, "the agent was down", agent->down_since, NEVER);
    if (agent->cut_off_since)
        journal_add(&agent->journal, NULL, "the API server did not tell the agent of new pods",
                    agent->cut_off_since, NEVER);
    array_each(pod, agent->pods)
        runs_extend_gap(agent, pod);
    targets_extend_gaps(agent);
    workers_extend_gaps(agent);
}

static void begin_to_stop(struct agent *agent)
{
    LOCK_AGENT(agent);
    agent->stopped_at = agent->stopped_at ?: clock_wall();
    agent->stopping = true;
    eventfd_write(agent->stopped, 1);
    array_each(worker, agent->workers)
        workers_stop(agent, *worker);
}

static bool has_worker_in(const struct agent *agent, unsigned states)
{
    array_each(worker, agent->workers)
        if (states & 1U << (*worker)->state)
            return true;
    return false;
}

/* Returns false once the agent has stopped. */
static bool keep_house(struct agent *agent, int64_t *next_tick)
{
    LOCK_AGENT(agent);
    int64_t now = clock_now();
    agent->last_round = now;
    if (take(agent->wants_review, false) || now >= *next_tick) {
        *next_tick = now + TICK;
        targets_review(agent);
        workers_review(agent);
        server_expire(agent);
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    }
    if (take(agent->wants_scan, false))
        discovery_scan_soon(agent);
    if (!agent->is_ready && agent->has_listed && !has_worker_in(agent, 1U << WORKER_STARTING)) {
        agent_extend_gaps(agent);
        agent->is_ready = true;
    }
    return !agent->stopping || has_worker_in(agent, ~(1U << WORKER_DOWN)) ||
           targets_any_gated(agent);
}

/* Only this thread changes the list of workers and their sockets, so it may read them freely. */
static void serve(struct agent *agent, int signals)
{
    for (int64_t next_tick = 0; keep_house(agent, &next_tick);) {
        int64_t next = discovery_work(agent);
        SCOPED_ARRAY struct pollfd *sources = NULL;
        arrput(sources, ((struct pollfd){agent->stopping ? -1 : signals, POLLIN, 0}));
        arrput(sources, ((struct pollfd){agent->wake, POLLIN, 0}));
        arrput(sources, ((struct pollfd){discovery_descriptor(agent), POLLIN, 0}));
        array_each(worker, agent->workers)
            arrput(sources, ((struct pollfd){(*worker)->socket, POLLIN, 0}));
        poll(sources, arrlenu(sources), clock_timeout(MIN(next, next_tick)));
        if (sources[SOURCE_SIGNALS].revents)
            begin_to_stop(agent);
        if (sources[SOURCE_WAKE].revents)
            eventfd_read(agent->wake, &(eventfd_t){0});
        LOCK_AGENT(agent);
        for (size_t index = SOURCE_WORKERS; index < arrlenu(sources); index++)
            if (sources[index].revents)
                workers_listen(agent, agent->workers[index - SOURCE_WORKERS]);
    }
}

static int open_parts(struct agent *agent, int *claim, struct error *error)
{
    const struct agent_options *options = agent->options;
    bool is_sidecar = options->sidecar.containers;
    if (agent->wake < 0 || agent->stopped < 0)
        return fail_errno(error, "cannot start the agent");
    json_auto_t *own_pod = NULL;
    if ((is_sidecar && sidecar_describe(&own_pod, options, error)) ||
        ((!is_sidecar || options->push_url) && client_open(&agent->client, error)) ||
        push_open(agent, error) || server_open(agent, error) ||
        archive_claim(claim, options->folder, error) || discovery_open(agent, error))
        return -1;
    clerk_resume(agent);
    if (is_sidecar) {
        LOCK_AGENT(agent);
        pods_replace(agent, own_pod);
    }
    return 0;
}

static int run_threads(struct agent *agent, int signals, struct error *error)
{
    void *(*const jobs[])(void *) = {clerk_run, watch_run};
    size_t wanted = agent->options->sidecar.containers ? 1 : COUNT_OF(jobs), count = 0;
    pthread_t threads[COUNT_OF(jobs)];
    while (count < wanted && thread_start(&threads[count], jobs[count], agent) == 0)
        count++;
    int status = count < wanted ? fail_errno(error, "cannot start a thread") : 0;
    if (status)
        begin_to_stop(agent);
    serve(agent, signals);
    while (count)
        pthread_join(threads[--count], NULL);
    clerk_store(agent);
    return status;
}

static int run(struct agent *agent, struct error *error)
{
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGINT);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);
    signal(SIGPIPE, SIG_IGN);
    SCOPED_DESCRIPTOR int signals = signalfd(-1, &ending, SFD_CLOEXEC);
    SCOPED_DESCRIPTOR int claim = -1;
    if (open_parts(agent, &claim, error) || run_threads(agent, signals, error))
        return -1;
    /* When the agent exits its runtime kills what is left, and a keeper must not die at work. */
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    return 0;
}

int agent_run(const struct agent_options *options, struct error *error)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    mallopt(M_ARENA_MAX, 1);
    /* The agent and its workers hold descriptors for each process. */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    struct agent agent = {.options = options,
                          .last_round = clock_now(),
                          .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .stopped = eventfd(0, EFD_CLOEXEC),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    int status = run(&agent, error);
    begin_to_stop(&agent);
    server_close(&agent);
    push_close(&agent);
    discovery_close(&agent);
    targets_free(&agent);
    workers_free(&agent);
    journal_deinit(&agent.journal);
    array_each(pod, agent.pods)
        pod_deinit(pod);
    arrfree(agent.pods);
    client_close(agent.client);
    guard_close(&agent.wake);
    guard_close(&agent.stopped);
    return status;
}
