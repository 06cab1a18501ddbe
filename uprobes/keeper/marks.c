/* Arms retired probes again: for a new span, to count, and when the rate limit has paused them. */
#include "hits.skel.h"
#include "uprobes/keeper/text.h"

/* Says whether the site is to be armed again, having changed its slot to match. */
typedef bool revive_function(const struct keeper *keeper, struct module *module, uint32_t site);

static bool revive_hit(const struct keeper *keeper, struct module *module, uint32_t site)
{
    (void)keeper;
    struct slot *slot = &module->slots[site];
    if (!slot->hit)
        return false;
    slot->carried = 1;
    slot->hit = 0;
    return slot->role == ROLE_PLAIN;
}

static bool revive_tally(const struct keeper *keeper, struct module *module, uint32_t site)
{
    struct slot *slot = &module->slots[site];
    if (slot->role != ROLE_PLAIN || !budget_wants_more(keeper, module, site))
        return false;
    slot->role = ROLE_TALLIED;
    return slot->hit;
}

static bool revive_entry(const struct keeper *keeper, struct module *module, uint32_t site)
{
    (void)keeper;
    struct slot *slot = &module->slots[site];
    bool paused = slot->role == ROLE_ENTRY_PAUSED;
    if (paused || slot->role == ROLE_ENTRY_SEEN)
        slot->role = ROLE_ENTRY;
    return paused;
}

static void arm_in(struct keeper *keeper, struct member *member, uint32_t *const *revived)
{
    SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
    /* The breakpoint would be fatal in anything that has taken the mapping's place. */
    member_survey(keeper, member, false);
    array_each(image, member->images) {
        struct module *module = image->module;
        const struct link_set *set = scope_of(member, module);
        SCOPED_ARRAY uint32_t *sites = NULL;
        array_each(site, revived[module->index]) {
            if (!set || module->sites[*site].offset - image->offset >= image->end - image->start ||
                homes_replace_probe(member, module, *site))
                continue;
            if (image->takes_probes && set->linked[*site])
                arrput(sites, *site);
            else if (!module->slots[*site].reason)
                module->slots[*site].reason = POINT_PROBE_LOST;
        }
        text_arm(&(struct text_edit){memory, module, image->start - image->offset, sites,
                                     arrlenu(sites)});
    }
}

static void relink(struct keeper *keeper, struct member *member)
{
    array_each(image, member->images) {
        struct link_set *set = scope_of(member, image->module);
        struct error error;
        if (set && link_set_fill(keeper, set, &error) && error.kind != ERROR_NO_PROCESS)
            module_give_up(image->module, POINT_PROBE_LOST);
    }
}

/* A fork may copy text that is half armed, so from now on each child is held and read back. */
static void hold_forks(struct keeper *keeper)
{
    bool was_marked = keeper->marked;
    keeper->marked = keeper->bpf->bss->hold_forks = true;
    family_catch_up(keeper);
    /* Until now, a pool's newcomers have had no links at the retired sites. */
    if (keeper->options.pooled && !was_marked)
        each_member(member, keeper)
            relink(keeper, member);
}

/* Flags are cleared before breakpoints are written, and the retire thread waits for both. */
static void revive(struct keeper *keeper, revive_function *wanted)
{
    size_t count = arrlenu(keeper->modules);
    SCOPED_MEMORY uint32_t **revived = memory_allocate(count, sizeof(uint32_t *));
    bool any = false;
    pthread_mutex_lock(&keeper->text_lock);
    array_each(each, keeper->modules) {
        struct module *module = *each;
        for (size_t site = 0; site < arrlenu(module->sites); site++) {
            if (wanted(keeper, module, site)) {
                module->sites[site].flags |= SITE_PROVEN;
                arrput(revived[module->index], site);
                any = true;
            }
        }
    }
    if (any && (keeper->features & FEATURE_FORCED_WRITES))
        each_member(member, keeper)
            arm_in(keeper, member, revived);
    pthread_mutex_unlock(&keeper->text_lock);

    if (any && !(keeper->features & FEATURE_FORCED_WRITES))
        each_member(member, keeper)
            relink(keeper, member);
    for (size_t index = 0; index < count; index++)
        arrfree(revived[index]);
}

void marks_end_span(struct keeper *keeper, enum boundary boundary, uint32_t slot, const char *name)
{
    hold_forks(keeper);
    promotion_record_all(keeper);
    homes_collect(keeper);
    revive(keeper, revive_hit);
    if (boundary == BOUNDARY_RESET) {
        array_each(module, keeper->modules)
            budget_forget(keeper, *module);
        marks_begin_tallies(keeper);
    }
    keeper_tell(keeper, &(struct request){.verb = VERB_END_SPAN, .end_span = {boundary, slot}},
                name);
}

/* During the attach every probe is a plain one, as nobody is free to give hot ones their stubs. */
void marks_begin_tallies(struct keeper *keeper)
{
    if (!keeper->buffer.tallies)
        return;
    if (keeper->buffer.counters->first_hits)
        hold_forks(keeper);
    revive(keeper, revive_tally);
}

void marks_resume_entries(struct keeper *keeper)
{
    if (keeper->buffer.counters->paused_entries)
        hold_forks(keeper);
    keeper->bpf->bss->entries_left = keeper->options.entry_limit;
    revive(keeper, revive_entry);
}
