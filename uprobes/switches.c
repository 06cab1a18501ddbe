/* Finds the table of a switch statement, and where it ends. */
#include "uprobes/switches.h"

#include "base/search.h"
#include "uprobes/idioms.h"
#include "uprobes/reach.h"

static int compare_destinations(const void *left, const void *right)
{
    return ORDER(((const struct edge *)left)->to, ((const struct edge *)right)->to);
}

struct edge *switches_list_starts(const struct code *code)
{
    struct edge *starts = NULL;
    array_each(reference, code->references)
        arrput(starts, *reference);
    array_sort(starts, compare_destinations);
    return starts;
}

/* A table ends where the next begins, or at the first entry that cannot be one of its own. */
static struct node **read_entries(const struct graph *graph, const struct edge *starts,
                                  const struct extent *extent, uint64_t table, bool is_relative)
{
    size_t next = array_lower_bound(starts, to, table + 1);
    uint64_t room = next < arrlenu(starts) ? starts[next].to - table : UINT32_MAX;
    struct node **entries = NULL;
    for (size_t index = 0; index < room / (is_relative ? 4 : 8) && index < TABLE_ENTRY_LIMIT;
         index++) {
        uint64_t target = reach_table_entry(graph->code, table, index, is_relative);
        struct node *node = target == extent->end ? NULL : graph_at(graph, target);
        if (target != extent->end &&
            !(node && node->is_hidden && reach_is_table_target(graph->code, extent, target)))
            break;
        arrput(entries, node);
    }
    return entries;
}

/* A loop loads its table's address beforehand. Only one table may be a candidate. */
static uint64_t find_hoisted(const struct graph *graph, const struct edge *starts,
                             const struct extent *extent, const struct dispatch *dispatch)
{
    const struct code *code = graph->code;
    uint64_t table = 0;
    for (size_t index = array_lower_bound(code->references, from, extent->start);
         index < arrlenu(code->references) && code->references[index].from < extent->end; index++) {
        struct edge load = code->references[index];
        if (load.to == table ||
            !idiom_loads_address(binary_bytes_at(code->binary, load.from), dispatch->base))
            continue;
        SCOPED_ARRAY struct node **entries =
            read_entries(graph, starts, extent, load.to, dispatch->is_relative);
        if (entries && take(table, load.to))
            return 0;
    }
    return table;
}

bool jump_table_init(struct jump_table *table, const struct graph *graph, const struct edge *starts,
                     const struct plan *plan, struct node *jump)
{
    const struct code *code = graph->code;
    const struct extent *extent = extent_find(code->extents->all, jump->start);
    uint64_t link_base = binary_link_base(code->binary);
    uint32_t site = jump->probe == LAYOUT_NONE
                        ? 0
                        : plan->probes[jump->probe].offset - graph_offset_bias(graph, extent);
    struct dispatch dispatch;
    if (!idiom_dispatch(&dispatch, graph_bytes(graph, jump), jump->start + link_base,
                        site + link_base))
        return false;
    uint64_t address = dispatch.table ? dispatch.table - link_base
                                      : find_hoisted(graph, starts, extent, &dispatch);
    *table = (struct jump_table){jump, graph_previous(graph, jump), dispatch.selector, NULL};
    if (address)
        table->entries = read_entries(graph, starts, extent, address, dispatch.is_relative);
    if (table->check && (jump->ways > 1 || table->check->flow != FLOW_BRANCH ||
                         idiom_bound(graph_bytes(graph, table->check)) != arrlenu(table->entries)))
        table->check = NULL;
    /* Pointers with no range check before them are the labels of a computed goto. */
    if (table->entries && (dispatch.is_relative || table->check))
        return true;
    jump_table_deinit(table);
    return false;
}

void jump_table_deinit(struct jump_table *table)
{
    arrfree(table->entries);
}
