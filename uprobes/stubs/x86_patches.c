/* The jumps from a module's code to its stubs. */
#include "base/search.h"
#include "uprobes/stubs/x86_writer.h"

/*
 * When the kernel removes a uprobe, it overwrites a 0xcc at the site with the file's byte. Returns
 * how far the jump's target must move for it to have none there, or 0.
 */
static uint32_t find_clash(const struct stub *stub, const struct arena_patch *patch)
{
    for (uint32_t index = STUB_JUMP_SIZE - 1; index > 0; index--) {
        const struct stub_block *block = stub_find_block(stub, patch->offset + index);
        if (patch->written[index] == BREAKPOINT && block && block->site == patch->offset + index)
            return UINT32_C(1) << 8 * (index - 1);
    }
    return 0;
}

static void aim(struct writer *writer, struct arena_patch *patch, uint32_t to)
{
    int64_t distance = to - writer_locate(writer, patch->offset + STUB_JUMP_SIZE);
    writer->failed |= distance != (int32_t)distance;
    memcpy(patch->written + 1, &distance, sizeof(int32_t));
}

static void add(struct writer *writer, struct stub *stub, struct arena_patch patch)
{
    struct reader bytes = stub_text_at(&stub->text, patch.offset);
    const uint8_t *original = reader_bytes(&bytes, patch.size);
    if (original)
        memcpy(patch.original, original, patch.size);
    writer->failed |= !original;
    arrput(stub->patches, patch);
}

static void add_jump(struct writer *writer, struct stub *stub, const struct stub_block *block)
{
    struct arena *arena = writer->arena;
    uint32_t label = stub->labels[block - stub->blocks];
    struct arena_patch patch = {.offset = block->trampoline ?: block->start,
                                .size = STUB_JUMP_SIZE,
                                .is_trampoline = block->trampoline != 0,
                                .written = {OPCODE_JUMP}};
    aim(writer, &patch, label);
    if (find_clash(stub, &patch)) {
        uint32_t veneer = arena->code.next;
        for (aim(writer, &patch, veneer); find_clash(stub, &patch); aim(writer, &patch, veneer))
            veneer += find_clash(stub, &patch);
        writer->failed |= veneer > arena->code.end - STUB_JUMP_SIZE;
        if (writer->failed)
            return;
        arena->code.next = veneer;
        write_target(writer, write_jump(writer, block->start, NO_CONDITION), label);
    }
    add(writer, stub, patch);
    if (block->trampoline)
        add(writer, stub,
            (struct arena_patch){.offset = block->start,
                                 .size = STUB_SHORT_JUMP_SIZE,
                                 .written = {OPCODE_SHORT_JUMP, block->trampoline - block->start -
                                                                    STUB_SHORT_JUMP_SIZE}});
}

bool stub_emit_patches(struct stub *stub, struct arena *arena)
{
    struct writer writer = {.arena = arena};
    for (size_t index = 0; index < stub->block_count; index++)
        if (stub->blocks[index].flags & STUB_PATCHED)
            add_jump(&writer, stub, &stub->blocks[index]);
    array_sort(stub->patches, arena_patch_compare);
    if (!writer.failed && stub->patches)
        arena_add(arena, &arena->patches, stub->patches,
                  arrlenu(stub->patches) * sizeof(*stub->patches));
    arena_publish(arena);
    return !writer.failed && !arena->is_full;
}

uint64_t stub_follow(const struct arena_patch *trampoline, uint64_t address)
{
    struct reader distance = reader_make(trampoline->written + 1, sizeof(int32_t));
    return address + STUB_JUMP_SIZE + reader_signed(&distance, sizeof(int32_t));
}
