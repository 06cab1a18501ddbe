/* Gives each process the stubs of the hot units, and closes the links that they replace. */
#include <sys/param.h>

#include "uprobes/keeper/homes.h"
#include "uprobes/keeper/tracer.h"
#include "uprobes/stubs/patching.h"

#define FIRST_RETRY (2 * MILLISECOND)
#define STUCK_RETRY (250 * MILLISECOND)
#define LAST_RETRY SECOND

static bool is_in_image(const struct image *image, const struct unit *unit)
{
    uint32_t offset = image->module->units->blocks[unit->first_block].start;
    return image->takes_probes && offset - image->offset < image->end - image->start;
}

/* The hot units of the image that the member lacks, as an stb_ds array. */
static uint32_t *list_missing(const struct member *member, const struct image *image)
{
    const struct units *units = image->module->units;
    const struct tenancy *tenancy = tenancy_of(member, image);
    uint32_t *missing = NULL;
    for (uint32_t unit = 0; units && unit < arrlenu(units->all); unit++) {
        enum unit_state state = units->all[unit].state;
        if ((state == UNIT_WANTED || state == UNIT_PROMOTED) &&
            is_in_image(image, &units->all[unit]) &&
            (!tenancy || tenancy->units[unit] == STUB_ABSENT))
            arrput(missing, unit);
    }
    return missing;
}

static bool lacks_any(const struct member *member)
{
    array_each(image, member->images) {
        SCOPED_ARRAY uint32_t *missing = list_missing(member, image);
        if (missing)
            return true;
    }
    return false;
}

/* Go lends its threads stacks so small that nothing more may be put on them. */
static struct tenancy *find_home(struct keeper *keeper, struct member *member,
                                 struct remote *remote, const struct image *image,
                                 struct error *error)
{
    struct tenancy *tenancy = tenancy_of(member, image);
    if (tenancy)
        return tenancy;
    if (remote_target(remote)->has_shadow_stack)
        error_format(error, ERROR_NOT_PERMITTED, "process %d has a shadow stack", member->pid);
    else if (remote_lookup(remote, "crosscall2"))
        error_format(error, ERROR_NOT_PERMITTED, "process %d runs Go", member->pid);
    else
        tenancy = home_create(keeper, member, remote, image, error);
    return tenancy;
}

static int install(struct keeper *keeper, struct member *member, struct remote *remote,
                   const struct image *image, struct error *error)
{
    struct module *module = image->module;
    SCOPED_ARRAY uint32_t *missing = list_missing(member, image);
    struct tenancy *tenancy = missing ? find_home(keeper, member, remote, image, error) : NULL;
    if (!tenancy)
        return missing ? -1 : 0;
    struct arena *arena = &tenancy->home->arena;
    SCOPED_ARRAY struct stub **stubs = NULL;
    SCOPED_ARRAY uint32_t *ready = NULL;
    array_each(unit, missing) {
        struct stub *stub = home_stub(keeper, tenancy->home, *unit);
        if (stub && patching_is_possible(remote, arena, stub)) {
            arrput(stubs, stub);
            arrput(ready, *unit);
        } else if (module->units->all[*unit].state == UNIT_WANTED) {
            module->units->all[*unit].state = UNIT_REFUSED;
        }
    }
    pthread_mutex_lock(&keeper->text_lock);
    int status = patching_apply(remote, arena, stubs);
    pthread_mutex_unlock(&keeper->text_lock);
    array_each(unit, ready) {
        tenancy->units[*unit] = status ? STUB_DAMAGED : STUB_PRESENT;
        if (status)
            unit_give_up(module, *unit, POINT_PROBE_LOST);
        if (atomic_exchange(&module->units->all[*unit].state, UNIT_PROMOTED) == UNIT_WANTED)
            keeper->buffer.counters->stubs++;
    }
    if (status)
        return fail_errno(error, "cannot patch %s in process %d", module->path, member->pid);
    if (lacks_any(member))
        member->stubs_retry = LAST_RETRY;
    return 0;
}

static bool has_image(const struct member *member, const struct tenancy *tenancy)
{
    array_each(image, member->images)
        if (tenancy_of(member, image) == tenancy)
            return true;
    return false;
}

static int install_all(struct keeper *keeper, struct member *member, struct remote *remote,
                       struct error *error)
{
    member_survey(keeper, member, false);
    for (size_t index = arrlenu(member->tenancies); index-- > 0;)
        if (!has_image(member, &member->tenancies[index]))
            eviction_end_tenancy(keeper, member, index, remote);
    array_each(image, member->images)
        if (install(keeper, member, remote, image, error))
            return -1;
    return 0;
}

static bool is_replaced(struct keeper *keeper, const struct link_set *set, uint32_t site)
{
    if (unit_of_site(set->module, site) == NO_UNIT)
        return false;
    if (set->scope == SCOPE_PROCESS)
        return homes_replace_probe(family_find(keeper, set->pid), set->module, site);
    if (set->module->units->all[unit_of_site(set->module, site)].state != UNIT_PROMOTED)
        return false;
    each_member(member, keeper)
        array_each(image, member->images)
            if (image->module == set->module && !homes_replace_probe(member, set->module, site))
                return false;
    return true;
}

