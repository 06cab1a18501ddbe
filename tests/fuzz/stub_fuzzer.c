/* Copying the functions of an ELF file into stubs. The arena is in this process, and never runs. */
#include "uprobes/stubs/stub.h"

#include "base/clock.h"
#include "base/search.h"
#include "tests/fuzz/fuzz.h"
#include "uprobes/plan.h"

#define BIAS (UINT64_C(1) << 40)

int allocator_create(struct allocator **table, struct remote *remote,
                     const struct allocator_request *request, struct error *error)
{
    (void)remote, (void)error;
    size_t size = request->code_size + request->data_size;
    arrput(*table, ((struct allocator){memory_allocate(size, 1), BIAS - size, .size = size}));
    return 0;
}

const struct remote_target *remote_target(struct remote *remote)
{
    static const struct remote_target target = {.thread_count = 1};
    (void)remote;
    return &target;
}

static uint32_t add_counter(struct arena *arena)
{
    return arena_add(arena, &arena->counters, &(uint64_t){0}, sizeof(uint64_t));
}

static struct stub_order order_for(const struct plan *plan, struct arena *arena, uint32_t site)
{
    size_t probe = array_lower_bound(plan->probes, offset, site);
    if (!site)
        return (struct stub_order){0};
    assert(probe < arrlenu(plan->probes) && plan->probes[probe].offset == site);
    struct stub_order order = {add_counter(arena), plan->probes[probe].flags & PROBE_COUNTED,
                               plan->probes[probe].selector, NULL};
    array_each(outcome, plan->outcomes)
        if (outcome->probe == probe)
            arrput(order.outcomes, ((struct stub_outcome){outcome->key, add_counter(arena)}));
    return order;
}

/* Patches are written over the target's code, so none may cover another. */
static void check_patches(const struct stub *stub)
{
    array_each(patch, stub->patches)
        assert(patch->offset + patch->size <= stub->text.end &&
               (patch == stub->patches || patch[-1].offset + patch[-1].size <= patch->offset));
}

static void emit(const struct plan *plan, struct arena *arena, struct stub stub)
{
    stub.orders = memory_allocate(stub.block_count, sizeof(*stub.orders));
    for (size_t index = 0; index < stub.block_count; index++)
        stub.orders[index] = order_for(plan, arena, stub.blocks[index].site);
    if (stub_emit(&stub, arena) && stub_emit_patches(&stub, arena)) {
        check_patches(&stub);
        for (size_t index = 0; index < stub.block_count; index++)
            if (stub.blocks[index].site)
                stub_emit_tail(&stub, arena, stub.blocks[index].site);
    }
    stub_deinit(&stub);
}

static void emit_all(const struct plan *plan, struct stub_text text)
{
    const struct stub_block *blocks = plan->stub_blocks;
    size_t count = arrlenu(blocks);
    SCOPED_ARRAY struct allocator *allocators = NULL;
    SCOPED(arena_deinit) struct arena arena = {0};
    struct arena_request request = {BIAS, text.start, text.end, count, arrlenu(plan->outcomes)};
    struct error error;
    if (arena_init(&arena, &allocators, NULL, &request, &error))
        return;
    for (size_t first = 0, next = 1; first < count; first = next++) {
        while (next < count && !(blocks[next].flags & STUB_STARTS_FUNCTION))
            next++;
        emit(plan, &arena, (struct stub){text, blocks + first, .block_count = next - first});
    }
    stub_make_atomic(&arena);
    free(arena.view);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct binary *binary = fuzz_binary(data, size);
    struct plan_options options = {LEVEL_LINE, &(struct plan_filter){0}, NEVER, .branches = true,
                                   .counts = size % 4 != 1};
    SCOPED(plan_deinit) struct plan plan = {0};
    struct error error;
    if (binary && plan_init(&plan, binary, &options, &error) == 0 && plan.stub_blocks)
        emit_all(&plan, (struct stub_text){data, 0, size});
    binary_close(binary);
    return 0;
}
