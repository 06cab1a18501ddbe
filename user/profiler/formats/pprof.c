/* The pprof format: a gzipped protocol buffer, with lines, inlined frames and thread labels. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/deflate.h"
#include "base/memory.h"
#include "base/text.h"
#include "pprof.pb-c.h"
#include "user/profiler/formats/profile_formats.h"

/* An object's id is its place in the message's list, counted from 1. */
struct builder {
    Pprof__Profile message; /* its lists are stb_ds arrays */
    void **allocations;
    struct {
        char *key;
        int64_t value;
    } * strings;
    struct {
        struct id_key {
            const void *first, *second, *third;
        } key;
        uint64_t value;
    } * ids;
};

static void *allocate(struct builder *builder, size_t count, size_t size)
{
    arrput(builder->allocations, memory_allocate(count, size));
    return arrlast(builder->allocations);
}

/* A message that lasts as long as the builder. */
#define MAKE(builder, type, ...)                                                                   \
    ((type *)memcpy(allocate(builder, 1, sizeof(type)), &(type)__VA_ARGS__, sizeof(type)))

#define APPEND(message, list, item) (arrput((message)->list, item), ++(message)->n_##list)

static int64_t string_id(struct builder *builder, const char *text)
{
    if (shgeti(builder->strings, text) < 0) {
        arrput(builder->allocations, string_copy(text));
        char *copy = arrlast(builder->allocations);
        int64_t id = APPEND(&builder->message, strings, copy) - 1;
        shput(builder->strings, copy, id);
    }
    return shget(builder->strings, text);
}

/* The names are already resolved, and the flags tell pprof not to look for the file. */
static uint64_t mapping_id(struct builder *builder, const struct profiler_location *location)
{
    struct id_key key = {location->module, location->build_id, &builder->message.mappings};
    if (!hmget(builder->ids, key)) {
        Pprof__Mapping *mapping = MAKE(builder, Pprof__Mapping, PPROF__MAPPING__INIT);
        mapping->id = APPEND(&builder->message, mappings, mapping);
        mapping->path = string_id(builder, location->module);
        mapping->build_id = string_id(builder, location->build_id);
        mapping->has_functions = mapping->has_files = true;
        mapping->has_lines = mapping->has_inlined_frames = true;
        hmput(builder->ids, key, mapping->id);
    }
    Pprof__Mapping *mapping = builder->message.mappings[hmget(builder->ids, key) - 1];
    if (location->address >= mapping->limit)
        mapping->limit = location->address + 1;
    return mapping->id;
}

static uint64_t function_id(struct builder *builder, const struct profiler_frame *frame)
{
    struct id_key key = {frame->linkage_name, frame->file, &builder->message.functions};
    if (!hmget(builder->ids, key)) {
        Pprof__Function *function = MAKE(builder, Pprof__Function, PPROF__FUNCTION__INIT);
        function->id = APPEND(&builder->message, functions, function);
        function->name = string_id(builder, frame->function);
        function->linkage_name = string_id(builder, frame->linkage_name);
        function->file = string_id(builder, frame->file);
        hmput(builder->ids, key, function->id);
    }
    return hmget(builder->ids, key);
}

static Pprof__Location *add_location(struct builder *builder, const struct profiler_frame *frames,
                                     size_t count)
{
    Pprof__Location *location = MAKE(builder, Pprof__Location, PPROF__LOCATION__INIT);
    location->id = APPEND(&builder->message, locations, location);
    location->lines = allocate(builder, count, sizeof(*location->lines));
    for (const struct profiler_frame *frame = frames; frame < frames + count; frame++) {
        Pprof__Line *line = MAKE(builder, Pprof__Line, PPROF__LINE__INIT);
        line->function = function_id(builder, frame);
        line->line = frame->line;
        location->lines[location->n_lines++] = line;
    }
    return location;
}

/* NULL stands for the missing frames of a cut stack. */
static uint64_t location_id(struct builder *builder, const struct profiler_location *source)
{
    static const struct profiler_frame cut = {PROFILE_CUT, PROFILE_CUT, "", 0};
    struct id_key key = {source, NULL, &builder->message.locations};
    if (!hmget(builder->ids, key)) {
        Pprof__Location *location =
            source ? add_location(builder, source->frames, arrlenu(source->frames))
                   : add_location(builder, &cut, 1);
        location->mapping = source ? mapping_id(builder, source) : 0;
        location->address = source ? source->address : 0;
        hmput(builder->ids, key, location->id);
    }
    return hmget(builder->ids, key);
}

