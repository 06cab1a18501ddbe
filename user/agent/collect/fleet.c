/* Fetches from the agents, several at a time. */
#include "user/agent/collect/fleet.h"

#include <fnmatch.h>
#include <nettle/base64.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "user/agent/agent.h"
#include "user/agent/client.h"
#include "user/agent/collect/survey.h"
#include "user/agent/fields.h"
#include "user/agent/secrets.h"
#include "user/store/store.h"

#define TOKEN_VOLUME "covtrace-token"
#define PORT_NAME "covtrace"

enum {
    THREAD_COUNT = 16,
    ANSWER_LIMIT = 1 << 30,
    HTTP_NOT_FOUND = 404,
};

struct fleet {
    const struct fleet_query *query;
    const char *namespace;
    struct client *client;
    json_t *pods;
    atomic_size_t next;

    pthread_mutex_t lock;
    json_t *tokens; /* by the namespace and name of their secret */
    struct harvest *harvest;
};

/* One agent, for as long as it is being asked. */
struct call {
    struct fleet *fleet;
    char *token;
    struct tunnel tunnel;
};

/* Takes over `sentence`. */
static void add_once(struct fleet *fleet, char ***list, char *sentence)
{
    pthread_mutex_lock(&fleet->lock);
    harvest_list(list, sentence);
    pthread_mutex_unlock(&fleet->lock);
}

static int read_secret(struct fleet *fleet, const char *namespace, const char *name,
                       const char *key, struct error *error)
{
    json_auto_t *secret = NULL;
    SCOPED_MEMORY char *object = string_format("secret/%s", name);
    const char *const words[] = {"get", object, "--output=json", NULL};
    if (kubectl_read(&secret, &fleet->query->kubectl, namespace, words, error))
        return -1;
    const char *encoded = field_text(secret, "data", "token");
    size_t length = strlen(encoded);
    SCOPED_MEMORY char *text = memory_allocate(length + 1, 1);
    SCOPED_MEMORY char *token = NULL;
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    base64_decode_update(&decoder, &length, (uint8_t *)text, length, encoded);
    if (secrets_parse_token(&token, text, object, error))
        return -1;
    return json_object_set_new(fleet->tokens, key, json_string(token));
}

/* A pod is sent only a secret that it mounts, so one that poses as an agent learns nothing. */
static int find_token(struct call *call, json_t *pod, struct error *error)
{
    struct fleet *fleet = call->fleet;
    if (fleet->query->token_file)
        return secrets_read_token(&call->token, fleet->query->token_file, error);
    const char *namespace = field_text(pod, "metadata", "namespace");
    json_t *volume = field_find_named(field(pod, "spec", "volumes"), TOKEN_VOLUME);
    const char *name = field_text(volume, "secret", "secretName");
    if (!*name)
        return fail(error, ERROR_BAD_INPUT,
                    "it has no secret as its volume " TOKEN_VOLUME "; give --token-file");
    SCOPED_MEMORY char *key = string_format("%s/%s", namespace, name);
    pthread_mutex_lock(&fleet->lock);
    int status = field(fleet->tokens, key) ? 0 : read_secret(fleet, namespace, name, key, error);
    call->token = string_copy(field_text(fleet->tokens, key));
    pthread_mutex_unlock(&fleet->lock);
    return status;
}

static int find_port(json_t *pod)
{
    static const char *const kinds[] = {"containers", "initContainers"};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        each_element(container, field(pod, "spec", kinds[kind])) {
            json_t *port = field_find_named(field(container, "ports"), PORT_NAME);
            if (port)
                return (int)field_number(port, "containerPort");
        }
    }
    return AGENT_PORT;
}

static int get(const struct call *call, const char *path, const char *id,
               struct client_answer *answer, struct error *error)
{
    SCOPED_MEMORY char *escaped = client_escape(call->fleet->client, id);
    SCOPED_MEMORY char *url =
        string_format("http://127.0.0.1:%d%s%s", call->tunnel.port, path, escaped);
    struct client_request request = {.url = url,
                                     .token = call->token,
                                     .timeout = call->fleet->query->kubectl.timeout,
                                     .limit = ANSWER_LIMIT};
    return client_send(call->fleet->client, &request, answer, error);
}

static int get_json(const struct call *call, const char *path, json_type type, json_t **value,
                    struct error *error)
{
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    if (get(call, path, "", &answer, error))
        return -1;
    *value = json_loadb(answer.body, arrlenu(answer.body), 0, NULL);
    if (*value && json_typeof(*value) == type)
        return 0;
    return fail(error, ERROR_BAD_INPUT, "its %s is not what an agent serves", path);
}

static bool passes(const char *glob, json_t *value)
{
    return !glob || !json_is_string(value) || fnmatch(glob, json_string_value(value), 0) == 0;
}

static bool is_wanted(const struct fleet *fleet, json_t *row)
{
    return field_is(row, fleet->namespace, "namespace") &&
           field_is(row, fleet->query->workload, "workload") &&
           passes(fleet->query->container, field(row, "container")) &&
           passes(fleet->query->image, field(row, "image"));
}

