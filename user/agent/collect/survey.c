/* Finds the agents. */
#include "user/agent/collect/survey.h"

#include "user/agent/fields.h"
#include "user/agent/pod.h"

#define AGENT_SELECTOR "--selector=app.kubernetes.io/name=covtrace"
#define SIDECAR_LABEL "covtrace/sidecar"

static int find_agents(struct survey *survey, const struct fleet_query *query, json_t *nodes,
                       char ***absences, struct error *error)
{
    json_auto_t *found = NULL;
    const char *const words[] = {"get", "pods,daemonsets", AGENT_SELECTOR, "--output=json", NULL};
    if (kubectl_read(&found, &query->kubectl, query->agent_namespace, words, error))
        return -1;
    json_int_t expected = 0;
    each_element(item, field(found, "items")) {
        expected += field_number(item, "status", "desiredNumberScheduled");
        const char *node = field_text(item, "spec", "nodeName");
        if (*node) {
            json_array_append(survey->agents, item);
            json_object_set_new(nodes, node, json_true());
        }
    }
    json_int_t missing = expected - (json_int_t)json_object_size(nodes);
    if (missing > 0)
        harvest_list(
            absences,
            string_format("%lld of the nodes that should have an agent have none", missing));
    return 0;
}

/* Finds the sidecars, and the replicas that no agent can have seen. */
static int find_replicas(struct survey *survey, const struct fleet_query *query, json_t *nodes,
                         char ***absences, struct error *error)
{
    json_auto_t *found = NULL;
    const char *const words[] = {"get", "pods", "--output=json", NULL};
    if (kubectl_read(&found, &query->kubectl, survey->namespace, words, error))
        return -1;
    each_element(item, field(found, "items")) {
        const char *node = field_text(item, "spec", "nodeName");
        SCOPED(pod_deinit) struct pod pod;
        pod_init(&pod, item);
        if (*node && field_is(item, query->workload, "metadata", "labels", SIDECAR_LABEL))
            json_array_append(survey->agents, item);
        else if (*node && pod_may_run(&pod) && !field(nodes, node) &&
                 strcmp(pod.workload, query->workload) == 0)
            harvest_list(absences,
                         string_format("pod %s is not being recorded: node %s has no agent",
                                       pod.name, node));
    }
    return 0;
}

int survey_init(struct survey *survey, const struct fleet_query *query, char ***absences,
                struct error *error)
{
    *survey = (struct survey){.agents = json_array()};
    json_auto_t *configuration = NULL;
    const char *const words[] = {"config", "view", "--minify", "--output=json", NULL};
    if (!query->namespace && kubectl_read(&configuration, &query->kubectl, NULL, words, error))
        return -1;
    const char *current =
        field_text(json_array_get(field(configuration, "contexts"), 0), "context", "namespace");
    survey->namespace = string_copy(query->namespace ?: *current ? current : "default");
    json_auto_t *nodes = json_object();
    return find_agents(survey, query, nodes, absences, error)
               ?: find_replicas(survey, query, nodes, absences, error);
}

void survey_deinit(struct survey *survey)
{
    free(survey->namespace);
    json_decref(survey->agents);
}
