/* Made-up recordings for the tests of the store and the reports. */
#include "tests/unit/recordings.h"

#include "base/clock.h"

#include <string.h>

#include "user/store/merge.h"

struct recorded_module *add_module(struct recording *recording, const char *identity,
                                   const char *source, uint8_t checksum)
{
    struct recorded_module module = {
        .path = string_format("/bin/%s", identity),
        .identity = string_copy(identity),
        .level = LEVEL_LINE,
    };
    struct layout_file file = {.path = string_copy(source), .has_checksum = checksum};
    memset(file.checksum, checksum, sizeof(file.checksum));
    arrput(module.layout.files, file);
    arrput(recording->modules, module);
    return &arrlast(recording->modules);
}

uint32_t add_method(struct recorded_module *module, const char *name, uint32_t line,
                    uint32_t parent)
{
    struct layout *layout = &module->layout;
    arrput(layout->scopes, ((struct layout_scope){arrlenu(layout->methods), parent}));
    arrput(layout->methods,
           ((struct layout_method){string_copy(name), string_copy(name), 0, line}));
    return arrlenu(layout->scopes) - 1;
}

void add_point(struct recorded_module *module, uint32_t address, uint32_t scope, uint32_t line,
               enum point_state state)
{
    arrput(module->layout.points, ((struct layout_point){address, 4, scope, 0, line}));
    arrput(module->states, state);
}

void add_edge(struct recorded_module *module, uint32_t path, uint32_t target,
              enum point_state state)
{
    struct layout *layout = &module->layout;
    struct layout_edge edge = {arrlenu(layout->points) - 1, arrlast(layout->points).address, path,
                               target};
    arrput(layout->edges, edge);
    arrput(module->edge_states, state);
}

static enum point_state random_state(unsigned *seed)
{
    int roll = rand_r(seed) % 16;
    if (roll == 0)
        return POINT_HIT + 1 + rand_r(seed) % (POINT_STATE_COUNT - POINT_HIT - 1);
    return roll < 3 ? POINT_HIT : POINT_NOT_HIT;
}

static void add_random_stack(struct recorded_module *module, uint32_t method, unsigned *seed)
{
    struct recorded_stack stack = {.method = method, .cut = rand_r(seed) % 2};
    for (int frames = 1 + rand_r(seed) % 2; frames; frames--)
        arrput(stack.frames, ((struct recorded_frame){string_format("caller%d", rand_r(seed) % 3),
                                                      rand_r(seed) % 2 ? string_copy("/c.c") : NULL,
                                                      rand_r(seed) % 3}));
    arrput(module->stacks, stack);
}

/* A few are lower bounds, and a few so large that a sum of two saturates. */
static uint64_t *random_counts(const uint8_t *states, size_t length, unsigned *seed)
{
    uint64_t *counts = NULL;
    for (size_t index = 0; index < length; index++) {
        uint64_t count = rand_r(seed) % 8 ? 1 + (uint64_t)rand_r(seed) % 999 : INT64_MAX - 500;
        count = states[index] == POINT_HIT ? count : 0;
        arrput(counts, count && rand_r(seed) % 8 == 0 ? count | COUNT_AT_LEAST : count);
    }
    return counts;
}

static void add_random_counts(struct recorded_module *module, unsigned *seed)
{
    SCOPED_MEMORY uint8_t *methods = method_states(&module->layout, module->states);
    module->counts = random_counts(module->states, arrlenu(module->states), seed);
    module->edge_counts = random_counts(module->edge_states, arrlenu(module->edge_states), seed);
    module->calls = random_counts(methods, arrlenu(module->layout.methods), seed);
}

