/* Follows the code a short way to see whether it reads the flags. Calls and returns do not. */
#include "uprobes/stubs/x86_flags.h"

#include "base/memory.h"
#include "uprobes/x86_decode.h"

/* Those that inc changes. */
#define FLAGS                                                                                      \
    (ZYDIS_CPUFLAG_OF | ZYDIS_CPUFLAG_SF | ZYDIS_CPUFLAG_ZF | ZYDIS_CPUFLAG_AF | ZYDIS_CPUFLAG_PF)

enum {
    STEP_LIMIT = 96,
};

/* A conditional jump is taken to read them all, so that nothing parts it from its comparison. */
static uint32_t flags_read(const struct x86_instruction *instruction)
{
    if (instruction->head.meta.category == ZYDIS_CATEGORY_COND_BR)
        return FLAGS;
    return instruction->head.cpu_flags ? instruction->head.cpu_flags->tested & FLAGS : 0;
}

static uint32_t flags_written(const struct x86_instruction *instruction)
{
    const ZydisDecodedInstruction *head = &instruction->head;
    const ZydisAccessedFlags *flags = head->cpu_flags;
    switch (head->meta.category) {
    case ZYDIS_CATEGORY_CALL:
    case ZYDIS_CATEGORY_RET:
    case ZYDIS_CATEGORY_SYSCALL:
        return FLAGS;
    case ZYDIS_CATEGORY_STRINGOP: /* a count of zero leaves them alone */
    case ZYDIS_CATEGORY_ROTATE:
        return 0;
    case ZYDIS_CATEGORY_SHIFT:
        if (!(head->raw.imm[0].value.u & 31))
            return 0;
        break;
    default:
        if (head->mnemonic == ZYDIS_MNEMONIC_UD2)
            return FLAGS;
    }
    return flags ? (flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & FLAGS : 0;
}

/* Whether any of `wanted` may be read from `offset` on. */
static bool are_read(const struct stub_text *text, uint32_t offset, uint32_t wanted)
{
    struct x86_instruction next;
    for (int step = 0; wanted; step++) {
        struct reader bytes = stub_text_at(text, offset);
        if (step == STEP_LIMIT || !x86_decode(&next, &bytes) || (flags_read(&next) & wanted))
            return true;
        wanted &= ~flags_written(&next);
        offset += next.head.length;
        if (next.head.mnemonic == ZYDIS_MNEMONIC_JMP && !next.head.raw.imm[0].is_relative)
            return true;
        if (next.head.mnemonic == ZYDIS_MNEMONIC_JMP)
            offset += next.head.raw.imm[0].value.u;
    }
    return false;
}

bool flags_are_live(const struct stub_text *text, uint32_t offset)
{
    return are_read(text, offset, FLAGS);
}

uint32_t flags_find_dead(const struct stub_text *text, uint32_t start, uint32_t end)
{
    SCOPED_ARRAY struct step {
        uint32_t offset, read, written;
    } *steps = NULL;
    struct reader bytes = stub_text_at(text, start);
    struct x86_instruction next;
    for (uint32_t offset = start; offset < end && x86_decode(&next, &bytes);
         offset += next.head.length)
        arrput(steps, ((struct step){offset, flags_read(&next), flags_written(&next)}));
    if (!steps || !flags_are_live(text, arrlast(steps).offset))
        return steps ? arrlast(steps).offset : 0;
    uint32_t live = FLAGS;
    for (size_t index = arrlenu(steps) - 1; index-- > 0;) {
        live = (live & ~steps[index].written) | steps[index].read;
        if (!live)
            return steps[index].offset;
    }
    return 0;
}
