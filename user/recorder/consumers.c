/* The consumers of a recording: each has its filter and callbacks, and is cleaned up once. */
#include <fnmatch.h>
#include <string.h>

#include "user/recorder/recorder.h"

struct covtrace_consumer {
    struct covtrace_callbacks callbacks; /* with its own copies of the filters */
    size_t modules_told;
    bool open;
};

static bool passes(const char *glob, const char *name, const char *other_name)
{
    return !glob || fnmatch(glob, name, 0) == 0 || fnmatch(glob, other_name, 0) == 0;
}

static bool wants_module(const struct covtrace_consumer *consumer,
                         const struct covtrace_module *module)
{
    return consumer->open &&
           passes(consumer->callbacks.module_filter, module->path, basename(module->path));
}

static bool wants_method(const struct covtrace_consumer *consumer,
                         const struct covtrace_method *method)
{
    return wants_module(consumer, method->module) &&
           passes(consumer->callbacks.function_filter, method->name, method->title);
}

static const char *path_of(const struct layout *layout, uint32_t file)
{
    return file == LAYOUT_NONE ? NULL : layout->files[file].path;
}

static struct covtrace_module describe_module(const struct recorded_module *module)
{
    return (struct covtrace_module){module->path, module->identity, arrlenu(module->layout.methods),
                                    arrlenu(module->layout.points), module->level == LEVEL_LINE};
}

static struct covtrace_method describe_method(const struct covtrace_module *module,
                                              const struct layout *layout, uint32_t index)
{
    const struct layout_method *method = &layout->methods[index];
    return (struct covtrace_method){module, method->name, method->title,
                                    path_of(layout, method->file), method->line};
}

/* Calls one callback of each consumer that has it and for which `wanted` holds. */
#define TELL(recorder, callback, wanted, ...)                                                      \
    array_each(each, (recorder)->consumers) {                                                      \
        const struct covtrace_consumer *consumer = *each;                                          \
        if (consumer->callbacks.callback && (wanted))                                              \
            consumer->callbacks.callback(consumer->callbacks.context, __VA_ARGS__);                \
    }

static void tell_modules(struct covtrace *recorder, struct covtrace_consumer *consumer)
{
    while (consumer->modules_told < arrlenu(recorder->recording.modules)) {
        struct covtrace_module module =
            describe_module(&recorder->recording.modules[consumer->modules_told++]);
        if (module.point_count && consumer->callbacks.module && wants_module(consumer, &module))
            consumer->callbacks.module(consumer->callbacks.context, &module);
    }
}

static void tell_point(struct covtrace *recorder, struct point_id id)
{
    const struct recorded_module *recorded = &recorder->recording.modules[id.module];
    const struct layout *layout = &recorded->layout;
    const struct layout_point *hit = &layout->points[id.point];
    struct covtrace_module module = describe_module(recorded);
    for (uint32_t scope = hit->scope; scope != LAYOUT_NONE; scope = layout->scopes[scope].parent) {
        uint32_t index = layout->scopes[scope].method;
        if (take(recorder->methods_hit[id.module][index], true))
            continue;
        recorder->totals.methods_hit++;
        struct covtrace_method method = describe_method(&module, layout, index);
        TELL(recorder, method, wants_method(consumer, &method), &method)
    }
    struct covtrace_method method =
        describe_method(&module, layout, layout->scopes[hit->scope].method);
    struct covtrace_point point = {&method, hit->address, path_of(layout, hit->file), hit->line};
    TELL(recorder, point, module.has_lines && wants_method(consumer, &method), &point)
}

void consumers_deliver(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    array_each(consumer, recorder->consumers)
        tell_modules(recorder, *consumer);
    /* A callback that asks for the status may add to the list. */
    SCOPED_ARRAY struct point_id *fresh = take(recorder->fresh, NULL);
    array_each(id, fresh)
        tell_point(recorder, *id);
}

void consumers_tell_entry(struct covtrace *recorder, uint32_t slot,
                          const struct covtrace_moment *moment)
{
    LOCK_RECORDER(recorder);
    const struct watched *watched = tracking_find_slot(recorder, slot);
    const struct recorded_module *recorded = &recorder->recording.modules[watched->module];
    struct covtrace_module module = describe_module(recorded);
    struct covtrace_method method = describe_method(
        &module, &recorded->layout, watched->targets[slot - watched->first_slot].method);
    TELL(recorder, entry, wants_method(consumer, &method), &method, moment)
}

static bool wants_sample(const struct covtrace_consumer *consumer,
                         const struct covtrace_moment *moment)
{
    const char *filter = consumer->callbacks.function_filter;
    bool wanted = !filter;
    for (size_t index = 0; index < moment->frame_count && !wanted; index++)
        wanted = fnmatch(filter, moment->frames[index].function, 0) == 0;
    return consumer->open && wanted;
}

void consumers_tell_sample(struct covtrace *recorder, const struct covtrace_moment *moment)
{
    LOCK_RECORDER(recorder);
    TELL(recorder, sample, wants_sample(consumer, moment), moment)
}

static void clean_up(struct covtrace_consumer *consumer, const struct error *failure)
{
    if (take(consumer->open, false) && consumer->callbacks.cleanup)
        consumer->callbacks.cleanup(consumer->callbacks.context,
                                    failure->kind ? (const struct covtrace_error *)failure : NULL);
}

static char *copy_filter(const char *glob)
{
    return glob ? string_copy(glob) : NULL;
}

int covtrace_add_consumer(struct covtrace *recording, const struct covtrace_callbacks *callbacks,
                          struct covtrace_consumer **consumer, struct covtrace_error *error)
{
    if (callbacks->size != sizeof(*callbacks))
        return fail(error_of(error), ERROR_INCOMPATIBLE_VERSION,
                    "the callbacks' size is %zu, and this libcovtrace knows %zu; set it to "
                    "sizeof(struct covtrace_callbacks), with this release's header",
                    callbacks->size, sizeof(*callbacks));
    LOCK_RECORDER(recording);
    struct covtrace_consumer *added = memory_allocate(1, sizeof(*added));
    *added = (struct covtrace_consumer){.callbacks = *callbacks, .open = true};
    added->callbacks.module_filter = copy_filter(callbacks->module_filter);
    added->callbacks.function_filter = copy_filter(callbacks->function_filter);
    arrput(recording->consumers, added);
    if (consumer)
        *consumer = added;
    if (!recording->consumers_closed)
        return 0;
    error_format(error_of(error), ERROR_USAGE, "the recording has stopped, and takes no consumer");
    clean_up(added, error_of(error));
    return -1;
}

void covtrace_remove_consumer(struct covtrace *recording, struct covtrace_consumer *consumer)
{
    LOCK_RECORDER(recording);
    clean_up(consumer, &recording->failure);
}

void consumers_close(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    recorder->consumers_closed = true;
    array_each(consumer, recorder->consumers)
        clean_up(*consumer, &recorder->failure);
}

void consumers_deinit(struct covtrace *recorder)
{
    array_each(consumer, recorder->consumers) {
        free((char *)(*consumer)->callbacks.module_filter);
        free((char *)(*consumer)->callbacks.function_filter);
        free(*consumer);
    }
    arrfree(recorder->consumers);
}
