/* A recording's life, from open to close, as include/covtrace.h offers it. */
#include "user/recorder/recorder.h"

#include <bpf/libbpf.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "symbolize/process.h"
#include "user/runtimes/runtimes.h"

_Static_assert(sizeof(struct covtrace_error) == sizeof(struct error) &&
                   (int)COVTRACE_SYSTEM_ERROR == ERROR_SYSTEM,
               "the public error is the private one");
_Static_assert((int)COVTRACE_UPROBE_MULTI == FEATURE_UPROBE_MULTI &&
                   (int)COVTRACE_PID_FILTER == FEATURE_PROCESS_FILTER &&
                   (int)COVTRACE_FORCED_WRITES == FEATURE_FORCED_WRITES &&
                   (int)COVTRACE_FILE_LINKS == FEATURE_FILE_LINKS,
               "the public features are the private ones");

/* How long a running server may wait for a new library's plan. A launched one waits the timeout. */
#define HOLD_LIMIT (10 * SECOND)

enum {
    /* For the modules that are loaded later. */
    SPARE_SLOTS = 1 << 20,
    SPARE_SLOTS_FOR_NAMED = 1 << 22,
    BYTES_PER_SITE = 12,
};

int covtrace_open(struct covtrace **recording, const struct covtrace_options *options,
                  struct covtrace_error *error)
{
    struct covtrace *recorder = memory_allocate(1, sizeof(*recorder));
    recorder->keeper = (struct keeper_handle){-1, -1, -1};
    recorder->launch.gate = -1;
    recorder->pid = options->pid;
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&recorder->lock, &recursive);
    pthread_mutex_init(&recorder->mark_lock, NULL);
    for (size_t phase = 0; phase < COUNT_OF(recorder->phases); phase++)
        recorder->phases[phase] = eventfd(phase == COVTRACE_ATTACHING, EFD_CLOEXEC);

    runtimes_open(recorder);

    struct error *cause = error_of(error);
    *recording = NULL;
    if (recorder->phases[COVTRACE_ENDED] < 0)
        error_format_errno(cause, "cannot start a recording");
    else if (options->pid == getpid())
        error_format(cause, ERROR_USAGE, "a process cannot record itself");
    else if (!settings_init(&recorder->settings, options, cause) &&
             (!options->pid || !process_check(options->pid, cause)) &&
             (!options->output || !store_writer_open(&recorder->writer, options->output, cause)))
        *recording = take(recorder, NULL);
    covtrace_close(recorder);
    return *recording ? 0 : -1;
}

/* The buffer cannot grow, so it is sized from the code that is there now. */
static uint32_t estimate_slots(const struct covtrace *recorder)
{
    if (recorder->settings.given.probe_limit)
        return recorder->settings.given.probe_limit;
    uint64_t bytes = 0;
    struct stat status;
    if (recorder->launch.path && stat(recorder->launch.path, &status) == 0)
        bytes = status.st_size / 4;
    SCOPED(mappings_free)
    struct mapping *mappings =
        recorder->launch.path ? NULL : process_read_mappings(process_live_thread(recorder->pid));
    array_each(mapping, mappings)
        if (mapping->executable && mapping->inode)
            bytes += mapping->end - mapping->start;
    /* A library that has to be named is one of the system's, and those can be very large. */
    uint32_t spare = recorder->settings.modules ? SPARE_SLOTS_FOR_NAMED : SPARE_SLOTS;
    /* A slot then takes five times the memory, and a branch's outcomes take slots too. */
    if (recorder->settings.given.branches || recorder->settings.given.counts)
        return MIN(spare / 2 + bytes / BYTES_PER_SITE * 3 / 2, BUFFER_SLOT_LIMIT);
    return MIN(spare + bytes / BYTES_PER_SITE, BUFFER_SLOT_LIMIT);
}

