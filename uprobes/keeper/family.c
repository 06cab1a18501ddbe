/* The table of selected processes, kept up to date from the kernel's notices. */
#include <bpf/libbpf.h>
#include <signal.h>
#include <string.h>

#include "uprobes/keeper/state.h"
#include "uprobes/remote/remote.h"

/* How long children that run nothing watched may keep the recording going after the target. */
#define ORPHAN_GRACE SECOND

struct member *family_find(struct keeper *keeper, pid_t pid)
{
    return hmget(keeper->members, pid);
}

struct member *family_add(struct keeper *keeper, pid_t pid)
{
    struct member *member = family_find(keeper, pid);
    if (!member) {
        member = memory_allocate(1, sizeof(*member));
        member->pid = pid;
        member->is_target = pid == keeper->options.pid;
        member->record = NO_RECORD;
        hmput(keeper->members, pid, member);
    }
    return member;
}

void family_announce(struct keeper *keeper, struct member *member)
{
    if (member->record != NO_RECORD || !arrlenu(member->images) || !keeper->armed)
        return;
    struct process_status status;
    if (process_read_status(member->pid, &status) == 0)
        memcpy(member->name, status.name, sizeof(member->name));
    struct request request = {.verb = VERB_TRACK_PROCESS,
                              .track_process = {member->pid, member->from_start}};
    struct error refusal;
    if (keeper_ask(keeper, &request, member->name, NULL, &refusal) == 0)
        member->record = keeper->answer->id;
}

static void end_program(struct keeper *keeper, struct member *member)
{
    if (member->record != NO_RECORD)
        keeper_tell(keeper,
                    &(struct request){.verb = VERB_END_PROCESS, .end_process = {member->record}},
                    NULL);
    member->record = NO_RECORD;
    scope_drop_own(keeper, member, NULL);
    homes_leave_all(keeper, member);
    member->shares_with = 0;
    member->stubs_due = member->stubs_retry = 0;
    arrfree(member->images);
}

static void family_remove(struct keeper *keeper, struct member *member)
{
    end_program(keeper, member);
    pool_release(keeper, member);
    (void)hmdel(keeper->members, member->pid);
    arrfree(member->sets);
    arrfree(member->waits);
    free(member);
}

/* Without writes, the kernel does it: closing a link clears its sites wherever no other arms. */
static void give_bytes_back(struct keeper *keeper, pid_t pid)
{
    struct member child = {.pid = pid};
    member_survey(keeper, &child, false);
    if (keeper->features & FEATURE_FORCED_WRITES) {
        member_restore(&child);
    } else {
        array_each(image, child.images) {
            struct error error;
            struct link_set *set = link_set_create(keeper, image->module, SCOPE_PROCESS, pid);
            link_set_fill(keeper, set, &error);
            link_set_close(keeper, set);
        }
    }
    arrfree(child.images);
}

static void on_fork(struct keeper *keeper, const struct notice *notice)
{
    if (notice->flags & MEMBER_IGNORED) {
        keeper->unwatched.children++;
        if (notice->flags & MEMBER_SHARES_MEMORY)
            return;
        give_bytes_back(keeper, (pid_t)notice->pid);
        if (!notice->held && keeper->homes)
            eviction_clear(keeper, (pid_t)notice->pid, 0, &(struct error){0});
        return;
    }
    struct member *child = family_add(keeper, (pid_t)notice->pid);
    const struct member *parent = family_find(keeper, (pid_t)notice->detail);
    child->pending_holds += (int)notice->held;
    if (!parent || arrlenu(child->images))
        return;
    homes_inherit(keeper, child, parent);
    child->shares_with = notice->flags & MEMBER_SHARES_MEMORY ? parent->pid : 0;
    child->stubs_due = parent->stubs_due;
    child->from_start = parent->from_start;
    memcpy(child->name, parent->name, sizeof(child->name));
    array_each(image, parent->images)
        arrput(child->images, *image);
    family_announce(keeper, child);
}

/* A faulting instruction counts as run; one that a signal merely came before does not. */
static void on_signal(struct keeper *keeper, const struct member *member,
                      const struct notice *notice)
{
    uint64_t address = homes_translate(member, notice->address);
    array_each(image, member->images) {
        if (address < image->start || address >= image->end)
            continue;
        const struct module *module = image->module;
        uint64_t offset = address - image->start + image->offset;
        size_t site = module_find_site(module, offset);
        if (site == arrlenu(module->sites) || module->slots[site].hit)
            return;
        struct request request = {
            .verb = VERB_INTERRUPTED,
            .interrupted = {module->first_slot + site,
                            module->sites[site].offset - offset + !signal_is_fault(notice->detail)},
        };
        keeper_tell(keeper, &request, NULL);
    }
}

int family_on_notice(void *context, void *record, size_t size)
{
    (void)size;
    struct keeper *keeper = context;
    const struct notice *notice = record;
    if (notice->kind == NOTICE_FORK) {
        on_fork(keeper, notice);
        return 0;
    }
    struct member *member = family_find(keeper, (pid_t)notice->pid);
    if (keeper->options.pooled && notice->kind == NOTICE_EXEC &&
        (notice->flags & MEMBER_STARTING)) {
        member = pool_admit(keeper, (pid_t)notice->pid, notice->flags);
        member->awaits_welcome = true;
    }
    if (!member)
        return 0;
    if (notice->kind == NOTICE_EXIT) {
        family_remove(keeper, member);
        return 0;
    }
    member->pending_holds += (int)notice->held;
    if (notice->kind == NOTICE_SIGNAL)
        on_signal(keeper, member, notice);
    if (notice->kind == NOTICE_EXEC) {
        end_program(keeper, member);
        member->from_start = keeper->armed || member->starting;
        member->starting = false;
    }
    return 0;
}

void family_catch_up(struct keeper *keeper)
{
    ring_buffer__consume(keeper->notices);
}

/* A daemon outlives the process that started it, and keeps the recording going. */
bool family_has_ended(struct keeper *keeper)
{
    if (keeper->options.pooled || family_find(keeper, keeper->options.pid))
        return false;
    each_member(member, keeper) {
        if (arrlenu(member->images) || member->pending_holds) {
            keeper->orphaned_since = 0;
            return false;
        }
    }
    if (!keeper->orphaned_since)
        keeper->orphaned_since = clock_now();
    return !hmlen(keeper->members) || clock_now() - keeper->orphaned_since > ORPHAN_GRACE;
}

/* A process that exits while it is being enrolled, or while the ring is full, sends no notice. */
void family_remove_dead(struct keeper *keeper)
{
    SCOPED_ARRAY pid_t *dead = NULL;
    each_member(member, keeper)
        if (process_live_thread(member->pid) < 0)
            arrput(dead, member->pid);
    family_catch_up(keeper);
    array_each(pid, dead) {
        struct member *member = family_find(keeper, *pid);
        if (member)
            family_remove(keeper, member);
    }
}
