/* Breakpoint bytes in a target's code. */
#include "uprobes/keeper/text.h"

#include <string.h>
#include <sys/param.h>

#include "uprobes/keeper/units.h"
#include "uprobes/stubs/block.h"

enum {
    TEXT_PAGE = 4096,
    NEIGHBOURS = 8,
};

/* A piece of one page of the target, by file offsets. */
struct window {
    const struct module *module;
    uint64_t start, end;
    uint8_t bytes[TEXT_PAGE];
};

static uint8_t original(const struct module *module, uint64_t offset)
{
    return module->text[offset - module->text_start];
}

static uint8_t *current(struct window *window, uint64_t offset)
{
    return &window->bytes[offset - window->start];
}

static bool window_read(struct window *window, int memory, uint64_t bias, uint64_t first,
                        uint64_t last)
{
    uint64_t page = first / TEXT_PAGE * TEXT_PAGE;
    window->start = MAX(MAX(page + NEIGHBOURS, first) - NEIGHBOURS, window->module->text_start);
    window->end = MIN(MIN(page + TEXT_PAGE, last + 1 + NEIGHBOURS), window->module->text_end);
    size_t size = window->end - window->start;
    return pread(memory, window->bytes, size, (off_t)(bias + window->start)) == (ssize_t)size;
}

/* Whether each of NEIGHBOURS bytes is the file's or a breakpoint. */
static bool word_is_usual(struct window *window, uint64_t offset)
{
    typedef uint8_t word __attribute__((vector_size(NEIGHBOURS), aligned(1), may_alias));
    word found = *(word *)current(window, offset);
    word expected = *(word *)&window->module->text[offset - window->module->text_start];
    return !(uint64_t)((found != expected) & (found != BREAKPOINT));
}

static enum site_state window_judge(struct window *window, uint64_t offset)
{
    const struct module *module = window->module;
    uint64_t start = MAX(offset, window->start + NEIGHBOURS) - NEIGHBOURS;
    uint64_t end = MIN(offset + 1 + NEIGHBOURS, window->end);
    bool is_usual = end - start == 2 * NEIGHBOURS + 1 && word_is_usual(window, start) &&
                    word_is_usual(window, offset + 1) && word_is_usual(window, offset);
    for (uint64_t at = start; !is_usual && at < end; at++)
        if (*current(window, at) != BREAKPOINT && *current(window, at) != original(module, at) &&
            !(at != offset && module->units &&
              module->units->may_be_patched[at - module->text_start]))
            return SITE_UNKNOWN;
    return *current(window, offset) == BREAKPOINT ? SITE_TRAPS : SITE_PLAIN;
}

static bool window_is_original(struct window *window, uint64_t start, uint64_t end)
{
    const struct module *module = window->module;
    return memcmp(current(window, start), &module->text[start - module->text_start], end - start) ==
           0;
}

static void window_write(struct window *window, const struct text_edit *edit, uint64_t start,
                         uint64_t end)
{
    /* It fails only when the mapping has just gone, and its breakpoints with it. */
    if (end > start)
        (void)!pwrite(edit->memory, current(window, start), end - start,
                      (off_t)(edit->bias + start));
}

/* One write covers neighbouring sites, but never a byte that someone else has changed. */
static void edit_page(const struct text_edit *edit, const uint32_t *sites, size_t count, bool arm)
{
    const struct site *all = edit->module->sites;
    struct window window;
    window.module = edit->module;
    if (!window_read(&window, edit->memory, edit->bias, all[sites[0]].offset,
                     all[sites[count - 1]].offset))
        return;
    uint64_t start = 0, end = 0;
    for (size_t index = 0; index < count; index++) {
        uint64_t offset = all[sites[index]].offset;
        if (window_judge(&window, offset) != (arm ? SITE_PLAIN : SITE_TRAPS))
            continue;
        if (end == start || !window_is_original(&window, end, offset)) {
            window_write(&window, edit, start, end);
            start = offset;
        }
        *current(&window, offset) = arm ? BREAKPOINT : original(edit->module, offset);
        end = offset + 1;
    }
    window_write(&window, edit, start, end);
}

static void edit_pages(const struct text_edit *edit, bool arm)
{
    const struct site *all = edit->module->sites;
    for (size_t first = 0, next; first < edit->count; first = next) {
        uint32_t page = all[edit->sites[first]].offset / TEXT_PAGE;
        for (next = first + 1; next < edit->count; next++)
            if (all[edit->sites[next]].offset / TEXT_PAGE != page)
                break;
        edit_page(edit, edit->sites + first, next - first, arm);
    }
}

void text_restore(const struct text_edit *edit)
{
    edit_pages(edit, false);
}

void text_arm(const struct text_edit *edit)
{
    edit_pages(edit, true);
}

void text_restore_all(int memory, const struct module *module, uint64_t bias, uint64_t start,
                      uint64_t end)
{
    SCOPED_ARRAY uint32_t *sites = NULL;
    size_t last = module_find_site(module, end);
    for (size_t site = module_find_site(module, start); site < last; site++)
        if (module->slots[site].reason != POINT_OTHER_TRACER)
            arrput(sites, site);
    text_restore(&(struct text_edit){memory, module, bias, sites, arrlenu(sites)});
}

uint8_t *text_read_states(int memory, const struct image *image)
{
    const struct module *module = image->module;
    uint8_t *states = memory_allocate(arrlenu(module->sites), 1);
    struct window window = {.module = module};
    bool readable = false;
    size_t last = module_find_site(module, image->offset + image->end - image->start);
    for (size_t site = module_find_site(module, image->offset); site < last; site++) {
        uint64_t offset = module->sites[site].offset;
        if (offset >= window.end)
            readable = window_read(&window, memory, image->start - image->offset, offset,
                                   offset | (TEXT_PAGE - 1));
        if (readable)
            states[site] = window_judge(&window, offset);
    }
    return states;
}
