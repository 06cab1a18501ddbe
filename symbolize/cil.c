/* Decodes CIL method bodies. */
#include "symbolize/cil.h"

enum {
    FORMAT_MASK = 3,
    FORMAT_TINY = 2,
    TINY_MAX_STACK = 8,
    SECTION_HEADER_SIZE = 4,
    SMALL_CLAUSE_SIZE = 12,
};

/* For each opcode, the size of its operand. "b" and "B" are branches, and "-" is no opcode. */
static const char one_byte_forms[] = "0000000000000011"
                                     "1111000000000001"
                                     "4848-004440bbbbb"
                                     "bbbbbbbbBBBBBBBB"
                                     "BBBBBs0000000000"
                                     "0000000000000000"
                                     "0000000000000004"
                                     "4444440--4044444"
                                     "4400000000004404"
                                     "0000000000000000"
                                     "000444----------"
                                     "---00000000-----"
                                     "--40--4---------"
                                     "4000000000000Bb0"
                                     "0";
static const char two_byte_forms[] = "00000044-2222220"
                                     "-0100440010-400";
static const uint32_t prefixes =
    1 << 0x12 | 1 << 0x13 | 1 << 0x14 | 1 << 0x16 | 1 << 0x19 | 1 << 0x1e;

static bool read_clauses(struct cil_body *body, struct reader data)
{
    uint8_t kind = reader_u8(&data);
    uint32_t size = reader_unsigned(&data, SECTION_HEADER_SIZE - 1);
    body->has_fat_clauses = kind & CIL_SECTION_FAT;
    uint32_t clause_size = body->has_fat_clauses ? CIL_FAT_CLAUSE_SIZE : SMALL_CLAUSE_SIZE;
    /* Compilers disagree on whether the size includes the header; runtimes round it down. */
    size = (body->has_fat_clauses ? size : (uint8_t)size) / clause_size * clause_size;
    body->clauses = reader_slice(&data, size);
    return !data.failed && (kind & ~CIL_SECTION_FAT) == CIL_SECTION_CLAUSES;
}

bool cil_read_body(struct cil_body *body, struct reader data)
{
    *body = (struct cil_body){.max_stack = TINY_MAX_STACK};
    uint8_t first = reader_u8(&data);
    if ((first & FORMAT_MASK) == FORMAT_TINY) {
        body->code = reader_slice(&data, first >> 2);
        return !data.failed && first >> 2;
    }
    body->flags = first | reader_u8(&data) << 8;
    body->max_stack = reader_u16(&data);
    uint32_t size = reader_u32(&data);
    body->locals = reader_u32(&data);
    body->code = reader_slice(&data, size);
    if (data.failed || !size || size > CIL_CODE_LIMIT ||
        (body->flags & ~(CIL_MORE_SECTIONS | CIL_INIT_LOCALS)) != CIL_FAT_HEADER)
        return false;
    return !(body->flags & CIL_MORE_SECTIONS) || read_clauses(body, reader_from(data, -size % 4));
}

bool cil_next_clause(struct cil_body *body, struct cil_clause *clause)
{
    if (!reader_left(&body->clauses))
        return false;
    size_t wide = body->has_fat_clauses ? 4 : 2, narrow = body->has_fat_clauses ? 4 : 1;
    clause->kind = reader_unsigned(&body->clauses, wide);
    clause->try_offset = reader_unsigned(&body->clauses, wide);
    clause->try_size = reader_unsigned(&body->clauses, narrow);
    clause->handler_offset = reader_unsigned(&body->clauses, wide);
    clause->handler_size = reader_unsigned(&body->clauses, narrow);
    clause->detail = reader_u32(&body->clauses);
    return true;
}

static char read_opcode(struct reader *code, uint16_t *opcode)
{
    *opcode = reader_u8(code);
    if (*opcode != CIL_ESCAPE)
        return *opcode < sizeof(one_byte_forms) - 1 ? one_byte_forms[*opcode] : '-';
    uint8_t second = reader_u8(code);
    *opcode = CIL_ESCAPE << 8 | second;
    return second < sizeof(two_byte_forms) - 1 ? two_byte_forms[second] : '-';
}

static void read_operand(struct reader *code, char form, struct cil_instruction *instruction)
{
    if (form == '-') {
        reader_fail(code);
    } else if (form <= '8') {
        instruction->operand = reader_slice(code, form - '0');
    } else {
        instruction->target_count = form == 's' ? reader_u32(code) : 1;
        instruction->target_size = form == 'b' ? 1 : 4;
        instruction->operand =
            reader_slice(code, (uint64_t)instruction->target_count * instruction->target_size);
    }
    if (form == 'b')
        instruction->opcode = instruction->opcode == CIL_LEAVE_S
                                  ? CIL_LEAVE
                                  : instruction->opcode + CIL_BR - CIL_BR_S;
}

bool cil_decode(const struct cil_body *body, uint32_t offset, struct cil_instruction *instruction)
{
    struct reader code = reader_from(body->code, offset);
    *instruction = (struct cil_instruction){.offset = offset};
    for (bool is_prefixed = false;; is_prefixed = true) {
        read_operand(&code, read_opcode(&code, &instruction->opcode), instruction);
        if (code.failed || (is_prefixed && instruction->target_size))
            return false;
        if (instruction->opcode <= UINT8_MAX || !(prefixes >> (uint8_t)instruction->opcode & 1))
            break;
        instruction->is_tail_call |= instruction->opcode == CIL_TAIL;
    }
    instruction->end = code.at - body->code.at;
    return true;
}

uint32_t cil_target(const struct cil_instruction *instruction, uint32_t path)
{
    if (!path)
        return instruction->end;
    struct reader entry =
        reader_from(instruction->operand, (uint64_t)(path - 1) * instruction->target_size);
    return instruction->end + (uint32_t)reader_signed(&entry, instruction->target_size);
}
