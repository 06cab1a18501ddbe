/* What the agent serves. No path reaches a file but through a recording's id. */
#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <sys/socket.h>

#include "base/file.h"
#include "user/agent/archive.h"
#include "user/agent/messages.h"
#include "user/agent/state.h"

#define HANG_TIME (180 * SECOND)
#define FETCH_TIMEOUT (120 * SECOND)

struct reply reply_say(unsigned status, const char *sentence)
{
    return (struct reply){status, "text/plain; charset=utf-8", string_format("%s\n", sentence), -1};
}

static struct reply reply_json(json_t *value)
{
    SCOPED_MEMORY char *text = json_dumps(value, JSON_INDENT(1));
    json_decref(value);
    return (struct reply){MHD_HTTP_OK, "application/json", string_format("%s\n", text), -1};
}

static struct reply reply_file(int file)
{
    return (struct reply){MHD_HTTP_OK, "application/octet-stream", NULL, file};
}

/* It takes no lock: a restart leaves a gap, and an agent on an overloaded node is only slow. */
static struct reply get_health(struct agent *agent, const char *rest)
{
    (void)rest;
    return clock_now() - agent->last_round < HANG_TIME
               ? reply_say(MHD_HTTP_OK, "ok")
               : reply_say(MHD_HTTP_SERVICE_UNAVAILABLE, "the agent hangs");
}

static struct reply get_readiness(struct agent *agent, const char *rest)
{
    (void)rest;
    LOCK_AGENT(agent);
    if (agent->is_ready && !agent->stopping)
        return reply_say(MHD_HTTP_OK, "ready");
    return reply_say(MHD_HTTP_SERVICE_UNAVAILABLE,
                     agent->has_listed ? "starting or stopping" : "waiting for the API server");
}

static struct reply get_metrics(struct agent *agent, const char *rest)
{
    (void)rest;
    return (struct reply){MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                          metrics_format(agent), -1};
}

static struct reply get_targets(struct agent *agent, const char *rest)
{
    (void)rest;
    LOCK_AGENT(agent);
    return reply_json(targets_list(agent));
}

static struct reply get_gaps(struct agent *agent, const char *rest)
{
    (void)rest;
    LOCK_AGENT(agent);
    if (!agent->has_listed)
        return reply_say(MHD_HTTP_SERVICE_UNAVAILABLE, "waiting for the API server");
    agent_extend_gaps(agent);
    return reply_json(journal_to_json(&agent->journal));
}

static struct reply get_recordings(struct agent *agent, const char *rest)
{
    (void)rest;
    json_auto_t *stored = archive_list(agent->options->folder);
    json_t *rows = json_array();
    LOCK_AGENT(agent);
    array_each(worker, agent->workers) {
        json_t *row = json_copy((*worker)->recording);
        json_t *status = (*worker)->status;
        const char *trouble = field_text(status, "trouble");
        json_object_update_new(row, json_pack("{sb sO* ss*}", "live", true, "totals",
                                              field(status, "totals"), "problem",
                                              *trouble ? trouble : (*worker)->problem));
        json_array_append_new(rows, row);
    }
    each_element(row, stored)
        if (!workers_find(agent, field_text(row, "id")))
            json_array_append(rows, row);
    return reply_json(rows);
}

/* Returns the socket that the answer comes to, or -1 if no worker has more than what is stored. */
static int ask_worker(struct agent *agent, const char *id)
{
    LOCK_AGENT(agent);
    const struct worker *worker = workers_find(agent, id);
    int ends[2];
    if (!worker || worker->state == WORKER_DOWN || worker->state == WORKER_STARTING ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -1;
    agent_extend_gaps(agent);
    json_t *gaps = journal_gaps_of(&agent->journal, worker->recording);
    message_send(worker->socket, json_pack("{sb so}", "fetch", true, "gaps", gaps), ends[1], 0);
    close(ends[1]);
    return ends[0];
}

static struct reply get_recording(struct agent *agent, const char *id)
{
    SCOPED_DESCRIPTOR int socket = ask_worker(agent, id);
    int file = -1;
    json_auto_t *answer =
        socket < 0 ? NULL : message_receive(socket, &file, clock_now() + FETCH_TIMEOUT);
    if (file >= 0)
        return reply_file(file);
    if (socket >= 0 && !json_is_true(field(answer, "empty")))
        return reply_say(MHD_HTTP_SERVICE_UNAVAILABLE,
                         answer ? field_text(answer, "problem")
                                : "the recording's worker is busy or ending; ask again");
    file = archive_open(agent->options->folder, id);
    if (file >= 0)
        return reply_file(file);
    if (errno != ENOENT)
        return reply_say(MHD_HTTP_INTERNAL_SERVER_ERROR, strerror(errno));
    return reply_say(MHD_HTTP_NOT_FOUND,
                     answer ? field_text(answer, "problem") : "nothing is recorded under that id");
}

static struct reply get_profile(struct agent *agent, const char *id)
{
    LOCK_AGENT(agent);
    const struct worker *worker = workers_find(agent, id);
    int file = worker ? fcntl(worker->profile, F_DUPFD_CLOEXEC, 0) : -1;
    if (file >= 0)
        return reply_file(file);
    return reply_say(MHD_HTTP_NOT_FOUND,
                     "there is no profile under that id; the first comes one --profile-interval "
                     "after a pod with covtrace/profile");
}

/* A path that ends in a slash takes an id. */
static const struct route {
    const char *path;
    bool is_public;
    struct reply (*get)(struct agent *agent, const char *rest);
} routes[] = {
    {"/healthz", true, get_health},
    {"/readyz", true, get_readiness},
    {"/metrics", true, get_metrics},
    {"/targets", false, get_targets},
    {"/recordings", false, get_recordings},
    {"/recordings/", false, get_recording},
    {"/gaps", false, get_gaps},
    {"/pprof/", false, get_profile},
};

static const struct route *find_route(const char *path)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++)
        if (*basename(route->path) ? !strcmp(path, route->path)
                                   : text_starts_with(path, route->path))
            return route;
    return NULL;
}

bool routes_is_public(const char *path)
{
    const struct route *route = find_route(path);
    return route && route->is_public;
}

struct reply routes_answer(struct agent *agent, const char *path)
{
    const struct route *route = find_route(path);
    if (route)
        return route->get(agent, path + strlen(route->path));
    return reply_say(MHD_HTTP_NOT_FOUND, "the agent serves /healthz, /readyz, /metrics, /targets, "
                                         "/recordings, /recordings/ID and /pprof/ID");
}
