/* Merging recordings. Wherever one of two values has to be kept, it is the lesser. */
#include "user/store/merge.h"

#include <string.h>
#include <sys/param.h>

#include "base/search.h"
#include "user/store/checksum.h"

#define arrays_equal(left, right)                                                                  \
    (arrlenu(left) == arrlenu(right) &&                                                            \
     (!arrlenu(left) || memcmp(left, right, arrlenu(left) * sizeof(*(left))) == 0))

#define swap(left, right) ((left) = take(right, left))

static bool layouts_equal(const struct layout *one, const struct layout *other)
{
    if (arrlenu(one->files) != arrlenu(other->files) ||
        arrlenu(one->methods) != arrlenu(other->methods) ||
        !arrays_equal(one->scopes, other->scopes) || !arrays_equal(one->points, other->points) ||
        !arrays_equal(one->edges, other->edges))
        return false;
    for (size_t index = 0; index < arrlenu(one->files); index++)
        if (strcmp(one->files[index].path, other->files[index].path) != 0)
            return false;
    array_each(method, one->methods) {
        const struct layout_method *twin = &other->methods[method - one->methods];
        if (method->file != twin->file || method->line != twin->line ||
            strcmp(method->name, twin->name) != 0)
            return false;
    }
    return true;
}

static void keep_lesser(char **kept, char **offered)
{
    if (strcmp(*offered, *kept) < 0)
        swap(*kept, *offered);
}

static void merge_checksum(struct layout_file *file, const struct layout_file *other)
{
    if (!other->has_checksum)
        return;
    if (!file->has_checksum)
        memcpy(file->checksum, other->checksum, CHECKSUM_SIZE);
    else if (memcmp(file->checksum, other->checksum, CHECKSUM_SIZE) != 0)
        checksum_dispute(file);
    file->has_checksum = true;
}

static void merge_stacks(struct recorded_module *module, struct recorded_module *other)
{
    /* For each method, one more than the index of its stack. */
    SCOPED_MEMORY size_t *slots = memory_allocate(arrlenu(module->layout.methods), sizeof(*slots));
    array_each(stack, module->stacks)
        slots[stack->method] = stack - module->stacks + 1;
    array_each(stack, other->stacks) {
        if (!slots[stack->method]) {
            arrput(module->stacks, take(*stack, (struct recorded_stack){0}));
            continue;
        }
        struct recorded_stack *kept = &module->stacks[slots[stack->method] - 1];
        if (recorded_stack_compare(stack, kept) < 0)
            swap(*kept, *stack);
    }
}

static void add_counts(uint64_t **counts, const uint8_t *states, const uint64_t *other_counts,
                       const uint8_t *other_states)
{
    while (arrlenu(*counts) < arrlenu(other_counts))
        arrput(*counts, COUNT_UNKNOWN);
    for (size_t index = 0; index < arrlenu(*counts); index++) {
        uint64_t *count = &(*counts)[index];
        *count = count_add(*count, count_at(other_counts, index));
        if (state_is_unobserved(states[index]) || state_is_unobserved(other_states[index]))
            *count |= COUNT_AT_LEAST;
    }
}

/* Comes before the states are merged, since they tell what each run watched. */
static void merge_counts(struct recorded_module *module, const struct recorded_module *other)
{
    add_counts(&module->counts, module->states, other->counts, other->states);
    add_counts(&module->edge_counts, module->edge_states, other->edge_counts, other->edge_states);
    if (!module->calls && !other->calls)
        return;
    SCOPED_MEMORY uint8_t *methods = method_states(&module->layout, module->states);
    SCOPED_MEMORY uint8_t *other_methods = method_states(&other->layout, other->states);
    add_counts(&module->calls, methods, other->calls, other_methods);
}

static void merge_module(struct recorded_module *module, struct recorded_module *other)
{
    keep_lesser(&module->path, &other->path);
    keep_lesser(&module->origin, &other->origin);
    array_each(file, module->layout.files)
        merge_checksum(file, &other->layout.files[file - module->layout.files]);
    merge_counts(module, other);
    for (size_t edge = 0; edge < arrlenu(module->edge_states); edge++)
        module->edge_states[edge] = state_join(module->edge_states[edge], other->edge_states[edge]);
    for (size_t point = 0, count = arrlenu(module->states); point < count; point++) {
        uint8_t one = module->states[point];
        uint8_t two = other->states[point];
        bool unwatched = module->partial[point] || other->partial[point] ||
                         state_is_unobserved(one) || state_is_unobserved(two);
        module->states[point] = state_join(one, two);
        module->partial[point] = unwatched && module->states[point] == POINT_HIT;
    }
    merge_stacks(module, other);
}

/* Returns the module's index in `whole`. */
static uint32_t add_module(struct recording *whole, struct recorded_module *added)
{
    array_each(module, whole->modules) {
        if (module->level == added->level && strcmp(module->identity, added->identity) == 0 &&
            layouts_equal(&module->layout, &added->layout)) {
            merge_module(module, added);
            return module - whole->modules;
        }
    }
    arrput(whole->modules, take(*added, (struct recorded_module){0}));
    return arrlenu(whole->modules) - 1;
}

static int compare_processes(const void *left, const void *right)
{
    const struct recorded_process *one = left;
    const struct recorded_process *other = right;
    return strcmp(one->host, other->host)
               ?: strcmp(one->name, other->name) ?: one->from_start - other->from_start;
}

/* Processes of one host and name become one row, so that memory does not grow with the runs. */
static void merge_processes(struct recording *whole, struct recording *part)
{
    SCOPED_ARRAY struct recorded_process *all = take(whole->processes, NULL);
    while (arrlenu(part->processes))
        arrput(all, arrpop(part->processes));
    array_sort(all, compare_processes);
    array_each(process, all) {
        struct recorded_process *last = whole->processes ? &arrlast(whole->processes) : NULL;
        if (!last || compare_processes(last, process) != 0) {
            arrput(whole->processes, *process);
            continue;
        }
        last->pid = 0;
        last->count = MIN((uint64_t)last->count + process->count, UINT32_MAX);
        last->began = MIN(last->began, process->began);
        last->ended = MAX(last->ended, process->ended);
        if (__builtin_add_overflow(last->watched, process->watched, &last->watched))
            last->watched = INT64_MAX;
        free(process->host);
        free(process->name);
    }
}

static int compare_notes(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

static void merge_notes(struct recording *whole, struct recording *part)
{
    SCOPED_ARRAY char **all = take(whole->notes, NULL);
    while (arrlenu(part->notes))
        arrput(all, arrpop(part->notes));
    array_sort(all, compare_notes);
    array_each(note, all) {
        if (whole->notes && strcmp(arrlast(whole->notes), *note) == 0)
            free(*note);
        else
            arrput(whole->notes, *note);
    }
}

void recording_merge(struct recording *whole, struct recording *part)
{
    whole->began = MIN(whole->began, part->began);
    whole->ended = MAX(whole->ended, part->ended);
    whole->finished = whole->finished && part->finished;
    whole->by_name |= part->by_name;
    SCOPED_ARRAY uint32_t *modules = NULL;
    array_each(module, part->modules)
        arrput(modules, add_module(whole, module));
    span_set_merge(&whole->spans, &part->spans, modules);
    merge_processes(whole, part);
    gaps_merge(&whole->gaps, &part->gaps);
    merge_notes(whole, part);
}
