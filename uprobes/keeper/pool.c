/*
 * A pool: a recording that processes join and leave, such as the replicas of a service.
 *
 * A process that is about to exec is put in the kernel's table by the recorder, and the keeper
 * first hears of it at its exec. A running one comes by a command.
 */
#include <bpf/bpf.h>

#include "hits.skel.h"
#include "uprobes/keeper/closer.h"
#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/text.h"

struct member *pool_admit(struct keeper *keeper, pid_t pid, uint32_t flags)
{
    struct member *member = family_add(keeper, pid);
    member->is_target = !(flags & MEMBER_AUXILIARY);
    member->is_claimed = true;
    lock_try(keeper->locks, LOCK_RECORDING, locks_process_key(pid));
    lock_try(keeper->locks, LOCK_PATCHED, locks_process_key(pid));
    return member;
}

static void unlock(struct keeper *keeper, pid_t pid)
{
    lock_release(keeper->locks, LOCK_PATCHED, locks_process_key(pid));
    lock_release(keeper->locks, LOCK_RECORDING, locks_process_key(pid));
}

void pool_release(struct keeper *keeper, const struct member *member)
{
    if (member->is_claimed)
        unlock(keeper, member->pid);
}

static void tell_recorder(struct keeper *keeper, pid_t pid)
{
    keeper_tell(keeper, &(struct request){.verb = VERB_ADD_PROCESS, .add_process = {pid}}, NULL);
}

/* One that could not be held at its exec joins as a running process does, and is known for one. */
void pool_welcome(struct keeper *keeper, pid_t pid, bool in_time)
{
    struct error error;
    /* A health check may run every second, and must not wait for the profiler each time. */
    if (in_time && !family_find(keeper, pid)->is_target)
        return;
    if (!in_time) {
        family_find(keeper, pid)->from_start = false;
        if (attach_arm(keeper, pid, &error) && !keeper->stopping)
            keeper_note(keeper, "%s", error.message);
    }
    tell_recorder(keeper, pid);
}

/* The process may have ended before it was armed, and then this is all that is known of it. */
void pool_tell_gap(struct keeper *keeper, const struct notice *exec)
{
    struct request request = {.verb = VERB_GAP, .gap = {clock_now() - (int64_t)exec->time}};
    keeper_tell(keeper, &request, "a process could not be held at its start until it was armed");
}

/* Takes back an enrolment that came too late for the exec. */
static void withdraw(struct keeper *keeper, pid_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(keeper->bpf->maps.members), &pid);
    family_catch_up(keeper);
    if (family_find(keeper, pid))
        programs_set_member(keeper, pid, 0, BPF_ANY);
}

static int add_running(struct keeper *keeper, pid_t pid, uint32_t flags, struct error *error)
{
    if (process_check(pid, error) || attach_claim(keeper->locks, pid, error))
        return -1;
    if (attach_await_others(keeper, pid, error)) {
        unlock(keeper, pid);
        return -1;
    }
    attach_plan(keeper, pid, !(flags & MEMBER_AUXILIARY));
    /* A plan that ran out of time must not cost the others their probes. */
    keeper->deadline = clock_now() + keeper->options.hold_limit;
    attach_enrol(keeper, pid);
    if (!family_find(keeper, pid)) {
        unlock(keeper, pid);
        return fail(error, ERROR_NO_PROCESS, "process %d exited before it could be watched", pid);
    }
    pool_admit(keeper, pid, flags);
    if (attach_arm(keeper, pid, error))
        return -1;
    tell_recorder(keeper, pid);
    return 0;
}

void pool_add(struct keeper *keeper, struct request *command)
{
    pid_t pid = command->add_process.pid;
    struct error error = {0};
    if (!family_find(keeper, pid))
        withdraw(keeper, pid);
    const struct member *known = family_find(keeper, pid);
    if (known)
        command->add_process.from_start = known->from_start;
    else if (add_running(keeper, pid, command->add_process.flags, &error))
        command->add_process.failure = error.kind;
    snprintf(command->text, sizeof(command->text), "%s", error.message);
}

static void retire_in(struct keeper *keeper, const struct member *member, size_t build,
                      const uint32_t *spent)
{
    array_each(image, member->images) {
        const struct module *module = image->module;
        const struct link_set *set = scope_of(member, module);
        if (module->index != build || !set)
            continue;
        SCOPED_ARRAY uint32_t *sites = NULL;
        array_each(site, spent)
            if (set->linked[*site] &&
                module->sites[*site].offset - image->offset < image->end - image->start)
                arrput(sites, *site);
        SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
        pthread_mutex_lock(&keeper->text_lock);
        text_restore(&(struct text_edit){memory, module, image->start - image->offset, sites,
                                         arrlenu(sites)});
        pthread_mutex_unlock(&keeper->text_lock);
    }
}

/* Spares the other replicas the trap that each would otherwise pay for a probe that is done. */
static void sweep(struct keeper *keeper, struct module *first)
{
    if (!first->swept)
        first->swept = memory_allocate(arrlenu(first->sites), sizeof(bool));
    SCOPED_ARRAY uint32_t *spent = NULL;
    for (size_t site = 0; site < arrlenu(first->sites); site++) {
        bool is_done = first->slots[site].role == ROLE_PLAIN && !site_needs_trap(first, site) &&
                       site_is_watched(first, site);
        if (!take(first->swept[site], is_done) && is_done)
            arrput(spent, site);
    }
    if (spent)
        each_member(member, keeper)
            retire_in(keeper, member, first->index, spent);
}

void pool_tend(struct keeper *keeper)
{
    const struct hit_counters *counters = keeper->buffer.counters;
    uint64_t first_hits = __atomic_load_n(&counters->first_hits, __ATOMIC_ACQUIRE);
    bool sweeps = take(keeper->first_hits_swept, first_hits) != first_hits &&
                  (keeper->features & FEATURE_FORCED_WRITES);
    array_each(each, keeper->modules) {
        struct module *module = *each;
        if (sweeps && module->index == (size_t)(each - keeper->modules))
            sweep(keeper, module);
        /* The breakpoints of a link that has yet to close would pass for another tracer's. */
        if (module->file >= 0 && !scope_is_needed(keeper, module) && closer_is_idle(keeper->closer))
            module_make_dormant(keeper, module);
    }
}
