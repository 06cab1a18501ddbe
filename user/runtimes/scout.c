/*
 * Meets agents. Those of a launched command call in as their runtimes start. Besides, the scout
 * looks through the recording's processes for runtimes that have appeared with no agent.
 */
#include <bpf/bpf.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/thread.h"
#include "user/runtimes/state.h"

#define ROUND (100 * MILLISECOND)
#define LONGEST_PAUSE (5 * SECOND)

enum {
    MEMBER_LIMIT = 1 << 15,
};

bool scout_is_wanted(const struct settings *settings, const struct mapping *mappings)
{
    array_each(glob, settings->modules)
        if (runtime_names_assembly(*glob))
            return true;
    array_each(mapping, mappings)
        if (runtime_names_assembly(mapping->path) &&
            settings_select(settings, mapping->path, MODULE_LIBRARY))
            return true;
    return !settings->modules;
}

static int wait_until_armed(struct covtrace *recorder, pid_t pid, int waiter, int64_t deadline,
                            struct error *error)
{
    while (!descriptor_wait(waiter, POLLIN, MIN(deadline, clock_now() + ROUND)))
        if (recorder->cancelled || clock_now() >= deadline)
            return fail(error, ERROR_TIMED_OUT,
                        "the methods of process %d were not rewritten in time; raise --timeout, or "
                        "narrow the plan with --module",
                        pid);
    if (read(waiter, &(char){0}, 1) == 1)
        return 0;
    return process_check(pid, error)
               ?: fail(error, ERROR_ALREADY_TRACED,
                       "the agent in process %d ended the attach; another covtrace may be "
                       "recording it",
                       pid);
}

static int attach(struct covtrace *recorder, const struct managed_runtime *runtime, pid_t pid,
                  bool is_late, int64_t deadline, struct error *error)
{
    int requests[2] = {-1, -1}, waiter[2] = {-1, -1};
    int failed = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, requests) ||
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, waiter);
    SCOPED_DESCRIPTOR int own_end = requests[0];
    SCOPED_DESCRIPTOR int waiting_end = waiter[0];
    SCOPED_DESCRIPTOR int telling_end = waiter[1];
    failed = failed ? fail_errno(error, "cannot attach to process %d", pid)
                    : runtime->attach(pid, requests[1], deadline, error);
    guard_close(&requests[1]);
    if (failed)
        return -1;
    connection_start((struct connection){recorder, pid, take(own_end, -1),
                                         .waiter = take(telling_end, -1), .is_late = is_late});
    return wait_until_armed(recorder, pid, waiting_end, deadline, error);
}

/* A new program is looked at often again. */
static void notice_exec(struct candidate *candidate)
{
    SCOPED_DESCRIPTOR int program = process_open(candidate->key, "exe", O_PATH);
    struct stat status;
    if (fstat(program, &status) == 0 && take(candidate->program, status.st_ino) != status.st_ino)
        *candidate = (struct candidate){candidate->key, .pause = ROUND, .program = status.st_ino};
}

static struct candidate *find_candidate(struct runtimes *runtimes, pid_t pid)
{
    if (hmgeti(runtimes->candidates, pid) < 0)
        hmputs(runtimes->candidates, ((struct candidate){pid, .pause = ROUND}));
    struct candidate *candidate = hmgetp(runtimes->candidates, pid);
    notice_exec(candidate);
    return candidate;
}

static bool is_connected(struct covtrace *recorder, pid_t pid)
{
    LOCK_RECORDER(recorder);
    array_each(connection, recorder->runtimes->connections)
        if ((*connection)->pid == pid && (*connection)->buffer)
            return true;
    return false;
}

/* Such a process has an agent from its start, unless it cannot reach the recorder's socket. */
static bool calls_in(const struct runtimes *runtimes, pid_t pid)
{
    if (!runtimes->secret)
        return false;
    struct stat own, other;
    size_t size;
    SCOPED_DESCRIPTOR int network = process_open(pid, "ns/net", O_RDONLY);
    SCOPED_DESCRIPTOR int file = process_open(pid, "environ", O_RDONLY);
    SCOPED_MEMORY char *environment = file_read(file, ENVIRONMENT_LIMIT, &size);
    /* Of a process that is exiting there is no more to learn. */
    if (!environment || !size || fstat(network, &other) || stat("/proc/self/ns/net", &own))
        return process_live_thread(pid) < 0;
    return own.st_ino == other.st_ino &&
           memmem(environment, size, runtimes->secret, strlen(runtimes->secret));
}

