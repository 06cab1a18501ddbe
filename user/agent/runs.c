/* Compares the runs that the API reports of a container with those that the agent has seen. */
#include <sys/param.h>

#include "user/agent/state.h"

enum {
    SEEN_LIMIT = 8, /* the API shows a container's last two runs */
};

static bool was_seen(const struct container *container, const char *id)
{
    array_each(seen, container->seen)
        if (strcmp(*seen, id) == 0)
            return true;
    return false;
}

void runs_see(struct container *container, const char *id)
{
    if (was_seen(container, id))
        return;
    arrput(container->seen, string_copy(id));
    if (arrlenu(container->seen) > SEEN_LIMIT) {
        free(container->seen[0]);
        arrdel(container->seen, 0);
    }
}

static void add_gap(struct agent *agent, const struct container *container, int64_t began,
                    int64_t ended)
{
    SCOPED_MEMORY char *cause =
        string_format("container %s ended before it was armed", container->name);
    journal_add(&agent->journal, container->recording, cause, MAX(began, container->since), ended);
}

/* `known` is the container as it was last heard of, or NULL. */
static void find_missed(struct agent *agent, struct container *container,
                        const struct container *known)
{
    if (known && container->restarts > known->restarts + 1)
        add_gap(agent, container, known->heard, NEVER);
    array_each(run, container->ended) {
        if (run->ended <= container->since || was_seen(container, run->id))
            continue;
        add_gap(agent, container, run->began, run->ended);
        int64_t latest_start = run->began + POD_TIME_GRAIN;
        if (latest_start > container->since)
            journal_miss_start(&agent->journal, container->recording, latest_start);
        runs_see(container, run->id);
    }
}

void runs_follow(struct agent *agent, struct pod *pod, struct pod *known)
{
    /* A pod that was there before the agent may have opted in at any time. */
    int64_t now = clock_wall(), since = known ? now : agent->has_listed ? 0 : agent->down_since;
    pod->refused_since = known && known->problem ? known->refused_since : since ?: now;
    array_each(container, pod->containers) {
        struct container *earlier = known ? pods_find_container(known, container->name) : NULL;
        if (earlier && !json_equal(earlier->recording, container->recording))
            earlier = NULL;
        container->heard = now;
        container->since = earlier ? earlier->since : since;
        container->seen = earlier ? take(earlier->seen, NULL) : NULL;
        find_missed(agent, container, earlier);
        agent->wants_scan |= !container->is_done &&
                             (!earlier || (*container->id && !was_seen(container, container->id)));
    }
}

void runs_extend_gap(struct agent *agent, const struct pod *pod)
{
    if (!pod->problem)
        return;
    json_auto_t *workload =
        json_pack("{ss ss}", "namespace", pod->namespace, "workload", pod->workload);
    journal_add(&agent->journal, workload, "a pod that opted in was refused", pod->refused_since,
                NEVER);
}
