/*
 * Decides the fate of the probes that stay armed to count, or to see the other way of a branch.
 * While they trap seldom, nothing is done. Then the hot ones get stubs. Those that can have none
 * spend a budget, and are retired when it is gone.
 */
#include <sys/eventfd.h>
#include <sys/param.h>

#include "uprobes/keeper/units.h"

/* How long a hot probe may wait for a keeper that is busy, before it spends the budget. */
#define GRACE (2 * SECOND)

/* Traps: how many at once, and how many a second. */
enum {
    PATIENCE_BURST = 2000,
    PATIENCE_RATE = 1000,
    BUDGET_BURST = 200000,
    BUDGET_RATE = 5000,
};

/* An allowance is kept as the time by which all that was spent will have been earned. */
static bool spend(int64_t *earned_at, int64_t now, int64_t burst, int64_t rate)
{
    int64_t after = MAX(*earned_at, now) + TALLY_STRIDE * SECOND / rate;
    if (after - now > burst * SECOND / rate)
        return false;
    *earned_at = after;
    return true;
}

bool budget_wants_more(const struct keeper *keeper, const struct module *module, uint32_t site)
{
    if (!keeper->buffer.tallies)
        return false;
    const struct slot_tally *tally = &keeper->buffer.tallies[module->first_slot + site];
    bool wants_more = tally->flags & TALLY_COUNTED;
    for (uint32_t outcome = 0; outcome < tally->outcome_count; outcome++)
        wants_more |= !keeper->buffer.tallies[tally->first_outcome + outcome].count;
    return wants_more;
}

/* Returns whether the site may count on getting a stub. */
static bool ask_for_stub(struct keeper *keeper, struct module *module, uint32_t site, int64_t now)
{
    if (unit_of_site(module, site) == NO_UNIT)
        return false;
    struct unit *unit = &module->units->all[unit_of_site(module, site)];
    if (unit->state == UNIT_REFUSED)
        return false;
    if (unit->state == UNIT_PROBED) {
        if (spend(&keeper->patience, now, PATIENCE_BURST, PATIENCE_RATE))
            return true;
        unit->state = UNIT_WANTED;
    }
    if (!keeper->stubs_wanted_at) {
        keeper->stubs_wanted_at = now;
        eventfd_write(keeper->wake, 1);
    }
    return !unit->is_stuck && now - keeper->stubs_wanted_at < GRACE;
}

void budget_review(struct keeper *keeper, struct module *module, uint32_t site)
{
    struct slot *slot = &module->slots[site];
    if (slot->role != ROLE_TALLIED)
        return;
    struct slot_tally *tally = &keeper->buffer.tallies[module->first_slot + site];
    int64_t now = clock_now();
    if (!budget_wants_more(keeper, module, site)) {
        slot->role = ROLE_PLAIN;
    } else if (tally->count >= TALLY_STRIDE && !ask_for_stub(keeper, module, site, now) &&
               !spend(&keeper->budget, now, BUDGET_BURST, BUDGET_RATE)) {
        tally->flags |= TALLY_CAPPED;
        slot->role = ROLE_PLAIN;
    }
}

void budget_count_by(struct keeper *keeper, const struct module *module, bool by_file_links)
{
    pthread_mutex_lock(&keeper->text_lock);
    for (size_t site = 0; keeper->buffer.tallies && site < arrlenu(module->sites); site++) {
        uint8_t *flags = &keeper->buffer.tallies[module->first_slot + site].flags;
        *flags = by_file_links ? *flags | TALLY_BY_FILE_LINK : *flags & ~TALLY_BY_FILE_LINK;
    }
    pthread_mutex_unlock(&keeper->text_lock);
}

void budget_forget(struct keeper *keeper, const struct module *module)
{
    pthread_mutex_lock(&keeper->text_lock);
    for (size_t site = 0; keeper->buffer.tallies && site < arrlenu(module->sites); site++) {
        struct slot_tally *tally = &keeper->buffer.tallies[module->first_slot + site];
        tally->count = 0;
        tally->flags &= ~TALLY_CAPPED;
        for (uint32_t outcome = 0; outcome < tally->outcome_count; outcome++)
            keeper->buffer.tallies[tally->first_outcome + outcome].count = 0;
    }
    pthread_mutex_unlock(&keeper->text_lock);
}
