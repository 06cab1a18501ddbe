/* x86-64 through Zydis, and the allowlist of instructions that are safe to probe from Linux 5.15.
 */
#include <Zydis/Zydis.h>

#include "base/memory.h"
#include "uprobes/instruction.h"

struct decoder {
    ZydisDecoder zydis;
    bool is_fixed;
};

/*
 * The opcodes that the kernel accepts and then runs as the processor would: "s" is single-stepped,
 * "e" is emulated, "." is never probed. Left out besides what the kernel refuses: string
 * instructions (rep may trap on each round), pushf and popf (the trap flag), segment and far
 * transfers, loop and jrcxz (their target is only patched up afterwards), system calls (the next
 * instruction runs out of line too), traps, system instructions, and every nop but the plain one
 * (newer kernels rewrite long ones). VEX, EVEX and XOP never get here: some kernels skip them.
 */
/* clang-format off */
static const char one_byte_sites[] =
    /*       0123456789abcdef */
    /* 00 */ "ssssss..ssssss.."
    /* 10 */ "ssssss..ssssss.."
    /* 20 */ "ssssss..ssssss.."
    /* 30 */ "ssssss..ssssss.."
    /* 40 */ "................"
    /* 50 */ "eeeeeeeessssssss"
    /* 60 */ "...s....ssss...."
    /* 70 */ "eeeeeeeeeeeeeeee"
    /* 80 */ "ss.sssssssss.s.."
    /* 90 */ "esssssssss....ss"
    /* a0 */ "ssss....ss......"
    /* b0 */ "ssssssssssssssss"
    /* c0 */ "ssss..ss.s......"
    /* d0 */ "ssss....ssssssss"
    /* e0 */ "........ee.e...."
    /* f0 */ ".....sssss....ss";

static const char two_byte_sites[] =
    /*       0123456789abcdef */
    /* 00 */ "................"
    /* 10 */ "ssssssss........"
    /* 20 */ "........ssssssss"
    /* 30 */ "................"
    /* 40 */ "ssssssssssssssss"
    /* 50 */ "ssssssssssssssss"
    /* 60 */ "ssssssssssssssss"
    /* 70 */ "sssssss.....ssss"
    /* 80 */ "eeeeeeeeeeeeeeee"
    /* 90 */ "ssssssssssssssss"
    /* a0 */ "...sss.....sss.s"
    /* b0 */ "ss.s..sss.ssssss"
    /* c0 */ "sssssss.ssssssss"
    /* d0 */ "ssssssssssssssss"
    /* e0 */ "ssssssssssssssss"
    /* f0 */ "sssssss.sssssss.";
/* clang-format on */

#define LOCK_PREFIX 0xf0

/* SSSE3 and SSE4 end here. A kernel may misjudge the length of what came later. */
#define LAST_SSE4_0F38 0x41
#define LAST_SSE4_0F3A 0x63

