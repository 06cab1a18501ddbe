/* Turns a plan into the sites that the keeper arms, and gives them their slots. */
#include <string.h>

#include "base/text.h"
#include "user/recorder/recorder.h"

static bool names_match(char *const *globs, const struct layout_method *method)
{
    return text_matches_any(globs, method->name) || text_matches_any(globs, method->title);
}

static enum slot_role role_of(const struct settings *settings, const struct layout_method *method)
{
    if (names_match(settings->test_functions, method))
        return ROLE_TEST;
    return names_match(settings->traced_functions, method) ? ROLE_ENTRY : ROLE_PLAIN;
}

static struct target *add_site(struct watched *watched, const struct binary *binary,
                               uint32_t offset, uint32_t flags)
{
    if (!watched->sites || arrlast(watched->sites).offset != offset) {
        uint64_t address = 0;
        binary_address_of_offset(binary, offset, &address);
        arrput(watched->sites, ((struct site){offset, flags}));
        arrput(watched->targets, ((struct target){.address = address, .method = LAYOUT_NONE}));
    }
    return &arrlast(watched->targets);
}

/* Merges the probes with the entries that are asked for. A site can be both. */
void sites_list(struct watched *watched, const struct settings *settings,
                const struct binary *binary, const struct plan *plan)
{
    size_t probe_count = settings->given.level == COVTRACE_LEVEL_NONE ? 0 : arrlenu(plan->probes);
    size_t entry_count =
        settings->test_functions || settings->traced_functions ? arrlenu(plan->entries) : 0;
    for (size_t probe = 0, entry = 0; probe < probe_count || entry < entry_count;) {
        if (entry == entry_count ||
            (probe < probe_count && plan->probes[probe].offset <= plan->entries[entry].offset)) {
            const struct plan_probe *next = &plan->probes[probe++];
            struct target *target =
                add_site(watched, binary, next->offset,
                         (next->flags & PROBE_STARTS_FUNCTION ? SITE_STARTS_FUNCTION : 0) |
                             (next->flags & PROBE_SPARE ? SITE_SPARE : 0));
            target->first_point = next->first_point;
            target->point_count = next->point_count;
            continue;
        }
        const struct plan_entry *next = &plan->entries[entry++];
        if (role_of(settings, &plan->layout.methods[next->method]) != ROLE_PLAIN) {
            add_site(watched, binary, next->offset, 0)->method = next->method;
            arrlast(watched->sites).flags &= ~SITE_SPARE;
        }
    }
}

static size_t count_armed(const struct watched *watched)
{
    size_t count = 0;
    array_each(site, watched->sites)
        count += !(site->flags & SITE_SPARE);
    return count;
}

/* The source file with the most probes that are still no more than `room`, or NULL. */
static const char *find_file_that_fits(const struct plan *plan, size_t room)
{
    const struct layout *layout = &plan->layout;
    SCOPED_MEMORY size_t *counts = memory_allocate(arrlenu(layout->files), sizeof(size_t));
    array_each(probe, plan->probes)
        if (probe->point_count && layout->points[probe->first_point].file != LAYOUT_NONE)
            counts[layout->points[probe->first_point].file]++;
    const char *best = NULL;
    size_t most = 0;
    for (size_t file = 0; file < arrlenu(layout->files); file++) {
        if (counts[file] > most && counts[file] <= room / 2) {
            most = counts[file];
            best = layout->files[file].path;
        }
    }
    return best;
}

int sites_check_room(const struct covtrace *recorder, const struct watched *watched,
                     const struct plan *plan, const char *path, struct error *error)
{
    size_t slot_count = arrlenu(watched->sites) + arrlenu(plan->outcomes);
    if (recorder->slots_used + slot_count > recorder->buffer.slot_count)
        return fail(error, ERROR_TOO_LARGE,
                    "%s needs %zu probes, and this recording has room for %u more; narrow it with "
                    "--module or --include, or raise --probe-limit",
                    path, slot_count, recorder->buffer.slot_count - recorder->slots_used);
    size_t room = PERF_PROBE_LIMIT - recorder->totals.probes;
    if ((recorder->features & FEATURE_UPROBE_MULTI) || count_armed(watched) <= room)
        return 0;

    const char *file = find_file_that_fits(plan, room);
    SCOPED_MEMORY char *remedy = NULL;
    if (plan->level == LEVEL_LINE && arrlenu(plan->layout.scopes) <= room)
        remedy = string_copy("--level function");
    else if (file)
        remedy = string_format("a filter such as --include '*/%s'", basename(file));
    else
        remedy = string_copy("--function to name fewer functions");
    return fail(error, ERROR_TOO_LARGE,
                "%s needs %zu probes, and without uprobe_multi (Linux 6.6) a recording takes %d; "
                "use %s",
                path, count_armed(watched), PERF_PROBE_LIMIT, remedy);
}

void sites_assign(struct covtrace *recorder, struct watched *watched, struct plan *plan)
{
    watched->first_slot = recorder->slots_used;
    recorder->slots_used += arrlenu(watched->sites) + arrlenu(plan->outcomes);
    tallies_prepare(recorder, watched, plan);
    recorder->totals.probes += count_armed(watched);
    for (size_t site = 0; site < arrlenu(watched->targets); site++)
        if (watched->targets[site].method != LAYOUT_NONE)
            recorder->buffer.slots[watched->first_slot + site].role =
                role_of(&recorder->settings, &plan->layout.methods[watched->targets[site].method]);
}
