/*
 * A check that the compiler added leads straight to a call of its runtime. Code that only an
 * exception reaches is the compiler's too, until a handler has begun.
 */
#include "uprobes/artefacts.h"

#include <fnmatch.h>

#include "base/search.h"
#include "uprobes/idioms.h"

enum {
    JUMP_LIMIT = 4,
};

enum callee {
    CALLEE_ORDINARY,
    CALLEE_CHECKS = 1,  /* the branch before the call is a check */
    CALLEE_ANSWERS = 2, /* and so is the branch after it */
    CALLEE_CATCHES = 4, /* a handler begins */
    CALLEE_NO_RETURN = 8,
};

static const struct {
    const char *glob;
    enum callee kind;
} callees[] = {
    {"__stack_chk_fail*", CALLEE_CHECKS | CALLEE_NO_RETURN},
    {"__cxa_guard_acquire", CALLEE_CHECKS | CALLEE_ANSWERS},
    {"__cxa_throw_bad_array_new_length", CALLEE_CHECKS | CALLEE_NO_RETURN},
    {"__cxa_begin_catch", CALLEE_CATCHES},
    {"__cxa_*throw", CALLEE_NO_RETURN},
    {"_ZSt*__throw_*", CALLEE_NO_RETURN},
    {"_Unwind_Resume", CALLEE_NO_RETURN},
    {"abort", CALLEE_NO_RETURN},
    {"__asan_report_*", CALLEE_CHECKS},
    {"__ubsan_handle_*", CALLEE_CHECKS},
    {"runtime.morestack*", CALLEE_CHECKS},
    {"runtime.panic*", CALLEE_CHECKS},
    {"runtime.gcWriteBarrier*", CALLEE_CHECKS},
    {"runtime.growslice", CALLEE_CHECKS},
    {"_*4core9panicking*panic_bounds_check*", CALLEE_CHECKS | CALLEE_NO_RETURN},
    {"_*4core9panicking*panic_const*", CALLEE_CHECKS | CALLEE_NO_RETURN},
    {"_*4core9panicking*_pointer_dereference*", CALLEE_CHECKS | CALLEE_NO_RETURN},
    {"_*4core9panicking*", CALLEE_NO_RETURN},
};

struct finder {
    const struct graph *graph;
    struct binary *binary;
    struct decoder *decoder;
    struct {
        uint64_t key; /* a function, or a slot of the offset table */
        uint8_t value;
    } * known;
    uint8_t *kinds; /* for each node, of what it calls */
};

static struct instruction decode_at(const struct finder *finder, uint64_t address)
{
    uint64_t link_base = binary_link_base(finder->binary);
    struct instruction instruction = decoder_decode(
        finder->decoder, binary_bytes_at(finder->binary, address), address + link_base);
    instruction.reference -= instruction.reference ? link_base : 0;
    return instruction;
}

/* `address` is a function, an entry of the linkage table, or a slot of the offset table. */
static const char *name_at(const struct finder *finder, uint64_t address)
{
    const struct code *code = finder->graph->code;
    const struct symbol *symbol = binary_symbol_at(finder->binary, address);
    if (symbol && symbol->address == address)
        return symbol->name;
    struct instruction entry = decode_at(finder, address);
    if (entry.flow == FLOW_NOP)
        entry = decode_at(finder, address + entry.length);
    size_t index = array_lower_bound(code->relocations, address, address);
    if (index == arrlenu(code->relocations) || code->relocations[index].address != address)
        return entry.flow == FLOW_INDIRECT ? relocations_import_at(finder->binary, entry.reference)
                                           : NULL;
    symbol = binary_symbol_at(finder->binary, code->relocations[index].target);
    return symbol ? symbol->name : relocations_import_at(finder->binary, address);
}

static enum callee kind_of_call(struct finder *finder, const struct node *node)
{
    uint64_t address = node->target;
    if (!address) {
        struct instruction call = decode_at(finder, node->last);
        /* Unoptimised Rust loads the slot into a register first. */
        if (!call.target && !call.reference && node->last > node->start)
            call = decode_at(finder, code_previous(finder->graph->code, node->last));
        address = call.target ? call.target - binary_link_base(finder->binary) : call.reference;
    }
    ptrdiff_t index = hmgeti(finder->known, address);
    if (index >= 0)
        return finder->known[index].value;
    const char *name = address ? name_at(finder, address) : NULL;
    enum callee kind = CALLEE_ORDINARY;
    for (size_t row = 0; name && !kind && row < COUNT_OF(callees); row++)
        if (fnmatch(callees[row].glob, name, 0) == 0)
            kind = callees[row].kind;
    hmput(finder->known, address, kind);
    return kind;
}

static bool calls(const struct finder *finder, const struct node *node, enum callee kind)
{
    return node && (finder->kinds[node - finder->graph->nodes] & kind);
}

static bool leads_to_check(const struct finder *finder, const struct node *node)
{
    for (int jump = 0; node && jump < JUMP_LIMIT && node->flow == FLOW_JUMP; jump++)
        node = node->start == node->last ? graph_at(finder->graph, node->target) : NULL;
    return calls(finder, node, CALLEE_CHECKS);
}

static bool is_expansion(const struct graph *graph, const struct node *node)
{
    const struct node *next = graph_next(graph, node), *target = graph_at(graph, node->target);
    return next && target &&
           idiom_is_expansion(graph_bytes(graph, node), graph_bytes(graph, next),
                              graph_bytes(graph, target));
}

/* Clears `is_artefact` in all that control reaches from `first` without an exception. */
static void clear_from(const struct finder *finder, const struct node *first, bool *is_artefact)
{
    const struct graph *graph = finder->graph;
    SCOPED_ARRAY const struct node **pending = NULL;
    for (arrput(pending, first); arrlenu(pending);) {
        const struct node *node = arrpop(pending);
        if (!node || !take(is_artefact[node - graph->nodes], false))
            continue;
        const struct node *next = graph_next(graph, node);
        if (next && !next->is_landing && !calls(finder, node, CALLEE_NO_RETURN))
            arrput(pending, next);
        if (node->target && node->flow != FLOW_CALL)
            arrput(pending, graph_at(graph, node->target));
    }
}

bool *artefacts_find(const struct graph *graph, struct binary *binary)
{
    size_t count = arrlenu(graph->nodes);
    struct finder finder = {graph, binary, decoder_new(false), NULL, memory_allocate(count, 1)};
    array_each(node, graph->nodes)
        if (node->is_code && node->flow == FLOW_CALL)
            finder.kinds[node - graph->nodes] = kind_of_call(&finder, node);

    bool *is_artefact = memset(memory_allocate(count, sizeof(bool)), true, count);
    array_each(node, graph->nodes)
        if ((node->is_hidden && !node->is_landing) ||
            calls(&finder, graph_previous(graph, node), CALLEE_CATCHES))
            clear_from(&finder, node, is_artefact);
    array_each(node, graph->nodes)
        if (node->flow == FLOW_BRANCH)
            is_artefact[node - graph->nodes] |=
                is_expansion(graph, node) || leads_to_check(&finder, graph_next(graph, node)) ||
                leads_to_check(&finder, graph_at(graph, node->target)) ||
                calls(&finder, graph_previous(graph, node), CALLEE_ANSWERS);
    decoder_free(finder.decoder);
    hmfree(finder.known);
    free(finder.kinds);
    return is_artefact;
}
