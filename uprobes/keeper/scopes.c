/*
 * Chooses whose processes a module's links arm.
 *
 * A link bound to a pid touches nobody else, so that is the first choice. But a child is then held
 * while it gets links of its own, which a server that forks for each request cannot afford. Once
 * forks have cost as much as a link without a pid would, and no other process maps the file, the
 * module gets that kind instead. A stranger that maps the file later gets its bytes back at its
 * first trap.
 */
#include <fcntl.h>
#include <string.h>

#include "hits.skel.h"
#include "uprobes/keeper/closer.h"
#include "uprobes/keeper/locks.h"

enum {
    /* Costs are in probes linked, at about 4 microseconds each. */
    COST_OF_A_LINK = 4096,
    FORK_BUDGET = 16384,
    CHILD_LIMIT = 100000,  /* the longest that a running server's child is made to wait */
    YIELD_LIMIT = 1000000, /* what it may cost to let another covtrace use the file */
};

#define STRANGER_SEARCH_INTERVAL (2 * SECOND)
#define OTHER_COVTRACE_WAIT (10 * SECOND)

static bool has(const struct keeper *keeper, uint32_t features)
{
    return (keeper->features & features) == features;
}

static size_t count_watched(const struct module *module)
{
    size_t count = 0;
    for (size_t site = 0; site < arrlenu(module->sites); site++)
        count += site_is_watched(module, site);
    return count;
}

static bool maps_module(const struct member *member, const struct module *module)
{
    array_each(image, member->images)
        if (image->module == module)
            return true;
    return false;
}

static size_t count_users(struct keeper *keeper, const struct module *module)
{
    size_t count = 0;
    each_member(member, keeper)
        count += maps_module(member, module);
    return count;
}

/*
 * Overlay file systems show one inode under many devices, so only its number is compared. Of a
 * process whose mappings even root may not read, there is only the name to go by.
 */
static bool maps_file(const struct keeper *keeper, pid_t pid, const struct module *module)
{
    pid_t thread = process_live_thread(pid);
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    struct process_status status;
    if (thread > 0 && !mappings && process_read_status(pid, &status) == 0)
        return strncmp(status.name, basename(module->path), sizeof(status.name) - 1) == 0;
    array_each(mapping, mappings)
        if (mapping->inode == module->inode && !mapping->shared &&
            (mapping->executable || pid != keeper->recorder))
            return true;
    return false;
}

static bool is_mapped_by_stranger(struct keeper *keeper, const struct module *module)
{
    SCOPED_ARRAY pid_t *pids = process_list_all();
    /* A member that is being born or is dying is not in the map, so it is asked for twice. */
    array_each(pid, pids)
        if (!programs_is_followed(keeper, *pid) && maps_file(keeper, *pid, module) &&
            !programs_is_followed(keeper, *pid) && process_live_thread(*pid) > 0)
            return true;
    return false;
}

static bool claim_file(struct keeper *keeper, struct module *module)
{
    if (!has(keeper, FEATURE_UPROBE_MULTI | FEATURE_FILE_LINKS | FEATURE_FORCED_WRITES) ||
        keeper->locks < 0 || module->hurts_stranger || clock_now() < module->next_stranger_search ||
        !promotion_is_even(keeper, module) ||
        !lock_try(keeper->locks, LOCK_FILE_LINKS, module->inode))
        return false;
    module->holds_file_lock = true;
    if (!lock_is_held_elsewhere(keeper->locks, LOCK_INTEREST, module->inode) &&
        !is_mapped_by_stranger(keeper, module))
        return true;
    module->next_stranger_search = clock_now() + STRANGER_SEARCH_INTERVAL;
    return false;
}

static struct link_set *own_set(const struct member *member, const struct module *module)
{
    array_each(set, member->sets)
        if ((*set)->module == module)
            return *set;
    return NULL;
}

struct link_set *scope_of(const struct member *member, const struct module *module)
{
    return module->shared ? module->shared : own_set(member, module);
}

bool scope_is_needed(struct keeper *keeper, const struct module *module)
{
    each_member(member, keeper)
        if (maps_module(member, module) || own_set(member, module))
            return true;
    return false;
}

static struct link_set *exchange_shared(struct keeper *keeper, struct module *module,
                                        struct link_set *set)
{
    pthread_mutex_lock(&keeper->text_lock);
    struct link_set *previous = take(module->shared, set);
    pthread_mutex_unlock(&keeper->text_lock);
    return previous;
}

static struct link_set *share(struct keeper *keeper, struct module *module, enum scope scope)
{
    exchange_shared(keeper, module, link_set_create(keeper, module, scope, 0));
    return module->shared;
}

static struct link_set *bind_to(struct keeper *keeper, struct member *member, struct module *module)
{
    arrput(member->sets, link_set_create(keeper, module, SCOPE_PROCESS, member->pid));
    return arrlast(member->sets);
}

