/* Sets up what probes count, and turns their tallies into counts and the states of edges. */
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/search.h"
#include "user/recorder/recorder.h"

/* The keeper reads the blocks from a file, as they are too many for a message. */
static int write_blocks(const struct stub_block *blocks)
{
    SCOPED_DESCRIPTOR int file = blocks ? memfd_create("stub blocks", MFD_CLOEXEC) : -1;
    ssize_t size = (ssize_t)(arrlenu(blocks) * sizeof(*blocks));
    return file >= 0 && write(file, blocks, size) == size ? take(file, -1) : -1;
}

void tallies_prepare(struct covtrace *recorder, struct watched *watched, struct plan *plan)
{
    if (!recorder->buffer.tallies)
        return;
    struct slot_tally *tallies = recorder->buffer.tallies + watched->first_slot;
    size_t site_count = arrlenu(watched->sites), outcome = 0;
    for (size_t index = 0, site = 0; index < arrlenu(plan->probes); index++) {
        const struct plan_probe *probe = &plan->probes[index];
        while (watched->sites[site].offset < probe->offset)
            site++;
        tallies[site] =
            (struct slot_tally){.first_outcome = watched->first_slot + site_count + outcome,
                                .selector = probe->selector,
                                .flags = probe->flags & PROBE_COUNTED ? TALLY_COUNTED : 0};
        for (; outcome < arrlenu(plan->outcomes) && plan->outcomes[outcome].probe == index;
             outcome++) {
            tallies[site_count + outcome].key = plan->outcomes[outcome].key;
            tallies[site].outcome_count++;
            arrput(watched->outcome_sites, site);
        }
    }
    watched->edge_terms = take(plan->edge_terms, NULL);
    watched->call_terms = take(plan->call_terms, NULL);
    watched->stub_blocks = write_blocks(plan->stub_blocks);
}

void tallies_deinit(struct watched *watched)
{
    arrfree(watched->outcome_sites);
    arrfree(watched->edge_terms);
    arrfree(watched->call_terms);
    guard_close(&watched->stub_blocks);
}

/* What all the files of one build have seen of a point, an outcome or a sum of them. */
struct sighting {
    int64_t count;
    enum point_state state;
    bool is_exact;
    bool is_unbounded; /* something that it must be lessened by is not known */
};

static struct sighting *sightings_new(size_t count, bool is_exact)
{
    struct sighting *sightings = memory_allocate(count, sizeof(*sightings));
    for (size_t index = 0; index < count; index++)
        sightings[index].is_exact = is_exact;
    return sightings;
}

/* A target can write anything into its counters. */
static int64_t count_of(const struct slot_tally *tally)
{
    return MIN(tally->count, UINT64_C(1) << 56);
}

static void sight_sites(const struct covtrace *recorder, const struct watched *watched,
                        struct sighting *points, struct sighting *outcomes, bool is_first)
{
    const struct slot_tally *tallies = recorder->buffer.tallies + watched->first_slot;
    size_t site_count = arrlenu(watched->sites);
    for (size_t site = 0; site < site_count; site++) {
        bool is_exact = (tallies[site].flags & (TALLY_COUNTED | TALLY_CAPPED)) == TALLY_COUNTED &&
                        !hits_reason(recorder, watched, site);
        const struct target *target = &watched->targets[site];
        for (uint32_t index = 0; index < target->point_count; index++) {
            struct sighting *point = &points[target->first_point + index];
            point->count += count_of(&tallies[site]);
            point->is_exact = is_exact && (is_first || point->is_exact);
        }
    }
    for (size_t index = 0; index < arrlenu(watched->outcome_sites); index++) {
        uint32_t site = watched->outcome_sites[index];
        enum point_state reason = hits_reason(recorder, watched, site);
        if (!reason && (tallies[site].flags & TALLY_CAPPED))
            reason = POINT_OVER_BUDGET;
        struct sighting *outcome = &outcomes[index];
        outcome->count += count_of(&tallies[site_count + index]);
        outcome->state = state_join(outcome->state, outcome->count ? POINT_HIT : reason);
        outcome->is_exact &= !reason;
    }
}

static struct sighting *add_up(const struct plan_term *terms, size_t count,
                               const struct sighting *points, const struct sighting *outcomes)
{
    static const struct sighting unknown = {.state = POINT_NO_SAFE_SITE};
    struct sighting *totals = sightings_new(count, true);
    array_each(term, terms) {
        const struct sighting *part = term->kind == TERM_POINT     ? &points[term->source]
                                      : term->kind == TERM_OUTCOME ? &outcomes[term->source]
                                                                   : &unknown;
        struct sighting *total = &totals[term->total];
        total->count += term->is_negative ? -part->count : part->count;
        total->state = state_join(total->state, part->state);
        total->is_exact &= part->is_exact;
        total->is_unbounded |= term->is_negative && !part->is_exact;
    }
    return totals;
}

/* A block that a signal cut short is hit without having been counted. */
static void store_counts(uint64_t **counts, const struct sighting *sightings, size_t count)
{
    arrsetlen(*counts, count);
    for (size_t index = 0; index < count; index++) {
        const struct sighting *sighting = &sightings[index];
        uint64_t known = sighting->is_unbounded ? 0 : MAX(sighting->count, 0);
        if (!known && sighting->state == POINT_HIT)
            (*counts)[index] = COUNT_AT_LEAST | 1;
        else
            (*counts)[index] = known | (sighting->is_exact ? 0 : COUNT_AT_LEAST);
    }
}

static void publish_module(struct covtrace *recorder, const struct watched *first)
{
    struct recorded_module *module = &recorder->recording.modules[first->module];
    const struct layout *layout = &module->layout;
    size_t point_count = arrlenu(layout->points), edge_count = arrlenu(layout->edges);
    SCOPED_MEMORY struct sighting *points = sightings_new(point_count, false);
    SCOPED_MEMORY struct sighting *outcomes = sightings_new(arrlenu(first->outcome_sites), true);
    array_each(watched, recorder->watched)
        if (watched->module == first->module)
            sight_sites(recorder, watched, points, outcomes, watched == first);
    for (size_t point = 0; point < point_count; point++)
        points[point].state = module->states[point];

    SCOPED_MEMORY struct sighting *edges = add_up(first->edge_terms, edge_count, points, outcomes);
    if (edge_count)
        arrsetlen(module->edge_states, edge_count);
    for (size_t edge = 0; edge < edge_count; edge++)
        module->edge_states[edge] = edges[edge].state;
    if (!recorder->settings.given.counts)
        return;
    size_t method_count = arrlenu(layout->methods);
    SCOPED_MEMORY struct sighting *calls =
        add_up(first->call_terms, method_count, points, outcomes);
    store_counts(&module->counts, points, point_count);
    store_counts(&module->calls, calls, method_count);
    if (edge_count)
        store_counts(&module->edge_counts, edges, edge_count);
}

void tallies_publish(struct covtrace *recorder)
{
    if (!recorder->buffer.tallies)
        return;
    SCOPED_MEMORY bool *is_done = memory_allocate(arrlenu(recorder->recording.modules), 1);
    array_each(watched, recorder->watched)
        if (!take(is_done[watched->module], true))
            publish_module(recorder, watched);
}

void tallies_look(struct covtrace *recorder)
{
    const struct hit_counters *counters = recorder->buffer.counters;
    uint64_t news = recorder->buffer.tallies ? counters->traps + counters->stub_news : 0;
    recorder->unsaved |= take(recorder->tally_news_seen, news) != news;
}
