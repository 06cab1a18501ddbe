/* Starts a worker for each recording that a container wants, and ends those that misbehave. */
#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "user/agent/child.h"
#include "user/agent/messages.h"
#include "user/agent/state.h"

/* A pod's replacement is often moments away, and finds the plan made. */
#define LINGER (10 * SECOND)
#define SILENCE_LIMIT (180 * SECOND)
#define LONGEST_PAUSE (300 * SECOND)

struct worker *workers_find(const struct agent *agent, const char *id)
{
    array_each(worker, agent->workers)
        if (strcmp((*worker)->id, id) == 0)
            return *worker;
    return NULL;
}

static void say_of(const struct agent *agent, const struct worker *worker, const char *sentence)
{
    json_t *recording = worker->recording;
    agent->options->say("%s/%s, container %s: %s", field_text(recording, "namespace"),
                        field_text(recording, "workload"), field_text(recording, "container"),
                        sentence);
}

static void set_problem(struct agent *agent, struct worker *worker, const char *problem)
{
    if (!worker->problem || strcmp(worker->problem, problem) != 0)
        say_of(agent, worker, problem);
    free(take(worker->problem, text_printable(problem)));
}

static void start(struct agent *agent, struct worker *worker)
{
    const struct agent_options *options = agent->options;
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    SCOPED_DESCRIPTOR int own = ends[0];
    SCOPED_DESCRIPTOR int theirs = ends[1];
    json_t *orders = json_pack(
        "{sO ss so sI sI si sI sI}", "recording", worker->recording, "folder", options->folder,
        "node", field_of_text(options->node), "disk_limit", (json_int_t)options->disk_limit,
        "memory_limit", (json_int_t)options->memory_limit, "probe_limit", options->probe_limit,
        "plan_timeout", (json_int_t)options->plan_timeout, "profile_interval",
        (json_int_t)options->profile_interval);
    const char *const arguments[] = {"covtrace", "agent", AGENT_WORKER_FLAG, NULL};
    pid_t pid = message_send(own, orders, -1, 0)
                    ? -1
                    : child_start("/proc/self/exe", arguments, (int[]){theirs, -1, -1});
    if (pid < 0) {
        SCOPED_MEMORY char *problem = string_format("cannot start its worker: %m");
        set_problem(agent, worker, problem);
        return;
    }
    worker->pid = pid;
    worker->socket = take(own, -1);
    worker->state = WORKER_STARTING;
    worker->heard = worker->started = clock_now();
    worker->began = worker->stored_until = clock_wall();
    worker->stopped_at = 0;
    worker->changes_told = 0;
}

static void tell_gaps(struct agent *agent, struct worker *worker)
{
    if (worker->changes_told == agent->journal.changes)
        return;
    json_t *message =
        json_pack("{so}", "gaps", journal_gaps_of(&agent->journal, worker->recording));
    if (message_send(worker->socket, message, -1, 0) == 0)
        worker->changes_told = agent->journal.changes;
}

/* A program that could not be planned runs unwatched, and leaves no recording to say so. */
void workers_extend_gaps(struct agent *agent)
{
    array_each(each, agent->workers)
        if (json_is_true(field((*each)->status, "is_unplanned")))
            journal_add(&agent->journal, (*each)->recording, "a program could not be planned",
                        (*each)->began, NEVER);
}

void workers_stop(struct agent *agent, struct worker *worker)
{
    if (worker->state == WORKER_DOWN || take(worker->state, WORKER_STOPPING) == WORKER_STOPPING)
        return;
    agent_extend_gaps(agent);
    tell_gaps(agent, worker);
    worker->stopped_at = clock_wall();
    shutdown(worker->socket, SHUT_WR);
}

/* Its keeper restores the targets. */
static void end_by_force(struct agent *agent, struct worker *worker, const char *problem)
{
    set_problem(agent, worker, problem);
    kill(worker->pid, SIGKILL);
    json_decref(take(worker->status, NULL));
    worker->heard = clock_now();
}

static void on_end(struct agent *agent, struct worker *worker)
{
    close(take(worker->socket, -1));
    worker->pid = 0;
    workers_extend_gaps(agent);
    json_decref(take(worker->status, NULL));
    targets_on_worker_end(agent, worker);
    if (!worker->stopped_at || worker->stored_until < worker->stopped_at)
        journal_lose(&agent->journal, worker->recording, worker->stored_until);
    agent->wants_review = true;
    if (take(worker->state, WORKER_DOWN) == WORKER_STOPPING)
        return;
    if (!worker->problem)
        set_problem(agent, worker,
                    "its worker died, perhaps of --memory-limit, and will be started again");
    agent->totals.worker_failures++;
    bool was_steady = clock_now() - worker->started > LONGEST_PAUSE;
    worker->pause = was_steady || !worker->pause ? SECOND : MIN(2 * worker->pause, LONGEST_PAUSE);
    worker->next_start = clock_now() + worker->pause;
}

