/* Makes and ends homes, says what their stubs record, and collects it. */
#include "uprobes/keeper/homes.h"

#include <string.h>

#include "hits.skel.h"
#include "uprobes/keeper/locks.h"

/* Where a counter in the arena is added up. */
struct home_counter {
    uint64_t collected;
    uint32_t slot;
    bool counts, is_site;
};

/* An increment is not atomic while one thread has it to itself, so a new thread must wait. */
static void review_threads(struct keeper *keeper)
{
    bool is_needed = false;
    array_each(home, keeper->homes)
        is_needed |= *home && !(*home)->arena.is_atomic;
    keeper->bpf->bss->hold_threads = is_needed && keeper->options.counts;
}

static struct tenancy *move_in(struct member *member, struct home *home)
{
    struct tenancy tenancy = {home, memory_allocate(arrlenu(home->module->units->all), 1), 0};
    arrput(member->tenancies, tenancy);
    return &arrlast(member->tenancies);
}

struct tenancy *home_create(struct keeper *keeper, struct member *member, struct remote *remote,
                            const struct image *image, struct error *error)
{
    struct module *module = image->module;
    struct arena_request request = {image->start - image->offset,
                                    module->inode,
                                    module->text_start,
                                    module->text_end,
                                    arrlenu(module->units->blocks),
                                    0};
    for (size_t site = 0; site < arrlenu(module->sites); site++)
        request.outcome_count += keeper->buffer.tallies[module->first_slot + site].outcome_count;
    struct arena arena;
    if (arena_init(&arena, &keeper->allocators, remote, &request, error))
        return NULL;
    lock_try(keeper->locks, LOCK_ARENA, keeper->allocators[arena.id].inode);
    struct home *home = memory_allocate(1, sizeof(*home));
    *home = (struct home){arena, module,
                          memory_allocate(arrlenu(module->units->all), sizeof(struct stub *)), NULL,
                          false};
    if (arena.id == arrlen(keeper->homes))
        arrput(keeper->homes, NULL);
    keeper->homes[arena.id] = home;
    keeper->bpf->bss->has_stubs = true;
    review_threads(keeper);
    return move_in(member, home);
}

static void homes_make_atomic(struct keeper *keeper, const struct member *member)
{
    array_each(tenancy, member->tenancies)
        stub_make_atomic(&tenancy->home->arena);
    if (member->tenancies)
        review_threads(keeper);
}

void homes_inherit(struct keeper *keeper, struct member *child, const struct member *parent)
{
    homes_make_atomic(keeper, parent);
    array_each(tenancy, parent->tenancies) {
        allocator_retain(keeper->allocators, tenancy->home->arena.id);
        memcpy(move_in(child, tenancy->home)->units, tenancy->units,
               arrlenu(tenancy->home->module->units->all));
    }
}

/* A flag is cleared, so that the next span can set it again. */
static void collect(struct keeper *keeper, struct home *home)
{
    const struct buffer *buffer = &keeper->buffer;
    volatile uint64_t *value = (uint64_t *)(home->arena.view + home->arena.counters.start);
    array_each(counter, home->counters) {
        uint64_t more = *value++ - counter->collected;
        if (!more)
            continue;
        if (counter->counts)
            counter->collected += more;
        else
            value[-1] = 0;
        if (!__sync_fetch_and_add(&buffer->tallies[counter->slot].count, more) || counter->counts)
            buffer->counters->stub_news++;
        if (counter->is_site && !take(buffer->slots[counter->slot].hit, 1))
            __sync_fetch_and_add(&buffer->counters->first_hits, 1);
    }
}

void homes_collect(struct keeper *keeper)
{
    array_each(home, keeper->homes)
        if (*home)
            collect(keeper, *home);
}

static void stub_free(struct stub *stub)
{
    if (stub)
        stub_deinit(stub);
    free(stub);
}

void home_leave(struct keeper *keeper, struct member *member, size_t index, struct remote *remote)
{
    struct home *home = member->tenancies[index].home;
    free(member->tenancies[index].units);
    arrdelswap(member->tenancies, index);
    if (keeper->allocators[home->arena.id].users == 1)
        collect(keeper, home);
    if (!allocator_release(keeper->allocators, home->arena.id, remote))
        return;
    lock_release(keeper->locks, LOCK_ARENA, keeper->allocators[home->arena.id].inode);
    keeper->homes[home->arena.id] = NULL;
    for (size_t unit = 0; unit < arrlenu(home->module->units->all); unit++)
        stub_free(home->stubs[unit]);
    arena_deinit(&home->arena);
    arrfree(home->counters);
    free(home->stubs);
    free(home);
    review_threads(keeper);
}

void homes_leave_all(struct keeper *keeper, struct member *member)
{
    while (arrlenu(member->tenancies))
        home_leave(keeper, member, 0, NULL);
    arrfree(member->tenancies);
}

