/*
 * The blobs of two recordings, which are then compared, merged and reported on. The input has them
 * unpacked, since hardly any change to a zlib stream gets past its checksum.
 */
#include "tests/fuzz/fuzz.h"
#include "user/reports/difference.h"
#include "user/store/merge.h"
#include "user/store/schema.h"

enum {
    BUDGET = 16 << 20,
    TESTS = 2,
};

enum flags {
    FLAG_LINES = 1,
    FLAG_OTHER_BUILD = 2,
};

struct input {
    struct reader rest;
    uint8_t **blobs;
    size_t budget;
};

static void input_deinit(struct input *input)
{
    array_each(blob, input->blobs)
        arrfree(*blob);
    arrfree(input->blobs);
}

static struct blob next_blob(struct input *input)
{
    struct reader part = fuzz_part(&input->rest);
    uint8_t *plain = NULL;
    while (reader_left(&part))
        arrput(plain, reader_u8(&part));
    arrput(input->blobs, encode_blob(plain));
    return (struct blob){arrlast(input->blobs), arrlenu(arrlast(input->blobs)), &input->budget};
}

static bool decode(struct recording *recording, struct input *input)
{
    struct reader head = fuzz_part(&input->rest);
    uint8_t flags = reader_u8(&head);
    const char *build = flags & FLAG_OTHER_BUILD ? "y" : "x";
    arrput(recording->modules, ((struct recorded_module){.path = string_copy("/bin/x"),
                                                         .identity = string_copy(build),
                                                         .origin = string_copy(build),
                                                         .level = flags & FLAG_LINES}));
    span_set_name(&recording->spans, "first");
    span_set_name(&recording->spans, "second");
    struct recorded_module *module = recording->modules;
    if (!decode_layout(&module->layout, next_blob(input)))
        return false;
    struct blob hits = next_blob(input);
    return decode_states(module, hits, next_blob(input)) &&
           decode_stacks(module, next_blob(input)) &&
           decode_edge_states(module, next_blob(input)) &&
           decode_counts(module, next_blob(input)) &&
           decode_runs(&recording->spans.groups->runs, module, span_bit(TESTS) - 1,
                       next_blob(input));
}

/* What genhtml 2 insists on, and what makes "not hit" true. */
static void check_line(const struct covered_line *line)
{
    struct tally edges = edges_tally(line->edges);
    assert(line->state == POINT_HIT ? edges.hit || !edges.missed : !edges.hit);
    assert(!state_is_unobserved(line->state) || !edges.missed);
    assert(line->state == POINT_HIT || !count_value(line->count));
}

static void view(struct coverage *coverage, const struct recording *recording, char *test)
{
    SCOPED(coverage_options_deinit) struct coverage_options options = {0};
    if (test)
        arrput(options.tests, test);
    struct error error;
    int status = coverage_init(coverage, recording, &options, &error);
    assert(status == 0);
    array_each(line, coverage->lines)
        check_line(line);
}

static void compare(const struct recording *one, const struct recording *other)
{
    SCOPED(coverage_deinit) struct coverage left = {0};
    SCOPED(coverage_deinit) struct coverage right = {0};
    view(&left, one, NULL);
    view(&right, other, NULL);
    difference_print(fuzz_sink(), &left, "one", &right, "other");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED(input_deinit) struct input input = {reader_make(data, size), NULL, BUDGET};
    SCOPED(recording_deinit) struct recording one = {0};
    SCOPED(recording_deinit) struct recording other = {0};
    if (!decode(&one, &input))
        return 0;
    if (decode(&other, &input)) {
        compare(&one, &other);
        recording_merge(&one, &other);
    }
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    view(&coverage, &one, size % 8 ? NULL : "first");
    fuzz_write_reports(&coverage);
    return 0;
}
