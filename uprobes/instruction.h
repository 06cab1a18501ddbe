/* All that planning knows of an instruction set. x86.c implements it for x86-64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/reader.h"

/* Where control goes after an instruction. From FLOW_CALL on, each ends a basic block. */
enum flow {
    FLOW_NONE, /* no instruction starts here */
    FLOW_NEXT,
    FLOW_NOP,    /* as FLOW_NEXT, but it does nothing, and may be mere alignment */
    FLOW_CALL,   /* a call or a system call: to the next one, if it returns */
    FLOW_BRANCH, /* to the target or to the next one; the last that can reach the next */
    FLOW_JUMP,
    FLOW_INDIRECT,
    FLOW_RETURN,
    FLOW_TRAP, /* raises a signal, so it also serves as filler where control never gets */
    FLOW_INVALID,
};

/* How the kernel treats a probe on an instruction, from worst to best. */
enum site {
    SITE_UNSAFE,
    SITE_STEPPED,  /* single-stepped out of line */
    SITE_EMULATED, /* about ten times cheaper */
};

/* Addresses are link addresses. */
struct instruction {
    uint8_t length;
    enum flow flow;
    enum site site;
    bool has_optional_prefix; /* code may jump over its first byte, to run it without that */
    bool may_switch;          /* an indirect jump of a form that a jump table uses */
    bool is_padding;          /* a nop or a breakpoint, as assemblers and linkers align with */
    bool is_movable_call;     /* one that a push and a jump can stand in for */
    uint64_t target;          /* of a direct call, branch or jump; else 0 */
    uint64_t reference;       /* an operand that may be an address; else 0 */
};

struct decoder;

/* With `is_fixed`, the code is linked to one place, and plain numbers in it may be addresses. */
struct decoder *decoder_new(bool is_fixed);
void decoder_free(struct decoder *decoder);

/* Decodes the first of `bytes`, which lies at `address`. What is invalid has length 1. */
struct instruction decoder_decode(const struct decoder *decoder, struct reader bytes,
                                  uint64_t address);
