/* The state of each point, given the chosen spans and what other runs of its build watched. */
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "user/reports/steps.h"

uint8_t *method_states(const struct layout *layout, const uint8_t *point_states)
{
    SCOPED_MEMORY uint8_t *scopes = memory_allocate(arrlenu(layout->scopes), 1);
    array_each(point, layout->points)
        scopes[point->scope] =
            state_join(scopes[point->scope], point_states[point - layout->points]);
    uint8_t *methods = memory_allocate(arrlenu(layout->methods), 1);
    for (size_t index = arrlenu(layout->scopes); index-- > 0;) {
        const struct layout_scope *scope = &layout->scopes[index];
        methods[scope->method] = state_join(methods[scope->method], scopes[index]);
        if (scope->parent != LAYOUT_NONE)
            scopes[scope->parent] = state_join(scopes[scope->parent], scopes[index]);
    }
    return methods;
}

static int compare_modules(const void *left, const void *right)
{
    const struct recorded_module *one = ((const struct covered_module *)left)->recorded;
    const struct recorded_module *other = ((const struct covered_module *)right)->recorded;
    size_t count = arrlenu(one->layout.points);
    int order = strcmp(one->path, other->path) ?: strcmp(one->identity, other->identity);
    order = order ?: ORDER(one->level, other->level) ?: ORDER(count, arrlenu(other->layout.points));
    if (order || !count)
        return order;
    return memcmp(one->layout.points, other->layout.points, count * sizeof(*one->layout.points));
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

static enum point_state state_at(const struct layout_point *points, const uint8_t *states,
                                 uint64_t place)
{
    size_t after = array_lower_bound(points, address, place + 1);
    if (after && place - points[after - 1].address < (points[after - 1].size ?: 1))
        return states[after - 1];
    return POINT_NOT_IN_ALL_RUNS;
}

/* A point stays "not hit" only if the other run watched its address too, and saw nothing. */
static void weigh(struct covered_module *module, const struct layout_point *other_points,
                  const uint8_t *other_states)
{
    const struct layout_point *points = module->recorded->layout.points;
    for (size_t point = 0; point < arrlenu(points); point++) {
        enum point_state other = state_at(other_points, other_states, points[point].address);
        if (module->states[point] == POINT_HIT)
            module->partial[point] |= state_is_unobserved(other);
        else if (other != POINT_NOT_HIT)
            module->states[point] = POINT_NOT_IN_ALL_RUNS;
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
        array_each(module, modules)
            if (states && are_siblings(module, other))
                weigh(module, other->recorded->layout.points, states);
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
    }
    weigh_siblings(coverage);
    return 0;
}
