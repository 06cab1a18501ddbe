/* The state of each point and edge, given the chosen spans and the other runs of its build. */
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "user/reports/steps.h"

#define compare_arrays(one, other)                                                                 \
    (ORDER(arrlenu(one), arrlenu(other))                                                           \
         ?: arrlenu(one) ? memcmp(one, other, arrlenu(one) * sizeof(*(one)))                       \
                         : 0)

static int compare_modules(const void *left, const void *right)
{
    const struct recorded_module *one = ((const struct covered_module *)left)->recorded;
    const struct recorded_module *other = ((const struct covered_module *)right)->recorded;
    int order = strcmp(one->path, other->path) ?: strcmp(one->identity, other->identity);
    order = order ?: ORDER(one->level, other->level);
    order = order ?: compare_arrays(one->layout.points, other->layout.points);
    return order ?: compare_arrays(one->layout.edges, other->layout.edges);
}

static void *copy_bytes(const uint8_t *bytes, size_t count)
{
    void *copy = memory_allocate(count, 1);
    return bytes ? memcpy(copy, bytes, count) : copy;
}

static void list_modules(struct coverage *coverage)
{
    const struct recorded_module *all = coverage->recording->modules;
    array_each(recorded, all) {
        size_t count = arrlenu(recorded->layout.points);
        struct covered_module module = {
            .recorded = recorded,
            .path = text_printable(recorded->path),
            .states = copy_bytes(recorded->states, count),
            .partial = copy_bytes(recorded->partial, count),
        };
        arrput(coverage->modules, module);
    }
    array_sort(coverage->modules, compare_modules);
    arrsetlen(coverage->module_indexes, arrlenu(all));
    array_each(module, coverage->modules)
        coverage->module_indexes[module->recorded - all] = module - coverage->modules;
}

/* A checkpoint can catch a count or an edge before the hit that it implies, or the reverse. */
static uint64_t reconcile(uint8_t *state, uint64_t count)
{
    if (state_is_unobserved(*state))
        count |= COUNT_AT_LEAST;
    if (count_value(count))
        *state = POINT_HIT;
    return *state == POINT_HIT && count == 0 ? 1 | COUNT_AT_LEAST : count;
}

static void copy_edges_and_counts(struct covered_module *module)
{
    const struct recorded_module *recorded = module->recorded;
    size_t edges = arrlenu(recorded->layout.edges);
    module->edge_states = copy_bytes(recorded->edge_states, edges);
    module->edge_counts = memory_allocate(edges, sizeof(*module->edge_counts));
    for (size_t edge = 0; edge < edges; edge++) {
        module->edge_counts[edge] =
            reconcile(&module->edge_states[edge], count_at(recorded->edge_counts, edge));
        uint32_t point = recorded->layout.edges[edge].point;
        if (module->edge_states[edge] == POINT_HIT) {
            module->partial[point] |= state_is_unobserved(module->states[point]);
            module->states[point] = POINT_HIT;
        }
    }
    array_each(count, recorded->counts)
        arrput(module->counts, reconcile(&module->states[count - recorded->counts], *count));
    array_each(count, recorded->calls)
        arrput(module->calls, *count);
}

/* A name such as "sum[1]" is taken as it stands before it is taken as a glob. */
static bool choose_spans(struct coverage *coverage, const char *wanted)
{
    char **names = coverage->recording->spans.names;
    bool found = false;
    for (int as_glob = 0; as_glob < 2 && !found; as_glob++) {
        for (size_t span = 0; span < arrlenu(names); span++) {
            if ((as_glob ? fnmatch(wanted, names[span], 0) : strcmp(wanted, names[span])) == 0) {
                coverage->chosen_spans[span / SPAN_GROUP_SIZE] |= span_bit(span);
                found = true;
            }
        }
    }
    return found;
}

static void keep_chosen_hits(struct coverage *coverage)
{
    array_each(module, coverage->modules)
        for (size_t point = 0; point < arrlenu(module->recorded->states); point++)
            if (module->states[point] == POINT_HIT)
                module->states[point] =
                    module->partial[point] ? POINT_NOT_IN_ALL_RUNS : POINT_NOT_HIT;
    const struct span_group *groups = coverage->recording->spans.groups;
    array_each(group, groups) {
        array_each(run, group->runs) {
            uint8_t *states = coverage_module_of(coverage, run)->states;
            if (run->members & coverage->chosen_spans[group - groups])
                memset(states + (uint32_t)run->first, POINT_HIT, run->end - run->first);
        }
    }
}

