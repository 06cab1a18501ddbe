/* Encodes the few instructions that stubs add. */
#include "uprobes/stubs/x86_writer.h"

#include "base/memory.h"

enum {
    RED_ZONE = 128,
    WORD = 8,
    PREFIX_LOCK = 0xf0,
    PREFIX_IDLE = 0x3e, /* does nothing, and keeps room for a lock */
};

static uint32_t write_pushed(struct writer *writer, uint32_t original, uint16_t pushed,
                             const void *bytes, size_t size)
{
    arena_add_place(writer->arena, original, pushed, writer->flags_pushed);
    return arena_add(writer->arena, &writer->arena->code, bytes, size);
}

#define WRITE(writer, original, pushed, ...)                                                       \
    write_pushed(writer, original, pushed, (const uint8_t[]){__VA_ARGS__},                         \
                 sizeof((const uint8_t[]){__VA_ARGS__}))

uint32_t write_bytes(struct writer *writer, uint32_t original, const void *bytes, size_t size)
{
    return write_pushed(writer, original, writer->flags_pushed ? RED_ZONE + WORD : writer->pushed,
                        bytes, size);
}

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

void write_flags_push(struct writer *writer, uint32_t original)
{
    WRITE(writer, original, 0, 0x48, 0x8d, 0x64, 0x24, -RED_ZONE & 0xff); /* lea rsp, [rsp - 128] */
    WRITE(writer, original, RED_ZONE, 0x9c);                              /* pushf */
    writer->flags_pushed = true;
}

void write_flags_pop(struct writer *writer, uint32_t original)
{
    WRITE(writer, original, RED_ZONE + WORD, 0x9d); /* popf */
    writer->flags_pushed = false;
    WRITE(writer, original, RED_ZONE, 0x48, 0x8d, 0xa4, 0x24, RED_ZONE, 0, 0, 0); /* lea rsp */
}

/* The call keeps the processor's own stack of returns in step. It jumps over the address. */
void write_return_address(struct writer *writer, uint32_t original, uint32_t size)
{
    struct arena *arena = writer->arena;
    uint64_t address = arena->bias + original + size;
    WRITE(writer, original, 0, 0xe8, WORD, 0, 0, 0);
    uint32_t literal = arena_add(arena, &arena->code, &address, sizeof(address));
    WRITE(writer, original, WORD, 0x48, 0x8d, 0x64, 0x24, WORD); /* lea rsp, [rsp + 8] */
    write_target(writer, WRITE(writer, original, 0, 0xff, 0x35, 0, 0, 0, 0) + 6,
                 literal); /* push */
    writer->pushed = WORD;
}
