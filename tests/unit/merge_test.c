/* Merging does not depend on order, and the view never says "not hit" of what was not watched. */
#include "base/clock.h"
#include "tests/unit/recordings.h"

enum {
    SEEDS = 200,
};

/* Consumes both. */
static void assert_equivalent(struct recording one, struct recording other, unsigned seed)
{
    SCOPED(coverage_options_deinit) struct coverage_options by_test = {0};
    if (arrlenu(one.spans.names))
        arrput(by_test.tests, one.spans.names[0]);
    const struct coverage_options *options[] = {NULL, &by_test};
    for (size_t index = 0; index < COUNT_OF(options); index++) {
        SCOPED_MEMORY char *left = report_text(&one, write_json, options[index]);
        SCOPED_MEMORY char *right = report_text(&other, write_json, options[index]);
        if (strcmp(left, right) != 0)
            print_error("seed %u\n", seed);
        assert_string_equal(left, right);
    }
    recording_deinit(&one);
    recording_deinit(&other);
}

static void merging_is_commutative(UNUSED_STATE)
{
    for (unsigned seed = 0; seed < SEEDS; seed++)
        assert_equivalent(merged(random_recording(seed), random_recording(seed + SEEDS)),
                          merged(random_recording(seed + SEEDS), random_recording(seed)), seed);
}

static void merging_is_associative(UNUSED_STATE)
{
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        unsigned second = seed + SEEDS, third = second + SEEDS;
        assert_equivalent(merged(merged(random_recording(seed), random_recording(second)),
                                 random_recording(third)),
                          merged(random_recording(seed),
                                 merged(random_recording(second), random_recording(third))),
                          seed);
    }
}

/*
 * A run of a build with one single-line function for each character: "H" hit, "." not hit, "?"
 * unobserved, and a space for one that a filter left out.
 */
static struct recording run_of(const char *build, uint8_t checksum, enum level level,
                               const char *states)
{
    struct recording recording = {0};
    struct recorded_module *module = add_module(&recording, build, "/none/a.c", checksum);
    module->level = level;
    for (uint32_t index = 0; states[index]; index++) {
        char name[] = {'a' + index, '\0'};
        enum point_state state = states[index] == '?' ? POINT_KERNEL_REFUSED : states[index] == 'H';
        if (states[index] != ' ')
            add_point(module, 16 * index, add_method(module, name, index + 1, LAYOUT_NONE),
                      index + 1, state);
    }
    return recording;
}

static char letter_of(enum point_state state)
{
    return state_is_unobserved(state) ? '?' : ".H"[state];
}

/* Consumes the recording. `expected` has "LINES/FUNCTIONS" for each file. */
static void assert_states(struct recording recording, const char *test, const char *expected)
{
    SCOPED(coverage_options_deinit) struct coverage_options options = {0};
    if (test)
        arrput(options.tests, (char *)test);
    struct coverage coverage;
    struct error error;
    assert_int_equal(coverage_init(&coverage, &recording, &options, &error), 0);
    char found[64] = "", *at = found;
    array_each(file, coverage.files) {
        at = stpcpy(at, at > found ? " " : "");
        slice_each(line, file->lines)
            *at++ = letter_of(line->state);
        *at++ = '/';
        slice_each(function, file->functions)
            *at++ = letter_of(function->state);
    }
    coverage_deinit(&coverage);
    recording_deinit(&recording);
    assert_string_equal(found, expected);
}

static void one_build_merges_point_by_point(UNUSED_STATE)
{
    assert_states(
        merged(run_of("x", 1, LEVEL_LINE, "HHH...???"), run_of("x", 1, LEVEL_LINE, "H.?H.?H.?")),
        NULL, "HHHH.?H?\?/HHHH.?H??");
}

static void what_a_filter_left_out_is_unobserved(UNUSED_STATE)
{
    assert_states(
        merged(run_of("x", 1, LEVEL_LINE, "H...  "), run_of("x", 1, LEVEL_LINE, "  .H.H")), NULL,
        "H?.H?H/H?.H?H");
    assert_states(merged(run_of("x", 1, LEVEL_LINE, "H."), run_of("x", 1, LEVEL_LINE, "")), NULL,
                  "H?/H?");
}

static void a_run_without_lines_vouches_only_for_functions_that_never_ran(UNUSED_STATE)
{
    assert_states(
        merged(run_of("x", 1, LEVEL_LINE, "H..."), run_of("x", 1, LEVEL_FUNCTION, ".H.?")), NULL,
        "H?.?/HH.?");
    assert_states(merged(run_of("x", 1, LEVEL_LINE, ".."), run_of("y", 1, LEVEL_FUNCTION, "H.")),
                  NULL, "?./H.");
}

static void builds_share_lines_only_of_the_same_text(UNUSED_STATE)
{
    assert_states(merged(run_of("x", 1, LEVEL_LINE, "H.."), run_of("y", 1, LEVEL_LINE, ".H.")),
                  NULL, "HH./HH.");
    assert_states(merged(run_of("x", 1, LEVEL_LINE, "H.."), run_of("y", 2, LEVEL_LINE, ".H.")),
                  NULL, "H../H.. .H./.H.");
    assert_states(merged(run_of("x", 0, LEVEL_LINE, "H.."), run_of("y", 0, LEVEL_LINE, ".H.")),
                  NULL, "H../H.. .H./.H.");
}