static int look_at(struct covtrace *recorder, struct candidate *candidate, bool is_late,
                   int64_t deadline, struct error *error)
{
    /* Until its exec, a child shows the mappings of its parent's runtime. */
    struct process_status status;
    if (candidate->next_look == NEVER || process_read_status(candidate->key, &status) ||
        !status.has_executed)
        return 0;
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(candidate->key));
    const struct managed_runtime *runtime = runtime_of_mappings(mappings);
    candidate->next_look = clock_now() + candidate->pause;
    candidate->pause = MIN(candidate->pause * 3 / 2, LONGEST_PAUSE);
    if (!runtime || !scout_is_wanted(&recorder->settings, mappings))
        return 0;
    candidate->next_look = NEVER;
    if (calls_in(recorder->runtimes, candidate->key) || is_connected(recorder, candidate->key))
        return 0;
    return attach(recorder, runtime, candidate->key, is_late, deadline, error) ?: 1;
}

int scout_attach(struct covtrace *recorder, pid_t pid, int64_t deadline, struct error *error)
{
    struct runtimes *runtimes = recorder->runtimes;
    pthread_mutex_lock(&runtimes->attaching);
    int outcome = look_at(recorder, find_candidate(runtimes, pid), false, deadline, error);
    pthread_mutex_unlock(&runtimes->attaching);
    return outcome;
}

static pid_t *list_members(struct covtrace *recorder)
{
    int members = recorder->maps.numbers[START_MEMBERS];
    pid_t *pids = NULL, pid;
    size_t steps = 0;
    for (const pid_t *previous = NULL;
         steps++ < MEMBER_LIMIT && !bpf_map_get_next_key(members, previous, &pid);
         previous = &pid) {
        uint32_t flags;
        if (!bpf_map_lookup_elem(members, &pid, &flags) &&
            !(flags & (MEMBER_IGNORED | MEMBER_STARTING)))
            arrput(pids, pid);
    }
    return pids;
}

/* A pool's process is on record from the moment that it is armed, so it has missed nothing. */
static void look_around(struct covtrace *recorder)
{
    struct runtimes *runtimes = recorder->runtimes;
    const struct covtrace_options *options = &recorder->settings.given;
    SCOPED_ARRAY pid_t *members = list_members(recorder);
    pthread_mutex_lock(&runtimes->attaching);
    array_each(pid, members) {
        struct candidate *candidate = find_candidate(runtimes, *pid);
        struct error error;
        candidate->is_present = true;
        if (candidate->next_look <= clock_now() && !recorder->cancelled &&
            look_at(recorder, candidate, !options->pooled,
                    clock_now() + options->timeout_ms * MILLISECOND, &error) < 0)
            unwatched_miss(recorder, &error);
    }
    for (size_t index = hmlenu(runtimes->candidates); index-- > 0;) {
        pid_t pid = runtimes->candidates[index].key;
        if (!take(runtimes->candidates[index].is_present, false) && process_live_thread(pid) < 0)
            (void)hmdel(runtimes->candidates, pid);
    }
    pthread_mutex_unlock(&runtimes->attaching);
}

static void welcome(struct covtrace *recorder)
{
    SCOPED_DESCRIPTOR int socket = accept4(recorder->runtimes->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        (peer.pid == recorder->pid || !recorder->settings.given.no_follow))
        connection_start((struct connection){recorder, peer.pid, take(socket, -1), .waiter = -1,
                                             .is_launched = true});
}

static void reap(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    struct runtimes *runtimes = recorder->runtimes;
    for (size_t index = arrlenu(runtimes->connections); index-- > 0;) {
        struct connection *connection = runtimes->connections[index];
        if (connection->has_ended) {
            pthread_join(connection->thread, NULL);
            connection_free(connection);
            arrdelswap(runtimes->connections, index);
        }
    }
}

static void *patrol(void *context)
{
    struct covtrace *recorder = context;
    while (!descriptor_wait(recorder->runtimes->stop, POLLIN, clock_now() + ROUND)) {
        reap(recorder);
        unwatched_give_up(recorder, true);
        if (descriptor_wait(recorder->phases[COVTRACE_RECORDING], POLLIN, 0))
            look_around(recorder);
    }
    return NULL;
}

/* It has a thread of its own, as a runtime that is starting cannot wait for an attach to end. */
static void *greet(void *context)
{
    struct covtrace *recorder = context;
    struct pollfd sources[] = {{recorder->runtimes->stop, POLLIN, 0},
                               {recorder->runtimes->listener, POLLIN, 0}};
    while (poll(sources, COUNT_OF(sources), -1) <= 0 || !sources[0].revents)
        welcome(recorder);
    return NULL;
}

int scout_start(struct covtrace *recorder, struct error *error)
{
    struct runtimes *runtimes = recorder->runtimes;
    void *(*const jobs[])(void *) = {patrol, greet};
    for (; runtimes->scout_count < 1U + (runtimes->listener >= 0); runtimes->scout_count++)
        if (thread_start(&runtimes->scouts[runtimes->scout_count], jobs[runtimes->scout_count],
                         recorder))
            return fail_errno(error, "cannot start a thread");
    return 0;
}
