/* One x86-64 instruction with its operands, for the files that look inside instructions. */
#pragma once

#include <Zydis/Zydis.h>

#include "base/reader.h"

struct x86_instruction {
    ZydisDecodedInstruction head;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* Steps over one instruction. False at the end of `bytes`, and for what is none. */
static inline bool x86_decode(struct x86_instruction *instruction, struct reader *bytes)
{
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return reader_left(bytes) &&
           ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes->at, reader_left(bytes),
                                               &instruction->head, instruction->operands)) &&
           reader_bytes(bytes, instruction->head.length);
}

/* The number of the general register that `name` is or is a part of; else -1. */
static inline int x86_register_number(ZydisRegister name)
{
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
               ? (int)(whole - ZYDIS_REGISTER_RAX)
               : -1;
}

static inline int x86_operand_register(const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? x86_register_number(operand->reg.value)
                                                        : -1;
}

/* The condition code of a jcc; else -1. */
static inline int x86_condition(const ZydisDecodedInstruction *head)
{
    bool is_short = head->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && head->opcode >> 4 == 0x7;
    bool is_near = head->opcode_map == ZYDIS_OPCODE_MAP_0F && head->opcode >> 4 == 0x8;
    return head->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY && (is_short || is_near)
               ? head->opcode & 0xf
               : -1;
}
