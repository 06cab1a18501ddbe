/*
 * An edge that is the only way into its target ran as often as the target did. Any other is read
 * from the registers at the branch, whose probe must then stay until that edge has been seen.
 */
#include "uprobes/branches.h"

#include "base/search.h"
#include "uprobes/artefacts.h"
#include "uprobes/switches.h"
#include "uprobes/terms.h"

struct brancher {
    struct plan *plan;
    const struct graph *graph;
    const struct selection *selection;
    struct jump_table *tables; /* in order of their jumps */
    uint32_t *table_ways;      /* for each node, how many of them lead to it */
    bool *has_stray_jump;      /* for each extent: an indirect one that is not among them */
};

static size_t extent_index(const struct brancher *brancher, const struct node *node)
{
    const struct extent *all = brancher->graph->code->extents->all;
    return extent_find(all, node->start) - all;
}

static int compare_nodes(const void *left, const void *right)
{
    return ORDER(*(struct node *const *)left, *(struct node *const *)right);
}

/* The distinct places that a table leads to, with `extra` if it is not NULL. */
static struct node **list_arms(const struct jump_table *table, struct node *extra)
{
    SCOPED_ARRAY struct node **all = NULL;
    arrput(all, extra);
    array_each(entry, table->entries)
        arrput(all, *entry);
    array_sort(all, compare_nodes);
    struct node **arms = NULL;
    array_each(arm, all)
        if (*arm && (!arms || arrlast(arms) != *arm))
            arrput(arms, *arm);
    return arms;
}

static void find_tables(struct brancher *brancher)
{
    const struct graph *graph = brancher->graph;
    SCOPED_ARRAY struct edge *starts = switches_list_starts(graph->code);
    array_each(node, graph->nodes) {
        struct jump_table table;
        if (!node->is_code || node->flow != FLOW_INDIRECT)
            continue;
        if (!jump_table_init(&table, graph, starts, brancher->plan, node)) {
            brancher->has_stray_jump[extent_index(brancher, node)] = true;
            continue;
        }
        SCOPED_ARRAY struct node **arms = list_arms(&table, NULL);
        array_each(arm, arms)
            brancher->table_ways[*arm - graph->nodes]++;
        arrput(brancher->tables, table);
    }
}

/* Whether `target` has a probe, and no more ways into it than the given ones. */
static bool is_inferred(const struct brancher *brancher, const struct node *target, uint32_t ways,
                        uint32_t table_ways)
{
    if (!target || target->probe == LAYOUT_NONE || target->ways != ways || target->is_landing ||
        brancher->table_ways[target - brancher->graph->nodes] != table_ways)
        return false;
    size_t extent = extent_index(brancher, target);
    const struct part *part = &brancher->graph->code->parts[extent];
    if (part->has_gap || (part->has_indirect_jump && part->takes_own_address))
        return false;
    return !target->is_hidden || (table_ways && !brancher->has_stray_jump[extent]);
}

/* The point of the node's last instruction, if that is selected code with a line of its own. */
static uint32_t point_of_branch(const struct brancher *brancher, const struct node *node)
{
    const struct source_span *spans = brancher->selection->map->spans;
    size_t span = array_lower_bound(spans, address, node->last + 1);
    uint32_t copy = span ? spans[span - 1].copy : LAYOUT_NONE;
    if (copy == LAYOUT_NONE || brancher->selection->copies[copy].nearest_kept != copy)
        return LAYOUT_NONE;
    const struct layout_point *points = brancher->plan->layout.points;
    size_t next = array_lower_bound(points, address, node->last + 1);
    return next && node->last - points[next - 1].address < points[next - 1].size &&
                   points[next - 1].line
               ? next - 1
               : LAYOUT_NONE;
}

static void add_term(struct plan *plan, struct plan_term term)
{
    term.total = arrlenu(plan->layout.edges) - 1;
    arrput(plan->edge_terms, term);
}

