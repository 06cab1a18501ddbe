/* What may be asked of a recording while it runs: its status, more processes, marks, a reset and
 * snapshots. */
#include <bpf/bpf.h>
#include <poll.h>
#include <string.h>

#include "symbolize/process.h"
#include "user/recorder/recorder.h"
#include "user/runtimes/runtimes.h"

#define MARK_TIMEOUT (20 * SECOND)

enum {
    SPAN_NAME_LIMIT = 1024,
};

void covtrace_status(struct covtrace *recording, struct covtrace_status *status)
{
    LOCK_RECORDER(recording);
    const struct hit_counters *counters = recording->buffer.counters ?: &recording->final_counters;
    struct covtrace_status now = recording->totals;
    now.size = status->size < sizeof(now) ? status->size : sizeof(now);
    now.phase = recording->phase;
    now.pid = recording->pid;
    if (recording->armed)
        now.elapsed_ms =
            ((now.phase == COVTRACE_ENDED ? recording->recording.ended : clock_wall()) -
             recording->recording.began) /
            MILLISECOND;
    now.processes = hmlenu(recording->live);
    now.probes_armed = counters->probes_armed < now.probes ? counters->probes_armed : now.probes;
    now.traps = counters->traps;
    now.stubs = counters->stubs;
    now.events_dropped = counters->dropped_notices;
    now.entries_skipped = counters->skipped_entries + counters->dropped_entries;
    now.entry_pauses = counters->paused_entries;
    snprintf(now.span, sizeof(now.span), "%s", recording->span ?: "");
    memcpy(status, &now, now.size);
}

static int check_recording(struct covtrace *recorder, struct error *error)
{
    enum covtrace_phase phase = covtrace_wait(recorder, COVTRACE_RECORDING, 0);
    if (phase == COVTRACE_RECORDING)
        return 0;
    return fail(error, ERROR_NO_PROCESS, "the recording %s",
                phase == COVTRACE_ENDED ? "has ended"
                                        : "is still attaching; wait until it is armed");
}

/* The keeper may be planning, and an exec does not wait: so the kernel is told directly. */
static bool enrol_before_exec(const struct covtrace *recorder, pid_t pid, uint32_t flags)
{
    struct process_status status;
    int members = recorder->maps.numbers[START_MEMBERS];
    flags |= MEMBER_STARTING;
    if (process_read_status(pid, &status) || status.has_executed)
        return false;
    bpf_map_update_elem(members, &pid, &flags, BPF_NOEXIST);
    return !bpf_map_lookup_elem(members, &pid, &flags) && !process_read_status(pid, &status) &&
           !status.has_executed;
}

int covtrace_add_process(struct covtrace *recording, pid_t pid, uint32_t flags, bool *from_start,
                         struct covtrace_error *error)
{
    if (!recording->settings.given.pooled)
        return fail(error_of(error), ERROR_USAGE, "only a pooled recording takes more processes");
    if (pid == getpid())
        return fail(error_of(error), ERROR_USAGE, "a process cannot record itself");
    /* The recorder's lock may be held for a checkpoint. */
    if ((!descriptor_wait(recording->phases[COVTRACE_RECORDING], POLLIN, 0) ||
         descriptor_wait(recording->phases[COVTRACE_ENDED], POLLIN, 0)) &&
        check_recording(recording, error_of(error)))
        return -1;
    uint32_t member_flags = flags & COVTRACE_AUXILIARY ? MEMBER_AUXILIARY : 0;
    bool in_time =
        (flags & COVTRACE_BEFORE_EXEC) && enrol_before_exec(recording, pid, member_flags);
    int status = 0;
    if (!in_time) {
        pthread_mutex_lock(&recording->mark_lock);
        int64_t timeout = recording->settings.given.timeout_ms * MILLISECOND + MARK_TIMEOUT;
        status = keeper_add(&recording->keeper, pid, member_flags, &in_time, clock_now() + timeout,
                            error_of(error));
        pthread_mutex_unlock(&recording->mark_lock);
    }
    if (!status && !in_time)
        status = runtimes_attach(recording, pid, error_of(error));
    if (from_start)
        *from_start = in_time;
    return status;
}

static int end_span(struct covtrace *recorder, enum boundary boundary, const char *name,
                    struct error *error)
{
    if (check_recording(recorder, error))
        return -1;
    runtimes_flush(recorder);
    pthread_mutex_lock(&recorder->mark_lock);
    int status = keeper_mark(&recorder->keeper, boundary, name, clock_now() + MARK_TIMEOUT, error);
    pthread_mutex_unlock(&recorder->mark_lock);
    return status;
}

int covtrace_mark(struct covtrace *recording, const char *name, struct covtrace_error *error)
{
    if (!*name || strlen(name) > SPAN_NAME_LIMIT)
        return fail(error_of(error), ERROR_USAGE, "a span's name has 1 to %d bytes",
                    SPAN_NAME_LIMIT);
    return end_span(recording, BOUNDARY_MARK, name, error_of(error));
}

int covtrace_reset(struct covtrace *recording, struct covtrace_error *error)
{
    return end_span(recording, BOUNDARY_RESET, "", error_of(error));
}

int covtrace_snapshot(struct covtrace *recording, const char *path, struct covtrace_error *error)
{
    if (check_recording(recording, error_of(error)))
        return -1;
    if (recording->settings.given.branches || recording->settings.given.counts) {
        pthread_mutex_lock(&recording->mark_lock);
        int status =
            keeper_collect(&recording->keeper, clock_now() + MARK_TIMEOUT, error_of(error));
        pthread_mutex_unlock(&recording->mark_lock);
        if (status)
            return -1;
    }
    runtimes_flush(recording);
    LOCK_RECORDER(recording);
    if (recording->writer && !recorder_has_modules(recording) && recording->refusal.kind)
        return tracking_confirm(recording, error_of(error));
    if (!recording->writer || !recorder_has_results(recording))
        return fail(error_of(error), ERROR_NOTHING_TO_TRACE, "the recording %s",
                    recording->writer ? "has no module yet"
                                      : "has no output, so it stores nothing");
    hits_save_open_span(recording);
    saving_refresh(recording);
    return store_writer_copy(recording->writer, &recording->recording, path, error_of(error));
}
