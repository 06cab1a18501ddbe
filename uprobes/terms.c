/* Terms, and the outcomes that they need. */
#include "uprobes/terms.h"

#include "base/search.h"
#include "uprobes/idioms.h"

struct plan_term term_of_node(const struct plan *plan, const struct node *node)
{
    if (!node || node->probe == LAYOUT_NONE)
        return (struct plan_term){.kind = TERM_UNKNOWN};
    return (struct plan_term){.kind = TERM_POINT, .source = plan->probes[node->probe].first_point};
}

struct plan_term term_of_outcome(struct plan *plan, const struct node *node,
                                 struct selector selector, int32_t key)
{
    if (node->probe == LAYOUT_NONE || selector.kind == SELECT_NOTHING)
        return (struct plan_term){.kind = TERM_UNKNOWN};
    plan->probes[node->probe].selector = selector;
    plan->probes[node->probe].flags &= ~PROBE_SPARE;
    arrput(plan->outcomes, ((struct plan_outcome){node->probe, key}));
    return (struct plan_term){.kind = TERM_OUTCOME, .source = arrlenu(plan->outcomes) - 1};
}

struct plan_term term_of_condition(struct plan *plan, const struct graph *graph,
                                   const struct node *node, bool is_taken)
{
    const struct code *code = graph->code;
    struct selector selector = {0};
    uint64_t offset = 0;
    binary_offset_of_address(code->binary, node->last, &offset);
    if (node->probe != LAYOUT_NONE && plan->probes[node->probe].offset == offset)
        selector = idiom_condition(binary_bytes_at(code->binary, node->last));
    return term_of_outcome(plan, node, selector, is_taken);
}

static int compare_outcomes(const void *first, const void *second)
{
    const struct plan_outcome *left = first, *right = second;
    return ORDER(left->probe, right->probe) ?: ORDER(left->key, right->key);
}

static void renumber(struct plan_term *terms, const struct plan_outcome *before,
                     const struct plan_outcome *after)
{
    array_each(term, terms) {
        if (term->kind != TERM_OUTCOME)
            continue;
        const struct plan_outcome *found =
            bsearch(&before[term->source], after, arrlenu(after), sizeof(*after), compare_outcomes);
        term->source = found - after;
    }
}

void terms_finish(struct plan *plan)
{
    SCOPED_ARRAY struct plan_outcome *before = NULL;
    array_each(outcome, plan->outcomes)
        arrput(before, *outcome);
    array_sort(plan->outcomes, compare_outcomes);
    size_t count = 0;
    array_each(outcome, plan->outcomes)
        if (!count || compare_outcomes(outcome, &plan->outcomes[count - 1]))
            plan->outcomes[count++] = *outcome;
    array_truncate(plan->outcomes, count);
    if (!count)
        return;
    renumber(plan->edge_terms, before, plan->outcomes);
    renumber(plan->call_terms, before, plan->outcomes);
}
