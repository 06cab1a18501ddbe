/* What is done for a held thread: a new child, program or library is armed, or a test begun. */
#include <bpf/bpf.h>
#include <elf.h>
#include <string.h>
#include <sys/eventfd.h>

#include "hits.skel.h"
#include "uprobes/keeper/state.h"

/* False if the file is no managed runtime. */
static bool tell_of_runtime(struct keeper *keeper, pid_t pid, uint64_t inode)
{
    array_each(known, keeper->runtime_inodes) {
        if (*known == inode) {
            keeper_tell(keeper, &(struct request){.verb = VERB_RUNTIME, .track_process = {pid}},
                        NULL);
            return true;
        }
    }
    return false;
}

/* A file that is of no interest is not worth another hold. */
static void review_load(struct keeper *keeper, pid_t pid, const struct catch *caught)
{
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(pid));
    SCOPED_DESCRIPTOR int memory = process_open_memory(pid);
    char magic[SELFMAG];
    array_each(mapping, mappings) {
        if (mapping->start != caught->mapped || tell_of_runtime(keeper, pid, mapping->inode))
            continue;
        if (module_is_left_out(keeper, mapping) ||
            (pread(memory, magic, SELFMAG, (off_t)mapping->start) == SELFMAG &&
             memcmp(magic, ELFMAG, SELFMAG) != 0))
            bpf_map_update_elem(bpf_map__fd(keeper->bpf->maps.ignored_files), &caught->notice.file,
                                &(uint8_t){1}, BPF_ANY);
    }
}

static void begin_test(struct keeper *keeper, const struct catch *caught)
{
    uint32_t slot = caught->notice.detail;
    marks_end_span(keeper, BOUNDARY_TEST, slot, NULL);
    keeper->buffer.slots[slot].hit = 1;
    __sync_fetch_and_add(&keeper->buffer.counters->first_hits, 1);
}

/* The process may be gone, so what it missed is judged by the notice. */
static void account_for_lateness(struct keeper *keeper, const struct notice *notice)
{
    if (notice->kind == NOTICE_TEST) {
        keeper->unwatched.tests++;
        return;
    }
    keeper->unwatched.processes++;
    if (notice->kind != NOTICE_FORK) {
        modules_miss_inode(keeper, notice->file.inode);
        return;
    }
    array_each(module, keeper->modules)
        if ((*module)->ever_linked && !(*module)->shared)
            module_give_up(*module, POINT_PROCESS_MISSED);
}

/* Whether it is the first that a pool hears of the process. */
static bool is_joining(const struct keeper *keeper, const struct notice *notice)
{
    return keeper->options.pooled && (notice->flags & MEMBER_STARTING);
}

/* Comes before the links, as code that has a stub gets none. Returns the member, if it is one. */
static struct member *bring_stubs_in_line(struct keeper *keeper, const struct catch *caught)
{
    const struct notice *notice = &caught->notice;
    pid_t pid = (pid_t)notice->pid, held = caught->is_stopped ? (pid_t)notice->thread : 0;
    struct member *member = family_find(keeper, pid);
    struct error error;
    if (!member && keeper->homes && !(notice->flags & MEMBER_SHARES_MEMORY) &&
        eviction_clear(keeper, pid, held, &error))
        keeper_note(keeper, "a child that is not followed may have been counted: %s",
                    error.message);
    if (member && keeper->buffer.counters->stubs) {
        member_survey(keeper, member, true);
        if (notice->kind == NOTICE_LOAD)
            eviction_audit(member, true);
        promotion_welcome(keeper, member, held);
    }
    return family_find(keeper, pid);
}

static void arm(struct keeper *keeper, const struct catch *caught)
{
    const struct notice *notice = &caught->notice;
    struct member *member = bring_stubs_in_line(keeper, caught);
    if (!member)
        return;
    member->pending_holds -= member->pending_holds > 0;

    /* If a process got past the hold at its exec, a later hold of its may be dealt with first. */
    if (is_joining(keeper, notice) || member->awaits_welcome) {
        bool in_time = caught->in_time && is_joining(keeper, notice) && member->awaits_welcome;
        if (take(member->awaits_welcome, false))
            pool_welcome(keeper, member->pid, in_time);
        if (!in_time)
            return;
    }
    enum arrival arrival = notice->kind == NOTICE_FORK ? ARRIVAL_FORK : ARRIVAL_LOAD;
    struct error error;
    if (member_cover(keeper, member, caught->in_time ? arrival : ARRIVAL_LATE, &error) &&
        !keeper->stopping)
        keeper_note(keeper, "%s", error.message);
    if (notice->kind == NOTICE_LOAD && caught->in_time && notice->file.inode)
        review_load(keeper, member->pid, caught);
}

void arrival_handle(struct keeper *keeper, const struct catch *caught)
{
    if (caught->notice.kind == NOTICE_THREAD) {
        const struct member *member = family_find(keeper, (pid_t)caught->notice.pid);
        if (member)
            homes_add_thread(keeper, member, caught->in_time);
        return;
    }
    if (!caught->in_time && !is_joining(keeper, &caught->notice))
        account_for_lateness(keeper, &caught->notice);
    if (keeper->stopping)
        return;
    family_catch_up(keeper);
    keeper->deadline = keeper->armed ? clock_now() + keeper->options.hold_limit : keeper->deadline;
    if (caught->notice.kind == NOTICE_TEST) {
        begin_test(keeper, caught);
    } else if (caught->notice.kind == NOTICE_EXIT) {
        struct member *member = family_find(keeper, (pid_t)caught->notice.pid);
        if (member) {
            member->outlived_main_thread = caught->notice.thread != caught->notice.pid;
            member_audit(keeper, member);
        }
    } else {
        arm(keeper, caught);
        if (caught->notice.kind == NOTICE_EXEC ||
            (caught->notice.kind == NOTICE_LOAD && !caught->in_time))
            tell_of_runtime(keeper, (pid_t)caught->notice.pid, caught->notice.file.inode);
        if (!caught->in_time && is_joining(keeper, &caught->notice))
            pool_tell_gap(keeper, &caught->notice);
        if (!keeper->armed && !keeper->stopping && caught->notice.kind == NOTICE_EXEC)
            attach_finish(keeper);
    }
    /* Catching up may have read the notice that ends the recording. */
    if (keeper->stopping || !family_find(keeper, keeper->options.pid))
        eventfd_write(keeper->wake, 1);
}
