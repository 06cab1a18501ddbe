/* Makes, shrinks and closes the links of one module in one scope. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "hits.skel.h"
#include "uprobes/keeper/closer.h"
#include "uprobes/keeper/features.h"
#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/perf_links.h"
#include "uprobes/keeper/units.h"

#define POOL_PATIENCE (5 * SECOND)

enum {
    PROBE_COST = 4000, /* nanoseconds */
    /* A link cannot be interrupted while it is made, and a refusal undoes all of it. */
    LINK_SIZE = 2048,
    /* A pool has links for each of its processes, and each takes a descriptor. */
    POOL_LINK_SIZE = 8192,
    /* Where probes are retired by making their link again. */
    SMALL_LINK_SIZE = 256,
    KERNEL_ENOTSUPP = 524,
};

struct link_set *link_set_create(struct keeper *keeper, struct module *module, enum scope scope,
                                 pid_t pid)
{
    struct link_set *set = memory_allocate(1, sizeof(*set));
    *set = (struct link_set){module, scope, pid, NULL,
                             memory_allocate(arrlenu(module->sites), sizeof(bool))};
    module->ever_linked = true;
    if (scope == SCOPE_PROCESS) {
        keeper->process_set_count++;
        keeper->bpf->bss->hold_forks = true;
    }
    return set;
}

static int open_multi(struct keeper *keeper, const struct link_set *set, struct link *link)
{
    const struct module *module = set->module;
    size_t count = arrlenu(link->sites);
    SCOPED_MEMORY uint64_t *offsets = memory_allocate(count, sizeof(uint64_t));
    SCOPED_MEMORY uint64_t *cookies = memory_allocate(count, sizeof(uint64_t));
    uint64_t number = keeper->link_count % LINK_OF_FILE | (set->pid ? 0 : LINK_OF_FILE);
    for (size_t index = 0; index < count; index++) {
        offsets[index] = module->sites[link->sites[index]].offset;
        cookies[index] = number << COOKIE_LINK_SHIFT | (module->first_slot + link->sites[index]);
    }
    SCOPED_MEMORY char *path = string_format("/proc/self/fd/%d", module->file);
    int descriptor = uprobe_multi_create(&(struct uprobe_multi){
        bpf_program__fd(keeper->bpf->progs.on_link_trap), path, offsets, cookies, count, set->pid});
    if (descriptor < 0)
        return -1;
    arrput(link->descriptors, descriptor);
    return 0;
}

/* One instruction that the kernel will not probe fails the whole link, and is not named. */
static int link_sites(struct keeper *keeper, struct link_set *set, const uint32_t *sites,
                      size_t count)
{
    struct link link = {0};
    memcpy(arraddnptr(link.sites, count), sites, count * sizeof(*sites));
    keeper->link_count++;
    if ((set->scope == SCOPE_FAMILY ? perf_link_open(keeper, set->module, &link)
                                    : open_multi(keeper, set, &link)) == 0) {
        array_each(site, link.sites)
            set->linked[*site] = true;
        arrput(set->links, link);
        keeper->buffer.counters->probes_armed += count;
        return 0;
    }
    int cause = errno;
    closer_add(keeper->closer, link, keeper->tracefs, false);
    errno = cause;
    if (cause != KERNEL_ENOTSUPP && cause != EOPNOTSUPP && cause != ENOEXEC)
        return -1;
    if (count == 1) {
        set->module->slots[*sites].reason = POINT_KERNEL_REFUSED;
        return 0;
    }
    return link_sites(keeper, set, sites, count / 2) ||
                   link_sites(keeper, set, sites + count / 2, count - count / 2)
               ? -1
               : 0;
}

/* The kernel would put a breakpoint into the patches. */
static bool has_stub(struct keeper *keeper, const struct link_set *set, uint32_t site)
{
    uint32_t unit = unit_of_site(set->module, site);
    if (unit == NO_UNIT || set->module->units->all[unit].state != UNIT_PROMOTED)
        return false;
    const struct member *member =
        set->scope == SCOPE_PROCESS ? family_find(keeper, set->pid) : NULL;
    return !member || homes_replace_probe(member, set->module, site);
}

