/* What ran in one recording and not in another. */
#pragma once

#include "user/reports/coverage.h"

/* Prints what ran in `one` but not in `other`, and apart from that what `other` did not watch. */
void difference_print(FILE *stream, const struct coverage *one, const char *one_name,
                      const struct coverage *other, const char *other_name);
