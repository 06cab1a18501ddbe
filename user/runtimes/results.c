/* Turns the agents' counters into the states and counts of points and edges, and into spans. */
#include "user/runtimes/state.h"

static struct recorded_module *module_of(const struct covtrace *recorder,
                                         const struct planned_assembly *assembly)
{
    return &recorder->recording.modules[assembly->module];
}

#define FILL(array, count)                                                                         \
    do {                                                                                           \
        arrsetlen(array, count);                                                                   \
        if (count)                                                                                 \
            memset(array, 0, (count) * sizeof(*(array)));                                          \
    } while (0)

static void clear_results(const struct covtrace *recorder, const struct planned_assembly *assembly)
{
    struct recorded_module *module = module_of(recorder, assembly);
    size_t points = arrlenu(module->layout.points), edges = arrlenu(module->layout.edges);
    size_t methods = arrlenu(module->layout.methods);
    FILL(module->edge_states, edges);
    memset(assembly->is_collected, false, arrlenu(assembly->plan.slots));
    if (!recorder->settings.given.counts)
        return;
    FILL(module->counts, points);
    FILL(module->edge_counts, edges);
    FILL(module->calls, methods);
    for (size_t point = 0; point < points; point++)
        if (state_is_unobserved(module->states[point]))
            module->counts[point] = COUNT_UNKNOWN;
}

void results_prepare(struct covtrace *recorder, struct planned_assembly *assembly)
{
    size_t count = arrlenu(assembly->plan.slots);
    assembly->reasons = memory_allocate(count, sizeof(*assembly->reasons));
    assembly->is_collected = memory_allocate(count, sizeof(bool));
    assembly->is_in_span = memory_allocate(count, sizeof(bool));
    array_each(slot, assembly->plan.slots)
        recorder->totals.probes += slot->point != LAYOUT_NONE || slot->edge != LAYOUT_NONE;
    clear_results(recorder, assembly);
}

/* `counts` is NULL without --counts. */
static void add_count(uint64_t *counts, uint32_t index, uint64_t count)
{
    if (counts && index != LAYOUT_NONE)
        counts[index] = count_add(counts[index], count);
}

static void count_slot(struct recorded_module *module, const struct managed_slot *slot,
                       uint64_t count)
{
    add_count(module->counts, slot->point, count);
    add_count(module->edge_counts, slot->edge, count);
    add_count(module->calls, slot->called, count);
}

static void hit_slot(struct covtrace *recorder, struct planned_assembly *assembly, size_t index,
                     uint64_t count)
{
    struct recorded_module *module = module_of(recorder, assembly);
    const struct managed_slot *slot = &assembly->plan.slots[index];
    struct point_id id = {assembly->module, slot->point};
    count_slot(module, slot, count_value(count));
    recorder->unsaved |= module->counts != NULL;
    if (slot->point != LAYOUT_NONE && recorder->span && !take(assembly->is_in_span[index], true))
        arrput(recorder->span_partial, id);
    if ((slot->point == LAYOUT_NONE && slot->edge == LAYOUT_NONE) ||
        take(assembly->is_collected[index], true))
        return;
    recorder->totals.probes_hit++;
    recorder->unsaved = true;
    if (slot->point != LAYOUT_NONE)
        hits_add_point(recorder, id);
    else
        module->edge_states[slot->edge] = POINT_HIT;
}

static void collect(const struct connection *connection)
{
    array_each(loaded, connection->assemblies) {
        uint64_t *counters = connection->buffer->counters + loaded->first_slot;
        for (size_t index = 0, count = arrlenu(loaded->planned->plan.slots); index < count; index++)
            if (__atomic_load_n(&counters[index], __ATOMIC_RELAXED))
                hit_slot(connection->recorder, loaded->planned, index,
                         __atomic_exchange_n(&counters[index], 0, __ATOMIC_RELAXED));
    }
}

void runtimes_collect(struct covtrace *recorder)
{
    array_each(connection, recorder->runtimes->connections)
        if ((*connection)->buffer)
            collect(*connection);
}

/* Whatever a target writes there, it can make a point no better than unobserved. */
static enum point_state read_reason(const uint8_t *shared)
{
    uint8_t reason = __atomic_load_n(shared, __ATOMIC_RELAXED);
    return reason == POINT_HIT || reason >= POINT_STATE_COUNT ? POINT_PROBE_LOST : reason;
}

static void copy_reasons(const struct connection *connection, const struct loaded_assembly *loaded,
                         enum point_state otherwise)
{
    const uint8_t *shared = connection->buffer->reasons + loaded->first_slot;
    struct planned_assembly *planned = loaded->planned;
    for (size_t index = 0; index < arrlenu(planned->plan.slots); index++)
        if (!planned->reasons[index])
            planned->reasons[index] = read_reason(&shared[index])
                                          ?: read_reason(&shared[planned->plan.slots[index].entry])
                                                 ?: otherwise;
}

void results_conclude(struct connection *connection)
{
    if (!connection->buffer)
        return;
    collect(connection);
    enum point_state gap = read_reason(&connection->buffer->gap);
    for (size_t id = 0; id < arrlenu(connection->assemblies); id++)
        copy_reasons(connection, &connection->assemblies[id],
                     id < connection->armed_count ? gap : POINT_NOT_ARMED);
    /* An agent that gave up did not tell of what its process loaded afterwards. */
    connection->recorder->runtimes->has_missed_process |= gap == POINT_PROBE_LOST;
    connection->recorder->unsaved = true;
}

static void set_unless_settled(uint8_t *state, enum point_state reason)
{
    if (*state == POINT_NOT_HIT || *state == POINT_NOT_ARMED)
        *state = reason;
}

/* While a process is expected, nothing is "not hit". That doubt ends when its agent is armed. */
static void apply_reasons(const struct covtrace *recorder, const struct planned_assembly *assembly)
{
    struct recorded_module *module = module_of(recorder, assembly);
    for (size_t index = 0; index < arrlenu(assembly->plan.slots); index++) {
        const struct managed_slot *slot = &assembly->plan.slots[index];
        enum point_state reason = assembly->reasons[index];
        if (!reason && recorder->runtimes->has_missed_process)
            reason = POINT_PROCESS_MISSED;
        if (reason)
            count_slot(module, slot, COUNT_UNKNOWN);
        else if (arrlenu(recorder->runtimes->expected))
            reason = POINT_NOT_ARMED;
        if (slot->point != LAYOUT_NONE)
            set_unless_settled(&module->states[slot->point], reason);
        if (slot->edge != LAYOUT_NONE)
            set_unless_settled(&module->edge_states[slot->edge], reason);
    }
}

void runtimes_apply_reasons(struct covtrace *recorder)
{
    array_each(each, recorder->runtimes->connections) {
        const struct connection *connection = *each;
        for (size_t id = 0; connection->buffer && id < arrlenu(connection->assemblies); id++)
            copy_reasons(connection, &connection->assemblies[id], POINT_NOT_HIT);
    }
    array_each(assembly, recorder->runtimes->assemblies)
        apply_reasons(recorder, *assembly);
}

void runtimes_end_span(struct covtrace *recorder, enum boundary boundary)
{
    runtimes_collect(recorder);
    array_each(assembly, recorder->runtimes->assemblies) {
        memset((*assembly)->is_in_span, false, arrlenu((*assembly)->plan.slots));
        if (boundary == BOUNDARY_RESET)
            clear_results(recorder, *assembly);
    }
}
