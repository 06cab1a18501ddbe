/* The JSON report as a tree, which the HTML report also holds. */
#pragma once

#include <jansson.h>

#include "user/reports/coverage.h"

/* The document that docs/format.md describes. The caller owns the reference. */
json_t *json_of_coverage(const struct coverage *coverage);
