/* Resolves records, and pairs the start of each wait with its end. */
#include "user/profiler/exporter.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    SEGMENT_SIZE_LIMIT = 16 << 20,
};

void segment_add(struct segment *segment, const struct stack_record *record)
{
    size_t size = record_size(record);
    if (arrlenu(segment->records) + size > SEGMENT_SIZE_LIMIT)
        segment->dropped++;
    else
        memcpy(arraddnptr(segment->records, size), record, size);
}

/* At a wait, the kernel's frames begin with those that run covtrace's own program. */
static size_t count_tracing_frames(const struct profiler_sample *sample)
{
    for (size_t index = 0; index < sample->location_count; index++) {
        const struct profiler_location *location = sample->locations[index];
        if (location->code != PROFILER_CODE_KERNEL)
            break;
        if (text_starts_with(location->frames->function, "__schedule"))
            return index;
    }
    return 0;
}

/* Older kernels leave the end of a former name after the NUL. */
static void copy_name(char *zeroed, const char *name)
{
    memcpy(zeroed, name, strnlen(name, STACK_NAME_SIZE - 1));
}

static void deliver(struct exporter *exporter, const struct stack_record *record, int64_t weight)
{
    const struct profiler_location *locations[STACK_FRAME_LIMIT];
    for (size_t index = 0; index < record->frame_count; index++)
        locations[index] =
            resolver_find(exporter->resolver, record->pid, record_frames(record)[index]);
    struct profiler_sample sample = {
        .time = record->time,
        .weight = weight,
        .thread = {.pid = record->pid, .tid = record->tid},
        .probe = record->probe,
        .is_entry = record->kind == STACK_RECORD_ENTRY,
        .end = record->end,
        .locations = locations,
        .location_count = record->frame_count,
    };
    copy_name(sample.thread.process_name, record->process_name);
    copy_name(sample.thread.name, record->thread_name);
    size_t skipped = record->kind == STACK_RECORD_WAIT ? count_tracing_frames(&sample) : 0;
    sample.locations += skipped;
    sample.location_count -= skipped;
    exporter->options->on_sample(exporter->options->context, &sample);
}

static void report_wait(struct exporter *exporter, struct stack_record *wait, int64_t until)
{
    if (until <= (int64_t)wait->time)
        return;
    deliver(exporter, wait, until - wait->time);
    wait->time = until;
}

static void take_wait(struct exporter *exporter, const struct stack_record *record)
{
    pid_t thread = record->tid;
    SCOPED_MEMORY struct stack_record *earlier = hmget(exporter->waits, thread);
    if (record->kind == STACK_RECORD_WAIT) {
        hmput(exporter->waits, thread,
              memcpy(memory_resize(NULL, record_size(record)), record, record_size(record)));
    } else if (earlier) {
        report_wait(exporter, earlier, record->time);
        (void)hmdel(exporter->waits, thread);
    }
}

static bool is_wanted(const struct profiler_options *options, const struct stack_record *record)
{
    return record->kind == STACK_RECORD_ENTRY || !options->wants_first_hit ||
           options->wants_first_hit(options->context, record->probe);
}

void exporter_take(struct exporter *exporter, struct segment *segment)
{
    resolver_begin_segment(exporter->resolver);
    for (size_t at = 0; at < arrlenu(segment->records);) {
        const struct stack_record *record = (const void *)(segment->records + at);
        at += record_size(record);
        if (record->kind == STACK_RECORD_EXEC)
            resolver_forget_process(exporter->resolver, record->pid);
        else if (record->kind == STACK_RECORD_WAIT || record->kind == STACK_RECORD_RESUME)
            take_wait(exporter, record);
        else if (is_wanted(exporter->options, record))
            deliver(exporter, record, exporter->period);
    }
    exporter->interval.dropped += take(segment->dropped, 0);
    if (segment->records)
        stbds_header(segment->records)->length = 0;
}

/* A wait whose end was dropped would otherwise go on for ever after its thread has gone. */
static void forget_dead_waits(struct exporter *exporter)
{
    for (size_t index = hmlenu(exporter->waits); index-- > 0;) {
        pid_t thread = exporter->waits[index].key;
        SCOPED_MEMORY char *path = string_format("/proc/%d", thread);
        if (access(path, F_OK)) {
            free(exporter->waits[index].value);
            (void)hmdel(exporter->waits, thread);
        }
    }
}

void exporter_end_interval(struct exporter *exporter, int64_t moment, bool is_last)
{
    if (exporter->interval.dropped)
        forget_dead_waits(exporter);
    for (size_t index = 0; index < hmlenu(exporter->waits); index++)
        report_wait(exporter, exporter->waits[index].value, moment);
    resolver_retry(exporter->resolver, is_last);
    exporter->interval.ended = clock_wall() - (clock_now() - moment);
    exporter->interval.is_last = is_last;
    if (exporter->options->on_interval)
        exporter->options->on_interval(exporter->options->context, &exporter->interval);
    resolver_clear(exporter->resolver);
    exporter->interval = (struct profiler_interval){.began = exporter->interval.ended};
}

void exporter_deinit(struct exporter *exporter)
{
    for (size_t index = 0; index < hmlenu(exporter->waits); index++)
        free(exporter->waits[index].value);
    hmfree(exporter->waits);
    resolver_close(take(exporter->resolver, NULL));
}
