/* The table of the node's pods. */
#include <sys/eventfd.h>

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
    agent->wants_review = true;
    eventfd_write(agent->wake, 1);
}

static void drop(struct agent *agent, struct pod *pod)
{
    if (pod->containers)
        tell_main_thread(agent);
    runs_extend_gap(agent, pod);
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
    runs_follow(agent, &pod, known);
    if (known)
        drop(agent, known);
    arrput(agent->pods, pod);
    if (pod.containers)
        tell_main_thread(agent);
}

/* Its last version may be the only one to tell of its last run. */
void pods_remove(struct agent *agent, json_t *object)
{
    pods_put(agent, object);
    drop(agent, &arrlast(agent->pods));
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
