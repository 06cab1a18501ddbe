/* Builds the graph of blocks. */
#include "uprobes/graph.h"

#include "base/search.h"
#include "uprobes/blocks.h"

struct node *graph_from(const struct graph *graph, uint32_t address)
{
    return graph->nodes + array_lower_bound(graph->nodes, start, address);
}

struct node *graph_around(const struct graph *graph, uint32_t address)
{
    return graph_from(graph, address + 1) - 1;
}

struct node *graph_at(const struct graph *graph, uint64_t address)
{
    size_t index = array_lower_bound(graph->nodes, start, address);
    return index < arrlenu(graph->nodes) && graph->nodes[index].start == address
               ? &graph->nodes[index]
               : NULL;
}

struct node *graph_next(const struct graph *graph, const struct node *node)
{
    size_t next = node - graph->nodes + 1;
    return node->is_code && flow_reaches_next(node->flow) && next < arrlenu(graph->nodes) &&
                   graph->nodes[next].start == node->end
               ? &graph->nodes[next]
               : NULL;
}

struct node *graph_previous(const struct graph *graph, const struct node *node)
{
    size_t index = node - graph->nodes;
    return index && graph_next(graph, node - 1) ? &graph->nodes[index - 1] : NULL;
}

struct reader graph_bytes(const struct graph *graph, const struct node *node)
{
    struct reader bytes = binary_bytes_at(graph->code->binary, node->start);
    return reader_slice(&bytes, node->end - node->start);
}

uint32_t graph_offset_bias(const struct graph *graph, const struct extent *extent)
{
    uint64_t offset = 0;
    binary_offset_of_address(graph->code->binary, extent->start, &offset);
    return offset - extent->start;
}

static void add_nodes(struct graph *graph, const struct extent *extent, const struct plan *plan)
{
    const struct code *code = graph->code;
    uint32_t bias = graph_offset_bias(graph, extent);
    size_t probe = array_lower_bound(plan->probes, offset, (uint32_t)(extent->start + bias));
    for (uint32_t address = extent->start; address < extent->end;) {
        struct block block = block_at(code, extent, address);
        uint32_t last = code_previous(code, block.end);
        struct node node = {
            .start = address,
            .last = last,
            .end = block.end,
            .probe = LAYOUT_NONE,
            .flow = code_mark(code, last)->flow,
            .is_code = block.is_code,
            .is_filler = block.is_filler,
            .is_hidden = address == extent->start && !extent->is_fragment,
            .is_entered = address == extent->start,
        };
        if (node.is_code && flow_ends_block(node.flow))
            node.target = code_target(code, last);
        if (probe < arrlenu(plan->probes) && plan->probes[probe].offset - bias < block.end)
            node.probe = probe++;
        arrput(graph->nodes, node);
        address = block.end;
    }
}

static void count_ways(struct graph *graph, const struct extent *extent)
{
    each_node(node, graph, extent) {
        struct node *next = graph_next(graph, node);
        struct node *target = node->target ? graph_at(graph, node->target) : NULL;
        if (next) {
            next->ways++;
            next->is_entered |= node->flow == FLOW_CALL;
        }
        if (target) {
            target->ways++;
            target->is_entered |= node->flow == FLOW_CALL || target->start < extent->start ||
                                  target->start >= extent->end;
        }
    }
}

static void hide(struct graph *graph, const uint32_t *addresses, bool are_landings)
{
    array_each(address, addresses) {
        struct node *node = graph_at(graph, *address);
        if (node) {
            node->is_hidden = node->is_entered = true;
            node->is_landing |= are_landings;
        }
    }
}

void graph_init(struct graph *graph, const struct code *code, const struct plan *plan)
{
    *graph = (struct graph){.code = code};
    array_each(extent, code->extents->all)
        add_nodes(graph, extent, plan);
    array_each(extent, code->extents->all)
        count_ways(graph, extent);
    hide(graph, code->hidden_targets, false);
    hide(graph, code->taken, false);
    hide(graph, code->extents->resumptions, true);
}

void graph_deinit(struct graph *graph)
{
    arrfree(graph->nodes);
}