static void a_test_did_not_miss_what_its_run_did_not_watch(UNUSED_STATE)
{
    struct recording tested = run_of("x", 1, LEVEL_LINE, "H?.");
    SCOPED_ARRAY uint32_t *points = NULL;
    arrput(points, 0);
    span_set_add(&tested.spans, span_set_name(&tested.spans, "first"), 0, points);
    assert_states(merged(tested, run_of("x", 1, LEVEL_LINE, "HHH")), "first", "H?./H?.");
}

static void an_inlined_point_counts_for_the_functions_around_it(UNUSED_STATE)
{
    struct recording recording = {0};
    struct recorded_module *module = add_module(&recording, "x", "/none/a.c", 1);
    uint32_t outer = add_method(module, "outer", 1, LAYOUT_NONE);
    add_point(module, 0, outer, 2, POINT_NOT_HIT);
    add_point(module, 4, add_method(module, "ran", 5, outer), 6, POINT_HIT);
    add_point(module, 8, add_method(module, "idle", 8, outer), 9, POINT_NOT_HIT);
    add_method(module, "without_points", 12, LAYOUT_NONE);
    assert_states(recording, NULL, ".H./HH.");
}

static void a_stray_line_neither_stretches_a_function_nor_lists_another_as_dead(UNUSED_STATE)
{
    SCOPED(recording_deinit) struct recording recording = {0};
    struct recorded_module *module = add_module(&recording, "x", "/none/a.c", 1);
    uint32_t caller = add_method(module, "caller", 1, LAYOUT_NONE);
    add_point(module, 0, caller, 2, POINT_HIT);
    add_point(module, 4, add_method(module, "caller::lambda", 2, LAYOUT_NONE), 2, POINT_NOT_HIT);
    add_point(module, 8, caller, 4, POINT_HIT);
    add_point(module, 12, caller, 11, POINT_HIT);
    add_point(module, 16, add_method(module, "inlined", 10, caller), 11, POINT_NOT_HIT);
    SCOPED_MEMORY char *json = report_text(&recording, write_json, NULL);
    assert_non_null(strstr(json, "\"title\":\"caller\",\"line\":1,\"last_line\":4,"));
    SCOPED_MEMORY char *dead = report_text(&recording, write_never_run, NULL);
    assert_non_null(strstr(dead, "caller::lambda"));
    assert_null(strstr(dead, "inlined"));
}

static void gaps_are_kept_once_and_stated_first(UNUSED_STATE)
{
    struct recording days[] = {run_of("x", 1, LEVEL_LINE, "H."), run_of("x", 1, LEVEL_LINE, "H.")};
    gaps_add(&days[0].gaps, "one", "it was down", 10 * SECOND, 12 * SECOND);
    gaps_add(&days[1].gaps, "one", "it was down", 10 * SECOND, 15 * SECOND);
    gaps_add(&days[1].gaps, "two", "it was down", 10 * SECOND, 11 * SECOND);
    SCOPED(recording_deinit) struct recording week = merged(days[0], days[1]);
    format_writer *writers[] = {write_table, write_functions, write_never_run, write_source,
                                write_markdown};
    for (size_t index = 0; index < COUNT_OF(writers); index++) {
        SCOPED_MEMORY char *text = report_text(&week, writers[index], NULL);
        const char *warning = strstr(text, "This recording has gaps");
        assert_true(warning && warning < strchr(text, '\n'));
        assert_non_null(strstr(text, "6.0 s, in 2 gaps: it was down"));
    }
    SCOPED_MEMORY char *json = report_text(&week, write_json, NULL);
    assert_non_null(strstr(json, "\"caveats\":[\"the recording has 2 gaps of up to 5.0 s"));
    assert_non_null(strstr(json, "\"cause\":\"it was down\",\"began\":10000,\"ended\":15000}"));
}

static void a_long_list_of_gaps_shrinks_and_hides_none(UNUSED_STATE)
{
    SCOPED(gaps_free) struct gap *gaps = NULL;
    for (int64_t number = 0; number < 300; number++)
        gaps_add(&gaps, "one", "late", number * number * 2, number * number * 2 + 1);
    assert_int_equal(arrlenu(gaps), 100);
    assert_int_equal(gaps[0].began, 0);
    assert_int_equal(gaps[0].ended, 200 * 200 * 2 + 1);
    assert_int_equal(gaps[1].began, 201 * 201 * 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merging_is_commutative),
        cmocka_unit_test(merging_is_associative),
        cmocka_unit_test(gaps_are_kept_once_and_stated_first),
        cmocka_unit_test(a_long_list_of_gaps_shrinks_and_hides_none),
        cmocka_unit_test(one_build_merges_point_by_point),
        cmocka_unit_test(what_a_filter_left_out_is_unobserved),
        cmocka_unit_test(a_run_without_lines_vouches_only_for_functions_that_never_ran),
        cmocka_unit_test(builds_share_lines_only_of_the_same_text),
        cmocka_unit_test(a_test_did_not_miss_what_its_run_did_not_watch),
        cmocka_unit_test(an_inlined_point_counts_for_the_functions_around_it),
        cmocka_unit_test(a_stray_line_neither_stretches_a_function_nor_lists_another_as_dead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
