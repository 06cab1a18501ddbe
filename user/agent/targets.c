/* The processes that are to be recorded, how each has fared, and when it ran unwatched. */
#include <poll.h>
#include <sys/param.h>
#include <sys/pidfd.h>

#include "include/covtrace.h"
#include "user/agent/gate.h"
#include "user/agent/messages.h"
#include "user/agent/state.h"

#define RETRY_INTERVAL (10 * SECOND)
#define GATE_LIMIT (5 * SECOND)

static bool is_alive(const struct target *target)
{
    return target->handle >= 0 && !poll(&(struct pollfd){target->handle, POLLIN, 0}, 1, 0);
}

static void extend_gap(struct agent *agent, const struct target *target)
{
    if (!target->unwatched_since)
        return;
    json_t *recording = target->worker->recording;
    SCOPED_MEMORY char *cause =
        string_format("container %s ran while it was not armed", target->container);
    journal_add(&agent->journal, recording, cause, target->unwatched_since, NEVER);
    if (target->owes_start)
        journal_miss_start(&agent->journal, recording, target->started);
}

void targets_extend_gaps(struct agent *agent)
{
    array_each(target, agent->targets)
        if (target->has_executed && !target->is_early)
            extend_gap(agent, target);
}

static void credit_start(struct agent *agent, struct target *target)
{
    if (target->from_start && take(target->owes_start, false))
        journal_see_start(&agent->journal, target->worker->recording);
}

static void target_deinit(struct target *target)
{
    guard_close(&target->handle);
    free(target->name);
    free(target->pod);
    free(target->pod_name);
    free(target->container);
    free(target->problem);
}

static void drop(struct agent *agent, size_t index)
{
    struct target *target = &agent->targets[index];
    credit_start(agent, target);
    extend_gap(agent, target);
    target_deinit(target);
    arrdelswap(agent->targets, index);
}

static void set_problem(struct agent *agent, struct target *target, const char *problem)
{
    target->state = TARGET_FAILED;
    target->is_early = false;
    if (!is_alive(target))
        return;
    if (!target->problem || strcmp(target->problem, problem) != 0)
        agent->options->say("process %d of pod %s/%s is not recorded: %s", target->pid,
                            field_text(target->worker->recording, "namespace"), target->pod_name,
                            problem);
    free(take(target->problem, string_copy(problem)));
    target->next_attempt = clock_now() + RETRY_INTERVAL;
}

static bool expects_answer(const struct agent *agent, const struct target *target)
{
    return target->state == TARGET_ARMING ||
           (target->state == TARGET_WAITING && !target->worker->problem && !agent->stopping);
}

static void review_gate(struct agent *agent, struct target *target)
{
    if (!target->gated_until ||
        (expects_answer(agent, target) && clock_now() < target->gated_until))
        return;
    if (gate_open(target->pid))
        target->gated_until = 0;
    else
        agent->wants_review = true;
}

bool targets_any_gated(const struct agent *agent)
{
    array_each(target, agent->targets)
        if (target->gated_until)
            return true;
    return false;
}

static void hand_over(struct agent *agent, struct target *target)
{
    if (target->worker->state != WORKER_READY)
        return;
    target->state = TARGET_ARMING;
    target->is_early = !target->has_executed;
    int flags = (target->is_auxiliary ? COVTRACE_AUXILIARY : 0) |
                (target->is_early ? COVTRACE_BEFORE_EXEC : 0);
    json_t *message = json_pack("{si si}", "add", target->pid, "flags", flags);
    if (message_send(target->worker->socket, message, -1, 0))
        set_problem(agent, target, "its worker is not taking requests");
}

static int64_t start_of(const struct process_status *status)
{
    int64_t since_boot = (int64_t)status->start_ticks * (SECOND / sysconf(_SC_CLK_TCK));
    return clock_wall() - clock_read(CLOCK_BOOTTIME) + since_boot;
}

void targets_add(struct agent *agent, const struct sighting *sighting, bool is_newborn)
{
    const struct process_status *status = &sighting->status;
    const struct pod *pod = pods_find(agent, sighting->placement.pod);
    struct container *container =
        pod ? pods_find_container(pod, sighting->placement.container) : NULL;
    if (!container || container->is_done)
        return;
    bool is_auxiliary = false;
    array_each(known, agent->targets) {
        if (known->pid == sighting->pid && known->start_ticks == status->start_ticks)
            return;
        is_auxiliary |= !strcmp(known->pod, pod->uid) &&
                        !strcmp(known->container, container->name) &&
                        known->start_ticks <= status->start_ticks && is_alive(known);
    }
    int64_t started = start_of(status);
    struct target target = {.pid = sighting->pid,
                            .handle = pidfd_open(sighting->pid, 0),
                            .start_ticks = status->start_ticks,
                            .name = text_printable(status->name),
                            .pod = string_copy(pod->uid),
                            .pod_name = string_copy(pod->name),
                            .container = string_copy(container->name),
                            .worker = workers_want(agent, container->recording),
                            .is_auxiliary = is_auxiliary,
                            .has_executed = status->has_executed || !is_newborn,
                            .owes_start =
                                !is_auxiliary && (is_newborn || started >= container->since),
                            .started = started,
                            .unwatched_since = MAX(started, container->since)};
    /* A scan also finds those that were recorded to their end, and wait to be reaped. */
    if (!is_newborn && !is_alive(&target)) {
        target_deinit(&target);
        return;
    }
    if (!is_auxiliary)
        runs_see(container, sighting->placement.id);
    /* A command in a container may be a health check, which must not wait. */
    if (!is_auxiliary && !target.has_executed && expects_answer(agent, &target) &&
        gate_close(target.pid))
        target.gated_until = clock_now() + GATE_LIMIT;
    arrput(agent->targets, target);
    hand_over(agent, &arrlast(agent->targets));
}