static void add_condition(struct brancher *brancher, const struct node *node, uint32_t point)
{
    struct plan *plan = brancher->plan;
    for (uint32_t path = 0; path < 2; path++) {
        uint32_t address = path ? node->target : node->end;
        const struct node *target = graph_at(brancher->graph, address);
        arrput(plan->layout.edges, ((struct layout_edge){point, node->last, path, address}));
        add_term(plan, is_inferred(brancher, target, 1, 0)
                           ? term_of_node(plan, target)
                           : term_of_condition(plan, brancher->graph, node, path));
    }
}

/* `outcome_count` says how many outcomes the jump's probe has so far. */
static void observe_arm(struct brancher *brancher, const struct jump_table *table,
                        const struct node *arm, size_t *outcome_count)
{
    struct plan *plan = brancher->plan;
    struct selector selector = table->selector;
    for (size_t index = 0; index < arrlenu(table->entries); index++) {
        if (table->entries[index] != arm)
            continue;
        if (table->jump->probe == LAYOUT_NONE || ++*outcome_count > OUTCOME_LIMIT) {
            add_term(plan, (struct plan_term){.kind = TERM_UNKNOWN});
            return;
        }
        if (selector.kind == SELECT_INDEX) {
            add_term(plan, term_of_outcome(plan, table->jump, selector, (int32_t)index));
            continue;
        }
        uint64_t site = 0;
        binary_address_of_offset(brancher->graph->code->binary,
                                 plan->probes[table->jump->probe].offset, &site);
        add_term(plan, term_of_outcome(plan, table->jump, selector, (int32_t)(arm->start - site)));
        return;
    }
}

/* The range check is a part of the switch: what it turns away takes the default arm. */
static void add_switch(struct brancher *brancher, const struct jump_table *table, uint32_t point)
{
    struct plan *plan = brancher->plan;
    struct node *fallback = table->check ? graph_at(brancher->graph, table->check->target) : NULL;
    SCOPED_ARRAY struct node **arms = list_arms(table, fallback);
    size_t outcome_count = 0;
    for (uint32_t path = 0; path < arrlenu(arms); path++) {
        const struct node *arm = arms[path];
        bool is_in_table = arm != fallback;
        array_each(entry, table->entries)
            is_in_table |= *entry == arm;
        arrput(plan->layout.edges,
               ((struct layout_edge){point, table->jump->last, path, arm->start}));
        if (is_inferred(brancher, arm, arm == fallback, is_in_table)) {
            add_term(plan, term_of_node(plan, arm));
            continue;
        }
        if (arm == fallback)
            add_term(plan, term_of_condition(plan, brancher->graph, table->check, true));
        observe_arm(brancher, table, arm, &outcome_count);
    }
}

void branches_plan(struct plan *plan, const struct graph *graph, struct binary *binary,
                   const struct selection *selection)
{
    SCOPED_MEMORY uint32_t *table_ways = memory_allocate(arrlenu(graph->nodes), sizeof(uint32_t));
    SCOPED_MEMORY bool *has_stray_jump =
        memory_allocate(arrlenu(graph->code->extents->all), sizeof(bool));
    SCOPED_MEMORY bool *is_artefact = artefacts_find(graph, binary);
    struct brancher brancher = {plan, graph, selection, NULL, table_ways, has_stray_jump};
    find_tables(&brancher);

    size_t next_table = 0;
    array_each(node, graph->nodes) {
        const struct jump_table *table =
            next_table < arrlenu(brancher.tables) ? &brancher.tables[next_table] : NULL;
        bool is_switch = table && table->jump == node;
        bool is_condition = node->is_code && node->flow == FLOW_BRANCH && node->target &&
                            node->target != node->end && !(table && table->check == node);
        next_table += is_switch;
        if ((!is_switch && !is_condition) || is_artefact[node - graph->nodes])
            continue;
        uint32_t point = point_of_branch(&brancher, node);
        /* clang gives the jump itself no line. */
        if (point == LAYOUT_NONE && is_switch && table->check)
            point = point_of_branch(&brancher, table->check);
        if (point != LAYOUT_NONE && is_switch)
            add_switch(&brancher, table, point);
        else if (point != LAYOUT_NONE)
            add_condition(&brancher, node, point);
    }
    array_each(table, brancher.tables)
        jump_table_deinit(table);
    arrfree(brancher.tables);
}
