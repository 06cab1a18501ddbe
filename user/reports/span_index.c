/* Which tests ran which lines and functions of a view. */
#include "user/reports/span_index.h"

#include <string.h>

#include "base/text.h"

static uint64_t chosen_members(const struct coverage *coverage, size_t group)
{
    return coverage->chosen_spans ? coverage->chosen_spans[group] : UINT64_MAX;
}

static int compare_names(const void *left, const void *right, void *names)
{
    char **all = names;
    return strcmp(all[*(const uint32_t *)left], all[*(const uint32_t *)right]);
}

/* The spans in `members`, which has a mask for each group, in order of name. */
static uint32_t *sorted_spans(const struct span_set *set, const uint64_t *members)
{
    uint32_t *spans = NULL;
    for (uint32_t span = 0; span < arrlenu(set->names); span++)
        if (!members || members[span / SPAN_GROUP_SIZE] & span_bit(span))
            arrput(spans, span);
    if (spans)
        qsort_r(spans, arrlenu(spans), sizeof(*spans), compare_names, set->names);
    return spans;
}

static char **printable_names(const struct span_set *set, const uint32_t *spans)
{
    char **names = NULL;
    array_each(span, spans)
        arrput(names, text_printable(set->names[*span]));
    return names;
}

/* Moves the masks that are not zero into a list, and leaves `masks` zeroed. */
static struct span_credit *collect(uint64_t *masks, size_t count)
{
    struct span_credit *credits = NULL;
    for (uint32_t item = 0; item < count; item++)
        if (masks[item])
            arrput(credits, ((struct span_credit){item, take(masks[item], 0)}));
    return credits;
}

/* A mask for each line and function of the view, and for each scope of the current module. */
struct masks {
    uint64_t *lines, *functions, *scopes;
};

static void credit_functions(const struct covered_module *module, struct masks *masks)
{
    const struct layout_scope *scopes = module->recorded->layout.scopes;
    for (size_t index = arrlenu(scopes); index-- > 0;) {
        uint64_t members = take(masks->scopes[index], 0);
        uint32_t function = module->functions[scopes[index].method];
        if (scopes[index].parent != LAYOUT_NONE)
            masks->scopes[scopes[index].parent] |= members;
        if (function != LAYOUT_NONE)
            masks->functions[function] |= members;
    }
}

static void credit_group(const struct coverage *coverage, size_t group, struct masks *masks)
{
    const struct span_run *runs = coverage->recording->spans.groups[group].runs;
    array_each(run, runs) {
        const struct covered_module *module = coverage_module_of(coverage, run);
        uint64_t members = run->members & chosen_members(coverage, group);
        for (uint32_t point = run->first; point < (uint32_t)run->end; point++) {
            if (module->states[point] != POINT_HIT)
                continue;
            masks->scopes[module->recorded->layout.points[point].scope] |= members;
            if (module->lines[point] != LAYOUT_NONE)
                masks->lines[module->lines[point]] |= members;
        }
        if (run == &arrlast(runs) || span_run_module(run + 1) != span_run_module(run))
            credit_functions(module, masks);
    }
}

struct span_index span_index_make(const struct coverage *coverage)
{
    const struct span_set *set = &coverage->recording->spans;
    struct span_index index = {.spans = sorted_spans(set, coverage->chosen_spans)};
    index.names = printable_names(set, index.spans);
    index.tests = memory_allocate(arrlenu(set->names), sizeof(*index.tests));
    array_each(span, index.spans)
        index.tests[*span] = span - index.spans;

    size_t most_scopes = 0;
    array_each(module, coverage->modules)
        if (arrlenu(module->recorded->layout.scopes) > most_scopes)
            most_scopes = arrlenu(module->recorded->layout.scopes);
    size_t lines = arrlenu(coverage->lines), functions = arrlenu(coverage->functions);
    SCOPED_MEMORY uint64_t *all = memory_allocate(lines + functions + most_scopes, sizeof(*all));
    struct masks masks = {all, all + lines, all + lines + functions};
    for (size_t group = 0; group < arrlenu(set->groups); group++) {
        credit_group(coverage, group, &masks);
        arrput(index.lines, collect(masks.lines, lines));
        arrput(index.functions, collect(masks.functions, functions));
    }
    return index;
}

