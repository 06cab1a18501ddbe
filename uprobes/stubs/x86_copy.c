/* Copies blocks into an arena, with their counters. */
#include "base/search.h"
#include "uprobes/stubs/x86_flags.h"
#include "uprobes/stubs/x86_writer.h"
#include "uprobes/x86_decode.h"

enum {
    FUNCTION_ALIGNMENT = 16,
    CONDITION_EQUAL = 4,
    MODRM_CALL_TO_JUMP = 6 << 3, /* turns the extension 2 into 4 */
};

struct jump {
    uint32_t end;    /* in the arena */
    uint32_t target; /* in the file */
};

/* A taken edge is recorded out of the way of the other. */
struct detour {
    struct jump jump;
    uint32_t counter;
    bool counts;
};

struct copier {
    struct writer writer;
    const struct stub *stub;
    struct jump *jumps;
    struct detour *detours;
};

/* One instruction on its way into the arena. */
struct original {
    struct x86_instruction decoded;
    const uint8_t *bytes;
    uint32_t offset, end;
};

const struct stub_block *stub_find_block(const struct stub *stub, uint64_t offset)
{
    size_t low = 0, high = stub->block_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (stub->blocks[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < stub->block_count && stub->blocks[low].start <= offset ? &stub->blocks[low] : NULL;
}

static void jump_to(struct copier *copier, uint32_t original, int condition, uint32_t target)
{
    struct jump jump = {write_jump(&copier->writer, original, condition), target};
    arrput(copier->jumps, jump);
}

static void record(struct copier *copier, uint32_t original, uint32_t counter, bool counts,
                   bool keeps_flags)
{
    if (keeps_flags)
        write_count_keeping_flags(&copier->writer, original, counter);
    else
        write_record(&copier->writer, original, counter, counts);
}

static void record_before(struct copier *copier, uint32_t original, uint32_t counter, bool counts)
{
    record(copier, original, counter, counts,
           counts && flags_are_live(&copier->stub->text, original));
}

static void copy_bytes(struct copier *copier, const struct original *original, const uint8_t *bytes)
{
    struct writer *writer = &copier->writer;
    const ZydisDecodedInstruction *head = &original->decoded.head;
    uint32_t at = write_bytes(writer, original->offset, bytes, head->length);
    if (!(head->attributes & ZYDIS_ATTRIB_IS_RELATIVE))
        return;
    writer->failed |= head->raw.disp.size != 32 || head->address_width != 64;
    write_distance(writer, at + head->raw.disp.offset, at + head->length,
                   writer_locate(writer, original->end + head->raw.disp.value));
}

static uint32_t target_of(const struct original *original)
{
    return original->end + original->decoded.head.raw.imm[0].value.u;
}

static uint32_t counter_of(const struct stub_order *order, int32_t key)
{
    array_each(outcome, order->outcomes)
        if (outcome->key == key)
            return outcome->counter;
    return 0;
}

static void copy_condition(struct copier *copier, const struct original *jump,
                           const struct stub_order *order)
{
    int condition = x86_condition(&jump->decoded.head);
    if (counter_of(order, true)) {
        struct detour detour = {
            {write_jump(&copier->writer, jump->offset, condition), target_of(jump)},
            counter_of(order, true),
            order->counts};
        arrput(copier->detours, detour);
    } else {
        jump_to(copier, jump->offset, condition, target_of(jump));
    }
    if (counter_of(order, false))
        record_before(copier, jump->end, counter_of(order, false), order->counts);
}

/* loop and jrcxz have only a short form. */
static void copy_short_condition(struct copier *copier, const struct original *jump)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    size_t length = jump->decoded.head.length;
    memcpy(bytes, jump->bytes, length);
    bytes[length - 1] = STUB_SHORT_JUMP_SIZE;
    copier->writer.failed |= jump->decoded.head.raw.imm[0].size != 8;
    write_bytes(&copier->writer, jump->offset, bytes, length);
    write_bytes(&copier->writer, jump->end, (uint8_t[]){OPCODE_SHORT_JUMP, STUB_JUMP_SIZE}, 2);
    jump_to(copier, target_of(jump), NO_CONDITION, target_of(jump));
}

static void make_call(struct copier *copier, const struct original *call)
{
    const ZydisDecodedInstruction *head = &call->decoded.head;
    write_return_address(&copier->writer, call->offset, head->length);
    if (head->raw.imm[0].is_relative) {
        jump_to(copier, call->offset, NO_CONDITION, target_of(call));
    } else {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        memcpy(bytes, call->bytes, head->length);
        bytes[head->raw.modrm.offset] ^= MODRM_CALL_TO_JUMP;
        copy_bytes(copier, call, bytes);
    }
    copier->writer.pushed = 0;
}

/* Compares the jump's register with each outcome: a target is kept in the code, an index is not. */
static void record_arms(struct copier *copier, const struct original *jump,
                        const struct stub_block *block, const struct stub_order *order,
                        bool keeps_flags)
{
    struct writer *writer = &copier->writer;
    struct arena *arena = writer->arena;
    bool is_index = order->selector.kind == SELECT_INDEX;
    int number =
        is_index ? order->selector.detail : x86_operand_register(&jump->decoded.operands[0]);
    writer->failed |= number < 0;
    if (keeps_flags)
        write_flags_push(writer, jump->offset);
    SCOPED_ARRAY uint32_t *comparisons = NULL;
    SCOPED_ARRAY uint32_t *matches = NULL;
    SCOPED_ARRAY uint32_t *exits = NULL;
    array_each(outcome, order->outcomes) {
        uint8_t by_index[7] = {0x48 | (number >> 3 & 1), 0x81, 0xf8 | (number & 7)};
        uint8_t by_target[7] = {0x48 | (number >> 3 & 1) << 2, 0x3b, 0x05 | (number & 7) << 3};
        memcpy(by_index + 3, &outcome->key, sizeof(outcome->key));
        arrput(comparisons,
               write_bytes(writer, jump->offset, is_index ? by_index : by_target, 7) + 7);
        arrput(matches, write_jump(writer, jump->offset, CONDITION_EQUAL));
    }
    arrput(exits, write_jump(writer, jump->offset, NO_CONDITION));
    for (size_t index = 0; index < arrlenu(matches); index++) {
        uint64_t target = arena->bias + block->site + order->outcomes[index].key;
        if (!is_index)
            write_target(writer, comparisons[index],
                         arena_add(arena, &arena->code, &target, sizeof(target)));
        write_target(writer, matches[index], arena->code.next);
        write_record(writer, jump->offset, order->outcomes[index].counter, order->counts);
        arrput(exits, write_jump(writer, jump->offset, NO_CONDITION));
    }
    array_each(exit, exits)
        write_target(writer, *exit, arena->code.next);
    if (keeps_flags)
        write_flags_pop(writer, jump->offset);
}

/* Returns whether control can go on to the next instruction. */
static bool copy_instruction(struct copier *copier, const struct original *original,
                             const struct stub_block *block, const struct stub_order *order)
{
    const ZydisDecodedInstruction *head = &original->decoded.head;
    bool is_last = original->end == block->end, is_jump = head->mnemonic == ZYDIS_MNEMONIC_JMP;
    if (is_last && (block->flags & STUB_ENDS_IN_PLACE)) {
        write_target(&copier->writer, write_jump(&copier->writer, original->offset, NO_CONDITION),
                     writer_locate(&copier->writer, original->offset));
        return false;
    }
    if (is_last && (block->flags & STUB_MAKES_CALL)) {
        make_call(copier, original);
        return false;
    }
    copier->writer.failed |= head->meta.category == ZYDIS_CATEGORY_CALL;
    if (!head->raw.imm[0].is_relative) {
        if (head->mnemonic != ZYDIS_MNEMONIC_NOP)
            copy_bytes(copier, original, original->bytes);
    } else if (is_jump) {
        jump_to(copier, original->offset, NO_CONDITION, target_of(original));
    } else if (x86_condition(head) >= 0) {
        copy_condition(copier, original, order);
    } else {
        copy_short_condition(copier, original);
    }
    return !is_jump && head->meta.category != ZYDIS_CATEGORY_RET;
}

/* `next` is the offset in the file of what is copied next. */
static void copy_block(struct copier *copier, const struct stub_block *block,
                       const struct stub_order *order, uint32_t start, uint32_t next)
{
    const struct stub_text *text = &copier->stub->text;
    uint32_t dead = order->counter && order->counts ? flags_find_dead(text, start, block->end) : 0;
    struct reader bytes = stub_text_at(text, start);
    bytes = reader_slice(&bytes, block->end - start);
    bool goes_on = true, follows_sum = false;
    for (struct original original = {.end = start}; original.end < block->end;) {
        original.bytes = bytes.at;
        if (!x86_decode(&original.decoded, &bytes)) {
            copier->writer.failed = true;
            return;
        }
        original.offset = take(original.end, original.end + original.decoded.head.length);
        bool is_last = original.end == block->end;
        if (order->counter && (dead ? original.offset == dead : is_last))
            record(copier, original.offset, order->counter, order->counts, order->counts && !dead);
        /* The sum that makes a target has left nothing in the flags. */
        if (is_last && order->outcomes && order->selector.kind != SELECT_CONDITION)
            record_arms(copier, &original, block, order, !follows_sum);
        follows_sum = original.decoded.head.mnemonic == ZYDIS_MNEMONIC_ADD &&
                      order->selector.kind != SELECT_INDEX;
        goes_on = copy_instruction(copier, &original, block, order);
    }
    if (goes_on && next != block->end)
        jump_to(copier, block->end, NO_CONDITION, block->end);
}

static bool finish(struct copier *copier)
{
    struct writer *writer = &copier->writer;
    const struct stub *stub = copier->stub;
    array_each(detour, copier->detours) {
        write_target(writer, detour->jump.end, writer->arena->code.next);
        record_before(copier, detour->jump.target, detour->counter, detour->counts);
        jump_to(copier, detour->jump.target, NO_CONDITION, detour->jump.target);
    }
    array_each(jump, copier->jumps) {
        const struct stub_block *block = stub_find_block(stub, jump->target);
        writer->failed |= block && block->start != jump->target;
        write_target(writer, jump->end,
                     block ? stub->labels[block - stub->blocks]
                           : writer_locate(writer, (int32_t)jump->target));
    }
    arrfree(copier->detours);
    arrfree(copier->jumps);
    arena_publish(writer->arena);
    return !writer->failed && !writer->arena->is_full;
}

bool stub_emit(struct stub *stub, struct arena *arena)
{
    struct copier copier = {.writer.arena = arena, .stub = stub};
    stub->labels = memory_allocate(stub->block_count, sizeof(*stub->labels));
    for (size_t index = 0; index < stub->block_count; index++) {
        const struct stub_block *block = &stub->blocks[index];
        if (block->flags & STUB_STARTS_FUNCTION)
            arena->code.next += -arena->code.next % FUNCTION_ALIGNMENT;
        stub->labels[index] = arena->code.next;
        bool adjoins = index + 1 < stub->block_count && !(block[1].flags & STUB_STARTS_FUNCTION);
        copy_block(&copier, block, &stub->orders[index], block->start,
                   adjoins ? block[1].start : 0);
    }
    return finish(&copier);
}

uint32_t stub_emit_tail(const struct stub *stub, struct arena *arena, uint32_t offset)
{
    struct copier copier = {.writer.arena = arena, .stub = stub};
    const struct stub_block *block = stub_find_block(stub, offset);
    uint32_t at = arena->code.next;
    copy_block(&copier, block,
               offset <= block->site ? &stub->orders[block - stub->blocks]
                                     : &(struct stub_order){0},
               offset, 0);
    return finish(&copier) ? at : 0;
}

void stub_deinit(struct stub *stub)
{
    for (size_t index = 0; stub->orders && index < stub->block_count; index++)
        arrfree(stub->orders[index].outcomes);
    free(stub->orders);
    free(stub->labels);
    arrfree(stub->patches);
}
