/* Finds the agents, and fetches from several at a time. */
#include "user/agent/fleet.h"

#include <fnmatch.h>
#include <nettle/base64.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "user/agent/agent.h"
#include "user/agent/client.h"
#include "user/agent/fields.h"
#include "user/agent/pod.h"
#include "user/agent/secrets.h"
#include "user/store/merge.h"
#include "user/store/store.h"

#define AGENT_SELECTOR "--selector=app.kubernetes.io/name=covtrace"
#define SIDECAR_LABEL "covtrace/sidecar"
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
    SCOPED_MEMORY char *owned = sentence;
    pthread_mutex_lock(&fleet->lock);
    bool is_new = true;
    array_each(known, *list)
        is_new &= strcmp(*known, sentence) != 0;
    if (is_new)
        arrput(*list, take(owned, NULL));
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

static int get_list(const struct call *call, const char *path, json_t **rows, struct error *error)
{
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    if (get(call, path, "", &answer, error))
        return -1;
    *rows = json_loadb(answer.body, arrlenu(answer.body), 0, NULL);
    return json_is_array(*rows) ? 0 : fail(error, ERROR_BAD_INPUT, "its %s is not a list", path);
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
    const char *container = field_text(row, "container"), *image = field_text(row, "image");
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    SCOPED(recording_deinit) struct recording part = {0};
    if (field(row, "problem"))
        add_once(fleet, &harvest->remarks,
                 string_format("container %s: %s", container, field_text(row, "problem")));
    if (get(call, "/recordings/", field_text(row, "id"), &answer, error))
        return answer.status == HTTP_NOT_FOUND ? 0 : -1;
    if (read_answer(&part, answer.body, error))
        return -1;
    add_once(fleet, &harvest->sources,
             string_format("container %s%s%s", container, *image ? ", image " : "", image));
    pthread_mutex_lock(&fleet->lock);
    if (harvest->recording_count++)
        recording_merge(&harvest->recording, &part);
    else
        harvest->recording = take(part, (struct recording){0});
    pthread_mutex_unlock(&fleet->lock);
    return 0;
}

static void add_gap(struct fleet *fleet, json_t *pod, const char *fault, const struct error *error)
{
    add_once(fleet, &fleet->harvest->gaps,
             string_format("agent %s/%s on node %s %s: %s",
                           field_text(pod, "metadata", "namespace"),
                           field_text(pod, "metadata", "name"), field_text(pod, "spec", "nodeName"),
                           fault, error->message));
}

static int ask(struct call *call, json_t *pod, struct error *error)
{
    struct fleet *fleet = call->fleet;
    json_auto_t *targets = NULL;
    json_auto_t *recordings = NULL;
    if (find_token(call, pod, error) ||
        tunnel_open(&call->tunnel, &fleet->query->kubectl, field_text(pod, "metadata", "namespace"),
                    field_text(pod, "metadata", "name"), find_port(pod), error) ||
        get_list(call, "/targets", &targets, error) ||
        get_list(call, "/recordings", &recordings, error))
        return -1;
    each_element(row, targets)
        if (is_wanted(fleet, row) && field(row, "problem"))
            add_once(fleet, &fleet->harvest->gaps,
                     string_format("pod %s is not being recorded: %s", field_text(row, "pod"),
                                   field_text(row, "problem")));
    each_element(row, recordings) {
        if (!field(row, "workload"))
            return fail(error, ERROR_BAD_INPUT, "it cannot tell whose its recording %s is",
                        field_text(row, "id"));
        if (field_is(row, fleet->namespace, "namespace"))
            add_once(fleet, &fleet->harvest->workloads, string_copy(field_text(row, "workload")));
        if (is_wanted(fleet, row) && fetch(call, row, error))
            add_gap(fleet, pod, "did not give a recording", error);
    }
    return 0;
}