static int start(struct covtrace *recorder, struct error *error)
{
    const struct settings *settings = &recorder->settings;
    int64_t timeout = settings->given.timeout_ms * MILLISECOND;
    recorder->deadline = clock_now() + timeout;
    if (settings->command) {
        char **variables = NULL;
        if (runtimes_prepare(recorder, &variables, error) ||
            launch_init(&recorder->launch, settings->command, variables, error))
            return -1;
        recorder->pid = recorder->launch.pid;
    }
    struct keeper_options options = {
        .pid = recorder->pid,
        .launched = settings->command,
        .pooled = settings->given.pooled,
        .follow_children = !settings->given.no_follow,
        .branches = settings->given.branches,
        .counts = settings->given.counts,
        .has_spans = settings->test_functions,
        .avoid = settings->given.avoid,
        .slot_count = estimate_slots(recorder),
        .entry_limit = settings->given.entry_limit,
        .deadline = recorder->deadline,
        .hold_limit =
            settings->command || settings->given.pooled ? timeout : MIN(timeout, HOLD_LIMIT),
    };
    if (keeper_start(&recorder->keeper, &options, error) ||
        (!options.pooled && runtimes_start(recorder, error)))
        return -1;
    recorder->started = thread_start(&recorder->thread, service_run, recorder) == 0;
    return recorder->started ? 0 : fail_errno(error, "cannot start a thread");
}

int covtrace_start(struct covtrace *recording, struct covtrace_error *error)
{
    if (recording->started || recording->stopped || recording->failure.kind)
        return fail(error_of(error), ERROR_USAGE, "a recording starts only once");
    if (start(recording, error_of(error)) == 0)
        return 0;
    recording->failure = *error_of(error);
    return -1;
}

enum covtrace_phase covtrace_wait(struct covtrace *recording, enum covtrace_phase phase,
                                  int timeout_ms)
{
    if (recording->started)
        descriptor_wait(recording->phases[phase], POLLIN,
                        timeout_ms < 0 ? NEVER : clock_now() + (timeout_ms - 1) * MILLISECOND);
    LOCK_RECORDER(recording);
    return recording->phase;
}

int covtrace_phase_descriptor(const struct covtrace *recording, enum covtrace_phase phase)
{
    return recording->phases[phase];
}

/* An empty recording would look like a success, and would replace a good one. */
static int check_worth_keeping(struct covtrace *recorder, struct error *error)
{
    if (recorder->armed && recorder_has_results(recorder))
        return 0;
    if (!recorder->armed && recorder->totals.probes_hit && !recorder->failure.kind) {
        recorder_note(recorder, "the recording was stopped before every probe was armed");
        return 0;
    }
    if (recorder->settings.given.pooled && !recorder->failure.kind && !recorder->refusal.kind)
        return fail(error, ERROR_NOTHING_TO_TRACE, "no process that was added ran selected code");
    if (!recorder->armed && recorder->interrupted)
        return fail(error, ERROR_TIMED_OUT, "stopped during the attach, with nothing recorded");
    if (tracking_confirm(recorder, error))
        return -1;
    return fail(error, ERROR_NO_PROCESS, "process %d ended before it could be watched",
                recorder->pid);
}

static void finish(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    struct error error;
    if (check_worth_keeping(recorder, &error)) {
        recorder->failure = error;
        return;
    }
    if (recorder->settings.test_functions && !recorder->totals.spans)
        recorder_note(recorder, "no function that --test-function matches was entered");
    tracking_note_left_out(recorder);
    recorder->recording.finished = true;
    if (recorder->writer && store_writer_finish(recorder->writer, &recorder->recording, &error))
        recorder->failure = error;
}

int covtrace_stop(struct covtrace *recording, struct covtrace_error *error)
{
    if (!take(recording->stopped, true) && recording->started) {
        recording->interrupted = covtrace_wait(recording, COVTRACE_ENDED, 0) != COVTRACE_ENDED;
        recording->cancelled = true;
        keeper_stop(&recording->keeper);
        pthread_join(recording->thread, NULL);
        keeper_release_claim(&recording->keeper);
        finish(recording);
    }
    consumers_close(recording);
    *error_of(error) = recording->failure;
    return error->kind ? -1 : 0;
}

int covtrace_wait_for_command(struct covtrace *recording)
{
    return launch_wait(&recording->launch);
}

void covtrace_close(struct covtrace *recording)
{
    if (!recording)
        return;
    covtrace_stop(recording, &(struct covtrace_error){0});
    runtimes_close(recording);
    keeper_handle_deinit(&recording->keeper);
    launch_deinit(&recording->launch);
    ring_buffer__free(recording->entries);
    descriptors_close(&recording->maps);
    for (size_t phase = 0; phase < COUNT_OF(recording->phases); phase++)
        guard_close(&recording->phases[phase]);
    if (recording->writer)
        store_writer_close(recording->writer);
    consumers_deinit(recording);
    processes_deinit(recording);
    tracking_deinit(recording);
    recording_deinit(&recording->recording);
    settings_deinit(&recording->settings);
    arrfree(recording->fresh);
    arrfree(recording->span_partial);
    free(recording->span);
    free(recording);
}
