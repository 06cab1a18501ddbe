/* Turns the flags in the hit buffer into the states of points, and into spans. */
#include <string.h>

#include "base/search.h"
#include "user/recorder/recorder.h"
#include "user/runtimes/runtimes.h"

void hits_add_point(struct covtrace *recorder, struct point_id id)
{
    uint8_t *state = &recorder->recording.modules[id.module].states[id.point];
    if (*state == POINT_HIT)
        return;
    *state = POINT_HIT;
    arrput(recorder->fresh, id);
    recorder->unsaved = true;
}

static void hit_target(struct covtrace *recorder, const struct watched *watched,
                       struct target *target)
{
    if (take(target->collected, true))
        return;
    recorder->totals.probes_hit++;
    for (uint32_t index = 0; index < target->point_count; index++)
        hits_add_point(recorder, (struct point_id){watched->module, target->first_point + index});
}

static struct slot *slots_of(const struct covtrace *recorder, const struct watched *watched)
{
    return recorder->buffer.slots + watched->first_slot;
}

void hits_collect(struct covtrace *recorder)
{
    runtimes_collect(recorder);
    if (!recorder->buffer.counters)
        return;
    uint64_t first_hits = __atomic_load_n(&recorder->buffer.counters->first_hits, __ATOMIC_ACQUIRE);
    if (take(recorder->first_hits_seen, first_hits) == first_hits)
        return;
    array_each(watched, recorder->watched) {
        const struct slot *slots = slots_of(recorder, watched);
        for (size_t site = 0; site < arrlenu(watched->targets); site++)
            if (slots[site].hit || slots[site].carried)
                hit_target(recorder, watched, &watched->targets[site]);
    }
}

enum point_state hits_reason(const struct covtrace *recorder, const struct watched *watched,
                             size_t site)
{
    enum point_state reason = slots_of(recorder, watched)[site].reason;
    if (reason)
        return reason;
    /* A plan that was made ahead of a launch is not watched until the keeper has taken it. */
    return recorder->armed && watched->claimed ? POINT_NOT_HIT : POINT_NOT_ARMED;
}

/* A point that was once unwatched stays so, unless it is hit. */
void hits_apply_reasons(struct covtrace *recorder)
{
    runtimes_apply_reasons(recorder);
    if (!recorder->buffer.counters)
        return;
    /* But a module that the keeper had yet to take may have been armed since. */
    array_each(watched, recorder->watched)
        array_each(state, recorder->recording.modules[watched->module].states)
            if (*state == POINT_NOT_ARMED)
                *state = POINT_NOT_HIT;
    array_each(watched, recorder->watched) {
        uint8_t *states = recorder->recording.modules[watched->module].states;
        for (size_t site = 0; site < arrlenu(watched->targets); site++) {
            const struct target *target = &watched->targets[site];
            enum point_state reason = hits_reason(recorder, watched, site);
            for (uint32_t index = 0; reason && index < target->point_count; index++)
                if (states[target->first_point + index] == POINT_NOT_HIT)
                    states[target->first_point + index] = reason;
        }
    }
}

void hits_interrupted(struct covtrace *recorder, uint32_t slot, uint32_t distance)
{
    const struct watched *watched = tracking_find_slot(recorder, slot);
    if (!watched)
        return;
    const struct target *target = &watched->targets[slot - watched->first_slot];
    const struct layout_point *points = recorder->recording.modules[watched->module].layout.points;
    for (uint32_t index = 0; index < target->point_count; index++) {
        struct point_id id = {watched->module, target->first_point + index};
        if ((uint64_t)points[id.point].address + distance > target->address)
            break;
        hits_add_point(recorder, id);
        if (recorder->span)
            arrput(recorder->span_partial, id);
    }
}

static int compare_points(const void *left, const void *right)
{
    const struct point_id *one = left, *other = right;
    return ORDER(one->module, other->module) ?: ORDER(one->point, other->point);
}

