/*
 * Keeps account of the processes whose managed code may run with no agent. Each that loads a
 * runtime is expected until its agent is armed. If that never happens, it may have run any of the
 * assemblies.
 */
#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "user/runtimes/state.h"

/* Tells whether it was there. */
static bool remove_pid(pid_t *pids, pid_t pid)
{
    size_t count = arrlenu(pids);
    for (size_t index = count; index-- > 0;)
        if (pids[index] == pid)
            arrdelswap(pids, index);
    return arrlenu(pids) < count;
}

/* A runtime that is a program runs nothing if it gets only options, as in "mono --version". */
static bool has_nothing_to_run(pid_t pid)
{
    size_t size = 0;
    SCOPED_MEMORY char *link = string_format("/proc/%d/exe", pid);
    SCOPED_MEMORY char *program = realpath(link, NULL);
    SCOPED_DESCRIPTOR int file = process_open(pid, "cmdline", O_RDONLY);
    SCOPED_MEMORY char *words = file_read(file, ENVIRONMENT_LIMIT, &size);
    if (!program || !runtime_of_file(program) || !words || !size)
        return false;
    for (size_t at = strlen(words) + 1; at < size; at += strlen(words + at) + 1)
        if (words[at] != '-')
            return false;
    return true;
}

static bool keeps_account(const struct covtrace *recorder)
{
    return !recorder->settings.given.pooled && recorder->runtimes->scout_count &&
           scout_is_wanted(&recorder->settings, NULL);
}

void runtimes_expect(struct covtrace *recorder, pid_t pid)
{
    struct runtimes *runtimes = recorder->runtimes;
    if (keeps_account(recorder) && !remove_pid(runtimes->early, pid) && !has_nothing_to_run(pid))
        arrput(runtimes->expected, pid);
}

void unwatched_meet(struct covtrace *recorder, pid_t pid)
{
    struct runtimes *runtimes = recorder->runtimes;
    if (keeps_account(recorder) && !remove_pid(runtimes->expected, pid))
        arrput(runtimes->early, pid);
}

void unwatched_give_up(struct covtrace *recorder, bool only_exited)
{
    LOCK_RECORDER(recorder);
    struct runtimes *runtimes = recorder->runtimes;
    for (size_t index = arrlenu(runtimes->expected); index-- > 0;) {
        if (only_exited && process_live_thread(runtimes->expected[index]) > 0)
            continue;
        arrdelswap(runtimes->expected, index);
        recorder_note(recorder,
                      "a process ran managed code with no agent: it ended too soon, or "
                      "its settings kept the agent out, as DOTNET_EnableDiagnostics=0 does");
        runtimes->has_missed_process = true;
    }
}

void unwatched_miss(struct covtrace *recorder, const struct error *error)
{
    LOCK_RECORDER(recorder);
    /* One that has gone before its watch was due has missed nothing. */
    bool was_due = recorder->armed && !recorder->settings.given.pooled;
    if (recorder->cancelled || (error->kind == ERROR_NO_PROCESS && !was_due))
        return;
    if (!recorder->refusal.kind)
        recorder->refusal = *error;
    recorder_note(recorder, "managed code is not watched: %s", error->message);
    recorder->runtimes->has_missed_process = true;
}
