/* Joins the profiler to a recording: stacks of first hits and of entries, and CPU samples. */
#include <bpf/bpf.h>
#include <inttypes.h>

#include "uprobes/keeper/features.h"
#include "user/profiler/profiler.h"
#include "user/recorder/recorder.h"

/* How often the profiler of CPU samples lets go of what it has cached. */
#define SAMPLE_INTERVAL (60 * SECOND)

struct method_id {
    uint32_t module, method;
};

struct stacks {
    struct profiler *at_probes, *on_clock;
    int64_t reset_at; /* stacks from before it are forgotten */
    struct {
        struct method_id key;
    } * kept;
};

static struct covtrace_frame *list_frames(const struct profiler_sample *sample)
{
    struct covtrace_frame *frames = NULL;
    for (size_t index = 0; index < sample->location_count; index++)
        array_each(frame, sample->locations[index]->frames)
            arrput(frames, ((struct covtrace_frame){
                               frame->function, *frame->file ? frame->file : NULL, frame->line}));
    return frames;
}

static struct covtrace_moment moment_of(const struct profiler_sample *sample,
                                        const struct covtrace_frame *frames)
{
    return (struct covtrace_moment){.time = sample->time - clock_now() + clock_wall(),
                                    .pid = sample->thread.pid,
                                    .thread = sample->thread.tid,
                                    .thread_name = sample->thread.name,
                                    .frames = frames,
                                    .frame_count = arrlenu(frames),
                                    .cut = sample->end != STACK_WHOLE};
}

static void keep_frame(struct recorded_stack *stack, struct covtrace_frame frame)
{
    arrput(stack->frames,
           ((struct recorded_frame){string_copy(frame.function),
                                    frame.file ? string_copy(frame.file) : NULL, frame.line}));
}

/*
 * A probe may lie outside the inlined code whose hit it proves. So the frames inside the probed
 * function come from the scopes, each with the line of its definition, and its callers' from the
 * sample.
 */
static void keep_stack(struct recorded_module *module, uint32_t scope,
                       const struct profiler_sample *sample, const struct covtrace_frame *frames)
{
    const struct layout *layout = &module->layout;
    struct recorded_stack stack = {.method = layout->scopes[scope].method,
                                   .cut = sample->end != STACK_WHOLE};
    for (; scope != LAYOUT_NONE; scope = layout->scopes[scope].parent) {
        const struct layout_method *inner = &layout->methods[layout->scopes[scope].method];
        const char *file = inner->file == LAYOUT_NONE ? NULL : layout->files[inner->file].path;
        keep_frame(&stack, (struct covtrace_frame){inner->title, file, inner->line});
    }
    size_t own_count = sample->location_count ? arrlenu(sample->locations[0]->frames) : 0;
    for (size_t index = own_count; index < arrlenu(frames); index++)
        keep_frame(&stack, frames[index]);
    arrput(module->stacks, stack);
}

/* A scope at the probe whose method has no stack yet, or LAYOUT_NONE. */
static uint32_t find_new_scope(struct covtrace *recorder, uint32_t probe)
{
    const struct watched *watched = tracking_find_slot(recorder, probe);
    if (!watched)
        return LAYOUT_NONE;
    const struct layout *layout = &recorder->recording.modules[watched->module].layout;
    const struct target *target = &watched->targets[probe - watched->first_slot];
    for (uint32_t index = 0; index < target->point_count; index++) {
        for (uint32_t scope = layout->points[target->first_point + index].scope;
             scope != LAYOUT_NONE; scope = layout->scopes[scope].parent) {
            struct method_id id = {watched->module, layout->scopes[scope].method};
            if (hmgeti(recorder->stacks->kept, id) < 0)
                return scope;
        }
    }
    return LAYOUT_NONE;
}

static bool wants_first_hit(void *recorder, uint32_t probe)
{
    LOCK_RECORDER((struct covtrace *)recorder);
    return find_new_scope(recorder, probe) != LAYOUT_NONE;
}