/* The kernel matches such a link by the memory of the main thread, which it loses at its exit. */
static bool can_bind(const struct keeper *keeper, const struct member *member)
{
    return has(keeper, FEATURE_UPROBE_MULTI | FEATURE_PROCESS_FILTER) &&
           process_live_thread(member->pid) == member->pid;
}

bool scope_wait_for_others(struct keeper *keeper, const struct module *module)
{
    int64_t deadline = clock_now() + OTHER_COVTRACE_WAIT;
    return lock_wait_until_free(keeper->locks, LOCK_FILE_LINKS, module->inode,
                                deadline < keeper->deadline ? deadline : keeper->deadline);
}

struct link_set *scope_choose(struct keeper *keeper, struct member *member, struct module *module,
                              bool forked)
{
    size_t probes = count_watched(module);
    if (forked)
        module->spent_on_forks += probes + COST_OF_A_LINK;
    bool bindable = can_bind(keeper, member);
    bool forks =
        module->spent_on_forks > FORK_BUDGET || (!keeper->armed && count_users(keeper, module) > 1);
    if ((forks || !bindable) && claim_file(keeper, module))
        return share(keeper, module, SCOPE_FILE);
    if (bindable && !(forked && probes > CHILD_LIMIT && !keeper->options.launched))
        return bind_to(keeper, member, module);
    if (has(keeper, FEATURE_PERF_UPROBES) && probes <= PERF_PROBE_LIMIT)
        return share(keeper, module, SCOPE_FAMILY);
    return NULL;
}

void scope_drop_own(struct keeper *keeper, struct member *member, const struct module *only)
{
    for (size_t index = arrlenu(member->sets); index-- > 0;) {
        if (!only || member->sets[index]->module == only) {
            link_set_close(keeper, member->sets[index]);
            arrdelswap(member->sets, index);
        }
    }
}

void scope_drop_shared(struct keeper *keeper, struct module *module)
{
    struct link_set *set = exchange_shared(keeper, module, NULL);
    budget_count_by(keeper, module, false);
    if (set)
        link_set_close(keeper, set);
}

/* Others need the file left alone: each member gets links of its own before the shared ones go. */
static void yield_file(struct keeper *keeper, struct module *module)
{
    if (count_users(keeper, module) * count_watched(module) > YIELD_LIMIT ||
        !has(keeper, FEATURE_PROCESS_FILTER))
        return;
    keeper->bpf->bss->hold_forks = true;
    family_catch_up(keeper);
    keeper->deadline = clock_now() + keeper->options.hold_limit;
    each_member(member, keeper) {
        struct error error;
        if (!maps_module(member, module) || own_set(member, module) ||
            process_live_thread(member->pid) < 0)
            continue;
        if (!can_bind(keeper, member) ||
            (link_set_fill(keeper, bind_to(keeper, member, module), &error) &&
             error.kind != ERROR_NO_PROCESS))
            module_give_up(module, POINT_PROCESS_MISSED);
    }
    scope_drop_shared(keeper, module);
}

void scopes_review(struct keeper *keeper)
{
    array_each(each, keeper->modules) {
        struct module *module = *each;
        if (module->shared && module->shared->scope == SCOPE_FILE &&
            (module->hurts_stranger ||
             lock_is_held_elsewhere(keeper->locks, LOCK_INTEREST, module->inode)))
            yield_file(keeper, module);
        if (module->holds_file_lock && !(module->shared && module->shared->scope == SCOPE_FILE) &&
            closer_is_idle(keeper->closer)) {
            lock_release(keeper->locks, LOCK_FILE_LINKS, module->inode);
            module->holds_file_lock = false;
        }
    }
}

static void forget(struct keeper *keeper, struct module *module)
{
    each_member(member, keeper) {
        member_survey(keeper, member, false);
        if (maps_module(member, module))
            module_give_up(module, POINT_PROBE_LOST);
        scope_drop_own(keeper, member, module);
    }
    scope_drop_shared(keeper, module);
    module->overwritten = true;
    each_member(member, keeper)
        member_survey(keeper, member, false);
}

/*
 * Uprobes belong to the inode. If `cp` put a new program into it, they would land in the middle of
 * its instructions. A writer waits for the lease, so the links are gone before it writes.
 */
void scopes_honour_writers(struct keeper *keeper)
{
    array_each(each, keeper->modules) {
        struct module *module = *each;
        if (!module->leased || fcntl(module->file, F_GETLEASE) == F_RDLCK)
            continue;
        forget(keeper, module);
        closer_wait(keeper->closer, true);
        fcntl(module->file, F_SETLEASE, F_UNLCK);
        module->leased = false;
    }
}

void scopes_shrink(struct keeper *keeper)
{
    array_each(module, keeper->modules)
        if ((*module)->shared)
            link_set_shrink(keeper, (*module)->shared);
    each_member(member, keeper)
        array_each(set, member->sets)
            link_set_shrink(keeper, *set);
}