void span_index_deinit(struct span_index *index)
{
    for (size_t group = 0; group < arrlenu(index->lines); group++) {
        arrfree(index->lines[group]);
        arrfree(index->functions[group]);
    }
    arrfree(index->lines);
    arrfree(index->functions);
    arrfree(index->spans);
    free(index->tests);
    strings_free(index->names);
}

uint32_t *span_index_items_of(const struct span_index *index, struct span_credit *const *credits,
                              uint32_t test)
{
    uint32_t span = index->spans[test];
    uint32_t *items = NULL;
    array_each(credit, credits[span / SPAN_GROUP_SIZE])
        if (credit->members & span_bit(span))
            arrput(items, credit->item);
    return items;
}

uint32_t *span_index_tests_of(const struct span_index *index, struct span_credit *const *credits,
                              uint32_t wanted)
{
    uint32_t *tests = NULL;
    SCOPED_MEMORY bool *ran = NULL;
    for (size_t group = 0; group < arrlenu(credits); group++) {
        size_t found = array_lower_bound(credits[group], item, wanted);
        if (found == arrlenu(credits[group]) || credits[group][found].item != wanted)
            continue;
        ran = ran ?: memory_allocate(arrlenu(index->spans), sizeof(*ran));
        for (uint64_t left = credits[group][found].members; left; left &= left - 1)
            ran[index->tests[group * SPAN_GROUP_SIZE + __builtin_ctzll(left)]] = true;
    }
    for (uint32_t test = 0; ran && test < arrlenu(index->spans); test++)
        if (ran[test])
            arrput(tests, test);
    return tests;
}

/* For each point and for the end, how many points before it belong to what is flagged. */
static uint32_t *count_flagged(const struct covered_module *module, const bool *lines,
                               const bool *functions)
{
    const struct layout *layout = &module->recorded->layout;
    SCOPED_MEMORY bool *scopes = memory_allocate(arrlenu(layout->scopes), sizeof(*scopes));
    array_each(scope, layout->scopes) {
        uint32_t function = module->functions[scope->method];
        scopes[scope - layout->scopes] = (function != LAYOUT_NONE && functions[function]) ||
                                         (scope->parent != LAYOUT_NONE && scopes[scope->parent]);
    }
    uint32_t *counts = memory_allocate(arrlenu(layout->points) + 1, sizeof(*counts));
    for (size_t point = 0; point < arrlenu(layout->points); point++) {
        uint32_t line = module->lines[point];
        bool flagged = scopes[layout->points[point].scope] || (line != LAYOUT_NONE && lines[line]);
        counts[point + 1] = counts[point] + flagged;
    }
    return counts;
}

char **spans_that_ran(const struct coverage *coverage, const bool *lines, const bool *functions)
{
    const struct span_set *set = &coverage->recording->spans;
    SCOPED_ARRAY uint32_t **counts = NULL;
    array_each(module, coverage->modules)
        arrput(counts, count_flagged(module, lines, functions));
    SCOPED_MEMORY uint64_t *members = memory_allocate(arrlenu(set->groups), sizeof(*members));
    for (size_t group = 0; group < arrlenu(set->groups); group++) {
        array_each(run, set->groups[group].runs) {
            const uint32_t *before = counts[coverage_module_of(coverage, run) - coverage->modules];
            if (before[(uint32_t)run->end] > before[(uint32_t)run->first])
                members[group] |= run->members & chosen_members(coverage, group);
        }
    }
    array_each(count, counts)
        free(*count);
    SCOPED_ARRAY uint32_t *spans = sorted_spans(set, members);
    return printable_names(set, spans);
}

char **spans_named(const struct coverage *coverage)
{
    const struct span_set *set = &coverage->recording->spans;
    SCOPED_ARRAY uint32_t *spans = sorted_spans(set, coverage->chosen_spans);
    return printable_names(set, spans);
}

int require_tests(const struct coverage *coverage, struct error *error)
{
    if (arrlenu(coverage->recording->spans.names))
        return 0;
    return fail(error, ERROR_BAD_INPUT,
                "the recording has no tests; name them while recording, with covtrace ctl mark");
}
