/* What branches and counts come to, over copies of a line and over merged runs. */
#include <inttypes.h>

#include "tests/unit/recordings.h"

static enum point_state state_of(char letter)
{
    return letter == '?' ? POINT_OVER_BUDGET : letter == 'H';
}

/* Adds a copy of line 2, with a word of states for each branch. Path N leads to `targets[N]`. */
static void add_copy(struct recorded_module *module, const char *branches, const char *targets)
{
    uint32_t scope = add_method(module, "f", 1, LAYOUT_NONE), start = 64 * scope;
    add_point(module, start, scope, 2, POINT_HIT);
    for (uint32_t path = 0; *branches; path = *branches++ == ' ' ? 0 : path + 1)
        if (*branches != ' ')
            add_edge(module, path, start + 4 * (targets[path] - '2'), state_of(*branches));
    for (uint32_t line = 3; line <= 5; line++)
        add_point(module, start + 4 * (line - 2), scope, line, POINT_HIT);
}

static struct recording run_of(const char *build, const char *branches)
{
    struct recording recording = {0};
    add_copy(add_module(&recording, build, "/none/a.c", 1), branches, "345");
    return recording;
}

/* Gives everything in the recording one count. */
static struct recording counted(struct recording recording, uint64_t count)
{
    struct recorded_module *module = recording.modules;
    array_each(state, module->states)
        arrput(module->counts, *state == POINT_HIT ? count : 0);
    array_each(state, module->edge_states)
        arrput(module->edge_counts, *state == POINT_HIT ? count : 0);
    array_each(method, module->layout.methods)
        arrput(module->calls, count);
    return recording;
}

static void print_result(FILE *stream, enum point_state state, uint64_t count)
{
    fputc(state_is_unobserved(state) ? '?' : ".H"[state], stream);
    if (count != COUNT_UNKNOWN)
        fprintf(stream, "%" PRIu64 "%s", count_value(count), count_is_bound(count) ? "+" : "");
}

/* Consumes the recording. `expected` has the function, its first line, and that line's branches. */
static void assert_results(struct recording recording, const char *expected)
{
    struct coverage coverage;
    struct error error;
    assert_int_equal(coverage_init(&coverage, &recording, &(struct coverage_options){0}, &error),
                     0);
    char found[256] = "";
    FILE *stream = fmemopen(found, sizeof(found), "w");
    print_result(stream, coverage.functions->state, coverage.functions->count);
    fputc(' ', stream);
    print_result(stream, coverage.lines->state, coverage.lines->count);
    fputc(':', stream);
    slice_each(edge, coverage.lines->edges) {
        fputs(edge->path ? "" : " ", stream);
        print_result(stream, edge->state, edge->count);
    }
    fclose(stream);
    coverage_deinit(&coverage);
    recording_deinit(&recording);
    assert_string_equal(found, expected);
}

static struct recording two_copies(const char *first, const char *second, const char *targets)
{
    struct recording recording = run_of("x", first);
    add_copy(recording.modules, second, targets);
    return recording;
}

static void copies_of_one_shape_are_joined(UNUSED_STATE)
{
    assert_results(two_copies("H. H..", ".H H?.", "345"), "H H: HH H?.");
    assert_results(counted(two_copies("H.", "HH", "34"), 5), "H10 H10: H10H5");
}

static void an_inverted_copy_is_joined_by_where_its_edges_lead(UNUSED_STATE)
{
    assert_results(two_copies("H.", ".H", "43"), "H H: H.");
    assert_results(two_copies("H.", "H.", "43"), "H H: HH");
}

static void copies_of_other_shapes_stay_apart(UNUSED_STATE)
{
    assert_results(two_copies("H.", ".H H.", "34"), "H H: .H H. H.");
}

static void a_line_that_ran_past_its_branches_does_not_call_them_missed(UNUSED_STATE)
{
    assert_results(two_copies("..", "", "34"), "H H: ??");
}

static void a_line_counts_its_busiest_point_in_each_scope(UNUSED_STATE)
{
    struct recording recording = {0};
    struct recorded_module *module = add_module(&recording, "x", "/none/a.c", 1);
    uint32_t scopes[] = {add_method(module, "f", 1, LAYOUT_NONE), add_method(module, "f", 1, 0)};
    const uint64_t counts[] = {3, 20, 7, 10, 5};
    for (size_t index = 0; index < COUNT_OF(counts); index++) {
        add_point(module, 4 * index, scopes[index % 2], 2, POINT_HIT);
        arrput(module->counts, counts[index]);
    }
    assert_results(recording, "H H27:");
}

static void merging_adds_counts_without_wrapping(UNUSED_STATE)
{
    assert_results(merged(counted(run_of("x", "H."), 2), counted(run_of("x", "HH"), 3)),
                   "H5 H5: H5H3");
    assert_results(merged(counted(run_of("x", "H."), 2), counted(run_of("y", "H."), 3)),
                   "H5 H5: H5.0");
    assert_results(merged(counted(run_of("x", ""), INT64_MAX), counted(run_of("x", ""), 1)),
                   "H9223372036854775807+ H9223372036854775807+:");
}

static void a_run_that_did_not_count_or_watch_makes_a_lower_bound(UNUSED_STATE)
{
    assert_results(merged(counted(run_of("x", "H."), 2), run_of("x", "H.")), "H2+ H2+: H2+.");
    assert_results(merged(counted(run_of("x", "HH"), 2), counted(run_of("x", "H?"), 3)),
                   "H5 H5: H5H2+");
    struct recording left_out = {0};
    add_module(&left_out, "x", "/none/a.c", 1);
    assert_results(merged(counted(run_of("x", "H."), 2), left_out), "H2+ H2+: H2+?");
}

static void a_run_without_branches_leaves_no_edge_missed(UNUSED_STATE)
{
    assert_results(merged(run_of("x", "H."), run_of("x", "")), "H H: H?");
    assert_results(merged(run_of("x", "H."), run_of("y", "")), "H H: H?");
    assert_results(merged(counted(run_of("x", "H."), 2), counted(run_of("x", ""), 3)),
                   "H5 H5: H2+?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_of_one_shape_are_joined),
        cmocka_unit_test(an_inverted_copy_is_joined_by_where_its_edges_lead),
        cmocka_unit_test(copies_of_other_shapes_stay_apart),
        cmocka_unit_test(a_line_that_ran_past_its_branches_does_not_call_them_missed),
        cmocka_unit_test(a_line_counts_its_busiest_point_in_each_scope),
        cmocka_unit_test(merging_adds_counts_without_wrapping),
        cmocka_unit_test(a_run_that_did_not_count_or_watch_makes_a_lower_bound),
        cmocka_unit_test(a_run_without_branches_leaves_no_edge_missed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
