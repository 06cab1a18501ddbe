/* The pieces that stubs are made of. Each says which of the module's instructions it stands before.
 */
#pragma once

#include "uprobes/stubs/stub.h"

enum {
    OPCODE_JUMP = 0xe9,
    OPCODE_SHORT_JUMP = 0xeb,
    NO_CONDITION = -1,
};

struct writer {
    struct arena *arena;
    uint16_t pushed, saved; /* as in the places of what is written next */
    bool failed;            /* something is out of reach */
};

uint32_t write_bytes(struct writer *writer, uint32_t original, const void *bytes, size_t size);

/* Sets the 32-bit distance at `field`, which counts from `from`. All are offsets in the arena. */
void write_distance(struct writer *writer, uint32_t field, uint32_t from, int64_t to);

/* A jump, on a condition code or NO_CONDITION. Returns its end, for write_target(). */
uint32_t write_jump(struct writer *writer, uint32_t original, int condition);
void write_target(struct writer *writer, uint32_t jump_end, int64_t to);

/* The offset from the arena of an offset in the module's file. */
int64_t writer_locate(const struct writer *writer, int64_t offset);

/* Increments a counter, which changes the flags, or sets it to 1, which does not. */
void write_record(struct writer *writer, uint32_t original, uint32_t counter, bool counts);

/* These step over the red zone. The first increments a counter, and is the quicker. */
void write_count_keeping_flags(struct writer *writer, uint32_t original, uint32_t counter);
void write_flags_push(struct writer *writer, uint32_t original);
void write_flags_pop(struct writer *writer, uint32_t original);

/* Pushes the address that a call at `original`, of `size` bytes, returns to. It stays `pushed`. */
void write_return_address(struct writer *writer, uint32_t original, uint32_t size);
