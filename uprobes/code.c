/* Decodes each extent front to back. */
#include "uprobes/code.h"

#include "base/search.h"

/* Decoding looks at the clock between functions only. */
#define FUNCTION_SIZE_LIMIT (64 << 20)

static bool is_inside(const struct extent *extent, uint64_t address)
{
    return address > extent->start && address < extent->end;
}

/* A jump seen earlier lands inside these bytes, so they are data, or two readings overlap. */
static bool straddles_target(const struct code *code, uint32_t address, uint8_t length)
{
    for (uint8_t i = 1; i < length; i++)
        if (code_mark(code, address + i)->is_target)
            return true;
    return false;
}

static void note_target(struct code *code, const struct extent *extent, uint32_t address,
                        struct instruction *instruction, uint64_t target)
{
    if (target < code->start || target >= code->end)
        return;
    arrput(code->edges, ((struct edge){address, target}));
    if (!is_inside(extent, target))
        return;
    code_mark(code, target)->is_target = true;
    /* Assembly calls over data to learn its address, and never returns to it. */
    if (instruction->flow == FLOW_CALL && target != address + instruction->length)
        instruction->flow = FLOW_JUMP;
}

static void note_instruction(struct code *code, const struct extent *extent, uint32_t address,
                             struct instruction *instruction, uint64_t link_base)
{
    if (instruction->target)
        note_target(code, extent, address, instruction, instruction->target - link_base);
    uint64_t reference = instruction->reference - link_base;
    if (instruction->reference && reference < UINT32_MAX)
        arrput(code->references, ((struct edge){address, reference}));
    if (instruction->reference && reference >= code->start && reference < code->end)
        arrput(code->taken, reference);
    if (instruction->flow == FLOW_INDIRECT) {
        code_part(code, extent)->has_indirect_jump = true;
        code_part(code, extent)->may_switch |= instruction->may_switch;
    }
    struct mark *mark = code_mark(code, address);
    *mark = (struct mark){instruction->flow, instruction->site, mark->is_target, false};
}

/* Without an indirect jump to use it as a label, a place that is referred to may hold data. */
static void stop_before_data(struct code *code, uint32_t address)
{
    struct mark *before = code_mark(code, code_previous(code, address));
    if (before->flow == FLOW_CALL && code_mark(code, address)->flow != FLOW_NONE)
        before->flow = FLOW_JUMP;
}

static void review_references(struct code *code, const struct extent *extent, size_t first)
{
    struct part *part = code_part(code, extent);
    for (size_t i = first; i < arrlenu(code->references); i++) {
        if (!is_inside(extent, code->references[i].to))
            continue;
        part->takes_own_address = true;
        if (!part->has_indirect_jump)
            stop_before_data(code, code->references[i].to);
    }
    if (!part->has_indirect_jump)
        array_truncate(code->references, first);
}

static void decode_extent(struct code *code, const struct decoder *decoder,
                          const struct extent *extent)
{
    uint64_t link_base = binary_link_base(code->binary);
    struct reader bytes = binary_bytes_at(code->binary, extent->start);
    bytes = reader_slice(&bytes, extent->end - extent->start);
    size_t first_reference = arrlenu(code->references);
    bool follows_prefix = false;
    for (uint32_t address = extent->start; address < extent->end;) {
        struct instruction instruction = decoder_decode(decoder, bytes, address + link_base);
        if (take(follows_prefix, false))
            instruction.site = SITE_UNSAFE;
        if (straddles_target(code, address, instruction.length)) {
            /* glibc jumps over a lock prefix while it has one thread. Neither half may be probed.
             */
            follows_prefix =
                instruction.has_optional_prefix && code_mark(code, address + 1)->is_target;
            instruction =
                (struct instruction){.length = 1, .flow = follows_prefix ? FLOW_NOP : FLOW_INVALID};
        }
        note_instruction(code, extent, address, &instruction, link_base);
        reader_bytes(&bytes, instruction.length);
        address += instruction.length;
    }
    review_references(code, extent, first_reference);
}

/* The kernel takes a probed instruction from the file, where it is not yet relocated. */
static void protect_relocated(struct code *code)
{
    size_t index = array_lower_bound(code->relocations, address, code->start);
    for (; index < arrlenu(code->relocations) && code->relocations[index].address < code->end;
         index++) {
        uint32_t start = code->relocations[index].address;
        for (uint32_t address = start; address < start + RELOCATION_SIZE; address++)
            if (extent_find(code->extents->all, address))
                code_mark(code, code_previous(code, address + 1))->site = SITE_UNSAFE;
    }
}

void code_init(struct code *code, const struct binary *binary, const struct extents *extents,
               const struct patience *patience)
{
    *code = (struct code){.binary = binary, .extents = extents, .patience = patience};
    if (!arrlenu(extents->all))
        return;
    array_each(extent, extents->all)
        if (extent->end - extent->start > FUNCTION_SIZE_LIMIT)
            allowance_refuse(binary_allowance(binary), "it has a function of more than 64 MiB");
    code->start = extents->all[0].start;
    code->end = arrlast(extents->all).end;
    code->marks = memory_allocate(code->end - code->start + 1, sizeof(*code->marks));
    code->parts = memory_allocate(arrlenu(extents->all), sizeof(*code->parts));
    code->relocations = relocations_read(binary);
    struct decoder *decoder = decoder_new(binary_link_base(binary) != 0);
    size_t count = 0;
    for (; count < arrlenu(extents->all) && !patience_is_over_at(patience, count); count++)
        decode_extent(code, decoder, &extents->all[count]);
    decoder_free(decoder);
    if (count == arrlenu(extents->all))
        protect_relocated(code);
}

void code_deinit(struct code *code)
{
    free(take(code->marks, NULL));
    free(take(code->parts, NULL));
    arrfree(code->relocations);
    arrfree(code->edges);
    arrfree(code->references);
    arrfree(code->hidden_targets);
    arrfree(code->taken);
}

uint32_t code_target(const struct code *code, uint32_t address)
{
    size_t index = array_lower_bound(code->edges, from, address);
    return index < arrlenu(code->edges) && code->edges[index].from == address
               ? code->edges[index].to
               : 0;
}
