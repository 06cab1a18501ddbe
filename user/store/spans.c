/* Which points each named span ran. */
#include "user/store/spans.h"

#include <sys/param.h>

#include "base/memory.h"

uint32_t span_set_name(struct span_set *set, const char *name)
{
    ptrdiff_t found = shgeti(set->numbers, name);
    if (found >= 0)
        return set->numbers[found].value;
    uint32_t span = arrlenu(set->names);
    arrput(set->names, string_copy(name));
    shput(set->numbers, set->names[span], span);
    if (span % SPAN_GROUP_SIZE == 0)
        arrput(set->groups, (struct span_group){0});
    return span;
}

static void append(struct span_run **runs, struct span_run run)
{
    struct span_run *last = arrlenu(*runs) ? &arrlast(*runs) : NULL;
    if (last && last->end == run.first && last->members == run.members)
        last->end = run.end;
    else
        arrput(*runs, run);
}

static struct span_run run_at(const struct span_run *runs, size_t index)
{
    return index < arrlenu(runs) ? runs[index] : (struct span_run){UINT64_MAX, UINT64_MAX, 0};
}

static void unite(struct span_group *group, const struct span_run *added)
{
    SCOPED_ARRAY struct span_run *kept = take(group->runs, NULL);
    arrsetcap(group->runs, arrlenu(kept) + 1);
    uint64_t at = 0;
    for (size_t left = 0, right = 0; left < arrlenu(kept) || right < arrlenu(added);) {
        struct span_run one = run_at(kept, left);
        struct span_run other = run_at(added, right);
        at = MAX(at, MIN(one.first, other.first));
        bool in_one = one.first <= at;
        bool in_other = other.first <= at;
        uint64_t end = MIN(in_one ? one.end : one.first, in_other ? other.end : other.first);
        uint64_t members = (in_one ? one.members : 0) | (in_other ? other.members : 0);
        append(&group->runs, (struct span_run){at, end, members});
        at = end;
        left += one.end == at;
        right += other.end == at;
    }
    group->saved = false;
}

void span_set_add(struct span_set *set, uint32_t span, uint32_t module, const uint32_t *points)
{
    SCOPED_ARRAY struct span_run *runs = NULL;
    array_each(point, points) {
        uint64_t position = span_position(module, *point);
        append(&runs, (struct span_run){position, position + 1, span_bit(span)});
    }
    unite(&set->groups[span / SPAN_GROUP_SIZE], runs);
}

/* Renumbering may fold two modules into one, so their runs are united one module at a time. */
static void unite_renumbered(struct span_group *group, const struct span_run *runs, uint64_t from,
                             uint64_t to, const uint32_t *modules)
{
    SCOPED_ARRAY struct span_run *moved = NULL;
    array_each(run, runs) {
        uint64_t first = span_position(modules[span_run_module(run)], (uint32_t)run->first);
        if (run->members & from)
            append(&moved, (struct span_run){first, first + run->end - run->first, to});
        bool ends_module =
            run == &arrlast(runs) || span_run_module(run + 1) != span_run_module(run);
        if (ends_module && moved) {
            unite(group, moved);
            arrfree(moved);
        }
    }
}

void span_set_merge(struct span_set *set, const struct span_set *other, const uint32_t *modules)
{
    for (size_t span = 0; span < arrlenu(other->names); span++) {
        uint32_t target = span_set_name(set, other->names[span]);
        unite_renumbered(&set->groups[target / SPAN_GROUP_SIZE],
                         other->groups[span / SPAN_GROUP_SIZE].runs, span_bit(span),
                         span_bit(target), modules);
    }
}

void span_set_deinit(struct span_set *set)
{
    array_each(group, set->groups)
        arrfree(group->runs);
    arrfree(set->groups);
    shfree(set->numbers);
    strings_free(take(set->names, NULL));
}
