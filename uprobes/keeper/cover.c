/* Brings one process in line: every module that it maps linked, and every site seen to be armed. */
#include <linux/bpf.h>

#include "uprobes/keeper/text.h"

/* Reads the process's images anew. Returns false if a file is mapped that nobody has judged. */
bool member_survey(struct keeper *keeper, struct member *member, bool may_ask)
{
    pid_t thread = process_live_thread(member->pid);
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    if (!mappings)
        return true;
    bool all_known = true;
    arrsetlen(member->images, 0);
    member->has_foreign_stubs = false;
    array_each(mapping, mappings) {
        member->has_foreign_stubs |= eviction_is_due(member, mapping);
        if (!mapping_holds_file_code(mapping))
            continue;
        struct image image = {
            module_of_mapping(keeper, thread, mapping, member->is_target, may_ask),
            mapping->start,
            mapping->end,
            mapping->offset,
            !mapping->shared && !mapping->writable,
        };
        if (image.module)
            arrput(member->images, image);
        else
            all_known &= module_is_left_out(keeper, mapping);
    }
    return all_known;
}

/* Retiring a breakpoint that was there first would blind its owner. */
void member_find_other_tracers(struct keeper *keeper, struct member *member)
{
    array_each(image, member->images) {
        struct module *module = image->module;
        if (module->ever_linked)
            continue;
        if (!scope_wait_for_others(keeper, module)) {
            module_give_up(module, POINT_OTHER_TRACER);
            continue;
        }
        SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
        SCOPED_MEMORY uint8_t *states = text_read_states(memory, image);
        for (size_t site = 0; site < arrlenu(module->sites); site++)
            if (states[site] == SITE_TRAPS)
                module->slots[site].reason = POINT_OTHER_TRACER;
    }
}

/*
 * Reads the image back. A site that should trap and does not is unobserved for `reason`, unless it
 * can be armed before the process runs on. Sites that have done their work are retired.
 */
static void reconcile(struct keeper *keeper, const struct member *member, int memory,
                      const struct image *image, const struct link_set *set,
                      enum point_state reason, bool held)
{
    struct module *module = image->module;
    SCOPED_MEMORY uint8_t *states = text_read_states(memory, image);
    /* What vanished after the process began to die hid nothing: see on_process_exit(). */
    if (!member->outlived_main_thread && programs_is_dying(keeper, member->pid) &&
        process_live_thread(member->pid) != member->pid)
        return;
    SCOPED_ARRAY uint32_t *spent = NULL;
    SCOPED_ARRAY uint32_t *missing = NULL;
    bool writes = keeper->features & FEATURE_FORCED_WRITES;
    for (size_t site = 0; site < arrlenu(module->sites); site++) {
        /* A child in a pool may inherit a spent breakpoint, and get no link of its own there. */
        bool is_own =
            set->linked[site] || (keeper->options.pooled && module->slots[site].hit &&
                                  site_is_watched(module, site) && !site_needs_trap(module, site));
        if (!is_own || states[site] == SITE_UNKNOWN ||
            (states[site] == SITE_TRAPS) == site_needs_trap(module, site) ||
            homes_replace_probe(member, module, site))
            continue;
        bool can_arm = writes && image->takes_probes && (module->sites[site].flags & SITE_PROVEN);
        if (states[site] == SITE_TRAPS)
            arrput(spent, site);
        else if (can_arm)
            arrput(missing, site);
        if (states[site] == SITE_PLAIN && !(can_arm && held) && !module->slots[site].reason)
            module->slots[site].reason = reason;
    }
    if (!writes)
        return;
    uint64_t bias = image->start - image->offset;
    pthread_mutex_lock(&keeper->text_lock);
    text_restore(&(struct text_edit){memory, module, bias, spent, arrlenu(spent)});
    text_arm(&(struct text_edit){memory, module, bias, missing, arrlenu(missing)});
    pthread_mutex_unlock(&keeper->text_lock);
}