static void on_status(struct agent *agent, struct worker *worker, json_t *status)
{
    if (worker->state == WORKER_STARTING) {
        worker->state = WORKER_READY;
        free(take(worker->problem, NULL));
        agent->wants_review = true;
    }
    const char *trouble = field_text(status, "trouble");
    if (!field_is(worker->status, trouble, "trouble"))
        say_of(agent, worker, *trouble ? trouble : "its recording is being stored");
    json_decref(take(worker->status, json_incref(status)));
}

void workers_listen(struct agent *agent, struct worker *worker)
{
    SCOPED_DESCRIPTOR int file = -1;
    json_auto_t *message = message_receive(worker->socket, &file, 0);
    worker->heard = clock_now();
    if (!message && errno != ETIMEDOUT) {
        on_end(agent, worker);
    } else if (field(message, "status")) {
        on_status(agent, worker, field(message, "status"));
    } else if (field(message, "stored_until")) {
        worker->stored_until = MAX(worker->stored_until, field_number(message, "stored_until"));
    } else if (field(message, "added")) {
        targets_on_answer(agent, worker, message);
    } else if (field(message, "profile")) {
        push_add(agent, worker->recording, field(message, "profile"), file);
        file = take(worker->profile, file);
    } else if (field(message, "news")) {
        say_of(agent, worker, field_text(message, "news"));
    } else if (field(message, "failure")) {
        set_problem(agent, worker, field_text(message, "failure"));
    }
}

struct worker *workers_want(struct agent *agent, json_t *recording)
{
    struct worker *worker = workers_find(agent, field_text(recording, "id"));
    if (!worker) {
        worker = memory_allocate(1, sizeof(*worker));
        *worker = (struct worker){.recording = json_incref(recording),
                                  .id = field_text(recording, "id"),
                                  .socket = -1,
                                  .profile = -1};
        arrput(agent->workers, worker);
        journal_open_page(&agent->journal, recording);
    }
    return worker;
}

static void release(struct worker *worker)
{
    guard_close(&worker->socket);
    guard_close(&worker->profile);
    json_decref(worker->recording);
    json_decref(worker->status);
    free(worker->problem);
    free(worker);
}

/* At the container's own limit the kernel would kill every process in it, keepers too. */
static void keep_within_memory(struct agent *agent)
{
    int64_t total = 0, most = 0;
    struct worker *largest = NULL;
    array_each(worker, agent->workers) {
        int64_t size = field_number((*worker)->status, "memory");
        total += size;
        if (size > most) {
            most = size;
            largest = *worker;
        }
    }
    if (total > agent->options->memory_limit)
        end_by_force(agent, largest,
                     "the workers are over --memory-limit, and this one was the largest; raise "
                     "it, or narrow the recording with covtrace/include or covtrace/level");
}

void workers_review(struct agent *agent)
{
    int64_t now = clock_now();
    array_each(pod, agent->pods)
        array_each(container, pod->containers)
            if (!container->is_done)
                workers_want(agent, container->recording)->wanted = now;
    array_each(target, agent->targets)
        target->worker->wanted = now;
    keep_within_memory(agent);
    int running = 0;
    for (size_t index = arrlenu(agent->workers); index-- > 0;) {
        struct worker *worker = agent->workers[index];
        running += worker->state != WORKER_DOWN;
        if (worker->state == WORKER_DOWN && worker->wanted != now) {
            release(worker);
            arrdel(agent->workers, index);
        } else if (worker->pid && now - worker->heard > SILENCE_LIMIT) {
            end_by_force(agent, worker, "its worker stopped answering, and will be started again");
        } else if (now - worker->wanted > LINGER &&
                   !json_is_true(field(worker->status, "unsaved"))) {
            workers_stop(agent, worker);
        } else if (worker->state == WORKER_READY) {
            tell_gaps(agent, worker);
        }
    }
    array_each(each, agent->workers) {
        struct worker *worker = *each;
        if (worker->state != WORKER_DOWN || now < worker->next_start || agent->stopping)
            continue;
        if (running++ < agent->options->recording_limit)
            start(agent, worker);
        else
            set_problem(agent, worker, "this node is at its --recording-limit; raise it");
    }
}

void workers_free(struct agent *agent)
{
    array_each(worker, agent->workers)
        release(*worker);
    arrfree(agent->workers);
}
