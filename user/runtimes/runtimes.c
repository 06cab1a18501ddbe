/* The life of a recording's managed part, from finding the runtime to sending the agents home. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "user/runtimes/state.h"

/* For an agent to bring its buffer up to date, or to give its target its code back. */
#define AGENT_PATIENCE (5 * SECOND)

void runtimes_open(struct covtrace *recorder)
{
    recorder->runtimes = memory_allocate(1, sizeof(*recorder->runtimes));
    *recorder->runtimes = (struct runtimes){.listener = -1,
                                            .stop = eventfd(0, EFD_CLOEXEC),
                                            .attaching = PTHREAD_MUTEX_INITIALIZER,
                                            .planning = PTHREAD_MUTEX_INITIALIZER};
}

static bool records_coverage(const struct covtrace *recorder)
{
    return recorder->settings.given.level != COVTRACE_LEVEL_NONE;
}

static bool has_staged_agents(const struct covtrace *recorder)
{
    return recorder->runtimes->listener >= 0;
}

static int listen_for_agents(struct runtimes *runtimes, struct error *error)
{
    SCOPED_MEMORY char *random = staging_random_text();
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length =
        snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "covtrace-%s", random);
    runtimes->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(runtimes->listener, (struct sockaddr *)&address,
             offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
        listen(runtimes->listener, SOMAXCONN))
        return fail_errno(error, "cannot listen for the command's agents");
    runtimes->secret = staging_random_text();
    arrput(runtimes->staging.variables, string_format(MANAGED_ADDRESS_VARIABLE "=%s:%s",
                                                      address.sun_path + 1, runtimes->secret));
    return 0;
}

/* A native command keeps its environment as it is, unless --module says that it starts a runtime.
 */
int runtimes_prepare(struct covtrace *recorder, char ***variables, struct error *error)
{
    struct runtimes *runtimes = recorder->runtimes;
    if (!records_coverage(recorder))
        return 0;
    runtimes->host = staging_find_host(recorder->settings.command[0]);
    bool is_wanted = runtimes->host;
    array_each(glob, recorder->settings.modules)
        is_wanted |= runtime_names_assembly(*glob);
    if (is_wanted && (staging_init(&runtimes->staging, runtimes->host, false, error) ||
                      listen_for_agents(runtimes, error)))
        return -1;
    *variables = runtimes->staging.variables;
    return 0;
}

int runtimes_start(struct covtrace *recorder, struct error *error)
{
    if (!records_coverage(recorder))
        return 0;
    return has_staged_agents(recorder) || recorder->settings.given.pooled
               ? scout_start(recorder, error)
               : 0;
}

bool runtimes_is_assembly(const struct offer *offer)
{
    char magic[2];
    return offer->role == MODULE_LIBRARY &&
           pread(offer->file, magic, sizeof(magic), 0) == sizeof(magic) &&
           memcmp(magic, "MZ", sizeof(magic)) == 0;
}

bool runtimes_own(struct covtrace *recorder, const struct offer *offer)
{
    struct runtimes *runtimes = recorder->runtimes;
    if (!records_coverage(recorder))
        return false;
    if (recorder->settings.command && !has_staged_agents(recorder) && runtime_of_file(offer->path))
        recorder_note(recorder, "a child ran managed code; name its assemblies to record them, as "
                                "in --module 'App*.dll'");
    if (recorder->settings.modules)
        return false;
    const struct managed_runtime *host =
        offer->role == MODULE_LIBRARY ? NULL : runtime_of_host(offer->file);
    if (offer->role == MODULE_TARGET && !recorder->settings.given.pooled && !runtimes->host)
        runtimes->host = host;
    return host || runtimes->host || runtime_owns_file(offer->path);
}

int runtimes_attach(struct covtrace *recorder, pid_t pid, struct error *error)
{
    if (!records_coverage(recorder))
        return 0;
    SCOPED_ARRAY pid_t *family =
        recorder->settings.given.no_follow ? NULL : process_list_family(pid);
    if (!family)
        arrput(family, pid);
    const struct covtrace_options *options = &recorder->settings.given;
    int64_t deadline =
        options->pooled ? clock_now() + options->timeout_ms * MILLISECOND : recorder->deadline;
    bool has_runtime = false;
    array_each(member, family) {
        int outcome = *member == getpid() ? 0 : scout_attach(recorder, *member, deadline, error);
        /* A native program that embeds a runtime is still worth recording without it. */
        if (outcome < 0 && *member == pid && !options->pooled && !recorder->watched)
            return -1;
        if (outcome < 0)
            unwatched_miss(recorder, error);
        has_runtime |= outcome > 0;
    }
    return has_runtime ? scout_start(recorder, error) : 0;
}

void runtimes_flush(struct covtrace *recorder)
{
    int receipt[2];
    if (!recorder->has_managed_code || pipe2(receipt, O_CLOEXEC))
        return;
    pthread_mutex_lock(&recorder->lock);
    array_each(connection, recorder->runtimes->connections)
        if ((*connection)->commands >= 0)
            channel_send((*connection)->commands, "", 1, &(struct descriptors){1, {receipt[1]}}, 0);
    pthread_mutex_unlock(&recorder->lock);
    close(receipt[1]);
    descriptor_wait(receipt[0], POLLIN, clock_now() + AGENT_PATIENCE);
    close(receipt[0]);
}

static void dismiss(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    recorder->runtimes->is_stopping = true;
    array_each(connection, recorder->runtimes->connections)
        shutdown((*connection)->commands >= 0 ? (*connection)->commands : (*connection)->requests,
                 SHUT_RDWR);
}

void runtimes_stop(struct covtrace *recorder)
{
    struct runtimes *runtimes = recorder->runtimes;
    dismiss(recorder);
    eventfd_write(runtimes->stop, 1);
    while (runtimes->scout_count)
        pthread_join(runtimes->scouts[--runtimes->scout_count], NULL);
    unwatched_give_up(recorder, false);
    shutdown(runtimes->listener, SHUT_RDWR);
    int64_t deadline = clock_now() + AGENT_PATIENCE;
    array_each(each, runtimes->connections) {
        struct connection *connection = *each;
        if (!descriptor_wait(connection->requests, POLLRDHUP, deadline))
            recorder_note(recorder, "process %d did not answer; it gets its code back when it does",
                          connection->pid);
        shutdown(connection->requests, SHUT_RDWR);
        pthread_join(connection->thread, NULL);
    }
    LOCK_RECORDER(recorder);
    array_each(connection, runtimes->connections)
        connection_free(*connection);
    arrfree(runtimes->connections);
    if (runtimes->host && !recorder->refusal.kind && !recorder->settings.modules)
        error_format(&recorder->refusal, ERROR_NOTHING_TO_TRACE,
                     "process %d ran no assembly but those of %s; name some with --module",
                     recorder->pid, runtimes->host->name);
    staging_deinit(&runtimes->staging);
}

void runtimes_close(struct covtrace *recorder)
{
    struct runtimes *runtimes = recorder->runtimes;
    runtimes_stop(recorder);
    array_each(assembly, runtimes->assemblies)
        planned_assembly_free(*assembly);
    arrfree(runtimes->assemblies);
    strings_free(runtimes->refused);
    strings_free(runtimes->unread);
    hmfree(runtimes->candidates);
    arrfree(runtimes->expected);
    arrfree(runtimes->early);
    guard_close(&runtimes->listener);
    guard_close(&runtimes->stop);
    free(runtimes->secret);
    free(runtimes);
}
