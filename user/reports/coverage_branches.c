/*
 * The branches of the view. A line's branches in one scope are a copy, and its shape is the number
 * of edges of each. Copies of one shape are joined. Other shapes are listed after them, because
 * nothing says which of their branches are the same.
 */
#include "user/reports/steps.h"

/* The edges of one line in one scope. */
struct copy {
    const struct placed_edge *begin, *end;
};

struct placed_edge {
    uint32_t line, module, scope, index;
    struct covered_edge edge;
};

static int compare_scopes(const struct placed_edge *one, const struct placed_edge *other)
{
    int order = ORDER(one->line, other->line) ?: ORDER(one->module, other->module);
    return order ?: ORDER(one->scope, other->scope);
}

static int compare_edges(const void *left, const void *right)
{
    const struct placed_edge *one = left;
    const struct placed_edge *other = right;
    return compare_scopes(one, other) ?: ORDER(one->index, other->index);
}

/* The line of the code at an address, if it is in the same file as `from`, or else 0. */
static uint32_t line_at(const struct layout_point *points, uint32_t place,
                        const struct layout_point *from)
{
    const struct layout_point *point = point_at(points, place);
    return point && point->file == from->file ? point->line : 0;
}

static void list_edges(struct placed_edge **edges, const struct coverage *coverage,
                       const struct covered_module *module)
{
    const struct layout *layout = &module->recorded->layout;
    array_each(edge, layout->edges) {
        uint32_t index = edge - layout->edges;
        const struct layout_point *point = &layout->points[edge->point];
        const struct covered_line *line = coverage_line(coverage, module->lines[edge->point]);
        if (!line || ranges_contain(coverage->files[line->file].excluded_branches, line->number))
            continue;
        struct covered_edge covered = {
            .count = module->edge_counts[index],
            .path = edge->path,
            .target_line = line_at(layout->points, edge->target, point),
            .state = module->edge_states[index],
        };
        arrput(*edges, ((struct placed_edge){line - coverage->lines, module - coverage->modules,
                                             point->scope, index, covered}));
    }
}

static int compare_shapes(const struct copy *one, const struct copy *other)
{
    int order = ORDER(one->begin->line, other->begin->line);
    order = order ?: ORDER(other->end - other->begin, one->end - one->begin);
    for (ptrdiff_t index = 0; !order && index < one->end - one->begin; index++)
        order = ORDER(one->begin[index].edge.path, other->begin[index].edge.path);
    return order;
}

static int compare_copies(const void *left, const void *right)
{
    const struct copy *one = left;
    const struct copy *other = right;
    return compare_shapes(one, other) ?: ORDER(one->begin, other->begin);
}

static struct copy *list_copies(const struct placed_edge *edges)
{
    struct copy *copies = NULL;
    array_each(edge, edges) {
        if (!copies || compare_scopes(edge - 1, edge) != 0)
            arrput(copies, (struct copy){.begin = edge});
        arrlast(copies).end = edge + 1;
    }
    array_sort(copies, compare_copies);
    return copies;
}

static void join_edge(struct covered_edge *joined, const struct covered_edge *edge)
{
    joined->state = state_join(joined->state, edge->state);
    joined->count = count_add(joined->count, edge->count);
}

static bool lead_to_one_line(const struct covered_edge *one, const struct covered_edge *other)
{
    return one->target_line && one->target_line == other->target_line;
}

/* A compiler may invert a condition in one copy, which shows in the lines that its edges reach. */
static bool is_inverted(const struct covered_edge *joined, const struct placed_edge *pair)
{
    int straight =
        lead_to_one_line(&joined[0], &pair[0].edge) + lead_to_one_line(&joined[1], &pair[1].edge);
    int crossed =
        lead_to_one_line(&joined[0], &pair[1].edge) + lead_to_one_line(&joined[1], &pair[0].edge);
    return crossed > straight;
}

static void join_copy(struct covered_edge *joined, const struct copy *copy)
{
    size_t count = copy->end - copy->begin;
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && joined[end].path)
            end++;
        bool inverted = end - first == 2 && is_inverted(&joined[first], &copy->begin[first]);
        for (size_t index = first; index < end; index++)
            join_edge(&joined[index], &copy->begin[first + ((index - first) ^ inverted)].edge);
    }
}

/* Why a line's edges may not tell the whole story, or POINT_NOT_HIT if they do. */
static enum point_state doubt_of(const struct covered_line *line)
{
    if (state_is_unobserved(line->state))
        return line->state;
    if (line->ran_without_branches)
        return POINT_NOT_IN_ALL_RUNS;
    /* The compiler may have settled the condition in the copy that ran. */
    if (line->state == POINT_HIT && !edges_tally(line->edges).hit)
        return POINT_BYPASSED;
    return POINT_NOT_HIT;
}

static void settle_edges(const struct covered_line *line)
{
    enum point_state doubt = doubt_of(line);
    if (doubt == POINT_NOT_HIT)
        return;
    slice_each(edge, line->edges) {
        if (edge->state == POINT_NOT_HIT)
            edge->state = doubt;
        edge->count |= COUNT_AT_LEAST;
    }
}

void coverage_gather_branches(struct coverage *coverage)
{
    SCOPED_ARRAY struct placed_edge *edges = NULL;
    array_each(module, coverage->modules)
        if (module->edge_states)
            list_edges(&edges, coverage, module);
    array_sort(edges, compare_edges);
    SCOPED_ARRAY struct copy *copies = list_copies(edges);
    /* With room for all of them, the edges stay where they are. */
    if (edges)
        arrsetcap(coverage->edges, arrlenu(edges));
    array_each(copy, copies) {
        struct covered_line *line = &coverage->lines[copy->begin->line];
        if (copy > copies && compare_shapes(copy - 1, copy) == 0) {
            join_copy(line->edges.end - (copy->end - copy->begin), copy);
            continue;
        }
        line->edges.begin = line->edges.begin ?: coverage->edges + arrlenu(coverage->edges);
        slice_each(placed, *copy)
            arrput(coverage->edges, placed->edge);
        line->edges.end = coverage->edges + arrlenu(coverage->edges);
    }
    array_each(line, coverage->lines)
        settle_edges(line);
}
