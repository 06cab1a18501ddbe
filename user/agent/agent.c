/* The agent's main thread: starts its parts, runs them until a signal, and ends them in order. */
#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/channel.h"
#include "base/thread.h"
#include "user/agent/archive.h"
#include "user/agent/state.h"

#define TICK SECOND
#define THOROUGH_INTERVAL (10 * SECOND)
#define EXPIRY_INTERVAL (3600 * SECOND)

enum {
    SOURCE_SIGNALS,
    SOURCE_WAKE,
    SOURCE_BIRTHS,
    SOURCE_WORKERS,
};

struct schedule {
    int64_t tick, thorough, expiry;
};

bool agent_pause(struct agent *agent, int64_t length)
{
    return !descriptor_wait(agent->stopped, POLLIN, clock_now() + length);
}

static void begin_to_stop(struct agent *agent)
{
    agent->stopping = true;
    eventfd_write(agent->stopped, 1);
    array_each(worker, agent->workers)
        workers_stop(*worker);
}

static bool has_worker_in(const struct agent *agent, unsigned states)
{
    array_each(worker, agent->workers)
        if (states & 1U << (*worker)->state)
            return true;
    return false;
}

static bool is_live(void *agent, const char *id)
{
    return workers_find(agent, id);
}

static void keep_house(struct agent *agent, struct schedule *schedule)
{
    int64_t now = clock_now();
    agent->last_round = now;
    bool has_changed = take(agent->pods_changed, false);
    if (has_changed)
        discovery_scan_soon(agent);
    if (has_changed || now >= schedule->tick) {
        bool is_thorough = has_changed || now >= schedule->thorough;
        schedule->tick = now + TICK;
        schedule->thorough = is_thorough ? now + THOROUGH_INTERVAL : schedule->thorough;
        targets_review(agent, is_thorough);
        workers_review(agent);
        server_expire(agent);
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    }
    if (agent->options->retention && agent->has_listed && now >= schedule->expiry) {
        schedule->expiry = now + MIN(EXPIRY_INTERVAL, agent->options->retention);
        archive_expire(agent->options->folder, agent->options->retention, is_live, agent);
    }
    agent->is_ready |= agent->has_listed && !has_worker_in(agent, 1U << WORKER_STARTING);
}

static void serve(struct agent *agent, int signals)
{
    LOCK_AGENT(agent);
    struct schedule schedule = {0};
    while (!agent->stopping || has_worker_in(agent, ~(1U << WORKER_DOWN))) {
        keep_house(agent, &schedule);
        int64_t next = MIN(discovery_work(agent), schedule.tick);
        SCOPED_ARRAY struct pollfd *sources = NULL;
        arrput(sources, ((struct pollfd){agent->stopping ? -1 : signals, POLLIN, 0}));
        arrput(sources, ((struct pollfd){agent->wake, POLLIN, 0}));
        arrput(sources, ((struct pollfd){discovery_descriptor(agent), POLLIN, 0}));
        array_each(worker, agent->workers)
            arrput(sources, ((struct pollfd){(*worker)->socket, POLLIN, 0}));
        pthread_mutex_unlock(&agent->lock);
        poll(sources, arrlenu(sources), clock_timeout(next));
        pthread_mutex_lock(&agent->lock);
        if (sources[SOURCE_SIGNALS].revents)
            begin_to_stop(agent);
        if (sources[SOURCE_WAKE].revents)
            eventfd_read(agent->wake, &(eventfd_t){0});
        for (size_t index = SOURCE_WORKERS; index < arrlenu(sources); index++)
            if (sources[index].revents)
                workers_listen(agent, agent->workers[index - SOURCE_WORKERS]);
    }
}

static int open_parts(struct agent *agent, struct error *error)
{
    const struct agent_options *options = agent->options;
    bool is_sidecar = options->sidecar.containers;
    if (agent->wake < 0 || agent->stopped < 0)
        return fail_errno(error, "cannot start the agent");
    if ((is_sidecar && pods_put_sidecar(agent, error)) ||
        ((!is_sidecar || options->push_url) && client_open(&agent->client, error)))
        return -1;
    return push_open(agent, error) ?: server_open(agent, error);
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
    if (open_parts(agent, error) || archive_claim(&claim, agent->options->folder, error) ||
        discovery_open(agent, error))
        return -1;
    pthread_t watcher;
    bool watches = !agent->options->sidecar.containers;
    if (watches && thread_start(&watcher, watch_run, agent))
        return fail_errno(error, "cannot start a thread");
    serve(agent, signals);
    if (watches)
        pthread_join(watcher, NULL);
    /* When the agent exits its runtime kills what is left, and a keeper must not die at work. */
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    return 0;
}

int agent_run(const struct agent_options *options, struct error *error)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    mallopt(M_ARENA_MAX, 1);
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
    workers_free(&agent);
    array_each(pod, agent.pods)
        pod_deinit(pod);
    arrfree(agent.pods);
    client_close(agent.client);
    guard_close(&agent.wake);
    guard_close(&agent.stopped);
    return status;
}
