/* Where the probes of one assembly go, and what a hit on each of them proves. Needs no root. */
#pragma once

#include "maps/managed.h"
#include "symbolize/managed_names.h"
#include "uprobes/plan.h"

struct managed_plan_options {
    enum level level; /* lowered to LEVEL_FUNCTION without symbols */
    const struct plan_filter *filter;
    char *const *test_functions;
    bool branches, counts;
};

/* Indexes in the layout, or LAYOUT_NONE. */
struct managed_slot {
    uint32_t point, edge;
    uint32_t called; /* the method that each hit is a call of */
    uint32_t entry;  /* the slot of the CIL method that this one lies in */
};

/* The arrays are stb_ds arrays. A point's address counts the CIL of the methods before it. */
struct managed_plan {
    struct plan common; /* with no probes and no entries */
    struct managed_slot *slots;
    struct managed_point *lists[LIST_COUNT];
    uint32_t method_rows;
    uint32_t options; /* enum managed_options */
};

/* Fails with ERROR_NOTHING_TO_TRACE when the filter leaves no method. */
int managed_plan_init(struct managed_plan *plan, const struct assembly *assembly,
                      const struct managed_lines *lines, const struct managed_plan_options *options,
                      struct error *error);
void managed_plan_deinit(struct managed_plan *plan);

/* Whether a glob matches the name, the title, or the title without its parameters. */
bool managed_method_matches(char *const *globs, const struct layout_method *method);