static bool is_in_order(const struct point_id *points)
{
    for (size_t index = 1; index < arrlenu(points); index++)
        if (compare_points(&points[index - 1], &points[index]) > 0)
            return false;
    return true;
}

/* Takes over `points`. Those from the flags come in order, and the others seldom exist. */
static void save_span(struct covtrace *recorder, struct point_id *points)
{
    SCOPED_ARRAY struct point_id *all = points;
    if (!recorder->span || !recorder->writer)
        return;
    array_each(id, recorder->span_partial)
        arrput(all, *id);
    if (!is_in_order(all))
        array_sort(all, compare_points);

    struct recorded_span span = {.name = recorder->span};
    array_each(id, all) {
        if (!span.hits || arrlast(span.hits).module != id->module)
            arrput(span.hits, ((struct span_hits){.module = id->module}));
        if (id == all || compare_points(id - 1, id))
            arrput(arrlast(span.hits).points, id->point);
    }
    struct error error;
    if (store_writer_add_span(recorder->writer, &span, &error))
        recorder_note(recorder, "a span was lost: %s", error.message);
    array_each(hits, span.hits)
        arrfree(hits->points);
    arrfree(span.hits);
    recorder->unsaved = true;
}

/* The points of the span that has just ended, or else of the one that is open. */
static struct point_id *gather_span(struct covtrace *recorder, bool ended)
{
    struct point_id *points = NULL;
    array_each(watched, recorder->watched) {
        struct slot *slots = slots_of(recorder, watched);
        for (size_t site = 0; site < arrlenu(watched->targets); site++) {
            if (!(ended ? slots[site].carried : slots[site].hit))
                continue;
            struct target *target = &watched->targets[site];
            if (ended)
                slots[site].carried = 0;
            hit_target(recorder, watched, target);
            for (uint32_t index = 0; index < target->point_count; index++)
                arrput(points, ((struct point_id){watched->module, target->first_point + index}));
        }
    }
    return points;
}

/* Spans of one name count as one, so saving the open one early does no harm. */
void hits_save_open_span(struct covtrace *recorder)
{
    runtimes_collect(recorder);
    if (recorder->span && recorder->buffer.counters)
        save_span(recorder, gather_span(recorder, false));
}

static void forget_hits(struct covtrace *recorder)
{
    consumers_deliver(recorder);
    stacks_forget(recorder);
    array_each(watched, recorder->watched)
        array_each(target, watched->targets)
            target->collected = false;
    array_each(module, recorder->recording.modules) {
        array_each(state, module->states)
            if (*state == POINT_HIT)
                *state = POINT_NOT_HIT;
        memset(recorder->methods_hit[module - recorder->recording.modules], 0,
               arrlenu(module->layout.methods));
    }
    struct error error;
    if (recorder->writer && store_writer_clear_spans(recorder->writer, &error))
        recorder_note(recorder, "spans from before the reset remain: %s", error.message);
    recorder->totals.probes_hit = recorder->totals.methods_hit = recorder->totals.spans = 0;
    recorder->first_hits_seen = 0;
    recorder->recording.began = clock_wall();
    processes_restart(recorder);
    recorder->unsaved = true;
}

static const char *name_test(const struct covtrace *recorder, uint32_t slot)
{
    const struct watched *watched = tracking_find_slot(recorder, slot);
    uint32_t method = watched->targets[slot - watched->first_slot].method;
    return recorder->recording.modules[watched->module].layout.methods[method].title;
}

void hits_end_span(struct covtrace *recorder, enum boundary boundary, uint32_t slot,
                   const char *name)
{
    runtimes_end_span(recorder, boundary);
    save_span(recorder, gather_span(recorder, true));
    arrfree(recorder->span_partial);
    free(take(recorder->span, NULL));
    if (boundary == BOUNDARY_RESET) {
        forget_hits(recorder);
        return;
    }
    recorder->span = string_copy(boundary == BOUNDARY_TEST ? name_test(recorder, slot) : name);
    recorder->totals.spans++;
}
