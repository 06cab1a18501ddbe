/* Lists of gaps, in the order of host, cause and time. */
#include "user/store/gaps.h"

#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

#include "base/search.h"

enum {
    KIND_LIMIT = 100, /* of gaps with one host and cause */
};

static int compare_kinds(const struct gap *one, const struct gap *other)
{
    return strcmp(one->host, other->host) ?: strcmp(one->cause, other->cause);
}

static int compare_gaps(const void *left, const void *right)
{
    const struct gap *one = left, *other = right;
    return compare_kinds(one, other) ?: ORDER(one->began, other->began);
}

static void gap_deinit(struct gap *gap)
{
    free(gap->host);
    free(gap->cause);
}

static void unite(struct gap **gaps)
{
    SCOPED_ARRAY struct gap *all = take(*gaps, NULL);
    array_sort(all, compare_gaps);
    array_each(gap, all) {
        struct gap *last = *gaps ? &arrlast(*gaps) : NULL;
        if (last && compare_kinds(last, gap) == 0 && gap->began <= last->ended) {
            last->ended = MAX(last->ended, gap->ended);
            gap_deinit(gap);
        } else {
            arrput(*gaps, *gap);
        }
    }
}

void gaps_add(struct gap **gaps, const char *host, const char *cause, int64_t began, int64_t ended)
{
    arrput(*gaps, ((struct gap){string_copy(host), string_copy(cause), MIN(began, ended), ended}));
    unite(gaps);
    const struct gap kind = {.host = (char *)host, .cause = (char *)cause};
    struct gap *closest = NULL;
    size_t count = 0;
    array_each(gap, *gaps)
        if (compare_kinds(gap, &kind) == 0 && count++ &&
            (!closest || gap->began - gap[-1].ended < closest->began - closest[-1].ended))
            closest = gap;
    if (count <= KIND_LIMIT || !closest)
        return;
    closest[-1].ended = closest->ended;
    unite(gaps);
}

void gaps_merge(struct gap **gaps, struct gap **added)
{
    array_each(gap, *added)
        arrput(*gaps, *gap);
    arrfree(*added);
    unite(gaps);
}

void gaps_free(struct gap **gaps)
{
    array_each(gap, *gaps)
        gap_deinit(gap);
    arrfree(*gaps);
}