static int read_answer(struct recording *recording, const char *bytes, struct error *error)
{
    SCOPED_DESCRIPTOR int file = memfd_create("recording", MFD_CLOEXEC);
    SCOPED_MEMORY char *path = string_format("/proc/self/fd/%d", file);
    if (write(file, bytes, arrlenu(bytes)) != arrlen(bytes))
        return fail_errno(error, "cannot hold its recording");
    return store_read(recording, path, error);
}

static int fetch(const struct call *call, json_t *row, struct error *error)
{
    struct fleet *fleet = call->fleet;
    struct harvest *harvest = fleet->harvest;
    const char *container = field_text(row, "container");
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    SCOPED(recording_deinit) struct recording part = {0};
    if (field(row, "problem"))
        add_once(fleet, &harvest->remarks,
                 string_format("container %s: %s", container, field_text(row, "problem")));
    if (get(call, "/recordings/", field_text(row, "id"), &answer, error))
        return answer.status == HTTP_NOT_FOUND ? 0 : -1;
    if (read_answer(&part, answer.body, error))
        return -1;
    pthread_mutex_lock(&fleet->lock);
    harvest_add_recording(harvest, row, &part);
    pthread_mutex_unlock(&fleet->lock);
    return 0;
}

static void add_absence(struct fleet *fleet, json_t *pod, const char *fault,
                        const struct error *error)
{
    add_once(fleet, &fleet->harvest->absences,
             string_format("agent %s/%s on node %s %s: %s",
                           field_text(pod, "metadata", "namespace"),
                           field_text(pod, "metadata", "name"), field_text(pod, "spec", "nodeName"),
                           fault, error->message));
}

/* It comes after the recordings, so that it covers all their time. */
static int fetch_gaps(const struct call *call, struct error *error)
{
    struct fleet *fleet = call->fleet;
    json_auto_t *journal = NULL;
    if (get_json(call, "/gaps", JSON_OBJECT, &journal, error))
        return -1;
    pthread_mutex_lock(&fleet->lock);
    each_element(page, field(journal, "pages"))
        if (!field(page, "workload") || is_wanted(fleet, page))
            harvest_add_page(fleet->harvest, page, field_text(journal, "node"));
    pthread_mutex_unlock(&fleet->lock);
    return 0;
}

static int ask(struct call *call, json_t *pod, struct error *error)
{
    struct fleet *fleet = call->fleet;
    json_auto_t *targets = NULL;
    json_auto_t *recordings = NULL;
    if (find_token(call, pod, error) ||
        tunnel_open(&call->tunnel, &fleet->query->kubectl, field_text(pod, "metadata", "namespace"),
                    field_text(pod, "metadata", "name"), find_port(pod), error) ||
        get_json(call, "/targets", JSON_ARRAY, &targets, error) ||
        get_json(call, "/recordings", JSON_ARRAY, &recordings, error))
        return -1;
    each_element(row, targets)
        if (is_wanted(fleet, row) && field(row, "problem"))
            add_once(fleet, &fleet->harvest->absences,
                     string_format("pod %s is not being recorded: %s", field_text(row, "pod"),
                                   field_text(row, "problem")));
    each_element(row, recordings) {
        if (!field(row, "workload"))
            return fail(error, ERROR_BAD_INPUT, "it cannot tell whose its recording %s is",
                        field_text(row, "id"));
        if (field_is(row, fleet->namespace, "namespace"))
            add_once(fleet, &fleet->harvest->workloads, string_copy(field_text(row, "workload")));
        if (is_wanted(fleet, row) && fetch(call, row, error))
            add_absence(fleet, pod, "did not give a recording", error);
    }
    return fetch_gaps(call, error);
}

static void *ask_in_turn(void *argument)
{
    struct fleet *fleet = argument;
    for (json_t *pod; (pod = json_array_get(fleet->pods, fleet->next++));) {
        struct call call = {fleet, NULL, {.output = -1}};
        struct error error;
        if (ask(&call, pod, &error))
            add_absence(fleet, pod, "did not answer", &error);
        tunnel_close(&call.tunnel);
        free(call.token);
    }
    return NULL;
}

static void ask_all(struct fleet *fleet)
{
    pthread_t threads[THREAD_COUNT - 1];
    size_t count = 0;
    while (count < COUNT_OF(threads) && count + 1 < json_array_size(fleet->pods) &&
           thread_start(&threads[count], ask_in_turn, fleet) == 0)
        count++;
    ask_in_turn(fleet);
    while (count)
        pthread_join(threads[--count], NULL);
}

int fleet_collect(struct harvest *harvest, const struct fleet_query *query, struct error *error)
{
    *harvest = (struct harvest){0};
    SCOPED(survey_deinit) struct survey survey;
    struct client *client;
    if (survey_init(&survey, query, &harvest->absences, error) || client_open(&client, error))
        return -1;
    harvest->agent_count = json_array_size(survey.agents);
    json_auto_t *tokens = json_object();
    ask_all(&(struct fleet){.query = query,
                            .namespace = survey.namespace,
                            .client = client,
                            .pods = survey.agents,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .tokens = tokens,
                            .harvest = harvest});
    client_close(client);
    return 0;
}
