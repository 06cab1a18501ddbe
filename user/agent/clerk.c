/*
 * The agent's own work on the disk, in a thread: it stores the journal and expires recordings.
 *
 * The stored journal says until when it, and every recording, is complete. However the agent ends,
 * the next one takes the time since then for a gap.
 */
#include <sys/param.h>

#include "user/agent/archive.h"
#include "user/agent/state.h"

#define INTERVAL (30 * SECOND)
#define EXPIRY_INTERVAL (3600 * SECOND)

void clerk_resume(struct agent *agent)
{
    json_auto_t *stored = archive_read_journal(agent->options->folder);
    json_auto_t *recordings = stored ? NULL : archive_list(agent->options->folder);
    int64_t until = field_number(stored, "until");
    each_element(row, recordings)
        until = MIN(until ?: NEVER, MAX(field_number(row, "saved"), 1) * SECOND);
    LOCK_AGENT(agent);
    journal_init(&agent->journal, agent->options->node, stored, until);
    agent->down_since = until;
}

static json_t *take_snapshot(struct agent *agent)
{
    LOCK_AGENT(agent);
    int64_t until = agent->stopped_at ?: clock_wall();
    array_each(worker, agent->workers)
        if ((*worker)->state != WORKER_DOWN)
            until = MIN(until, (*worker)->stored_until);
    /* Until it is ready, the agent has not learnt what ran while it was down. */
    if (!agent->is_ready && agent->down_since)
        until = agent->down_since;
    agent_extend_gaps(agent);
    json_t *snapshot = journal_to_json(&agent->journal);
    json_object_set_new(snapshot, "until", json_integer(until));
    return snapshot;
}

void clerk_store(struct agent *agent)
{
    json_auto_t *snapshot = take_snapshot(agent);
    /* On a full disk the earlier journal stays, and makes the next gap longer. */
    archive_store_journal(agent->options->folder, snapshot, &(struct error){0});
}

static bool is_live(void *context, const char *id)
{
    struct agent *agent = context;
    LOCK_AGENT(agent);
    array_each(pod, agent->pods)
        array_each(container, pod->containers)
            if (!container->is_done && field_is(container->recording, id, "id"))
                return true;
    return !agent->has_listed || workers_find(agent, id);
}

struct remains {
    struct agent *agent;
    json_t *stored;
};

static bool remains(void *context, const char *id)
{
    const struct remains *remains = context;
    each_element(row, remains->stored)
        if (field_is(row, id, "id"))
            return true;
    return workers_find(remains->agent, id);
}

/* Returns false if it is too early to tell what is live. */
static bool expire(struct agent *agent)
{
    const struct agent_options *options = agent->options;
    archive_expire(options->folder, options->retention, is_live, agent);
    json_auto_t *stored = archive_list(options->folder);
    LOCK_AGENT(agent);
    if (agent->is_ready)
        journal_expire(&agent->journal, clock_wall() - options->retention, remains,
                       &(struct remains){agent, stored});
    return agent->is_ready;
}

void *clerk_run(void *context)
{
    struct agent *agent = context;
    int64_t retention = agent->options->retention, next_expiry = retention ? 0 : NEVER;
    do {
        clerk_store(agent);
        if (clock_now() >= next_expiry && expire(agent))
            next_expiry = clock_now() + MIN(EXPIRY_INTERVAL, retention);
    } while (agent_pause(agent, INTERVAL));
    return NULL;
}
