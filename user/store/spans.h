/*
 * Which points each named span ran. Spans mostly run the same code, so they are kept in groups of
 * 64, and a group lists runs of points with one bit for each of its spans.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SPAN_GROUP_SIZE = 64,
};

/* The positions from `first` up to `end`, all in one module, and the spans that ran them. */
struct span_run {
    uint64_t first, end;
    uint64_t members;
};

struct span_group {
    struct span_run *runs; /* ascending and disjoint */
    bool saved;            /* cleared by every change, for the writer */
};

/* All are stb_ds containers. Span N is bit N % 64 of group N / 64. A zeroed set is empty. */
struct span_set {
    char **names;
    struct span_group *groups;
    struct {
        char *key;
        uint32_t value;
    } * numbers;
};

static inline uint64_t span_position(uint32_t module, uint32_t point)
{
    return (uint64_t)module << 32 | point;
}

static inline uint32_t span_run_module(const struct span_run *run)
{
    return run->first >> 32;
}

static inline uint64_t span_bit(size_t span)
{
    return UINT64_C(1) << span % SPAN_GROUP_SIZE;
}

/* The number of the span called `name`, which is added if it is new. */
uint32_t span_set_name(struct span_set *set, const char *name);

/* Credits a span with an ascending stb_ds array of one module's points. */
void span_set_add(struct span_set *set, uint32_t span, uint32_t module, const uint32_t *points);

/* Adds all of `other`, whose module N is `modules[N]` in `set`. */
void span_set_merge(struct span_set *set, const struct span_set *other, const uint32_t *modules);

void span_set_deinit(struct span_set *set);