static void *ask_in_turn(void *argument)
{
    struct fleet *fleet = argument;
    for (json_t *pod; (pod = json_array_get(fleet->pods, fleet->next++));) {
        struct call call = {fleet, NULL, {.output = -1}};
        struct error error;
        if (ask(&call, pod, &error))
            add_gap(fleet, pod, "did not answer", &error);
        tunnel_close(&call.tunnel);
        free(call.token);
    }
    return NULL;
}

static int find_agents(struct fleet *fleet, json_t *nodes, struct error *error)
{
    json_auto_t *found = NULL;
    const char *const words[] = {"get", "pods,daemonsets", AGENT_SELECTOR, "--output=json", NULL};
    if (kubectl_read(&found, &fleet->query->kubectl, fleet->query->agent_namespace, words, error))
        return -1;
    json_int_t expected = 0;
    each_element(item, field(found, "items")) {
        expected += field_number(item, "status", "desiredNumberScheduled");
        const char *node = field_text(item, "spec", "nodeName");
        if (*node) {
            json_array_append(fleet->pods, item);
            json_object_set_new(nodes, node, json_true());
        }
    }
    json_int_t missing = expected - (json_int_t)json_object_size(nodes);
    if (missing > 0)
        add_once(fleet, &fleet->harvest->gaps,
                 string_format("%lld of the nodes that should have an agent have none", missing));
    return 0;
}

/* Finds the sidecars, and the replicas that no agent can have seen. */
static int survey_workload(struct fleet *fleet, json_t *nodes, struct error *error)
{
    json_auto_t *found = NULL;
    const char *const words[] = {"get", "pods", "--output=json", NULL};
    if (kubectl_read(&found, &fleet->query->kubectl, fleet->namespace, words, error))
        return -1;
    each_element(item, field(found, "items")) {
        const char *node = field_text(item, "spec", "nodeName");
        SCOPED(pod_deinit) struct pod pod;
        pod_init(&pod, item);
        if (*node && field_is(item, fleet->query->workload, "metadata", "labels", SIDECAR_LABEL))
            json_array_append(fleet->pods, item);
        else if (*node && pod.containers && !field(nodes, node) &&
                 strcmp(pod.workload, fleet->query->workload) == 0)
            add_once(fleet, &fleet->harvest->gaps,
                     string_format("pod %s is not being recorded: node %s has no agent", pod.name,
                                   node));
    }
    return 0;
}

static int gather(struct fleet *fleet, struct error *error)
{
    const struct fleet_query *query = fleet->query;
    json_auto_t *configuration = NULL;
    const char *const words[] = {"config", "view", "--minify", "--output=json", NULL};
    if (!query->namespace && kubectl_read(&configuration, &query->kubectl, NULL, words, error))
        return -1;
    const char *current =
        field_text(json_array_get(field(configuration, "contexts"), 0), "context", "namespace");
    fleet->namespace = query->namespace ?: *current ? current : "default";
    json_auto_t *nodes = json_object();
    if (client_open(&fleet->client, error) || find_agents(fleet, nodes, error) ||
        survey_workload(fleet, nodes, error))
        return -1;
    fleet->harvest->agent_count = json_array_size(fleet->pods);
    pthread_t threads[THREAD_COUNT - 1];
    size_t count = 0;
    while (count < COUNT_OF(threads) && count + 1 < json_array_size(fleet->pods) &&
           thread_start(&threads[count], ask_in_turn, fleet) == 0)
        count++;
    ask_in_turn(fleet);
    while (count)
        pthread_join(threads[--count], NULL);
    return 0;
}

int fleet_collect(struct harvest *harvest, const struct fleet_query *query, struct error *error)
{
    *harvest = (struct harvest){0};
    json_auto_t *pods = json_array();
    json_auto_t *tokens = json_object();
    struct fleet fleet = {.query = query,
                          .pods = pods,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .tokens = tokens,
                          .harvest = harvest};
    int status = gather(&fleet, error);
    client_close(fleet.client);
    return status;
}

void harvest_deinit(struct harvest *harvest)
{
    recording_deinit(&harvest->recording);
    strings_free(harvest->sources);
    strings_free(harvest->gaps);
    strings_free(harvest->remarks);
    strings_free(harvest->workloads);
}
