/* A function is entered as often as its first block runs, less the times that it loops there. */
#include "uprobes/calls.h"

#include "base/search.h"
#include "uprobes/terms.h"

static void add_term(struct plan *plan, const struct node *node, struct plan_term term,
                     uint32_t scope)
{
    if (term.kind != TERM_UNKNOWN) {
        plan->probes[node->probe].flags &= ~PROBE_SPARE;
        plan->probes[node->probe].flags |= PROBE_COUNTED;
    }
    term.total = plan->layout.scopes[scope].method;
    arrput(plan->call_terms, term);
}

static void subtract_loops(struct plan *plan, const struct graph *graph,
                           const struct extent *extent, const struct node *first, uint32_t scope)
{
    each_node(node, graph, extent) {
        if (node->target < extent->start || node->target > first->start || node->flow == FLOW_CALL)
            continue;
        struct plan_term term = node->flow == FLOW_BRANCH
                                    ? term_of_condition(plan, graph, node, true)
                                    : term_of_node(plan, node);
        term.is_negative = true;
        add_term(plan, node, term, scope);
    }
}

static void add_function(struct plan *plan, const struct graph *graph,
                         const struct function_start *start)
{
    const struct extent *extent = &graph->code->extents->all[start->extent];
    const struct node *first = graph_around(graph, start->site ?: extent->start);
    while (first->probe == LAYOUT_NONE && !flow_ends_block(first->flow) && first->end < extent->end)
        first++;
    add_term(plan, first, term_of_node(plan, first), start->scope);
    if (!start->site)
        subtract_loops(plan, graph, extent, first, start->scope);
}

/* An inlined copy has no entry, so its first instruction stands in; one in a cold part comes last.
 */
static void add_inlined(struct plan *plan, const struct graph *graph, bool *is_done, bool in_cold)
{
    const struct layout *layout = &plan->layout;
    array_each(point, layout->points) {
        if (is_done[point->scope] ||
            extent_find(graph->code->extents->all, point->address)->is_fragment != in_cold)
            continue;
        const struct node *node = graph_around(graph, point->address);
        for (uint32_t scope = point->scope; scope != LAYOUT_NONE && !is_done[scope];
             scope = layout->scopes[scope].parent) {
            is_done[scope] = true;
            add_term(plan, node, term_of_node(plan, node), scope);
        }
    }
}

void calls_plan(struct plan *plan, const struct graph *graph, const struct function_start *starts)
{
    SCOPED_MEMORY bool *is_done = memory_allocate(arrlenu(plan->layout.scopes), sizeof(bool));
    array_each(start, starts) {
        is_done[start->scope] = true;
        if (!graph->code->extents->all[start->extent].is_fragment)
            add_function(plan, graph, start);
    }
    add_inlined(plan, graph, is_done, false);
    add_inlined(plan, graph, is_done, true);
}
