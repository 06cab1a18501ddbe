/*
 * A binary's functions as instructions. They are decoded front to back, which also "decodes" any
 * data among them; only what control is then shown to reach counts as code.
 */
#pragma once

#include "symbolize/relocations.h"
#include "symbolize/source_map.h"
#include "uprobes/instruction.h"

/* One for each byte of code, and zero inside an instruction. */
struct mark {
    uint8_t flow : 4;      /* enum flow */
    uint8_t site : 2;      /* enum site */
    uint8_t is_target : 1; /* control may arrive here other than from the instruction before */
    uint8_t is_reached : 1;
};

struct edge {
    uint32_t from, to;
};

/* What is known of one extent. */
struct part {
    bool has_indirect_jump, may_switch;
    bool takes_own_address; /* it refers to a place inside itself */
    bool has_table;
    bool has_gap;   /* it jumps indirectly, to places that the tables, as read, do not give */
    bool is_split;  /* it has an unresolved jump, so each line starts a block */
    bool is_broken; /* control reaches bytes that are no instruction: none of it is probed */
};

struct code {
    const struct binary *binary;
    const struct extents *extents;
    const struct patience *patience;
    uint32_t start, end;
    struct mark *marks;
    struct part *parts; /* one for each extent */
    /* The rest are stb_ds arrays. */
    struct relocation *relocations;
    struct edge *edges;       /* direct calls, branches and jumps, in order of `from` */
    struct edge *references;  /* possible addresses in the parts that jump indirectly, likewise */
    uint32_t *hidden_targets; /* reached through a table, an exception or who knows what */
    uint32_t *taken;          /* addresses in the code that instructions use as data */
};

/* Decodes every extent. When patience is over, the result is incomplete. */
void code_init(struct code *code, const struct binary *binary, const struct extents *extents,
               const struct patience *patience);
void code_deinit(struct code *code);

/* `address` lies in an extent, or at its end. */
static inline struct mark *code_mark(const struct code *code, uint32_t address)
{
    return &code->marks[address - code->start];
}

static inline struct part *code_part(const struct code *code, const struct extent *extent)
{
    return &code->parts[extent - code->extents->all];
}

/* The start of the next instruction, or the extent's end. */
static inline uint32_t code_next(const struct code *code, const struct extent *extent,
                                 uint32_t address)
{
    do
        address++;
    while (address < extent->end && code_mark(code, address)->flow == FLOW_NONE);
    return address;
}

/* The start of the instruction that holds the byte before `address`, which must be in an extent. */
static inline uint32_t code_previous(const struct code *code, uint32_t address)
{
    do
        address--;
    while (code_mark(code, address)->flow == FLOW_NONE);
    return address;
}

/* The target of the direct call, branch or jump at `address`, or 0. */
uint32_t code_target(const struct code *code, uint32_t address);

static inline bool flow_reaches_next(enum flow flow)
{
    return flow <= FLOW_BRANCH;
}

static inline bool flow_ends_block(enum flow flow)
{
    return flow >= FLOW_CALL;
}

static inline bool flow_is_filler(enum flow flow)
{
    return flow == FLOW_NOP || flow == FLOW_TRAP;
}
