/* The start of a recording, on processes that are running or on a command about to exec. */
#include <bpf/bpf.h>

#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/state.h"

int attach_claim(int locks, pid_t pid, struct error *error)
{
    if (lock_try(locks, LOCK_RECORDING, locks_process_key(pid)))
        return 0;
    return fail(error, ERROR_ALREADY_TRACED,
                "another covtrace is recording process %d; end it with covtrace ctl -p %d stop",
                pid, pid);
}

int attach_await_others(struct keeper *keeper, pid_t pid, struct error *error)
{
    uint64_t key = locks_process_key(pid);
    if (lock_wait_until_free(keeper->locks, LOCK_PATCHED, key, keeper->deadline) &&
        lock_try(keeper->locks, LOCK_PATCHED, key))
        return 0;
    return fail(error, ERROR_ALREADY_TRACED,
                "an earlier covtrace has not finished with process %d; try again", pid);
}

static pid_t *list_targets(const struct keeper *keeper, pid_t root)
{
    pid_t *targets = NULL;
    if (!keeper->options.follow_children) {
        arrput(targets, root);
        return targets;
    }
    /* The target may be the shell that started covtrace. */
    SCOPED_ARRAY pid_t *family = process_list_family(root);
    array_each(pid, family)
        if (*pid != keeper->recorder && *pid != getpid() && process_live_thread(*pid) > 0)
            arrput(targets, *pid);
    return targets;
}

/* Planning is slow, and may fail: it is done before any process is held or written to. */
void attach_plan(struct keeper *keeper, pid_t root, bool is_target)
{
    SCOPED_ARRAY pid_t *targets = list_targets(keeper, root);
    array_each(pid, targets) {
        struct member target = {.pid = *pid, .is_target = is_target && *pid == root};
        member_survey(keeper, &target, true);
        arrfree(target.images);
    }
}

/* Stubs that a killed covtrace has left go first: a probe would land in their patches. */
static int clear_stubs(struct keeper *keeper, pid_t root, struct error *error)
{
    SCOPED_ARRAY pid_t *targets = list_targets(keeper, root);
    array_each(pid, targets)
        if (eviction_clear(keeper, *pid, 0, error))
            return -1;
    return 0;
}

/* The kernel enrols the children of members, so a round that finds no one new is the last. */
void attach_enrol(struct keeper *keeper, pid_t root)
{
    for (bool found = true; found;) {
        found = false;
        SCOPED_ARRAY pid_t *targets = list_targets(keeper, root);
        array_each(pid, targets) {
            if (programs_set_member(keeper, *pid, 0, BPF_NOEXIST) == 0) {
                family_add(keeper, *pid);
                found = true;
            }
        }
    }
    family_catch_up(keeper);
    family_remove_dead(keeper);
}

/* A recording of managed code may have no modules here. */
static int refuse_if_taken(struct keeper *keeper, struct error *error)
{
    if (!keeper->modules)
        return 0;
    array_each(module, keeper->modules)
        for (size_t site = 0; site < arrlenu((*module)->sites); site++)
            if (site_is_watched(*module, site))
                return 0;
    return fail(error, ERROR_ALREADY_TRACED,
                "another tracer has a breakpoint on every site of process %d; stop it first",
                keeper->options.pid);
}

static bool is_covered(const struct member *member)
{
    array_each(image, member->images)
        if (!scope_of(member, image->module))
            return false;
    return true;
}

/* A pool's other members are in line already. */
static pid_t *list_newcomers(struct keeper *keeper, pid_t root)
{
    if (keeper->options.pooled)
        return list_targets(keeper, root);
    pid_t *pids = NULL;
    each_member(member, keeper)
        arrput(pids, member->pid);
    return pids;
}

static int cover_all(struct keeper *keeper, pid_t root, struct error *error)
{
    SCOPED_ARRAY pid_t *newcomers = list_newcomers(keeper, root);
    array_each(pid, newcomers) {
        struct member *member = family_find(keeper, *pid);
        if (member && member_cover(keeper, member, ARRIVAL_ATTACH, error))
            return -1;
    }
    /* Forks are held from the first link that is bound to a pid; these came before it. */
    family_catch_up(keeper);
    each_member(member, keeper)
        if (!is_covered(member) && member_cover(keeper, member, ARRIVAL_ATTACH, error))
            return -1;
    return 0;
}

void attach_finish(struct keeper *keeper)
{
    keeper->armed = true;
    marks_begin_tallies(keeper);
    keeper_tell(keeper, &(struct request){.verb = VERB_ARMED}, NULL);
    each_member(member, keeper)
        family_announce(keeper, member);
}

static bool has_spares(const struct keeper *keeper)
{
    array_each(module, keeper->modules)
        array_each(site, (*module)->sites)
            if (site->flags & SITE_SPARE)
                return true;
    return false;
}

static int check_alive(struct keeper *keeper, struct error *error)
{
    if (hmlen(keeper->members))
        return 0;
    return fail(error, ERROR_NO_PROCESS,
                "process %d exited before it could be watched; launch it with covtrace -- COMMAND",
                keeper->options.pid);
}

int attach_arm(struct keeper *keeper, pid_t root, struct error *error)
{
    if ((keeper->options.pooled && clear_stubs(keeper, root, error)) ||
        cover_all(keeper, root, error))
        return -1;
    if (!has_spares(keeper))
        return 0;
    SCOPED_ARRAY pid_t *newcomers = list_newcomers(keeper, root);
    return running_widen(keeper, newcomers, error) ?: cover_all(keeper, root, error);
}

int attach_running(struct keeper *keeper, struct error *error)
{
    pid_t root = keeper->options.pid;
    attach_plan(keeper, root, true);
    if (keeper_ask(keeper, &(struct request){.verb = VERB_CONFIRM}, NULL, NULL, error) ||
        clear_stubs(keeper, root, error))
        return -1;
    attach_enrol(keeper, root);
    each_member(member, keeper) {
        member_survey(keeper, member, true);
        member_find_other_tracers(keeper, member);
    }
    if (check_alive(keeper, error) || refuse_if_taken(keeper, error) ||
        attach_arm(keeper, root, error))
        return -1;
    attach_finish(keeper);
    return 0;
}

/* The hold at the command's exec does the rest. */
int attach_launched(struct keeper *keeper, struct error *error)
{
    if (programs_set_member(keeper, keeper->options.pid, MEMBER_STARTING, BPF_ANY))
        return fail_errno(error, "cannot select process %d", keeper->options.pid);
    family_add(keeper, keeper->options.pid)->starting = true;
    return keeper_ask(keeper, &(struct request){.verb = VERB_LAUNCH}, NULL, NULL, error);
}
