/* Which lines a unified diff changes. */
#pragma once

#include "base/error.h"
#include "user/reports/ranges.h"

/* One side of the change to a file. */
struct patch_side {
    char *path;               /* as the diff spells it, "a/" included; NULL for /dev/null */
    struct line_range *lines; /* those that only this side has */
};

struct patch_file {
    struct patch_side before, after;
    uint32_t *insertions; /* lines of `before` after which some are added and none removed */
};

/* Fills an stb_ds array, which is empty for an empty diff. "-" is standard input. */
int patch_read(struct patch_file **patch, const char *path, struct error *error);

/* Suits SCOPED(). */
void patch_free(struct patch_file **patch);
