/* Recognises conditional jumps, range checks and jumps through tables. */
#include "uprobes/idioms.h"
#include "uprobes/x86_decode.h"

enum {
    REGISTER_COUNT = 16,
    POINTER_SIZE = 8,
};

/* What a block has left in a register. */
struct content {
    uint64_t written_at; /* 0 if the block has not written it */
    uint64_t constant;   /* an address that it holds, or 0 */
    bool is_destination; /* it holds a place to jump to, which `dispatch` made */
    struct dispatch dispatch;
};

struct selector idiom_condition(struct reader bytes)
{
    struct x86_instruction jump;
    int code = x86_decode(&jump, &bytes) ? x86_condition(&jump.head) : -1;
    return code < 0 ? (struct selector){0} : (struct selector){SELECT_CONDITION, code};
}

uint64_t idiom_bound(struct reader block)
{
    struct x86_instruction next = {0};
    uint64_t limit = 0;
    while (x86_decode(&next, &block)) {
        ZydisMnemonic mnemonic = next.head.mnemonic;
        if (mnemonic == ZYDIS_MNEMONIC_JNBE || mnemonic == ZYDIS_MNEMONIC_JNB)
            return limit ? limit + (mnemonic == ZYDIS_MNEMONIC_JNBE) : 0;
        if ((mnemonic == ZYDIS_MNEMONIC_CMP || mnemonic == ZYDIS_MNEMONIC_SUB) &&
            next.operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            limit = next.operands[1].imm.value.u &
                    UINT64_MAX >> (64 - next.head.operand_width); /* it was sign-extended */
        else if (next.head.cpu_flags && next.head.cpu_flags->modified)
            limit = 0;
    }
    return 0;
}

/* Half of an unsigned number is converted, and then doubled. */
static bool converts_large_number(struct reader block)
{
    struct x86_instruction next;
    bool halves = false;
    while (x86_decode(&next, &block)) {
        halves |= next.head.mnemonic == ZYDIS_MNEMONIC_SHR;
        if (next.head.meta.category == ZYDIS_CATEGORY_CONVERT)
            return halves;
    }
    return false;
}

/* A function with variable arguments saves all eight vector registers, if any were passed. */
static bool saves_vectors(struct reader block)
{
    struct x86_instruction next;
    ZydisRegister expected = ZYDIS_REGISTER_XMM0;
    while (x86_decode(&next, &block) && next.operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY &&
           next.operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           next.operands[1].reg.value <= ZYDIS_REGISTER_XMM7 &&
           next.operands[1].reg.value >= expected)
        expected = next.operands[1].reg.value + 1;
    return expected == ZYDIS_REGISTER_XMM8 && !reader_left(&block);
}

/* The other half of a comparison of floating-point numbers, which may be made again for it. */
static bool tests_equality(struct reader block)
{
    struct x86_instruction next = {0};
    while (x86_decode(&next, &block) && reader_left(&block))
        if (next.head.meta.isa_ext == ZYDIS_ISA_EXT_BASE)
            return false;
    return next.head.mnemonic == ZYDIS_MNEMONIC_JZ || next.head.mnemonic == ZYDIS_MNEMONIC_JNZ;
}

bool idiom_is_expansion(struct reader block, struct reader next, struct reader target)
{
    struct x86_instruction branch = {0};
    size_t count = 0;
    while (reader_left(&block) && x86_decode(&branch, &block))
        count++;
    switch (branch.head.mnemonic) {
    case ZYDIS_MNEMONIC_JP: /* the half of == that looks for a NaN, before the other or after */
    case ZYDIS_MNEMONIC_JNP:
        return count == 1 || tests_equality(next);
    case ZYDIS_MNEMONIC_JS:
        return converts_large_number(target);
    case ZYDIS_MNEMONIC_JZ:
        return saves_vectors(next);
    default:
        return false;
    }
}

static bool is_address_load(const struct x86_instruction *instruction)
{
    return instruction->head.mnemonic == ZYDIS_MNEMONIC_LEA &&
           instruction->operands[1].mem.base == ZYDIS_REGISTER_RIP;
}

bool idiom_loads_address(struct reader bytes, int number)
{
    struct x86_instruction load;
    return x86_decode(&load, &bytes) && is_address_load(&load) &&
           x86_operand_register(&load.operands[0]) == number;
}

static bool read_pointer_load(struct dispatch *dispatch, const struct content *contents,
                              const ZydisDecodedOperand *operand)
{
    if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY || operand->mem.scale != POINTER_SIZE)
        return false;
    int base = x86_register_number(operand->mem.base);
    *dispatch = (struct dispatch){
        base < 0 ? (uint64_t)operand->mem.disp.value : contents[base].constant, base, false, {0}};
    return base < 0 || !operand->mem.disp.value;
}

/* Of the two registers in a sum, the one that the block has not worked on holds the table. */
static bool read_sum(struct dispatch *dispatch, const struct content *contents,
                     const struct x86_instruction *sum)
{
    int one = x86_operand_register(&sum->operands[0]);
    int other = x86_operand_register(&sum->operands[1]);
    if (sum->head.mnemonic == ZYDIS_MNEMONIC_LEA && sum->operands[1].mem.scale == 1 &&
        !sum->operands[1].mem.disp.value) {
        one = x86_register_number(sum->operands[1].mem.base);
        other = x86_register_number(sum->operands[1].mem.index);
    } else if (sum->head.mnemonic != ZYDIS_MNEMONIC_ADD) {
        return false;
    }
    if (one < 0 || other < 0)
        return false;
    int base = contents[other].constant || !contents[other].written_at ? other : one;
    *dispatch =
        (struct dispatch){contents[base].constant, base, true, {SELECT_SUM, one << 4 | other}};
    return true;
}

static void follow(struct content *contents, const struct x86_instruction *instruction,
                   uint64_t address)
{
    struct content result = {.written_at = address};
    if (is_address_load(instruction))
        result.constant =
            address + instruction->head.length + instruction->operands[1].mem.disp.value;
    else if (instruction->head.mnemonic == ZYDIS_MNEMONIC_MOV)
        result.is_destination =
            read_pointer_load(&result.dispatch, contents, &instruction->operands[1]);
    else
        result.is_destination = read_sum(&result.dispatch, contents, instruction);
    for (int index = 0; index < instruction->head.operand_count; index++) {
        int number = x86_operand_register(&instruction->operands[index]);
        if (number >= 0 && (instruction->operands[index].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            contents[number] = index ? (struct content){.written_at = address} : result;
    }
}

bool idiom_dispatch(struct dispatch *dispatch, struct reader block, uint64_t address, uint64_t site)
{
    struct content contents[REGISTER_COUNT] = {0};
    struct x86_instruction jump;
    for (;; address += jump.head.length) {
        if (!x86_decode(&jump, &block))
            return false;
        if (!reader_left(&block))
            break;
        follow(contents, &jump, address);
    }

    int number = x86_operand_register(&jump.operands[0]);
    struct selector selector = {SELECT_TARGET, number};
    if (number >= 0 && contents[number].is_destination) {
        *dispatch = contents[number].dispatch;
    } else if (read_pointer_load(dispatch, contents, &jump.operands[0])) {
        number = x86_register_number(jump.operands[0].mem.index);
        selector = (struct selector){SELECT_INDEX, number};
    } else {
        return false;
    }
    /* The site comes before the jump when that has a notrack prefix. */
    if (site > contents[number].written_at)
        dispatch->selector = selector;
    else if (site < contents[number].written_at)
        dispatch->selector = (struct selector){0};
    return true;
}
