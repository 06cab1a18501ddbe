/* Reading recordings for the commands that work on them. */
#pragma once

#include "user/reports/coverage.h"

/*
 * Reads and merges `count` files, one at a time, and says which are unfinished or superseded. The
 * caller deinitialises `recording`, on failure too.
 */
int inputs_read(struct recording *recording, char *const *paths, int count, struct error *error);

/* Parses --path-map into an stb_ds array of char *. */
int inputs_path_map(const char *text, void *value, struct error *error);

/* Says what is missing, changed or kept apart. */
void inputs_say_caveats(const struct coverage *coverage);
