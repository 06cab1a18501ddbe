/* One node's gaps as JSON: for each cause, an array of [began, ended] in nanoseconds since 1970. */
#pragma once

#include <jansson.h>

#include "user/store/gaps.h"

/* Adds to `object` those of `gaps` that ended at `since` or later. */
void gaps_to_json(json_t *object, const struct gap *gaps, int64_t since);

/* Merges into `gaps`. What is malformed is left out. */
void gaps_from_json(struct gap **gaps, json_t *object, const char *host);