void targets_on_exec(struct agent *agent, pid_t pid)
{
    array_each(target, agent->targets)
        if (target->pid == pid && !take(target->has_executed, true) &&
            target->state == TARGET_STARTING && is_alive(target))
            hand_over(agent, target);
}

static void on_success(struct agent *agent, struct target *target, bool from_start)
{
    target->from_start = from_start;
    target->state = take(target->is_early, false) && from_start ? TARGET_STARTING : TARGET_RECORDED;
    if (!from_start) {
        target->unwatched_since = target->unwatched_since ?: target->started;
        extend_gap(agent, target);
        target->owes_start = false;
    }
    target->unwatched_since = 0;
    if (target->state == TARGET_RECORDED)
        credit_start(agent, target);
    free(take(target->problem, NULL));
}

void targets_on_answer(struct agent *agent, const struct worker *worker, json_t *answer)
{
    array_each(target, agent->targets) {
        if (target->worker != worker || target->pid != field_number(answer, "added") ||
            target->state != TARGET_ARMING)
            continue;
        if (field(answer, "name"))
            free(take(target->name, string_copy(field_text(answer, "name"))));
        if (field(answer, "problem"))
            set_problem(agent, target, field_text(answer, "problem"));
        else
            on_success(agent, target, json_is_true(field(answer, "from_start")));
        review_gate(agent, target);
    }
}

void targets_on_worker_end(struct agent *agent, const struct worker *worker)
{
    array_each(target, agent->targets) {
        if (target->worker != worker)
            continue;
        if (!target->unwatched_since && is_alive(target))
            target->unwatched_since = MAX(target->started, worker->stored_until);
        if (target->has_executed && target->started < worker->stored_until)
            credit_start(agent, target);
        target->state = TARGET_WAITING;
        target->from_start = target->is_early = false;
        free(take(target->problem, NULL));
    }
}

/* One whose pod is gone is about to end, and is recorded until it does. */
static bool has_opted_out(const struct agent *agent, const struct target *target)
{
    const struct pod *pod = pods_find(agent, target->pod);
    const struct container *container = pod ? pods_find_container(pod, target->container) : NULL;
    return pod && !(container && field_is(container->recording, target->worker->id, "id"));
}

static bool is_due(const struct target *target)
{
    /* Adding one again also tells whether it was in fact held at its exec. */
    return target->state == TARGET_WAITING ||
           (target->state == TARGET_STARTING && target->has_executed) ||
           (target->state == TARGET_FAILED && clock_now() >= target->next_attempt);
}

void targets_review(struct agent *agent)
{
    for (size_t index = arrlenu(agent->targets); index-- > 0;) {
        struct target *target = &agent->targets[index];
        review_gate(agent, target);
        if (target->state == TARGET_ARMING)
            continue;
        if (!is_alive(target)) {
            drop(agent, index);
        } else if (!has_opted_out(agent, target)) {
            if (is_due(target))
                hand_over(agent, target);
        } else if (target->state == TARGET_WAITING) {
            if (!target->gated_until)
                drop(agent, index);
            agent->wants_scan = true;
        } else {
            /* A pool lets go of all its processes or of none. Its successor takes up the others. */
            workers_stop(agent, target->worker);
        }
    }
}

void targets_free(struct agent *agent)
{
    array_each(target, agent->targets)
        target_deinit(target);
    arrfree(agent->targets);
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
    static const char *const states[] = {"waiting", "arming", "starting", "recording", "failed"};
    json_t *rows = json_array();
    array_each(target, agent->targets) {
        if (!is_alive(target))
            continue;
        json_t *recording = target->worker->recording;
        const char *problem =
            target->state == TARGET_WAITING ? target->worker->problem : target->problem;
        json_t *row =
            add_row(rows, field_text(recording, "namespace"), field_text(recording, "workload"),
                    target->pod_name, states[problem ? TARGET_FAILED : target->state], problem);
        name_container(row, recording);
        json_object_update_new(row, json_pack("{si ss sb}", "pid", target->pid, "name",
                                              target->name, "from_start", target->from_start));
    }
    array_each(pod, agent->pods) {
        if (pod->problem)
            add_row(rows, pod->namespace, pod->workload, pod->name, "failed", pod->problem);
        array_each(container, pod->containers) {
            const struct worker *worker =
                workers_find(agent, field_text(container->recording, "id"));
            const char *problem = worker ? worker->problem : NULL;
            if (!container->is_done && !has_target(agent, pod, container))
                name_container(add_row(rows, pod->namespace, pod->workload, pod->name,
                                       problem ? "failed" : "waiting", problem),
                               container->recording);
        }
    }
    return rows;
}