/* What a module can tell of the code at each of its points. */
static uint8_t *testimony(const struct covered_module *module)
{
    const struct layout *layout = &module->recorded->layout;
    uint8_t *states = copy_bytes(module->states, arrlenu(layout->points));
    if (module->recorded->level == LEVEL_LINE)
        return states;
    SCOPED_MEMORY uint8_t *methods = method_states(layout, module->states);
    array_each(point, layout->points) {
        bool never_ran = methods[layout->scopes[point->scope].method] == POINT_NOT_HIT;
        states[point - layout->points] = never_ran ? POINT_NOT_HIT : POINT_NOT_IN_ALL_RUNS;
    }
    return states;
}

/* A point stays "not hit" only if the other run watched its address too, and saw nothing. */
static void weigh_points(struct covered_module *module, const struct layout_point *other_points,
                         const uint8_t *other_states)
{
    const struct layout *layout = &module->recorded->layout;
    SCOPED_MEMORY uint8_t *absent = memory_allocate(arrlenu(layout->points), 1);
    for (size_t point = 0; point < arrlenu(layout->points); point++) {
        const struct layout_point *twin = point_at(other_points, layout->points[point].address);
        enum point_state other = twin ? other_states[twin - other_points] : POINT_NOT_IN_ALL_RUNS;
        absent[point] = !twin;
        if (module->states[point] == POINT_HIT)
            module->partial[point] |= state_is_unobserved(other);
        else if (other != POINT_NOT_HIT)
            module->states[point] = POINT_NOT_IN_ALL_RUNS;
    }
    SCOPED_MEMORY uint8_t *absent_methods = method_states(layout, absent);
    array_each(count, module->calls)
        if (absent_methods[count - module->calls])
            *count |= COUNT_AT_LEAST;
}

static enum point_state state_of_edge(const struct recorded_module *module,
                                      const struct layout_edge *edge)
{
    const struct layout_edge *edges = module->layout.edges;
    size_t index = array_lower_bound(edges, address, edge->address) + edge->path;
    if (index >= arrlenu(edges) || edges[index].address != edge->address ||
        edges[index].target != edge->target || module->level != LEVEL_LINE)
        return POINT_NOT_IN_ALL_RUNS;
    return module->edge_states[index];
}

static void weigh_edges(struct covered_module *module, const struct recorded_module *other)
{
    const struct layout_edge *edges = module->recorded->layout.edges;
    for (size_t edge = 0; module->edge_states && edge < arrlenu(edges); edge++) {
        enum point_state state = state_of_edge(other, &edges[edge]);
        if (state != POINT_NOT_HIT)
            module->edge_states[edge] =
                state_join(module->edge_states[edge], POINT_NOT_IN_ALL_RUNS);
        if (state_is_unobserved(state))
            module->edge_counts[edge] |= COUNT_AT_LEAST;
    }
}

static bool are_siblings(const struct covered_module *one, const struct covered_module *other)
{
    return one != other && strcmp(one->recorded->identity, other->recorded->identity) == 0;
}

/* One build recorded with different filters or levels is several modules. */
static void weigh_siblings(struct coverage *coverage)
{
    struct covered_module *modules = coverage->modules;
    SCOPED_MEMORY uint8_t **testimonies = memory_allocate(arrlenu(modules), sizeof(*testimonies));
    array_each(module, modules)
        array_each(other, modules)
            if (!testimonies[module - modules] && are_siblings(module, other))
                testimonies[module - modules] = testimony(module);
    array_each(other, modules) {
        SCOPED_MEMORY uint8_t *states = testimonies[other - modules];
        array_each(module, modules) {
            if (states && are_siblings(module, other)) {
                weigh_points(module, other->recorded->layout.points, states);
                weigh_edges(module, other->recorded);
            }
        }
    }
}

int coverage_gather_points(struct coverage *coverage, char *const *tests, struct error *error)
{
    list_modules(coverage);
    if (arrlenu(tests)) {
        size_t groups = arrlenu(coverage->recording->spans.groups);
        coverage->chosen_spans = memory_allocate(groups, sizeof(*coverage->chosen_spans));
        array_each(test, tests)
            if (!choose_spans(coverage, *test))
                return fail(error, ERROR_BAD_INPUT,
                            "no test is called '%s'; covtrace report --format tests lists them",
                            *test);
        keep_chosen_hits(coverage);
    } else {
        array_each(module, coverage->modules)
            copy_edges_and_counts(module);
    }
    weigh_siblings(coverage);
    return 0;
}
