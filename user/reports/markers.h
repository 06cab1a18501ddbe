/* The comments by which a source file leaves lines out of a report. */
#pragma once

#include "user/reports/ranges.h"
#include "user/reports/source.h"

/* The lines that LCOV_EXCL_ and GCOVR_EXCL_ markers leave out; `subject` is "" or "BR_". */
struct line_range *markers_find(struct source *source, const char *subject);
