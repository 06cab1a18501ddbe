/* Takes stubs out: at the end, from a child that is not followed, and after a killed covtrace. */
#include "uprobes/keeper/homes.h"
#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/tracer.h"
#include "uprobes/stubs/patching.h"

/* For a process that cannot be stopped just now. */
#define PATIENCE SECOND
#define PAUSE (5 * MILLISECOND)

int eviction_end_tenancy(struct keeper *keeper, struct member *member, size_t index,
                         struct remote *remote)
{
    pthread_mutex_lock(&keeper->text_lock);
    int status = patching_undo(remote, member->tenancies[index].home->arena.address);
    pthread_mutex_unlock(&keeper->text_lock);
    if (status == 0)
        home_leave(keeper, member, index, remote);
    return status;
}

int eviction_end_all(struct keeper *keeper, struct member *member, struct remote *remote,
                     struct error *error)
{
    while (member && arrlenu(member->tenancies))
        if (eviction_end_tenancy(keeper, member, 0, remote))
            return fail_errno(error, "cannot undo the patches in process %d", member->pid);
    return 0;
}

bool eviction_is_due(const struct member *member, const struct mapping *mapping)
{
    if (!patching_is_arena(mapping))
        return false;
    for (size_t index = 0; member && index < arrlenu(member->tenancies); index++)
        if (member->tenancies[index].home->arena.address == mapping->start)
            return false;
    return true;
}

static int end_foreign(struct keeper *keeper, struct member *member, struct remote *remote,
                       struct error *error)
{
    (void)keeper;
    const struct remote_target *target = remote_target(remote);
    array_each(mapping, target->mappings) {
        if (!eviction_is_due(member, mapping))
            continue;
        /* The counters are a mapping of their own. */
        const struct mapping *last =
            mapping < &arrlast(target->mappings) && mapping[1].inode == mapping->inode ? mapping + 1
                                                                                       : mapping;
        if (patching_undo(remote, mapping->start))
            return fail_errno(error, "cannot undo the patches in process %d", target->pid);
        remote_unmap(remote, mapping->start, last->end - mapping->start);
    }
    return 0;
}

static int run_insistently(struct keeper *keeper, pid_t pid, pid_t held, tracer_work *work,
                           struct error *error)
{
    /* On a slow machine, a thread may need longer to stop. */
    for (int64_t began = clock_now();; usleep(PAUSE / 1000)) {
        int64_t spent = clock_now() - began;
        if (!tracer_run(keeper, pid, held, STOP_LIMIT + spent / 2, work, error) ||
            error->kind == ERROR_NO_PROCESS)
            return 0;
        if (spent > PATIENCE || error->kind != ERROR_TIMED_OUT)
            return -1;
        if (family_find(keeper, pid))
            family_catch_up(keeper);
    }
}

int eviction_clear(struct keeper *keeper, pid_t pid, pid_t held, struct error *error)
{
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(pid));
    bool has_any = false;
    array_each(mapping, mappings) {
        if (!eviction_is_due(family_find(keeper, pid), mapping))
            continue;
        has_any = true;
        if (lock_is_held_elsewhere(keeper->locks, LOCK_ARENA, mapping->inode))
            return fail(error, ERROR_ALREADY_TRACED,
                        "another covtrace has stubs in process %d; stop it first", pid);
    }
    struct error cause;
    if (has_any && run_insistently(keeper, pid, held, end_foreign, &cause))
        return fail(error, ERROR_ALREADY_TRACED, "stubs are in the way: %.900s", cause.message);
    return 0;
}

void eviction_finish(struct keeper *keeper)
{
    SCOPED_ARRAY pid_t *tried = NULL;
    homes_outdate(keeper);
    for (pid_t pid; (pid = homes_find_outdated(keeper, tried));) {
        arrput(tried, pid);
        struct error error;
        if (!family_find(keeper, pid)->shares_with &&
            run_insistently(keeper, pid, 0, eviction_end_all, &error))
            keeper_note(keeper, "stubs remain, which do no harm and go at the next attach: %s",
                        error.message);
    }
    homes_collect(keeper);
    array_each(home, keeper->homes)
        if (*home)
            lock_release(keeper->locks, LOCK_ARENA, keeper->allocators[(*home)->arena.id].inode);
}

void eviction_audit(struct member *member, bool is_loading)
{
    SCOPED_DESCRIPTOR int memory = member->tenancies ? process_open_memory(member->pid) : -1;
    array_each(image, member->images) {
        struct tenancy *tenancy = tenancy_of(member, image);
        for (uint32_t unit = 0; tenancy && unit < arrlenu(image->module->units->all); unit++) {
            if (tenancy->units[unit] == STUB_ABSENT)
                continue;
            const struct stub *stub = tenancy->home->stubs[unit];
            int count = patching_count(memory, &tenancy->home->arena, stub);
            if (count < 0 || count == arrlen(stub->patches))
                continue;
            tenancy->units[unit] = count ? STUB_DAMAGED : STUB_ABSENT;
            if (count || !is_loading)
                unit_give_up(image->module, unit, POINT_PROBE_LOST);
        }
    }
}
