/* Chooses where a process's generated code gets its names from. */
#include "user/profiler/generated.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "user/runtimes/dotnet/names.h"
#include "user/runtimes/runtime.h"

/* Stubs never get a name, so a continuous profile would otherwise ask in each interval. */
#define RENEWAL_INTERVAL (30 * SECOND)

/* Those of a process that has exited stay as they were last seen. */
static void read_mappings(struct generated_code *code)
{
    if (take(code->are_mappings_fresh, true))
        return;
    SCOPED(mappings_free)
    struct mapping *fresh = process_read_mappings(process_live_thread(code->pid));
    if (fresh)
        fresh = take(code->mappings, fresh);
}

struct generated_code *generated_open(pid_t pid)
{
    struct generated_code *code = memory_allocate(1, sizeof(*code));
    *code = (struct generated_code){pid, .renewed = clock_now()};
    perf_map_init(&code->map, pid);
    read_mappings(code);
    if (runtime_of_mappings(code->mappings) == &dotnet_runtime)
        code->live = live_names_open(pid);
    return code;
}

void generated_close(struct generated_code *code)
{
    perf_map_deinit(&code->map);
    live_names_close(code->live);
    mappings_free(&code->mappings);
    free(code);
}

void generated_age(struct generated_code *code)
{
    code->is_map_fresh = code->are_mappings_fresh = false;
}

void generated_catch_up(struct generated_code *code, bool is_last)
{
    if (!code->live ||
        (!is_last && (!code->has_nameless || clock_now() < code->renewed + RENEWAL_INTERVAL)))
        return;
    live_names_renew(code->live, !is_last);
    code->renewed = clock_now();
    code->has_nameless = false;
}

static uint64_t search_mappings(const struct generated_code *code, const char *path,
                                uint64_t offset)
{
    array_each(mapping, code->mappings)
        if (mapping->executable && offset - mapping->offset < mapping->end - mapping->start &&
            strcmp(basename(mapping->path), basename(path)) == 0)
            return mapping->start + (offset - mapping->offset);
    return 0;
}

uint64_t generated_locate(struct generated_code *code, const char *path, uint64_t offset)
{
    uint64_t address = search_mappings(code, path, offset);
    if (!address)
        read_mappings(code);
    return address ?: search_mappings(code, path, offset);
}

char *generated_find(struct generated_code *code, uint64_t address)
{
    code->was_needed = true;
    char *live = code->live ? live_names_find(code->live, address) : NULL;
    if (live)
        return live;
    if (!take(code->is_map_fresh, true))
        perf_map_refresh(&code->map);
    const char *name = name_table_find(&code->map.names, address);
    code->has_nameless |= !name;
    return name ? string_copy(name) : NULL;
}