static void on_probe_sample(void *context, const struct profiler_sample *sample)
{
    struct covtrace *recorder = context;
    SCOPED_ARRAY struct covtrace_frame *frames = list_frames(sample);
    LOCK_RECORDER(recorder);
    const struct watched *watched = tracking_find_slot(recorder, sample->probe);
    for (uint32_t scope; sample->time >= recorder->stacks->reset_at &&
                         (scope = find_new_scope(recorder, sample->probe)) != LAYOUT_NONE;) {
        struct recorded_module *module = &recorder->recording.modules[watched->module];
        struct method_id id = {watched->module, module->layout.scopes[scope].method};
        hmputs(recorder->stacks->kept, (__typeof__(*recorder->stacks->kept)){id});
        keep_stack(module, scope, sample, frames);
        recorder->unsaved = true;
    }
    struct covtrace_moment moment = moment_of(sample, frames);
    if (watched && sample->is_entry)
        consumers_tell_entry(recorder, sample->probe, &moment);
}

static void on_clock_sample(void *recorder, const struct profiler_sample *sample)
{
    SCOPED_ARRAY struct covtrace_frame *frames = list_frames(sample);
    struct covtrace_moment moment = moment_of(sample, frames);
    consumers_tell_sample(recorder, &moment);
}

static void on_interval(void *context, const struct profiler_interval *interval)
{
    struct covtrace *recorder = context;
    LOCK_RECORDER(recorder);
    recorder->totals.stacks_dropped += interval->dropped;
    if (interval->dropped)
        recorder_note(recorder, "%" PRIu64 " stacks were dropped: they came too fast to be read",
                      interval->dropped);
}

int stacks_start(struct covtrace *recorder, struct error *error)
{
    const struct settings *settings = &recorder->settings;
    struct stacks *stacks = recorder->stacks = memory_allocate(1, sizeof(*stacks));
    struct profiler_options on_clock = {
        .pid = recorder->pid,
        .command = recorder->launch.path,
        .frequency = (int)settings->given.sample_rate,
        .interval = SAMPLE_INTERVAL,
        .debug_folders = settings->debug_folders,
        .on_sample = on_clock_sample,
        .on_interval = on_interval,
        .context = recorder,
    };
    if (settings->given.sample_rate && profiler_start(&stacks->on_clock, &on_clock, error))
        return -1;
    if (!settings->given.stacks)
        return 0;

    struct profiler_options at_probes = on_clock;
    at_probes.source = PROFILER_PROBES;
    at_probes.interval = 0;
    at_probes.wants_first_hit = wants_first_hit;
    at_probes.on_sample = on_probe_sample;
    at_probes.probes = (struct profiler_probes){
        recorder->maps.numbers[START_TRAP_CONTEXTS],
        recorder->features & FEATURE_UPROBE_MULTI ? ATTACH_UPROBE_MULTI : 0};
    if (profiler_start(&stacks->at_probes, &at_probes, error))
        return -1;
    int program = profiler_probe_program(stacks->at_probes);
    if (bpf_map_update_elem(recorder->maps.numbers[START_FOLLOWER], &(uint32_t){0}, &program, 0))
        return fail_errno(error, "cannot join the unwinder to the probes");
    return 0;
}

void stacks_add_process(struct covtrace *recorder, pid_t pid)
{
    struct profiler *profilers[] = {recorder->stacks->on_clock, recorder->stacks->at_probes};
    struct error error;
    for (size_t index = 0; index < COUNT_OF(profilers); index++)
        if (profilers[index] && profiler_add_process(profilers[index], pid, &error))
            recorder_note(recorder, "a process was not profiled: %s", error.message);
}

void stacks_prepare(struct covtrace *recorder, const struct offer *offer)
{
    if (recorder->stacks && recorder->stacks->at_probes)
        profiler_prepare(recorder->stacks->at_probes, offer->file, offer->root, offer->path);
}

void stacks_forget(struct covtrace *recorder)
{
    if (!recorder->stacks)
        return;
    recorder->stacks->reset_at = clock_now();
    hmfree(recorder->stacks->kept);
    array_each(module, recorder->recording.modules) {
        array_each(stack, module->stacks)
            recorded_stack_deinit(stack);
        arrfree(module->stacks);
    }
}

void stacks_stop(struct covtrace *recorder)
{
    if (!recorder->stacks)
        return;
    profiler_stop(recorder->stacks->on_clock);
    profiler_stop(recorder->stacks->at_probes);
    hmfree(recorder->stacks->kept);
    free(take(recorder->stacks, NULL));
}