struct tenancy *tenancy_of(const struct member *member, const struct image *image)
{
    array_each(tenancy, member->tenancies)
        if (tenancy->home->module->index == image->module->index &&
            tenancy->home->arena.bias == image->start - image->offset)
            return tenancy;
    return NULL;
}

bool homes_replace_probe(const struct member *member, const struct module *module, uint32_t site)
{
    uint32_t unit = unit_of_site(module, site);
    array_each(image, member->images) {
        const struct tenancy *tenancy =
            unit != NO_UNIT && image->module == module ? tenancy_of(member, image) : NULL;
        if (tenancy && tenancy->units[unit] != STUB_ABSENT)
            return true;
    }
    return false;
}

uint64_t homes_translate(const struct member *member, uint64_t address)
{
    array_each(tenancy, member->tenancies) {
        const struct arena *arena = &tenancy->home->arena;
        uint64_t at = address - arena->address;
        const struct arena_place *place =
            at < arena->code.next ? arena_find_place(arena->all_places, at) : NULL;
        if (place)
            return arena->bias + place->original + (at - place->at);
    }
    return address;
}

static uint32_t add_counter(struct home *home, uint32_t slot, bool counts, bool is_site)
{
    uint32_t at = arena_add(&home->arena, &home->arena.counters, &(uint64_t){0}, sizeof(uint64_t));
    if (!home->arena.is_full)
        arrput(home->counters, ((struct home_counter){0, slot, counts, is_site}));
    return at;
}

/* Unless spans need them again, a stub leaves out the blocks and edges that have been seen. */
static bool make_order(struct keeper *keeper, struct home *home, uint32_t site,
                       struct stub_order *order)
{
    const struct module *module = home->module;
    uint32_t slot = module->first_slot + site;
    const struct slot_tally *tallies = keeper->buffer.tallies, *tally = &tallies[slot];
    *order =
        (struct stub_order){.counts = tally->flags & TALLY_COUNTED, .selector = tally->selector};
    if (site_is_watched(module, site) && (keeper->records_all || !module->slots[site].hit))
        order->counter = add_counter(home, slot, order->counts, true);
    for (slot = tally->first_outcome; slot < tally->first_outcome + tally->outcome_count; slot++) {
        if (!keeper->records_all && tallies[slot].count)
            continue;
        struct stub_outcome outcome = {tallies[slot].key,
                                       add_counter(home, slot, order->counts, false)};
        arrput(order->outcomes, outcome);
    }
    return module->slots[site].reason != POINT_OTHER_TRACER;
}

struct stub *home_stub(struct keeper *keeper, struct home *home, uint32_t unit)
{
    if (home->stubs[unit])
        return home->stubs[unit];
    const struct module *module = home->module;
    size_t count = module->units->all[unit].block_count;
    struct stub *stub = memory_allocate(1, sizeof(*stub));
    *stub = (struct stub){
        .text = {module->text, module->text_start, module->text_end},
        .blocks = module->units->blocks + module->units->all[unit].first_block,
        .block_count = count,
        .orders = memory_allocate(count, sizeof(struct stub_order)),
    };
    bool is_ours = true;
    for (size_t index = 0; index < count; index++) {
        uint32_t site = module_find_site(module, stub->blocks[index].site);
        if (stub->blocks[index].site)
            is_ours &= make_order(keeper, home, site, &stub->orders[index]);
    }
    if (is_ours && stub_emit(stub, &home->arena) && stub_emit_patches(stub, &home->arena))
        return home->stubs[unit] = stub;
    stub_free(stub);
    return NULL;
}

void tenancy_touch_places(struct tenancy *tenancy, int memory)
{
    const struct arena *arena = &tenancy->home->arena;
    for (; tenancy->places_end < arena->places.next; tenancy->places_end += getpagesize())
        (void)!pread(memory, &(char){0}, 1, (off_t)(arena->address + tenancy->places_end));
}

void tenancy_give_up(const struct tenancy *tenancy, enum point_state reason)
{
    struct module *module = tenancy->home->module;
    for (uint32_t unit = 0; unit < arrlenu(module->units->all); unit++)
        if (tenancy->units[unit] != STUB_ABSENT)
            unit_give_up(module, unit, reason);
}

void homes_add_thread(struct keeper *keeper, const struct member *member, bool in_time)
{
    array_each(tenancy, member->tenancies)
        if (!in_time && !tenancy->home->arena.is_atomic)
            tenancy_give_up(tenancy, POINT_PROCESS_MISSED);
    homes_make_atomic(keeper, member);
}

void homes_outdate(struct keeper *keeper)
{
    array_each(home, keeper->homes)
        if (*home)
            (*home)->is_outdated = true;
}

pid_t homes_find_outdated(struct keeper *keeper, const pid_t *tried)
{
    each_member(member, keeper) {
        bool is_wanted = false;
        array_each(tenancy, member->tenancies)
            is_wanted |= tenancy->home->is_outdated;
        array_each(pid, tried)
            is_wanted &= *pid != member->pid;
        if (is_wanted)
            return member->pid;
    }
    return 0;
}
