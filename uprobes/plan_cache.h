/*
 * Keeps the plans of large programs on disk. A wrong plan would put breakpoints inside
 * instructions, and a build id is only a claim. So a plan serves only the very files that it
 * was made from, until they change, and lies in a folder that no other user can write to.
 */
#pragma once

#include "uprobes/plan.h"

/* As plan_init(). The cache only saves time: where it cannot be used, the plan is made anew. */
int plan_init_cached(struct plan *plan, struct binary *binary, const struct plan_options *options,
                     struct error *error);
