/* The agent's figures, in Prometheus's text format. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "base/file.h"
#include "symbolize/process.h"
#include "user/agent/archive.h"
#include "user/agent/state.h"

enum {
    PROC_FILE_LIMIT = 1 << 20,
};

/* The kind of a metric goes by its name. */
static void begin(FILE *stream, const char *name, const char *help)
{
    fprintf(stream, "# HELP covtrace_%s %s\n# TYPE covtrace_%s %s\n", name, help, name,
            strstr(name, "_total") ? "counter" : "gauge");
}

static void put(FILE *stream, const char *name, const char *help, double value)
{
    begin(stream, name, help);
    fprintf(stream, "covtrace_%s %.15g\n", name, value);
}

static void put_for(FILE *stream, const char *name, const struct worker *worker, const char *state,
                    json_int_t value)
{
    static const char *const labels[][2] = {{"workload_namespace", "namespace"},
                                            {"workload", "workload"},
                                            {"workload_container", "container"},
                                            {"recording", "id"}};
    fprintf(stream, "covtrace_%s", name);
    for (size_t index = 0; index < COUNT_OF(labels); index++) {
        /* The text is printable, and for that JSON's escapes are Prometheus's. */
        json_auto_t *text = field_of_text(field_text(worker->recording, labels[index][1]));
        fprintf(stream, "%c%s=", index ? ',' : '{', labels[index][0]);
        json_dumpf(text, stream, JSON_ENCODE_ANY);
    }
    if (state)
        fprintf(stream, ",state=\"%s\"", state);
    fprintf(stream, "} %lld\n", value);
}

static void put_coverage(FILE *stream, const struct agent *agent)
{
    static const char *const units[] = {"lines", "functions", "branches"};
    static const char *const states[] = {"hit", "not_hit", "unobserved"};
    for (size_t unit = 0; unit < COUNT_OF(units); unit++) {
        begin(stream, units[unit], "A recording's code by state, on this node, restarts included.");
        array_each(worker, agent->workers) {
            json_t *tally = field((*worker)->status, "totals", units[unit]);
            for (size_t state = 0; tally && state < COUNT_OF(states); state++)
                put_for(stream, units[unit], *worker, states[state],
                        field_number(tally, states[state]));
        }
    }
}

static void put_workers(FILE *stream, const struct agent *agent)
{
    static const struct {
        const char *name, *field, *help;
    } figures[] = {
        {"processes", "processes", "Processes that are being recorded."},
        {"probes", "probes", "Probes in the recording's plans."},
        {"probes_armed", "probes_armed", "Probes that have yet to be hit and retired."},
        {"traps_total", "traps", "Times that a probe interrupted a target."},
        {"events_dropped_total", "events_dropped", "Forks, execs and exits lost to a full buffer."},
        {"samples_total", "samples", "Stack samples in finished profiles."},
        {"samples_dropped_total", "samples_dropped", "Stack samples lost to a full buffer."},
        {"checkpoint_failures_total", "save_failures", "Checkpoints that could not be stored."},
    };
    begin(stream, "recording_up", "Whether the recording's worker is at work.");
    array_each(worker, agent->workers)
        put_for(stream, "recording_up", *worker, NULL, (*worker)->state == WORKER_READY);
    for (size_t index = 0; index < COUNT_OF(figures); index++) {
        begin(stream, figures[index].name, figures[index].help);
        array_each(worker, agent->workers)
            if ((*worker)->status)
                put_for(stream, figures[index].name, *worker, NULL,
                        field_number((*worker)->status, figures[index].field));
    }
}

static void put_state(FILE *stream, struct agent *agent)
{
    LOCK_AGENT(agent);
    put_coverage(stream, agent);
    put_workers(stream, agent);
    size_t failed = 0;
    array_each(pod, agent->pods)
        failed += pod->problem != NULL;
    array_each(target, agent->targets)
        failed += target->problem || (target->state == TARGET_WAITING && target->worker->problem);
    put(stream, "targets_failed", "Pods and processes that opt in and are not recorded.", failed);
    if (!agent->options->sidecar.containers)
        put(stream, "api_connected", "Whether the API server answers.", agent->is_connected);
    put(stream, "api_failures_total", "Failed lists and watches.", agent->totals.api_failures);
    put(stream, "worker_failures_total", "Workers that died.", agent->totals.worker_failures);
    put(stream, "requests_refused_total", "Requests with no token, with a body, or too slow.",
        agent->totals.refused_requests);
    put(stream, "profiles_pushed_total", "Profiles that the server took.", agent->totals.pushed);
    put(stream, "push_retries_total", "Pushes that were tried again.", agent->totals.push_retries);
    put(stream, "profiles_dropped_total", "Profiles that were given up.",
        agent->totals.pushes_dropped);
}

/* Pages that its processes share count once. */
static int64_t memory_of(pid_t pid)
{
    SCOPED_DESCRIPTOR int descriptor = process_open(pid, "smaps_rollup", O_RDONLY);
    SCOPED_MEMORY char *text = file_read(descriptor, PROC_FILE_LIMIT, NULL);
    const char *row = text ? strstr(text, "\nPss:") : NULL;
    return row ? strtoll(row + strlen("\nPss:"), NULL, 10) * 1024 : 0;
}

/* The lock keeps a child from being reaped, and so counted twice or not at all, meanwhile. */
static double seconds_of(struct agent *agent, const pid_t *family)
{
    LOCK_AGENT(agent);
    struct rusage ended;
    getrusage(RUSAGE_CHILDREN, &ended);
    timeradd(&ended.ru_utime, &ended.ru_stime, &ended.ru_utime);
    int64_t time = ended.ru_utime.tv_sec * SECOND + ended.ru_utime.tv_usec * 1000;
    array_each(pid, family) {
        clockid_t clock;
        if (clock_getcpuclockid(*pid, &clock) == 0)
            time += clock_read(clock);
    }
    return (double)time / SECOND;
}

/* Keepers are orphans, and so the agent's children too. Reading every process would be slow. */
static pid_t *list_family(void)
{
    SCOPED_MEMORY char *name = string_format("task/%d/children", getpid());
    SCOPED_DESCRIPTOR int descriptor = process_open(getpid(), name, O_RDONLY);
    SCOPED_MEMORY char *text = file_read(descriptor, PROC_FILE_LIMIT, NULL);
    if (!text)
        return process_list_family(getpid());
    pid_t *family = NULL;
    char *rest = text;
    for (pid_t pid = getpid(); pid > 0; pid = (pid_t)strtol(rest, &rest, 10))
        arrput(family, pid);
    return family;
}

static void put_cost(FILE *stream, struct agent *agent)
{
    SCOPED_ARRAY pid_t *family = list_family();
    int64_t memory = 0;
    array_each(pid, family)
        memory += memory_of(*pid);
    put(stream, "agent_cpu_seconds_total", "CPU time of the agent with its workers and keepers.",
        seconds_of(agent, family));
    put(stream, "agent_memory_bytes", "Their proportional resident memory.", (double)memory);
    put(stream, "agent_disk_bytes", "The size of the stored recordings.",
        (double)archive_size(agent->options->folder));
}

char *metrics_format(struct agent *agent)
{
    char *text;
    FILE *stream = open_memstream(&text, &(size_t){0});
    if (!stream)
        abort(); /* out of memory */
    put_state(stream, agent);
    put_cost(stream, agent);
    fclose(stream);
    return text;
}