struct decoder *decoder_new(bool is_fixed)
{
    struct decoder *decoder = memory_allocate(1, sizeof(*decoder));
    ZydisDecoderInit(&decoder->zydis, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderEnableMode(&decoder->zydis, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    decoder->is_fixed = is_fixed;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    free(decoder);
}

static enum flow flow_of(const ZydisDecodedInstruction *decoded)
{
    bool is_direct = decoded->raw.imm[0].is_relative;
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_ENDBR64: /* gcc leaves it in the line before the label that it marks */
        return FLOW_NOP;
    case ZYDIS_MNEMONIC_CALL:
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_INT:
        return FLOW_CALL;
    case ZYDIS_MNEMONIC_JMP:
        return is_direct ? FLOW_JUMP : FLOW_INDIRECT;
    case ZYDIS_MNEMONIC_RET:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
        return FLOW_RETURN;
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
        return FLOW_TRAP;
    default:
        return is_direct ? FLOW_BRANCH : FLOW_NEXT;
    }
}

static char opcode_site(const ZydisDecodedInstruction *decoded)
{
    if (decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return '.';
    switch (decoded->opcode_map) {
    case ZYDIS_OPCODE_MAP_DEFAULT:
        return one_byte_sites[decoded->opcode];
    case ZYDIS_OPCODE_MAP_0F:
        return two_byte_sites[decoded->opcode];
    case ZYDIS_OPCODE_MAP_0F38:
        return decoded->opcode <= LAST_SSE4_0F38 ? 's' : '.';
    case ZYDIS_OPCODE_MAP_0F3A:
        return decoded->opcode <= LAST_SSE4_0F3A ? 's' : '.';
    default:
        return '.';
    }
}

static bool is_safe_prefix(const ZydisDecodedInstruction *decoded, enum flow flow, uint8_t prefix,
                           bool is_last)
{
    bool is_transfer = flow >= FLOW_CALL;
    switch (prefix) {
    case 0x40 ... 0x4f: /* REX */
        return is_last;
    case 0x64: /* FS and GS */
    case 0x65:
        return !is_transfer;
    case 0x66: /* Intel and AMD disagree about what it does to a transfer */
        return !is_transfer && decoded->mnemonic != ZYDIS_MNEMONIC_PUSH;
    case 0x67: /* linkers pad a direct call with it */
        return flow == FLOW_CALL && decoded->raw.imm[0].is_relative;
    case 0xf2: /* part of an SSE opcode, or ignored on a transfer */
    case 0xf3:
        return is_transfer || decoded->opcode_map != ZYDIS_OPCODE_MAP_DEFAULT;
    default: /* lock and the other segments, "notrack" among them, which the kernel refuses */
        return false;
    }
}

/* Some members of an allowed opcode's group are not allowed. */
static bool is_safe_member(const ZydisDecodedInstruction *decoded)
{
    if (decoded->opcode_map != ZYDIS_OPCODE_MAP_DEFAULT)
        return true;
    uint8_t member = decoded->raw.modrm.reg;
    switch (decoded->opcode) {
    case 0x90: /* with a prefix it is a longer nop, pause or an exchange that kernels skip */
        return decoded->length == 1;
    case 0xc6: /* xabort and xbegin */
    case 0xc7:
        return member == 0;
    case 0xff: /* far calls and jumps */
        return member != 3 && member != 5;
    default:
        return true;
    }
}

/* Unwinders and debuggers know a signal's return path by these bytes. */
static bool is_signal_return(struct reader bytes)
{
    static const uint8_t ending[] = {15, 0, 0, 0, 0x0f, 0x05}; /* rt_sigreturn; syscall */
    uint8_t first = reader_u8(&bytes);
    if (first != 0xb8 && (first != 0x48 || reader_u16(&bytes) != 0xc0c7)) /* mov to eax or rax */
        return false;
    const uint8_t *rest = reader_bytes(&bytes, sizeof(ending));
    return rest && memcmp(rest, ending, sizeof(ending)) == 0;
}

static enum site site_of(const ZydisDecodedInstruction *decoded, enum flow flow,
                         struct reader bytes)
{
    char kind = opcode_site(decoded);
    size_t prefix_count = decoded->raw.prefix_count;
    if (kind == '.' || prefix_count > 3 || !is_safe_member(decoded) || is_signal_return(bytes))
        return SITE_UNSAFE;
    for (size_t i = 0; i < prefix_count; i++)
        if (!is_safe_prefix(decoded, flow, decoded->raw.prefixes[i].value, i + 1 == prefix_count))
            return SITE_UNSAFE;
    return kind == 'e' ? SITE_EMULATED : SITE_STEPPED;
}

static uint64_t reference_of(const struct decoder *decoder, const ZydisDecodedInstruction *decoded,
                             uint64_t next)
{
    const ZydisDecodedInstructionRaw *raw = &decoded->raw;
    if (raw->disp.size == 32 && raw->modrm.mod == 0 && raw->modrm.rm == 5)
        return next + raw->disp.value;
    if (!decoder->is_fixed || raw->imm[0].is_relative)
        return 0;
    if (raw->disp.size >= 32)
        return raw->disp.value;
    return raw->imm[0].size >= 32 ? raw->imm[0].value.u : 0;
}

/* The push would move an operand that lies on the stack. */
static bool is_movable_call(const ZydisDecodedInstruction *decoded)
{
    const ZydisDecodedInstructionRaw *raw = &decoded->raw;
    bool uses_stack =
        raw->modrm.rm == 4 && !raw->rex.B && (raw->modrm.mod == 3 || raw->sib.base == 4);
    return decoded->mnemonic == ZYDIS_MNEMONIC_CALL &&
           (raw->imm[0].is_relative || (raw->modrm.reg == 2 && !uses_stack));
}

struct instruction decoder_decode(const struct decoder *decoder, struct reader bytes,
                                  uint64_t address)
{
    ZydisDecodedInstruction decoded;
    if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder->zydis, NULL, bytes.at,
                                                  reader_left(&bytes), &decoded)))
        return (struct instruction){.length = 1, .flow = FLOW_INVALID};
    uint64_t next = address + decoded.length;
    enum flow flow = flow_of(&decoded);
    bool has_register_or_index = decoded.raw.modrm.mod == 3 || decoded.raw.modrm.rm == 4;
    return (struct instruction){
        .length = decoded.length,
        .flow = flow,
        .site = site_of(&decoded, flow, bytes),
        .has_optional_prefix = *bytes.at == LOCK_PREFIX,
        .may_switch = flow == FLOW_INDIRECT && has_register_or_index,
        .is_padding =
            decoded.mnemonic == ZYDIS_MNEMONIC_NOP || decoded.mnemonic == ZYDIS_MNEMONIC_INT3,
        .is_movable_call = is_movable_call(&decoded),
        .target = decoded.raw.imm[0].is_relative ? next + decoded.raw.imm[0].value.u : 0,
        .reference = reference_of(decoder, &decoded, next),
    };
}
