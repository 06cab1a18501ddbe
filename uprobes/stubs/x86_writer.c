/* Encodes the few instructions that stubs add. */
#include "uprobes/stubs/x86_writer.h"

#include "base/memory.h"

enum {
    RED_ZONE = 128,
    WORD = 8,
    FLAG_OVERFLOW = 11,
    PREFIX_LOCK = 0xf0,
    PREFIX_IDLE = 0x3e, /* does nothing, and keeps room for a lock */
};

uint32_t write_bytes(struct writer *writer, uint32_t original, const void *bytes, size_t size)
{
    arena_add_place(writer->arena, original, writer->pushed, writer->saved);
    return arena_add(writer->arena, &writer->arena->code, bytes, size);
}

/* Writes an instruction, after which so much is pushed and saved. */
#define WRITE(then_pushed, then_saved, ...)                                                        \
    ({                                                                                             \
        const uint8_t bytes[] = {__VA_ARGS__};                                                     \
        uint32_t start = write_bytes(writer, original, bytes, sizeof(bytes));                      \
        writer->pushed = (then_pushed);                                                            \
        writer->saved = (then_saved);                                                              \
        start + sizeof(bytes);                                                                     \
    })

void write_distance(struct writer *writer, uint32_t field, uint32_t from, int64_t to)
{
    int32_t distance = (int32_t)(to - from);
    writer->failed |= distance != to - from;
    if (!writer->arena->is_full)
        memcpy(writer->arena->view + field, &distance, sizeof(distance));
}

uint32_t write_jump(struct writer *writer, uint32_t original, int condition)
{
    if (condition == NO_CONDITION)
        return write_bytes(writer, original, (uint8_t[5]){OPCODE_JUMP}, 5) + 5;
    return write_bytes(writer, original, (uint8_t[6]){0x0f, 0x80 | condition}, 6) + 6;
}

void write_target(struct writer *writer, uint32_t jump_end, int64_t to)
{
    write_distance(writer, jump_end - sizeof(int32_t), jump_end, to);
}

int64_t writer_locate(const struct writer *writer, int64_t offset)
{
    return (int64_t)(writer->arena->bias + offset - writer->arena->address);
}

void write_record(struct writer *writer, uint32_t original, uint32_t counter, bool counts)
{
    struct arena *arena = writer->arena;
    if (!counts) {
        const uint8_t set[] = {0xc6, 0x05, 0, 0, 0, 0, 1}; /* mov byte [rip + counter], 1 */
        uint32_t at = write_bytes(writer, original, set, sizeof(set));
        write_distance(writer, at + 2, at + sizeof(set), counter);
        return;
    }
    /* inc qword [rip + counter] */
    const uint8_t increment[8] = {arena->is_atomic ? PREFIX_LOCK : PREFIX_IDLE, 0x48, 0xff, 0x05};
    uint32_t at = write_bytes(writer, original, increment, sizeof(increment));
    write_target(writer, at + sizeof(increment), counter);
    if (!arena->is_atomic && !arena->is_full)
        arrput(arena->increments, at);
}

void stub_make_atomic(struct arena *arena)
{
    array_each(at, arena->increments)
        arena->view[*at] = PREFIX_LOCK;
    arrfree(arena->increments);
    arena->is_atomic = true;
}

static void skip_red_zone(struct writer *writer, uint32_t original)
{
    WRITE(RED_ZONE, 0, 0x48, 0x8d, 0x64, 0x24, -RED_ZONE & 0xff); /* lea rsp, [rsp - 128] */
}

static void return_over_red_zone(struct writer *writer, uint32_t original)
{
    WRITE(0, 0, 0x48, 0x8d, 0xa4, 0x24, RED_ZONE, 0, 0, 0); /* lea rsp, [rsp + 128] */
}

void write_count_keeping_flags(struct writer *writer, uint32_t original, uint32_t counter)
{
    enum {
        DEPTH = RED_ZONE + WORD,
        IN_AH = SAVED_RAX | SAVED_FLAGS_IN_AH,
    };
    skip_red_zone(writer, original);
    WRITE(DEPTH, SAVED_RAX, 0x50);                                /* push rax */
    WRITE(DEPTH, SAVED_RAX, 0x9f);                                /* lahf */
    WRITE(DEPTH, IN_AH | SAVED_OVERFLOW_IN_AL, 0x0f, 0x90, 0xc0); /* seto al */
    write_record(writer, original, counter, true);
    WRITE(DEPTH, IN_AH, 0x04, 0x7f); /* add al, 127 */
    WRITE(DEPTH, SAVED_RAX, 0x9e);   /* sahf */
    WRITE(RED_ZONE, 0, 0x58);        /* pop rax */
    return_over_red_zone(writer, original);
}

void write_flags_push(struct writer *writer, uint32_t original)
{
    skip_red_zone(writer, original);
    WRITE(RED_ZONE + WORD, SAVED_FLAGS, 0x9c); /* pushf */
}

void write_flags_pop(struct writer *writer, uint32_t original)
{
    WRITE(RED_ZONE, 0, 0x9d); /* popf */
    return_over_red_zone(writer, original);
}

void stub_step_back(struct resumption *resumption, const struct arena_place *place, uint64_t top)
{
    uint64_t *flags = &resumption->flags;
    if (place->saved & SAVED_FLAGS)
        *flags = top;
    if (place->saved & SAVED_FLAGS_IN_AH)
        *flags = (*flags & ~UINT64_C(0xff)) | (resumption->rax >> 8 & 0xff);
    if (place->saved & SAVED_OVERFLOW_IN_AL)
        *flags = (*flags & ~(UINT64_C(1) << FLAG_OVERFLOW)) | (resumption->rax & 1)
                                                                  << FLAG_OVERFLOW;
    if (place->saved & SAVED_RAX)
        resumption->rax = top;
    resumption->sp += place->pushed;
}

/* The call keeps the processor's own stack of returns in step. It jumps over the address. */
void write_return_address(struct writer *writer, uint32_t original, uint32_t size)
{
    struct arena *arena = writer->arena;
    uint64_t address = arena->bias + original + size;
    WRITE(WORD, 0, 0xe8, WORD, 0, 0, 0);
    uint32_t literal = arena_add(arena, &arena->code, &address, sizeof(address));
    WRITE(0, 0, 0x48, 0x8d, 0x64, 0x24, WORD); /* lea rsp, [rsp + 8] */
    write_target(writer, WRITE(WORD, 0, 0xff, 0x35, 0, 0, 0, 0),
                 literal); /* push [rip + literal] */
}
