/* Writing stubs and the jumps to them. The x86_*.c files beside this implement it. */
#pragma once

#include "base/reader.h"
#include "maps/selector.h"
#include "uprobes/stubs/arena.h"
#include "uprobes/stubs/block.h"

/* A part of a module's file. */
struct stub_text {
    const uint8_t *bytes;
    uint32_t start, end;
};

static inline struct reader stub_text_at(const struct stub_text *text, uint32_t offset)
{
    return reader_from(reader_make(text->bytes, text->end - text->start), offset - text->start);
}

/* Counters are offsets in the arena. */
struct stub_outcome {
    int32_t key;
    uint32_t counter;
};

/* What one block records. */
struct stub_order {
    uint32_t counter; /* 0 for nothing */
    bool counts;      /* otherwise its counters are only set to 1 */
    struct selector selector;
    struct stub_outcome *outcomes; /* stb_ds array */
};

/* The copy of some neighbouring functions. */
struct stub {
    struct stub_text text;
    const struct stub_block *blocks;
    size_t block_count;
    struct stub_order *orders;   /* for each block */
    uint32_t *labels;            /* for each block, its offset in the arena */
    struct arena_patch *patches; /* stb_ds array in offset order */
};

/* The block that holds `offset`, or NULL. */
const struct stub_block *stub_find_block(const struct stub *stub, uint64_t offset);

/* Fills in the labels. False for an instruction that cannot be moved, or a full arena. */
bool stub_emit(struct stub *stub, struct arena *arena);

/*
 * Emits the rest of a block, for a thread that is inside it. The rest records just what the block's
 * uprobe has not. Returns its offset in the arena, or 0.
 */
uint32_t stub_emit_tail(const struct stub *stub, struct arena *arena, uint32_t offset);

/* Fills in the patches, and lists them in the arena. */
bool stub_emit_patches(struct stub *stub, struct arena *arena);

/* Where a trampoline at `address` leads. */
uint64_t stub_follow(const struct arena_patch *trampoline, uint64_t address);

/* Takes back what a stub has put aside at a place. `top` is the word at the stack pointer. */
void stub_step_back(struct resumption *resumption, const struct arena_place *place, uint64_t top);

/* Makes the arena's counting safe for several threads. Its stubs may be running. */
void stub_make_atomic(struct arena *arena);

void stub_deinit(struct stub *stub);
