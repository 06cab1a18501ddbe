/* Which processes were watched, and when. */
#include <string.h>
#include <sys/utsname.h>

#include "user/recorder/recorder.h"

enum {
    /* A server that forks for each request would otherwise grow the list for ever. */
    LISTED_LIMIT = 1000,
};

static void process_deinit(struct recorded_process *process)
{
    free(process->host);
    free(process->name);
}

static void processes_free(struct recorded_process **processes)
{
    array_each(process, *processes)
        process_deinit(process);
    arrfree(*processes);
}

static struct recorded_process copy_until(const struct recorded_process *process, int64_t end)
{
    struct recorded_process copy = *process;
    copy.host = string_copy(process->host);
    copy.name = string_copy(process->name);
    if (!copy.ended) {
        copy.ended = end;
        copy.watched = end - copy.began;
    }
    return copy;
}

uint32_t processes_begin(struct covtrace *recorder, pid_t pid, const char *name, bool from_start)
{
    /* The keeper and an agent may both tell of one process. */
    for (ptrdiff_t index = 0; recorder->has_managed_code && index < hmlen(recorder->live); index++)
        if (recorder->live[index].value.pid == pid)
            return recorder->live[index].key;
    struct utsname system;
    uname(&system);
    struct recorded_process process = {
        .host = string_copy(system.nodename),
        .name = string_copy(name),
        .pid = pid,
        .count = 1,
        .began = clock_wall(),
        .from_start = from_start,
    };
    uint32_t id = recorder->process_count++;
    hmput(recorder->live, id, process);
    recorder->unsaved = true;
    return id;
}

static bool fold(struct covtrace *recorder, const struct recorded_process *process)
{
    for (size_t index = LISTED_LIMIT; index < arrlenu(recorder->gone); index++) {
        struct recorded_process *group = &recorder->gone[index];
        if (group->from_start == process->from_start && strcmp(group->name, process->name) == 0) {
            group->count++;
            group->watched += process->watched;
            group->ended = process->ended;
            return true;
        }
    }
    return false;
}

void processes_end(struct covtrace *recorder, uint32_t id)
{
    ptrdiff_t index = hmgeti(recorder->live, id);
    if (index < 0)
        return;
    struct recorded_process process = recorder->live[index].value;
    (void)hmdel(recorder->live, id);
    process.ended = clock_wall();
    process.watched = process.ended - process.began;
    if (fold(recorder, &process))
        process_deinit(&process);
    else
        arrput(recorder->gone, process);
}

void processes_add_gap(struct covtrace *recorder, const char *cause, int64_t length)
{
    struct utsname system;
    uname(&system);
    int64_t now = clock_wall();
    gaps_add(&recorder->recording.gaps, system.nodename, cause, now - length, now);
    recorder->unsaved = true;
}

/* After a reset no start-up has been watched. */
void processes_restart(struct covtrace *recorder)
{
    processes_free(&recorder->gone);
    gaps_free(&recorder->recording.gaps);
    for (ptrdiff_t index = 0; index < hmlen(recorder->live); index++) {
        recorder->live[index].value.began = recorder->recording.began;
        recorder->live[index].value.from_start = false;
    }
}

void processes_publish(struct covtrace *recorder)
{
    struct recording *recording = &recorder->recording;
    processes_free(&recording->processes);
    array_each(process, recorder->gone)
        arrput(recording->processes, copy_until(process, recording->ended));
    for (ptrdiff_t index = 0; index < hmlen(recorder->live); index++)
        arrput(recording->processes, copy_until(&recorder->live[index].value, recording->ended));
}

void processes_deinit(struct covtrace *recorder)
{
    processes_free(&recorder->gone);
    for (ptrdiff_t index = 0; index < hmlen(recorder->live); index++)
        process_deinit(&recorder->live[index].value);
    hmfree(recorder->live);
}
