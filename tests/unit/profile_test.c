/* Samples added up and written in each format, and the segments and waits that they come from. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail
#include <zlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "pprof.pb-c.h"
#include "user/profiler/exporter.h"
#include "user/profiler/formats/profile_formats.h"

#define HOSTILE "</script>;<b>"

struct example {
    struct profiler_location main, walk, leaf;
    struct profile profile;
};

static void add(struct example *example, int times, pid_t thread, enum stack_end end,
                const struct profiler_location *const *locations)
{
    struct profiler_sample sample = {.weight = 10 * MILLISECOND,
                                     .thread = {1, thread, "app\033", "worker"},
                                     .end = end,
                                     .locations = locations};
    while (locations[sample.location_count])
        sample.location_count++;
    while (times--)
        profile_add(&example->profile, &sample);
}

#define STACK(...) ((const struct profiler_location *[]){__VA_ARGS__, NULL})

static int make_example(void **state)
{
    struct example *example = *state = memory_allocate(1, sizeof(*example));
    example->main = example->walk =
        (struct profiler_location){.module = "/bin/app", .build_id = "ab", .in_executable = true};
    example->leaf = (struct profiler_location){.module = "/lib/libz.so", .build_id = ""};
    arrput(example->main.frames, ((struct profiler_frame){"main", "main", "/app.c", 3}));
    arrput(example->walk.frames, ((struct profiler_frame){"walk()", "_Z4walkv", "/app.c", 9}));
    arrput(example->leaf.frames, ((struct profiler_frame){HOSTILE, HOSTILE, "/z.h", 20}));
    arrput(example->leaf.frames, ((struct profiler_frame){"leaf", "leaf", "/z.c", 30}));
    example->profile.settings.frequency = 100;
    add(example, 5, 1, STACK_WHOLE,
        STACK(&example->leaf, &example->walk, &example->walk, &example->main));
    add(example, 2, 1, STACK_WHOLE, STACK(&example->walk, &example->main));
    add(example, 2, 2, STACK_WHOLE, STACK(&example->walk, &example->main));
    add(example, 1, 2, STACK_TOO_DEEP, STACK(&example->walk));
    return 0;
}

static int free_example(void **state)
{
    SCOPED_MEMORY struct example *example = *state;
    profile_clear(&example->profile);
    arrfree(example->main.frames);
    arrfree(example->walk.frames);
    arrfree(example->leaf.frames);
    return 0;
}

static struct profile *profile_of(void **state)
{
    return &((struct example *)*state)->profile;
}

static char *render(const struct profile *profile, const char *name, size_t *size)
{
    const struct profile_format *format;
    assert_int_equal(profile_format_find(&format, name, NULL, &(struct error){0}), 0);
    char *text;
    FILE *stream = open_memstream(&text, size);
    format->write(profile, stream);
    fclose(stream);
    return text;
}

static void folded_merges_threads_and_marks_cuts(void **state)
{
    size_t size;
    SCOPED_MEMORY char *text = render(profile_of(state), "folded", &size);
    assert_string_equal(text, "app?;[cut];walk() 1\n"
                              "app?;main;walk() 4\n"
                              "app?;main;walk();walk();leaf;</script>:<b> 5\n");
    profile_of(state)->settings = (struct profile_settings){.by_thread = true, .is_off_cpu = true};
    SCOPED_MEMORY char *waits = render(profile_of(state), "folded", &size);
    assert_non_null(strstr(waits, "\napp? 1;worker 2;main;walk() 20000\n"));
}

static void top_counts_a_recursive_function_once(void **state)
{
    size_t size;
    SCOPED_MEMORY char *text = render(profile_of(state), "top", &size);
    assert_non_null(
        strstr(text, " 50.00%    0.050s 100.00%    0.100s  app                  walk()"));
    assert_non_null(strstr(text, "  0.00%    0.000s  90.00%    0.090s  app                  main"));
}

static void the_flame_graph_keeps_names_out_of_markup(void **state)
{
    size_t size;
    SCOPED_MEMORY char *text = render(profile_of(state), "flamegraph", &size);
    assert_null(strstr(text, HOSTILE));
    assert_non_null(strstr(text, "\\u003c/script>;\\u003cb>"));
}

static Pprof__Profile *render_pprof(const struct profile *profile)
{
    size_t size;
    SCOPED_MEMORY char *packed = render(profile, "pprof", &size);
    uint8_t bytes[4096];
    z_stream zip = {.next_in = (uint8_t *)packed,
                    .avail_in = size,
                    .next_out = bytes,
                    .avail_out = sizeof(bytes)};
    assert_int_equal(inflateInit2(&zip, 16 + MAX_WBITS), Z_OK);
    assert_int_equal(inflate(&zip, Z_FINISH), Z_STREAM_END);
    inflateEnd(&zip);
    return pprof__profile__unpack(NULL, zip.total_out, bytes);
}

static void pprof_has_the_order_that_its_readers_need(void **state)
{
    Pprof__Profile *read = render_pprof(profile_of(state));
    assert_string_equal(read->strings[0], "");
    assert_string_equal(read->strings[read->mappings[0]->path], "/bin/app");
    assert_int_equal(read->n_samples, 4);
    assert_int_equal(read->samples[0]->values[1], 50 * MILLISECOND);
    const Pprof__Location *leaf = read->locations[read->samples[0]->locations[0] - 1];
    assert_int_equal(leaf->n_lines, 2);
    assert_int_equal(leaf->lines[0]->line, 20);
    assert_string_equal(read->strings[read->functions[leaf->lines[1]->function - 1]->name], "leaf");
    pprof__profile__free_unpacked(read, NULL);
}

static void an_empty_profile_can_be_written(void **state)
{
    profile_clear(profile_of(state));
    size_t size;
    SCOPED_MEMORY char *top = render(profile_of(state), "top", &size);
    assert_string_equal(top, "0 samples, 0.00 s on the CPU, over 0.00 s\n");
    SCOPED_MEMORY char *page = render(profile_of(state), "flamegraph", &size);
    assert_non_null(strstr(page, "\"nodes\":[]"));
    Pprof__Profile *read = render_pprof(profile_of(state));
    assert_int_equal(read->n_sample_types, 2);
    pprof__profile__free_unpacked(read, NULL);
}

static void a_full_segment_counts_what_it_drops(void **state)
{
    (void)state;
    struct segment segment = {0};
    size_t offered = 0;
    for (; segment.dropped < 10; offered++)
        segment_add(&segment, &(struct stack_record){0});
    assert_int_equal(arrlenu(segment.records), (offered - 10) * sizeof(struct stack_record));
    assert_in_range(arrlenu(segment.records), 1 << 20, 16 << 20);
    arrfree(segment.records);
}

static void keep_weight(void *weights, const struct profiler_sample *sample)
{
    arrput(*(int64_t **)weights, sample->weight);
}

static void export_one(struct exporter *exporter, uint8_t kind, uint32_t thread, uint64_t time)
{
    struct segment segment = {0};
    segment_add(&segment, &(struct stack_record){.kind = kind, .tid = thread, .time = time});
    exporter_take(exporter, &segment);
    arrfree(segment.records);
}

static void a_wait_is_shared_between_the_intervals_that_it_spans(void **state)
{
    (void)state;
    SCOPED_ARRAY int64_t *weights = NULL;
    struct profiler_options options = {.on_sample = keep_weight, .context = &weights};
    SCOPED(exporter_deinit)
    struct exporter exporter = {.options = &options, .resolver = resolver_open(NULL, &options)};
    export_one(&exporter, STACK_RECORD_RESUME, 1, 50);
    export_one(&exporter, STACK_RECORD_WAIT, 1, 100);
    export_one(&exporter, STACK_RECORD_WAIT, 2, 200);
    export_one(&exporter, STACK_RECORD_RESUME, 2, 230);
    exporter_end_interval(&exporter, 1000, false);
    export_one(&exporter, STACK_RECORD_RESUME, 1, 1005);
    exporter_end_interval(&exporter, 2000, true);
    const int64_t expected[] = {30, 900, 5};
    assert_int_equal(arrlenu(weights), COUNT_OF(expected));
    assert_memory_equal(weights, expected, sizeof(expected));
}

#define WITH_EXAMPLE(test) cmocka_unit_test_setup_teardown(test, make_example, free_example)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_EXAMPLE(folded_merges_threads_and_marks_cuts),
        WITH_EXAMPLE(top_counts_a_recursive_function_once),
        WITH_EXAMPLE(the_flame_graph_keeps_names_out_of_markup),
        WITH_EXAMPLE(pprof_has_the_order_that_its_readers_need),
        WITH_EXAMPLE(an_empty_profile_can_be_written),
        cmocka_unit_test(a_full_segment_counts_what_it_drops),
        cmocka_unit_test(a_wait_is_shared_between_the_intervals_that_it_spans),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