static void add_labels(struct builder *builder, Pprof__Sample *sample,
                       const struct profiler_thread *thread)
{
    struct {
        const char *key;
        char *text;
    } labels[] = {{"process", text_printable(thread->process_name)},
                  {"pid", string_format("%d", thread->pid)},
                  {"thread", text_printable(thread->name)},
                  {"tid", string_format("%d", thread->tid)}};
    sample->labels = allocate(builder, COUNT_OF(labels), sizeof(*sample->labels));
    for (size_t index = 0; index < COUNT_OF(labels); index++) {
        Pprof__Label *label = MAKE(builder, Pprof__Label, PPROF__LABEL__INIT);
        label->key = string_id(builder, labels[index].key);
        label->text = string_id(builder, labels[index].text);
        sample->labels[sample->n_labels++] = label;
        free(labels[index].text);
    }
}

static void add_sample(struct builder *builder, const struct profile_stack *stack)
{
    Pprof__Sample *sample = MAKE(builder, Pprof__Sample, PPROF__SAMPLE__INIT);
    sample->locations = allocate(builder, arrlenu(stack->locations) + 1, sizeof(uint64_t));
    array_each(location, stack->locations)
        sample->locations[sample->n_locations++] = location_id(builder, *location);
    if (stack->is_cut)
        sample->locations[sample->n_locations++] = location_id(builder, NULL);
    sample->values = allocate(builder, 2, sizeof(*sample->values));
    sample->values[sample->n_values++] = stack->total.count;
    sample->values[sample->n_values++] = stack->total.weight;
    add_labels(builder, sample, &stack->thread);
    APPEND(&builder->message, samples, sample);
}

static Pprof__Quantity *add_sample_type(struct builder *builder, const char *type, const char *unit)
{
    Pprof__Quantity *quantity = MAKE(builder, Pprof__Quantity, PPROF__QUANTITY__INIT);
    quantity->type = string_id(builder, type);
    quantity->unit = string_id(builder, unit);
    APPEND(&builder->message, sample_types, quantity);
    return quantity;
}

static void build(struct builder *builder, const struct profile *profile)
{
    Pprof__Profile *message = &builder->message;
    bool is_off_cpu = profile->settings.is_off_cpu;
    string_id(builder, "");
    add_sample_type(builder, is_off_cpu ? "waits" : "samples", "count");
    message->period_type = add_sample_type(builder, is_off_cpu ? "off_cpu" : "cpu", "nanoseconds");
    message->period = is_off_cpu ? 1 : SECOND / profile->settings.frequency;
    message->began = profile->interval.began;
    message->duration = profile->interval.ended - profile->interval.began;
    if (profile->interval.dropped) {
        SCOPED_MEMORY char *comment =
            string_format("%" PRIu64 " records were dropped", profile->interval.dropped);
        APPEND(message, comments, string_id(builder, comment));
    }
    array_each(stack, profile->stacks)
        array_each(location, stack->locations)
            if ((*location)->in_executable && !message->n_mappings)
                mapping_id(builder, *location);
    array_each(stack, profile->stacks)
        add_sample(builder, stack);
}

void profile_write_pprof(const struct profile *profile, FILE *stream)
{
    struct builder builder = {.message = PPROF__PROFILE__INIT};
    Pprof__Profile *message = &builder.message;
    build(&builder, profile);
    uint8_t *bytes = allocate(&builder, pprof__profile__get_packed_size(message), 1);
    SCOPED_ARRAY uint8_t *packed = NULL;
    deflate_gzip(&packed, bytes, pprof__profile__pack(message, bytes));
    fwrite(packed, 1, arrlenu(packed), stream);

    arrfree(message->sample_types);
    arrfree(message->samples);
    arrfree(message->mappings);
    arrfree(message->locations);
    arrfree(message->functions);
    arrfree(message->strings);
    arrfree(message->comments);
    shfree(builder.strings);
    hmfree(builder.ids);
    array_each(allocation, builder.allocations)
        free(*allocation);
    arrfree(builder.allocations);
}
