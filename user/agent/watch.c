/* Lists the node's pods and watches them. While the API server is away, the last list stands. */
#include <malloc.h>
#include <sys/param.h>

#include "user/agent/secrets.h"
#include "user/agent/state.h"

#define LIST_TIMEOUT (60 * SECOND)
#define SHORTEST_PAUSE (SECOND / 2)
#define LONGEST_PAUSE (16 * SECOND)

enum {
    LIST_LIMIT = 64 << 20,
    EVENT_LIMIT = 4 << 20,
    WATCH_SECONDS = 300,
    HTTP_GONE = 410,
};

struct watch {
    struct agent *agent;
    char *version; /* to go on from; NULL when a list is needed */
    int64_t heard; /* since 1970 */
    struct error failure;
    bool has_expired;
};

static int ask(struct watch *watch, const char *query, struct client_request request,
               struct client_answer *answer, struct error *error)
{
    struct agent *agent = watch->agent;
    /* The kubelet replaces the token before it expires. */
    SCOPED_MEMORY char *token = NULL;
    if (secrets_read_token(&token, agent->options->api_token_file, error))
        return -1;
    SCOPED_MEMORY char *node = client_escape(agent->client, agent->options->node);
    SCOPED_MEMORY char *url = string_format("%s/api/v1/pods?fieldSelector=spec.nodeName%%3D%s%s",
                                            agent->options->api, node, query);
    request.url = url;
    request.token = token;
    request.authority = agent->options->api_authority;
    request.cancelled = &agent->stopping;
    return client_send(agent->client, &request, answer, error);
}

static void note_version(struct watch *watch, json_t *object)
{
    const char *version = field_text(object, "metadata", "resourceVersion");
    free(take(watch->version, client_escape(watch->agent->client, version)));
    watch->heard = clock_wall();
}

static int list_pods(struct watch *watch, struct error *error)
{
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    struct client_request request = {.timeout = LIST_TIMEOUT, .limit = LIST_LIMIT};
    if (ask(watch, "", request, &answer, error))
        return -1;
    json_auto_t *pods = json_loadb(answer.body, arrlenu(answer.body), JSON_ALLOW_NUL, NULL);
    if (!field_is(pods, "PodList", "kind"))
        return fail(error, ERROR_BAD_INPUT, "its answer is not a list of pods");
    note_version(watch, pods);
    LOCK_AGENT(watch->agent);
    pods_replace(watch->agent, field(pods, "items"));
    agent_extend_gaps(watch->agent);
    watch->agent->cut_off_since = 0;
    if (!take(watch->agent->is_connected, true) && watch->agent->totals.api_failures)
        watch->agent->options->say("the API server answers again");
    return 0;
}

static bool on_event(void *context, const char *line, size_t length)
{
    struct watch *watch = context;
    json_auto_t *event = json_loadb(line, length, JSON_ALLOW_NUL, NULL);
    json_t *object = field(event, "object");
    if (!object || field_is(event, "ERROR", "type")) {
        watch->has_expired = field_number(object, "code") == HTTP_GONE;
        error_format(&watch->failure, ERROR_BAD_INPUT, "%s",
                     object ? field_text(object, "message")
                            : "it sent something other than an event");
        return false;
    }
    note_version(watch, object);
    LOCK_AGENT(watch->agent);
    if (field_is(event, "DELETED", "type"))
        pods_remove(watch->agent, object);
    else if (!field_is(event, "BOOKMARK", "type"))
        pods_put(watch->agent, object);
    return true;
}

/* Agents that started together must not come back together. */
static int64_t spread(int64_t length)
{
    return length + (int64_t)((double)length * arc4random_uniform(1024) / 1024);
}

static int watch_pods(struct watch *watch, struct error *error)
{
    int seconds = (int)spread(WATCH_SECONDS);
    SCOPED_MEMORY char *query =
        string_format("&watch=true&allowWatchBookmarks=true&resourceVersion=%s&timeoutSeconds=%d",
                      watch->version, seconds);
    struct client_request request = {.timeout = seconds * SECOND + LIST_TIMEOUT,
                                     .limit = EVENT_LIMIT,
                                     .on_line = on_event,
                                     .context = watch};
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    int status = ask(watch, query, request, &answer, error);
    if (take(watch->failure.kind, ERROR_NONE))
        error_format(error, ERROR_BAD_INPUT, "%s", watch->failure.message);
    /* A list does not show the pods that have come and gone since the last event. */
    if (status && !watch->agent->stopping) {
        free(take(watch->version, NULL));
        LOCK_AGENT(watch->agent);
        watch->agent->cut_off_since = watch->heard;
    }
    return take(watch->has_expired, false) || answer.status == HTTP_GONE ? 0 : status;
}

static void report(struct agent *agent, const struct error *error)
{
    LOCK_AGENT(agent);
    if (take(agent->is_connected, false) | !agent->totals.api_failures++)
        agent->options->say("cannot watch pods through the API server, and will keep trying: %s",
                            error->message);
}

void *watch_run(void *agent)
{
    struct watch watch = {.agent = agent};
    for (int64_t pause = SHORTEST_PAUSE;;) {
        struct error error;
        int status = watch.version ? 0 : list_pods(&watch, &error);
        malloc_trim(0);
        int64_t began = clock_now();
        status = status ?: watch_pods(&watch, &error);
        if (status && !watch.agent->stopping)
            report(agent, &error);
        bool was_steady = clock_now() - began > LONGEST_PAUSE;
        pause = was_steady ? SHORTEST_PAUSE : pause;
        if (!agent_pause(agent, was_steady && !status ? 0 : spread(pause)))
            break;
        pause = MIN(pause * 2, LONGEST_PAUSE);
    }
    free(watch.version);
    return NULL;
}