static void add_random_module(struct recording *recording, int build, unsigned *seed)
{
    char identity[] = {'a' + build, '\0'};
    struct recorded_module *module =
        add_module(recording, identity, "/none/shared.c", rand_r(seed) % 3);
    module->level = rand_r(seed) % 5 ? LEVEL_LINE : LEVEL_FUNCTION;
    bool has_branches = rand_r(seed) % 4;
    uint32_t filtered_out = rand_r(seed) % 4 ? LAYOUT_NONE : 2;
    for (uint32_t method = 0; method < 6; method++) {
        if (method == filtered_out)
            continue;
        char name[] = {'f', '0' + method, '\0'};
        uint32_t scope = add_method(module, name, 1 + 10 * method, method == 1 ? 0 : LAYOUT_NONE);
        for (uint32_t point = 0; point < 4; point++) {
            add_point(module, 64 * method + 4 * point, scope, 1 + 10 * method + (point + build) % 3,
                      random_state(seed));
            for (uint32_t path = 0; has_branches && point % 2 && path < 2 + method % 2; path++)
                add_edge(module, path, 64 * method + 4 * path, random_state(seed));
        }
        if (rand_r(seed) % 3 == 0)
            add_random_stack(module, scope, seed);
    }
    if (rand_r(seed) % 4)
        add_random_counts(module, seed);
}

static void add_random_span(struct recording *recording, unsigned *seed)
{
    SCOPED_MEMORY char *name = string_format("test%d", rand_r(seed) % 150);
    uint32_t span = span_set_name(&recording->spans, name);
    array_each(module, recording->modules) {
        SCOPED_ARRAY uint32_t *points = NULL;
        for (uint32_t point = 0; point < arrlenu(module->states); point++)
            if (module->states[point] == POINT_HIT && rand_r(seed) % 2)
                arrput(points, point);
        span_set_add(&recording->spans, span, module - recording->modules, points);
    }
}

struct recording random_recording(unsigned seed)
{
    struct recording recording = {.began = rand_r(&seed), .finished = rand_r(&seed) % 4};
    recording.ended = recording.began + rand_r(&seed);
    for (int modules = 1 + rand_r(&seed) % 2, build = rand_r(&seed); modules; modules--)
        add_random_module(&recording, (build + modules) % 3, &seed);
    for (int spans = rand_r(&seed) % 100; spans; spans--)
        add_random_span(&recording, &seed);
    struct recorded_process process = {
        .host = string_format("host%d", rand_r(&seed) % 2),
        .name = string_copy("server"),
        .pid = rand_r(&seed),
        .count = 1 + rand_r(&seed) % 3,
        .began = recording.began,
        .ended = recording.ended,
        .watched = recording.ended - recording.began,
        .from_start = rand_r(&seed) % 2,
    };
    arrput(recording.processes, process);
    for (int count = rand_r(&seed) % 4; count; count--) {
        int64_t began = rand_r(&seed) % 10 * SECOND;
        gaps_add(&recording.gaps, process.host, rand_r(&seed) % 2 ? "down" : "late", began,
                 began + rand_r(&seed) % 4 * SECOND);
    }
    arrput(recording.notes, string_format("note %d", rand_r(&seed) % 3));
    return recording;
}

static void remove_scratch(void)
{
    unlink(scratch_path());
}

const char *scratch_path(void)
{
    static char path[] = "/tmp/covtrace-test-XXXXXX";
    if (strstr(path, "XXXXXX")) {
        assert_return_code(close(mkstemp(path)), 0);
        /* The file belongs to whoever runs the test, also under sudo. */
        unsetenv("SUDO_UID");
        atexit(remove_scratch);
    }
    return path;
}

void pass_through_store(struct recording *recording)
{
    struct error error = {0};
    store_write(recording, scratch_path(), &error);
    recording_deinit(recording);
    store_read(recording, scratch_path(), &error);
    assert_string_equal(error.message, "");
}

struct recording merged(struct recording one, struct recording other)
{
    pass_through_store(&one);
    pass_through_store(&other);
    recording_merge(&one, &other);
    recording_deinit(&other);
    pass_through_store(&one);
    return one;
}

char *report_text(const struct recording *recording, format_writer *write,
                  const struct coverage_options *options)
{
    struct error error = {0};
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    coverage_init(&coverage, recording, options ?: &(struct coverage_options){0}, &error);
    assert_string_equal(error.message, "");
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    write(stream, &coverage, &error);
    fclose(stream);
    assert_string_equal(error.message, "");
    return text;
}
