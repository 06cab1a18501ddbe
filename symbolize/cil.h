/* Method bodies in CIL (ECMA-335, II.25.4 and III). Allocates nothing, so targets can hold it. */
#pragma once

#include "base/reader.h"

/* A two-byte opcode has its first byte in the upper half. */
enum cil_opcode {
    CIL_LDARG_0 = 0x02,
    CIL_LDLOC_0 = 0x06,
    CIL_STLOC_0 = 0x0a,
    CIL_STLOC_3 = 0x0d,
    CIL_LDLOCA_S = 0x12,
    CIL_LDC_I4_M1 = 0x15,
    CIL_LDC_I4_1 = 0x17,
    CIL_LDC_I4 = 0x20,
    CIL_LDC_I8 = 0x21,
    CIL_DUP = 0x25,
    CIL_POP = 0x26,
    CIL_CALL = 0x28,
    CIL_CALLI = 0x29,
    CIL_RET = 0x2a,
    CIL_BR_S = 0x2b,
    CIL_BRTRUE_S = 0x2d,
    CIL_BR = 0x38,
    CIL_SWITCH = 0x45,
    CIL_LDIND_U1 = 0x47,
    CIL_STIND_I1 = 0x52,
    CIL_SUB = 0x59,
    CIL_CALLVIRT = 0x6f,
    CIL_LDFLD = 0x7b,
    CIL_LDSFLD = 0x7e,
    CIL_LEAVE = 0xdd,
    CIL_LEAVE_S = 0xde,
    CIL_CONV_U = 0xe0,
    CIL_ESCAPE = 0xfe,
    CIL_VOLATILE = 0xfe13,
    CIL_TAIL = 0xfe14,
};

enum {
    CIL_FAT_HEADER = 0x3003, /* the format, and the header's size in words */
    CIL_MORE_SECTIONS = 0x08,
    CIL_INIT_LOCALS = 0x10,
    CIL_SECTION_CLAUSES = 0x01,
    CIL_SECTION_FAT = 0x40,
    CIL_FAT_CLAUSE_SIZE = 24,
    CIL_CLAUSE_FILTER = 1,
    CIL_CODE_LIMIT = 1 << 22,
};

struct cil_body {
    uint16_t flags, max_stack;
    uint32_t locals; /* the token of their signature */
    struct reader code, clauses;
    bool has_fat_clauses;
};

struct cil_clause {
    uint32_t kind;
    uint32_t try_offset, try_size, handler_offset, handler_size;
    uint32_t detail; /* the class that is caught, or the offset of the filter */
};

/* An instruction together with its prefixes, from which nothing may part it. */
struct cil_instruction {
    uint32_t offset, end;
    uint16_t opcode; /* a short branch is given as the long one */
    bool is_tail_call;
    uint32_t target_count;
    uint8_t target_size;
    struct reader operand;
};

/* `data` starts at the header, and may go on past the body. False if it is malformed. */
bool cil_read_body(struct cil_body *body, struct reader data);

/* Takes one clause off body->clauses. False after the last. */
bool cil_next_clause(struct cil_body *body, struct cil_clause *clause);

/* False at the end of the code, and for what is not an instruction. */
bool cil_decode(const struct cil_body *body, uint32_t offset, struct cil_instruction *instruction);

/* Where path 0 (falling through) or path 1 to target_count leads. May lie outside the code. */
uint32_t cil_target(const struct cil_instruction *instruction, uint32_t path);

static inline bool cil_is_conditional(const struct cil_instruction *instruction)
{
    return instruction->opcode > CIL_BR && instruction->opcode <= CIL_SWITCH;
}

/* Visits instructions up to the first that does not decode. */
#define cil_each(instruction, body)                                                                \
    for (struct cil_instruction /* NOLINT(bugprone-macro-parentheses) */ instruction = {0};        \
         cil_decode(body, (instruction).end, &(instruction));)
