/* The table of the node's pods. A sidecar's has one, which is made from its options. */
#include <sys/eventfd.h>

#include "user/agent/annotations.h"
#include "user/agent/state.h"

struct pod *pods_find(const struct agent *agent, const char *uid)
{
    array_each(pod, agent->pods)
        if (strcmp(pod->uid, uid) == 0)
            return pod;
    return NULL;
}

struct container *pods_find_container(const struct pod *pod, const char *name)
{
    array_each(container, pod->containers)
        if (strcmp(container->name, name) == 0)
            return container;
    return NULL;
}

static void tell_main_thread(struct agent *agent)
{
    agent->pods_changed = true;
    eventfd_write(agent->wake, 1);
}

static void drop(struct agent *agent, struct pod *pod)
{
    if (pod->containers)
        tell_main_thread(agent);
    pod_deinit(pod);
    arrdelswap(agent->pods, pod - agent->pods);
}

void pods_put(struct agent *agent, json_t *object)
{
    struct pod pod;
    pod_init(&pod, object);
    struct pod *known = pods_find(agent, pod.uid);
    if (pod.problem && !(known && known->problem && !strcmp(known->problem, pod.problem)))
        agent->options->say("pod %s/%s is not recorded: %s", pod.namespace, pod.name, pod.problem);
    if (known)
        drop(agent, known);
    arrput(agent->pods, pod);
    if (pod.containers)
        tell_main_thread(agent);
}

void pods_remove(struct agent *agent, json_t *object)
{
    SCOPED(pod_deinit) struct pod pod;
    pod_init(&pod, object);
    struct pod *known = pods_find(agent, pod.uid);
    if (known)
        drop(agent, known);
}

void pods_replace(struct agent *agent, json_t *objects)
{
    array_each(pod, agent->pods)
        pod->is_stale = true;
    each_element(object, objects)
        pods_put(agent, object);
    for (size_t index = arrlenu(agent->pods); index-- > 0;)
        if (agent->pods[index].is_stale)
            drop(agent, &agent->pods[index]);
    agent->has_listed = true;
    tell_main_thread(agent);
}

int pods_put_sidecar(struct agent *agent, struct error *error)
{
    const struct agent_sidecar *sidecar = &agent->options->sidecar;
    json_t *annotations = json_pack("{ss so}", ANNOTATION_PREFIX "record", "true",
                                    ANNOTATION_PREFIX "workload", field_of_text(sidecar->workload));
    json_t *containers = json_array();
    json_auto_t *objects =
        json_pack("[{s{so so so} s{so}}]", "metadata", "namespace",
                  field_of_text(sidecar->namespace), "name", field_of_text(agent->options->node),
                  "annotations", annotations, "spec", "containers", containers);
    array_each(name, sidecar->containers) {
        if (!annotations_is_name(*name))
            return fail(error, ERROR_USAGE, "--container: '%s' is not a container's name", *name);
        json_array_append_new(containers, json_pack("{ss so}", "name", *name, "image",
                                                    field_of_text(sidecar->image)));
    }
    array_each(pair, sidecar->annotations) {
        const char *value = strchr(*pair, '=');
        SCOPED_MEMORY char *key =
            value ? string_format(ANNOTATION_PREFIX "%.*s", (int)(value - *pair), *pair) : NULL;
        if (!key || json_object_set_new(annotations, key, json_string(value + 1)))
            return fail(error, ERROR_USAGE, "--set: '%s' is not NAME=VALUE, as in level=function",
                        *pair);
    }
    SCOPED(pod_deinit) struct pod trial;
    pod_init(&trial, json_array_get(objects, 0));
    if (trial.problem)
        return fail(error, ERROR_USAGE, "%s", trial.problem);
    pods_replace(agent, objects);
    return 0;
}
