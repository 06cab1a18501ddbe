/* The steps of coverage_init(), in their order. */
#pragma once

#include "user/reports/coverage.h"

int coverage_gather_points(struct coverage *coverage, char *const *tests, struct error *error);
int coverage_gather_files(struct coverage *coverage, const struct coverage_options *options,
                          struct error *error);
void coverage_gather_functions(struct coverage *coverage);
void coverage_gather_lines(struct coverage *coverage);
void coverage_gather_branches(struct coverage *coverage);

/* Drops the files that ended up empty, and names the rest. */
void coverage_settle_files(struct coverage *coverage);

/* The point that holds an address, or NULL. */
static inline const struct layout_point *point_at(const struct layout_point *points, uint64_t place)
{
    size_t after = array_lower_bound(points, address, place + 1);
    if (after && place - points[after - 1].address < (points[after - 1].size ?: 1))
        return &points[after - 1];
    return NULL;
}

/* Whether markers and the patch leave a line of a file in the view. */
static inline bool coverage_keeps(const struct coverage *coverage, uint32_t index, uint32_t line)
{
    const struct covered_file *file = &coverage->files[index];
    if (coverage->is_patch && !(file->change && ranges_contain(file->change->after.lines, line)))
        return false;
    return !file->excluded || !ranges_contain(file->excluded, line);
}

static inline bool point_has_line(const struct covered_module *module,
                                  const struct layout_point *point)
{
    return module->recorded->level == LEVEL_LINE && point->file != LAYOUT_NONE && point->line;
}
