/* What the user reads when a recording ends. */
#pragma once

#include <stdio.h>

#include "user/store/recording.h"

/* Prints a table of bounded length, the totals, what was unobserved and why, and the notes. */
void summary_print(FILE *stream, const struct recording *recording);
