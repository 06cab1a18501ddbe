/* Adds samples up. */
#include "user/profiler/profile.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/memory.h"

static uint64_t hash_sample(const struct profiler_sample *sample)
{
    uint64_t hash = sample->thread.tid;
    for (size_t index = 0; index < sample->location_count; index++) {
        hash = (hash ^ (uintptr_t)sample->locations[index]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 32;
    }
    return hash;
}

static bool holds(const struct profile_stack *stack, const struct profiler_sample *sample)
{
    size_t count = sample->location_count;
    return memcmp(&stack->thread, &sample->thread, sizeof(stack->thread)) == 0 &&
           stack->is_cut == (sample->end != STACK_WHOLE) && arrlenu(stack->locations) == count &&
           (!count || !memcmp(stack->locations, sample->locations, count * sizeof(void *)));
}

static struct profile_stack *find_stack(struct profile *profile,
                                        const struct profiler_sample *sample)
{
    uint64_t hash = hash_sample(sample);
    for (ptrdiff_t at; (at = hmgeti(profile->index, hash)) >= 0; hash++)
        if (holds(&profile->stacks[profile->index[at].value], sample))
            return &profile->stacks[profile->index[at].value];
    struct profile_stack stack = {.thread = sample->thread, .is_cut = sample->end != STACK_WHOLE};
    for (size_t index = 0; index < sample->location_count; index++)
        arrput(stack.locations, sample->locations[index]);
    hmput(profile->index, hash, arrlenu(profile->stacks));
    arrput(profile->stacks, stack);
    return &arrlast(profile->stacks);
}

void profile_add(struct profile *profile, const struct profiler_sample *sample)
{
    struct profile_total one = {1, sample->weight};
    profile_total_add(&find_stack(profile, sample)->total, one);
    profile_total_add(&profile->total, one);
    profile->ends[sample->end]++;
}

void profile_clear(struct profile *profile)
{
    array_each(stack, profile->stacks)
        arrfree(stack->locations);
    arrfree(profile->stacks);
    hmfree(profile->index);
    *profile = (struct profile){.settings = profile->settings};
}

char *profile_describe(const struct profile *profile)
{
    bool is_off_cpu = profile->settings.is_off_cpu;
    return string_format("%" PRIu64 " %s%s, %.2f s %s the CPU, over %.2f s", profile->total.count,
                         is_off_cpu ? "wait" : "sample", profile->total.count == 1 ? "" : "s",
                         (double)profile->total.weight / SECOND, is_off_cpu ? "off" : "on",
                         (double)(profile->interval.ended - profile->interval.began) / SECOND);
}
