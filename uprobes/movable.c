/* Looks for the signs that something depends on where code runs. */
#include "uprobes/movable.h"

#include "base/memory.h"

struct judge {
    const struct graph *graph;
    bool *is_pinned; /* for each extent */
};

/* Code whose address is held by other than a jump table means something by being where it is. */
static void pin(struct judge *judge, uint64_t address)
{
    const struct code *code = judge->graph->code;
    const struct extent *extent = extent_find(code->extents->all, address);
    if (!extent || address == extent->start || !code_mark(code, address)->is_reached)
        return;
    const struct node *node = graph_at(judge->graph, address);
    if (!node || !node->is_hidden || !(code_part(code, extent)->has_table || extent->is_fragment))
        judge->is_pinned[extent - code->extents->all] = true;
}

/* A program that is linked to one place has no relocations to tell where its pointers are. */
static void pin_by_data(struct judge *judge, struct binary *binary)
{
    const struct code *code = judge->graph->code;
    uint64_t link_base = binary_link_base(binary);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL;
         link_base && (section = elf_nextscn(binary_elf(binary), section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_PROGBITS ||
            (header.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != SHF_ALLOC ||
            header.sh_addralign < RELOCATION_SIZE)
            continue;
        struct reader bytes = binary_bytes_at(binary, header.sh_addr - link_base);
        for (bytes = reader_slice(&bytes, header.sh_size); reader_left(&bytes);) {
            uint64_t address = reader_u64(&bytes) - link_base;
            if (address >= code->start && address < code->end)
                pin(judge, address);
        }
    }
}

static void find_pinned(struct judge *judge, struct binary *binary)
{
    const struct code *code = judge->graph->code;
    array_each(address, code->taken)
        pin(judge, *address);
    /* The kernel restarts these sequences by their addresses. */
    struct elf_section sequences = elf_find_section(binary_elf(binary), "__rseq_cs");
    for (size_t at = 0; at < reader_left(&sequences.data); at += RELOCATION_SIZE) {
        uint64_t place = sequences.link_address - binary_link_base(binary) + at;
        const struct extent *extent = extent_find(
            code->extents->all, relocations_pointer_at(code->relocations, binary, place));
        if (extent)
            judge->is_pinned[extent - code->extents->all] = true;
    }
    array_each(relocation, code->relocations) {
        pin(judge, relocation->target);
        const struct extent *rewritten = extent_find(code->extents->all, relocation->address);
        if (rewritten)
            judge->is_pinned[rewritten - code->extents->all] = true;
    }
    pin_by_data(judge, binary);
}

/* Assembly may pass results in the flags, which stubs take to be dead at calls and returns. */
static bool is_assembly(const struct plan *plan, const struct node *node)
{
    const struct layout *layout = &plan->layout;
    const struct layout_point *point = &layout->points[plan->probes[node->probe].first_point];
    uint32_t file = layout->methods[layout->scopes[point->scope].method].file;
    const char *ending = file == LAYOUT_NONE ? NULL : strrchr(layout->files[file].path, '.');
    return ending && (strcasecmp(ending, ".s") == 0 || strcmp(ending, ".asm") == 0);
}

static bool can_have_stub(const struct judge *judge, const struct plan *plan,
                          const struct extent *extent)
{
    const struct code *code = judge->graph->code;
    const struct part *part = code_part(code, extent);
    if (part->is_broken || part->has_gap || judge->is_pinned[extent - code->extents->all])
        return false;
    const struct node *probed = NULL;
    each_node(node, judge->graph, extent) {
        /* A handler may return from a trap, to bytes that are not known to be code. */
        if (node->is_code && node->flow == FLOW_TRAP && node->end < extent->end &&
            !node[1].is_code && !node[1].is_filler)
            return false;
        if (!probed && node->probe != LAYOUT_NONE)
            probed = node;
    }
    return probed && !is_assembly(plan, probed);
}

static bool section_holds(Elf *elf, const char *section, const char *text)
{
    struct reader bytes = elf_find_section(elf, section).data;
    return !bytes.failed && memmem(bytes.at, reader_left(&bytes), text, strlen(text));
}

/* Exceptions come from calls, unless faults are turned into them. */
static bool guards_faults(const struct graph *graph)
{
    array_each(range, graph->code->extents->guarded) {
        uint64_t end = range->address + range->size;
        if (!range->size || !extent_find(graph->code->extents->all, range->address))
            continue;
        const struct node *node = graph_around(graph, range->address);
        while (node < &arrlast(graph->nodes) && node->end < end && node->flow != FLOW_CALL)
            node++;
        if (node->is_code && (node->flow != FLOW_CALL || node->last >= end))
            return true;
    }
    return false;
}

/* Go's runtime must know every address that a thread can be at. So must an unwinder in a handler.
 */
static bool is_movable_module(const struct graph *graph, struct binary *binary)
{
    Elf *debug = binary_debug_elf(binary);
    /* A cancellation that cannot unwind still ends the thread, but runs no destructors. */
    bool skips_destructors = graph->code->extents->resumptions &&
                             section_holds(binary_elf(binary), ".dynstr", "pthread_setcanceltype");
    return !elf_has_section(binary_elf(binary), ".go.buildinfo") && !skips_destructors &&
           !section_holds(debug, ".debug_str", "-fnon-call-exceptions") &&
           !section_holds(debug, ".debug_str", "GNU Ada ") && !guards_faults(graph);
}

bool *movable_find(const struct plan *plan, const struct graph *graph, struct binary *binary)
{
    const struct extent *all = graph->code->extents->all;
    bool *is_movable = memory_allocate(arrlenu(all), sizeof(bool));
    if (!is_movable_module(graph, binary))
        return is_movable;
    SCOPED_MEMORY bool *is_pinned = memory_allocate(arrlenu(all), sizeof(bool));
    struct judge judge = {graph, is_pinned};
    find_pinned(&judge, binary);
    array_each(extent, all)
        is_movable[extent - all] = can_have_stub(&judge, plan, extent);
    return is_movable;
}
