/* Groups a module's functions into units. */
#include "uprobes/keeper/units.h"

#include <string.h>
#include <sys/param.h>

#include "base/file.h"

enum {
    BLOCKS_SIZE_LIMIT = 1 << 30,
    /* A link takes a descriptor, and a tenth of a second to close. */
    UNIT_COUNT_GOAL = 192,
    LEAST_BLOCKS = 32,
    LONGEST_GAP = 4096,
};

/* A probe that starts a span or reports an entry must stay one. */
static bool has_plain_sites(const struct module *module, uint32_t start, uint32_t end)
{
    size_t last = module_find_site(module, end);
    for (size_t site = module_find_site(module, start); site < last; site++)
        if (module->slots[site].role != ROLE_PLAIN)
            return false;
    return true;
}

static void add_function(struct units *units, const struct module *module,
                         const struct stub_block *blocks, size_t count, size_t least)
{
    if (!units->all || arrlast(units->all).block_count >= least ||
        blocks->start - arrlast(units->blocks).end > LONGEST_GAP)
        arrput(units->all, ((struct unit){.first_block = arrlenu(units->blocks)}));
    arrlast(units->all).block_count += count;
    memcpy(arraddnptr(units->blocks, count), blocks, count * sizeof(*blocks));
    for (const struct stub_block *block = blocks; block < blocks + count; block++) {
        size_t site = module_find_site(module, block->site);
        if (site < arrlenu(module->sites) && module->sites[site].offset == block->site)
            units->of_site[site] = arrlenu(units->all) - 1;
    }
}

struct units *units_read(const struct module *module, int blocks)
{
    size_t size = 0;
    lseek(blocks, 0, SEEK_SET);
    SCOPED_MEMORY struct stub_block *all =
        (struct stub_block *)file_read(blocks, BLOCKS_SIZE_LIMIT, &size);
    size_t count = all ? size / sizeof(*all) : 0, site_count = arrlenu(module->sites);
    struct units units = {.of_site = memory_allocate(site_count, sizeof(uint32_t))};
    memset(units.of_site, 0xff, site_count * sizeof(uint32_t));
    for (size_t first = 0, next; first < count; first = next) {
        for (next = first + 1; next < count && !(all[next].flags & STUB_STARTS_FUNCTION);)
            next++;
        if (has_plain_sites(module, all[first].start, all[next - 1].end))
            add_function(&units, module, all + first, next - first,
                         MAX(LEAST_BLOCKS, count / UNIT_COUNT_GOAL));
    }
    if (units.all)
        return memcpy(memory_allocate(1, sizeof(units)), &units, sizeof(units));
    free(units.of_site);
    return NULL;
}

void units_mark_patches(struct units *units, const struct module *module)
{
    bool *marks = memory_allocate(module->text_end - module->text_start + STUB_JUMP_SIZE, 1);
    array_each(block, units->blocks) {
        if (block->flags & STUB_PATCHED)
            memset(marks + (block->start - module->text_start), true,
                   block->trampoline ? STUB_SHORT_JUMP_SIZE : STUB_JUMP_SIZE);
        if (block->trampoline)
            memset(marks + (block->trampoline - module->text_start), true, STUB_JUMP_SIZE);
    }
    units->may_be_patched = marks;
}

void unit_give_up(struct module *module, uint32_t unit, enum point_state reason)
{
    const struct unit *lost = &module->units->all[unit];
    const struct stub_block *blocks = module->units->blocks + lost->first_block;
    size_t last = module_find_site(module, blocks[lost->block_count - 1].end);
    for (size_t site = module_find_site(module, blocks->start); site < last; site++)
        if (unit_of_site(module, site) == unit && !module->slots[site].reason)
            module->slots[site].reason = reason;
}
