/* The processes that have been given to workers, and how each has fared. */
#include "include/covtrace.h"
#include "symbolize/process.h"
#include "user/agent/children.h"
#include "user/agent/state.h"

static bool is_alive(const struct target *target, struct process_status *status)
{
    return !process_read_status(target->pid, status) &&
           status->start_ticks == target->start_ticks && process_live_thread(target->pid) > 0;
}

static void drop(struct agent *agent, struct target *target)
{
    free(target->pod);
    free(target->pod_name);
    free(target->container);
    free(target->problem);
    arrdelswap(agent->targets, target - agent->targets);
}

static void set_problem(struct agent *agent, struct target *target, const char *problem)
{
    if (!target->problem || strcmp(target->problem, problem) != 0)
        agent->options->say("process %d of pod %s/%s is not recorded: %s", target->pid,
                            field_text(target->worker->recording, "namespace"), target->pod_name,
                            problem);
    free(take(target->problem, string_copy(problem)));
    target->state = TARGET_FAILED;
}

static void hand_over(struct agent *agent, struct target *target, uint32_t flags)
{
    target->state = TARGET_ARMING;
    json_t *message = json_pack("{si si}", "add", target->pid, "flags", target->flags | flags);
    if (message_send(target->worker->socket, message, -1, 0))
        set_problem(agent, target, "its worker is not taking requests");
}

void targets_add(struct agent *agent, pid_t pid, const struct pod *pod,
                 const struct container *container, bool before_exec)
{
    struct worker *worker = workers_find(agent, field_text(container->recording, "id"));
    struct process_status status, other;
    if (!worker || worker->state != WORKER_READY || process_read_status(pid, &status))
        return;
    uint32_t flags = 0;
    array_each(known, agent->targets) {
        if (known->pid == pid && known->start_ticks == status.start_ticks)
            return;
        if (!strcmp(known->pod, pod->uid) && !strcmp(known->container, container->name) &&
            known->start_ticks <= status.start_ticks && is_alive(known, &other))
            flags = COVTRACE_AUXILIARY;
    }
    struct target target = {.pid = pid,
                            .start_ticks = status.start_ticks,
                            .pod = string_copy(pod->uid),
                            .pod_name = string_copy(pod->name),
                            .container = string_copy(container->name),
                            .worker = worker,
                            .flags = flags};
    arrput(agent->targets, target);
    hand_over(agent, &arrlast(agent->targets), before_exec ? COVTRACE_BEFORE_EXEC : 0);
}

void targets_on_answer(struct agent *agent, const struct worker *worker, json_t *answer)
{
    array_each(target, agent->targets) {
        if (target->worker != worker || target->pid != field_number(answer, "added") ||
            target->state != TARGET_ARMING)
            continue;
        struct process_status status;
        target->from_start = json_is_true(field(answer, "from_start"));
        if (!field(answer, "problem")) {
            bool is_promise = field_number(answer, "flags") & COVTRACE_BEFORE_EXEC;
            target->state = is_promise && target->from_start ? TARGET_STARTING : TARGET_RECORDED;
            free(take(target->problem, NULL));
        } else if (is_alive(target, &status)) {
            set_problem(agent, target, field_text(answer, "problem"));
        } else {
            target->state = TARGET_FAILED;
        }
    }
}

/* One whose pod is gone is about to end, and is recorded until it does. */
static bool has_opted_out(const struct agent *agent, const struct target *target)
{
    const struct pod *pod = pods_find(agent, target->pod);
    const struct container *container = pod ? pods_find_container(pod, target->container) : NULL;
    return pod && !(container && field_is(container->recording, target->worker->id, "id"));
}

void targets_review(struct agent *agent, bool is_thorough)
{
    for (size_t index = arrlenu(agent->targets); index-- > 0;) {
        struct target *target = &agent->targets[index];
        struct process_status status;
        if (!is_thorough && target->state != TARGET_STARTING)
            continue;
        if (!is_alive(target, &status))
            drop(agent, target);
        /* A pool lets go of all its processes or of none. Its successor takes up the others. */
        else if (has_opted_out(agent, target))
            workers_stop(target->worker);
        /* Adding one again also tells whether it was in fact held at its exec. */
        else if (target->state == TARGET_FAILED ||
                 (target->state == TARGET_STARTING && status.has_executed))
            hand_over(agent, target, 0);
    }
}

void targets_forget(struct agent *agent, const struct worker *worker)
{
    for (size_t index = arrlenu(agent->targets); index-- > 0;)
        if (agent->targets[index].worker == worker)
            drop(agent, &agent->targets[index]);
}

static json_t *add_row(json_t *rows, const char *namespace, const char *workload, const char *pod,
                       const char *state, const char *problem)
{
    json_t *row = json_pack("{ss ss ss ss ss*}", "namespace", namespace, "workload", workload,
                            "pod", pod, "state", state, "problem", problem);
    json_array_append_new(rows, row);
    return row;
}

static void name_container(json_t *row, json_t *recording)
{
    json_object_set(row, "container", field(recording, "container"));
    json_object_set(row, "image", field(recording, "image"));
    json_object_set(row, "recording", field(recording, "id"));
}

static bool has_target(const struct agent *agent, const struct pod *pod,
                       const struct container *container)
{
    array_each(target, agent->targets)
        if (!strcmp(target->pod, pod->uid) && !strcmp(target->container, container->name))
            return true;
    return false;
}

json_t *targets_list(const struct agent *agent)
{
    static const char *const states[] = {"arming", "starting", "recording", "failed"};
    json_t *rows = json_array();
    array_each(target, agent->targets) {
        struct process_status status;
        if (!is_alive(target, &status))
            continue;
        json_t *recording = target->worker->recording;
        json_t *row =
            add_row(rows, field_text(recording, "namespace"), field_text(recording, "workload"),
                    target->pod_name, states[target->state], target->problem);
        name_container(row, recording);
        json_object_update_new(row, json_pack("{si so sb}", "pid", target->pid, "name",
                                              field_of_text(status.name), "from_start",
                                              target->from_start));
    }
    array_each(pod, agent->pods) {
        if (pod->problem)
            add_row(rows, pod->namespace, pod->workload, pod->name, "failed", pod->problem);
        array_each(container, pod->containers) {
            const struct worker *worker =
                workers_find(agent, field_text(container->recording, "id"));
            const char *problem = worker ? worker->problem : NULL;
            if (!has_target(agent, pod, container))
                name_container(add_row(rows, pod->namespace, pod->workload, pod->name,
                                       problem ? "failed" : "waiting", problem),
                               container->recording);
        }
    }
    return rows;
}
