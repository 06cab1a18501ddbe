/* Which tests ran which lines and functions of a view. A test is a span of the recording. */
#pragma once

#include "user/reports/coverage.h"

/* Tests are numbered in order of name. With --test, only the chosen ones are here. */
struct span_index {
    char **names;    /* stb_ds array, printable */
    uint32_t *spans; /* for each test, its span */
    uint32_t *tests; /* for each span, its test, if it is chosen */
    /* For each group of spans, an stb_ds array of the hit lines or functions, and who ran them. */
    struct span_credit **lines, **functions;
};

struct span_credit {
    uint32_t item; /* ascending */
    uint64_t members;
};

struct span_index span_index_make(const struct coverage *coverage);
void span_index_deinit(struct span_index *index);

/* `credits` is the index's `lines` or `functions`. Each returns an ascending stb_ds array. */
uint32_t *span_index_items_of(const struct span_index *index, struct span_credit *const *credits,
                              uint32_t test);
uint32_t *span_index_tests_of(const struct span_index *index, struct span_credit *const *credits,
                              uint32_t wanted);

/*
 * The printable names, in order, of the tests that ran any of the lines or functions whose flag is
 * set. Needs no index, and takes one pass over the spans.
 */
char **spans_that_ran(const struct coverage *coverage, const bool *lines, const bool *functions);

/* The same for all tests, whatever they ran. */
char **spans_named(const struct coverage *coverage);

/* Fails if the recording has no spans. */
int require_tests(const struct coverage *coverage, struct error *error);