/* How many of the sites go into one link. Those of a unit share theirs with no others. */
static size_t gather(const struct link_set *set, uint32_t *sites, size_t count, size_t link_size)
{
    size_t most = set->scope == SCOPE_FAMILY ? perf_link_gather(set->module, sites, count)
                                             : MIN(count, link_size);
    size_t alike = 1;
    while (alike < most &&
           unit_of_site(set->module, sites[alike]) == unit_of_site(set->module, *sites))
        alike++;
    return alike;
}

/*
 * Where writes can arm a site again, it is linked even if it is retired for now. A pool would pay
 * for that in every process that joins, so it waits for a first mark, unless it has stubs to make.
 */
static bool links_retired_sites(const struct keeper *keeper)
{
    return (keeper->features & FEATURE_FORCED_WRITES) &&
           (!keeper->options.pooled || keeper->marked || keeper->buffer.tallies);
}

int link_set_fill(struct keeper *keeper, struct link_set *set, struct error *error)
{
    const struct module *module = set->module;
    bool all = links_retired_sites(keeper);
    bool writes = keeper->features & FEATURE_FORCED_WRITES;
    SCOPED_ARRAY uint32_t *sites = NULL;
    for (int in_unit = 0; in_unit <= (module->units != NULL); in_unit++)
        for (size_t site = 0; site < arrlenu(module->sites); site++)
            if ((unit_of_site(module, site) != NO_UNIT) == in_unit && !set->linked[site] &&
                site_is_watched(module, site) && (all || site_needs_trap(module, site)) &&
                !has_stub(keeper, set, site))
                arrput(sites, site);

    size_t link_size = !writes                  ? SMALL_LINK_SIZE
                       : keeper->options.pooled ? POOL_LINK_SIZE
                                                : LINK_SIZE;
    int64_t began = clock_now();
    /* Out of turn the work takes twice as long at least, so it is worth a wait as long as itself.
     */
    int64_t patience = keeper->options.pooled ? POOL_PATIENCE : arrlen(sites) * PROBE_COST;
    SCOPED_DESCRIPTOR int turn = sites ? locks_take_turn(patience) : -1;
    keeper->deadline += clock_now() - began;
    for (size_t done = 0, count; done < arrlenu(sites); done += count) {
        /* One process that is left half armed would cast doubt on all that a pool has seen. */
        if ((!keeper->options.pooled && keeper_is_cancelled(keeper)) ||
            clock_now() > keeper->deadline)
            return fail(error, ERROR_TIMED_OUT,
                        "time ran out while arming %s; raise --timeout, or narrow the plan with "
                        "--include or --level function",
                        module->path);
        count = gather(set, sites + done, arrlenu(sites) - done, link_size);
        if (link_sites(keeper, set, sites + done, count))
            return fail_errno(error, "cannot attach probes to %s", module->path);
    }
    return 0;
}

/*
 * Retires probes without a write. The new link is made before the old one closes, so the sites
 * that both hold are never unwatched.
 */
void link_set_shrink(struct keeper *keeper, struct link_set *set)
{
    SCOPED_ARRAY struct link *links = take(set->links, NULL);
    array_each(link, links) {
        SCOPED_ARRAY uint32_t *kept = NULL;
        SCOPED_ARRAY uint32_t *retired = NULL;
        array_each(site, link->sites) {
            set->module->slots[*site].pending = 0;
            if (site_needs_trap(set->module, *site))
                arrput(kept, *site);
            else
                arrput(retired, *site);
        }
        if (!retired || (kept && link_sites(keeper, set, kept, arrlenu(kept)))) {
            arrput(set->links, *link);
            continue;
        }
        array_each(site, retired)
            set->linked[*site] = false;
        closer_add(keeper->closer, *link, keeper->tracefs, false);
    }
}

void link_set_remove(struct keeper *keeper, struct link_set *set, size_t index)
{
    array_each(site, set->links[index].sites)
        set->linked[*site] = false;
    closer_add(keeper->closer, set->links[index], keeper->tracefs, false);
    arrdelswap(set->links, index);
}

void link_set_close(struct keeper *keeper, struct link_set *set)
{
    array_each(link, set->links)
        closer_add(keeper->closer, *link, keeper->tracefs, set->scope == SCOPE_PROCESS);
    if (set->scope == SCOPE_PROCESS && --keeper->process_set_count == 0)
        keeper->bpf->bss->hold_forks = keeper->marked;
    arrfree(set->links);
    free(set->linked);
    free(set);
}