static void restore_image(int memory, const struct image *image)
{
    text_restore_all(memory, image->module, image->start - image->offset, image->offset,
                     image->offset + image->end - image->start);
}

static int cover_image(struct keeper *keeper, struct member *member, int memory,
                       const struct image *image, enum arrival arrival, struct error *error)
{
    struct module *module = image->module;
    if (memory < 0)
        return fail(error, ERROR_NOT_PERMITTED,
                    "cannot open the memory of process %d, so its probes could not be retired; "
                    "covtrace doctor tells more",
                    member->pid);
    if (member->has_foreign_stubs)
        return fail(error, ERROR_ALREADY_TRACED,
                    "process %d has stubs that are not this recording's; try again", member->pid);
    struct link_set *set = scope_of(member, module);
    bool is_new = !set;
    if (is_new && arrival == ARRIVAL_LATE)
        module_give_up(module, POINT_PROCESS_MISSED);
    if (is_new)
        set = scope_choose(keeper, member, module, arrival == ARRIVAL_FORK);
    if (!set) {
        restore_image(memory, image);
        return fail(error, ERROR_TOO_LARGE,
                    "%s has too many probes for the links that can reach this process; narrow the "
                    "plan with --level function or --include, or see covtrace doctor",
                    module->path);
    }
    if (link_set_fill(keeper, set, error))
        return -1;
    if (is_new && set == module->shared) {
        budget_count_by(keeper, module, set->scope == SCOPE_FILE);
        each_member(other, keeper) {
            scope_drop_own(keeper, other, module);
            promotion_check(other);
        }
    }
    /* A child copies a parent that is in line, unless a mark comes between. */
    if (is_new || arrival != ARRIVAL_FORK || keeper->marked)
        reconcile(keeper, member, memory, image, set,
                  is_new ? POINT_KERNEL_REFUSED : POINT_PROBE_LOST, arrival != ARRIVAL_LATE);
    return 0;
}

int member_cover(struct keeper *keeper, struct member *member, enum arrival arrival,
                 struct error *error)
{
    SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
    member_survey(keeper, member, true);
    member_find_other_tracers(keeper, member);
    int status = 0;
    array_each(image, member->images) {
        struct error failure;
        if (cover_image(keeper, member, memory, image, arrival, &failure) == 0)
            continue;
        /* A process that died before it ran, or before the recording began, hid nothing. */
        if (arrival != ARRIVAL_LATE && process_live_thread(member->pid) < 0)
            break;
        module_give_up(image->module, keeper->stopping ? POINT_NOT_ARMED : POINT_PROCESS_MISSED);
        *error = failure;
        status = -1;
    }
    promotion_check(member);
    member->suspect_since = 0;
    if (arrlenu(member->images) && arrival != ARRIVAL_FORK)
        programs_set_member(keeper, member->pid, MEMBER_AUDIT_AT_EXIT, BPF_EXIST);
    family_announce(keeper, member);
    return status;
}

/* Looks for probes that vanished, as under MADV_DONTNEED, and for code that came unannounced. */
void member_audit(struct keeper *keeper, struct member *member)
{
    if (member->pending_holds || member->starting)
        return;
    SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
    bool complete = member_survey(keeper, member, false);
    eviction_audit(member, false);
    array_each(image, member->images) {
        const struct link_set *set = scope_of(member, image->module);
        if (set)
            reconcile(keeper, member, memory, image, set, POINT_PROBE_LOST, false);
        complete &= set != NULL;
    }
    /* An exec shows in the mappings a moment before its notice, so it takes time to tell. */
    struct error error;
    if (complete)
        member->suspect_since = 0;
    else if (!member->suspect_since)
        member->suspect_since = clock_now();
    else if (clock_now() - member->suspect_since > SECOND && !keeper->stopping)
        member_cover(keeper, member, ARRIVAL_LATE, &error);
}

void member_restore(const struct member *member)
{
    SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
    array_each(image, member->images)
        if (image->module->ever_linked)
            restore_image(memory, image);
}