static void close_replaced(struct keeper *keeper, struct link_set *set)
{
    for (size_t index = arrlenu(set->links); index-- > 0;)
        if (is_replaced(keeper, set, set->links[index].sites[0]))
            link_set_remove(keeper, set, index);
}

static void touch_places(struct member *member)
{
    SCOPED_DESCRIPTOR int memory = member->tenancies ? process_open_memory(member->pid) : -1;
    array_each(tenancy, member->tenancies)
        tenancy_touch_places(tenancy, memory);
}

static void mark_stuck(const struct member *member)
{
    array_each(image, member->images) {
        SCOPED_ARRAY uint32_t *missing = list_missing(member, image);
        array_each(unit, missing)
            image->module->units->all[*unit].is_stuck = true;
    }
}

static void try_member(struct keeper *keeper, pid_t pid, pid_t held, tracer_work *work)
{
    struct member *member = family_find(keeper, pid);
    struct error error;
    int64_t retry = take(member->stubs_retry, 0);
    int status = tracer_run(keeper, pid, held, STOP_LIMIT, work, &error);
    member = family_find(keeper, pid);
    if (!member)
        return;
    if (status && error.kind != ERROR_TIMED_OUT && error.kind != ERROR_NO_PROCESS) {
        keeper_note(keeper, "hot code got no stubs: %s", error.message);
        member->stubs_due = NEVER;
    } else {
        if (status)
            member->stubs_retry = MIN(2 * retry ?: FIRST_RETRY, LAST_RETRY);
        member->stubs_due = clock_now() + member->stubs_retry;
    }
    touch_places(member);
    array_each(set, member->sets)
        close_replaced(keeper, *set);
}

void promotion_run(struct keeper *keeper)
{
    SCOPED_ARRAY pid_t *pids = NULL;
    each_member(member, keeper) {
        if (member->stubs_due == NEVER || member->stubs_retry > STUCK_RETRY)
            mark_stuck(member);
        if (member->stubs_due <= clock_now() && !member->pending_holds && lacks_any(member))
            arrput(pids, member->pid);
    }
    array_each(pid, pids)
        if (family_find(keeper, *pid))
            try_member(keeper, *pid, 0, install_all);
    array_each(module, keeper->modules)
        if ((*module)->units && (*module)->shared)
            close_replaced(keeper, (*module)->shared);
}

void promotion_welcome(struct keeper *keeper, struct member *member, pid_t held)
{
    touch_places(member);
    if (held && member->stubs_due != NEVER && lacks_any(member))
        try_member(keeper, member->pid, held, install_all);
}

bool promotion_is_even(struct keeper *keeper, const struct module *module)
{
    for (uint32_t unit = 0; module->units && unit < arrlenu(module->units->all); unit++)
        if (module->units->all[unit].state == UNIT_PROMOTED)
            each_member(member, keeper)
                array_each(image, member->images) {
                    const struct tenancy *tenancy = tenancy_of(member, image);
                    if (image->module == module &&
                        (!tenancy || tenancy->units[unit] == STUB_ABSENT))
                        return false;
                }
    return true;
}

void promotion_check(const struct member *member)
{
    array_each(image, member->images) {
        struct module *module = image->module;
        const struct link_set *set = scope_of(member, module);
        SCOPED_ARRAY uint32_t *missing = list_missing(member, image);
        array_each(unit, missing) {
            const struct unit *lacking = &module->units->all[*unit];
            const struct stub_block *block = module->units->blocks + lacking->first_block;
            for (uint32_t index = 0; index < lacking->block_count; index++, block++) {
                size_t site = module_find_site(module, block->site);
                if (block->site && site_is_watched(module, site) && !(set && set->linked[site]) &&
                    !module->slots[site].reason)
                    module->slots[site].reason = POINT_PROCESS_MISSED;
            }
        }
    }
}

static int renew(struct keeper *keeper, struct member *member, struct remote *remote,
                 struct error *error)
{
    return eviction_end_all(keeper, member, remote, error)
               ?: install_all(keeper, member, remote, error);
}

void promotion_record_all(struct keeper *keeper)
{
    if (take(keeper->records_all, true))
        return;
    homes_outdate(keeper);
    /* A child that is forked meanwhile comes with an old home. */
    SCOPED_ARRAY pid_t *tried = NULL;
    for (pid_t pid; (pid = homes_find_outdated(keeper, tried));) {
        arrput(tried, pid);
        try_member(keeper, pid, 0, renew);
    }
    each_member(member, keeper) {
        array_each(tenancy, member->tenancies)
            if (tenancy->home->is_outdated)
                tenancy_give_up(tenancy, POINT_PROBE_LOST);
        promotion_check(member);
    }
}
